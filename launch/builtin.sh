#!/usr/bin/env bash
# Trains the built-in model in runs/builtin, and puts its weights in the package. Run it again to resume.
source "$(dirname "$0")/setup.sh"
deepformer train --config builtin --workdir "${RUN:=runs/builtin}" "$@"
python -m deepformer_jax.workflows.package_weights "$RUN" builtin
