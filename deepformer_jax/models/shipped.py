"""The models that ship with the package, as files that open without Orbax."""

from pathlib import Path
from typing import Any

from deepformer_jax.models.model import Model
from deepformer_jax.models.storage import weights


def get_path(name: str) -> Path:
    return Path(__file__).with_name(name + weights.SUFFIX)


def load(name: str) -> tuple[Model, dict[str, Any]]:
    """Return the model, and the record of its training."""
    return weights.read_weights(get_path(name))
