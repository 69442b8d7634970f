#!/usr/bin/env bash
# Trains over several nodes, with one process for each GPU. From an environment with deepformer:
#   sbatch launch/slurm.sh --config paper --workdir runs/paper --set train.batch_size=8
# Options before the script's name override those below. The nodes must share the run directory.
#SBATCH --job-name=deepformer
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
set -u

# On pre-emption, Slurm sends the tasks SIGTERM, on which they save, and it requeues the job itself.
# It would not at the time limit, of which USR1 warns.
out_of_time() {
    scancel --signal=TERM "$SLURM_JOB_ID"
    wait "$training" || scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap out_of_time USR1
trap 'wait "$training"; exit' TERM

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" deepformer train --cluster slurm "$@" &
training=$!
wait "$training"
