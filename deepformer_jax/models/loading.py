"""Loading of a shipped model, a model file, or a run's best checkpoint."""

import dataclasses
import os
from pathlib import Path
from typing import cast

from deepformer_jax._utils.errors import add_error_context, require_type
from deepformer_jax.models import SHIPPED_NAMES, shipped, weights
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import Network


def resolve_model(model: object) -> Model:
    """Return `model`, loaded if it is a name or a path."""
    require_type("model", model, Model, str, os.PathLike)
    return load_model(model) if isinstance(model, str | os.PathLike) else cast(Model, model)


def load_model(
    run: str | os.PathLike[str], *, network: Network | None = None, strength: float | None = None
) -> Model:
    """Return a shipped model, a saved one, or a run's best checkpoint. No dataset is needed.

    Args:
        run: `declutter`, `builtin`, a `.safetensors` file from `save_model`, a run's directory,
            or the result of `train_model`.
        network: For a path, the module or architecture that `train_model` was given, if any.
        strength: For a `declutter` network, from 0 (retrospective DAS) to 1 (the default).
    """
    require_type("run", run, str, os.PathLike)
    if run in SHIPPED_NAMES:
        model = shipped.load(str(run))[0]
    elif weights.is_weights_path(run):
        model = weights.read_weights(Path(run), network)[0]
        with add_error_context(run):
            weights.check_variable_shapes(model)
    else:
        from deepformer_jax.training.run import open_run  # Orbax and TFDS take seconds to import

        model = open_run(run, network).load_model()[0]
    if strength is None:
        return model
    return dataclasses.replace(model, architecture=model.architecture.with_strength(strength))
