#!/usr/bin/env bash
# Trains the declutter model in runs/, and puts its weights in the package. Run it again to resume.
source "$(dirname "$0")/setup.sh"
deepformer train --config declutter --workdir runs/declutter_base
# From random weights, the penalty on darkened lesions would stop it from learning to clear cysts.
deepformer train --config declutter --workdir runs/declutter --set train.start_from=runs/declutter_base \
    train.lesion_weight=0.5 train.steps=7500 train.learning_rate=0.0015 train.seed=2
python -m deepformer_jax.workflows.package_weights runs/declutter declutter --latest
