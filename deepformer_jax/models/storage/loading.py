"""Loading a shipped model, a model file or a run's best checkpoint, and saving any of them."""

import dataclasses
import os
from pathlib import Path
from typing import Any, cast

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax.models import SHIPPED_NAMES, shipped
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import ARCHITECTURES, Network
from deepformer_jax.models.storage import weights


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
        from deepformer_jax.models.storage.run import StoredRun  # Orbax is slow to import

        stored = run if isinstance(run, StoredRun) else StoredRun(Path(run), network)
        model = stored.load_model()[0]
    model = dataclasses.replace(model, name=Path(os.path.abspath(run)).name)  # noqa: PTH100
    if strength is None:
        return model
    return dataclasses.replace(model, architecture=model.architecture.with_strength(strength))


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model's weights and settings, with no path or subject name, for `load_model`.

    Args:
        model: A result of `load_model` without `strength`, or an argument of it.
        path: A `.safetensors` file. Only an earlier model file is replaced.
    """
    require_type("path", path, str, os.PathLike)
    model, path = resolve_model(model), Path(path)
    with add_error_context(path):
        if not weights.is_weights_path(path):
            raise InputError(f"the output must be a file whose name ends in {weights.SUFFIX}")
        if model.architecture != ARCHITECTURES.get(model.spec.config.network, model.architecture):
            raise InputError("strength is not stored; load the model without it")
    files.require_replaceable(path, weights.is_model_file, "is not a deepformer-jax model")
    weights.write_weights(path, model)
