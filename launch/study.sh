#!/usr/bin/env bash
# Runs the four trainings of the paper's Table II, and writes Tables I and II to runs/study/eval.
# Arguments go to every training. Run it again to resume.
# CONFIG=paper runs the study at full size. JOBS=2 trains two at a time, which suits a CPU.
source "$(dirname "$0")/setup.sh"
config=${CONFIG:-study}
runs=${RUNS:-runs/study}

arguments() {
    printf '%s\0' --workdir "$runs/$1" --set "train.loss=$2" "subsampling.keep_every=$3"
}
deepformer build-dataset --config "$config" "$@"
{
    arguments mix_half mix 2
    arguments mix_all mix 1
    arguments l1_half l1 2
    arguments ms_ssim_half ms_ssim 2
} | xargs -0 -n 5 -P "${JOBS:-1}" deepformer train --config "$config" "$@"

deepformer evaluate "$runs"/{mix_half,mix_all,l1_half,ms_ssim_half} --out "$runs/eval"
