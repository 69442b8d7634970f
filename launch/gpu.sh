#!/usr/bin/env bash
# On a machine with NVIDIA GPUs: trains $CONFIG on all of them in $RUN, and evaluates it.
# Arguments go to the training. Run it again to resume.
EXTRAS=${EXTRAS-cuda}
source "$(dirname "$0")/setup.sh"
export JAX_PLATFORMS=${JAX_PLATFORMS:-cuda}  # without a GPU, fail rather than take weeks
deepformer train --config "${CONFIG:=paper}" --workdir "${RUN:=runs/$(basename "$CONFIG" .yaml)}" "$@"
deepformer evaluate "$RUN"
