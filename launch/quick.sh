#!/usr/bin/env bash
# Trains and evaluates the quick config in runs/quick, or in $RUN. Arguments go to the training.
source "$(dirname "$0")/setup.sh"
python -m deepformer_jax.train --config quick --workdir "${RUN:=runs/quick}" "$@"
deepformer evaluate "$RUN"
