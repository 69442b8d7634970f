"""A model as one safetensors file, which is how models are shipped and shared.

The tensors are Flax's variables, named by their paths. The metadata entry `METADATA_KEY` is JSON:
`format_version`, the `model`'s spec, a shipped model's `training` record, and a `sha256` checksum.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pydantic_core
import safetensors
import safetensors.numpy
from flax import traverse_util

from deepformer_jax._utils import files, yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.models.architecture import compute_variable_shapes
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import Network, resolve_architecture
from deepformer_jax.models.spec import ModelSpec

SUFFIX = ".safetensors"
FORMAT_VERSION = 1
METADATA_KEY = "deepformer_jax"
NARROW_FLOAT_PREFIXES = ("F4", "F6_", "F8_")
"""Of the safetensors dtypes that NumPy lacks."""


def has_suffix(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == SUFFIX


def is_weights_path(path: str | os.PathLike[str]) -> bool:
    """Whether `path` names a model file, and not a run's directory. It need not exist."""
    return has_suffix(path) and not Path(path).is_dir()


def write_weights(path: Path, model: Model, training: dict[str, Any] | None = None) -> None:
    variables = traverse_util.flatten_dict(model.variables, sep="/")
    tensors = {name: np.asarray(array, order="C") for name, array in variables.items()}
    header: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": model.spec.model_dump(mode="json"),
        "training": training or {},
    }
    header["sha256"] = _compute_checksum(header, tensors)
    with files.write_atomically(path) as temporary_path:
        metadata = {METADATA_KEY: json.dumps(header)}
        temporary_path.write_bytes(safetensors.numpy.save(tensors, metadata))


def read_weights(path: Path, network: Network | None = None) -> tuple[Model, dict[str, Any]]:
    """Return the model at `path`, and the record of its training, which may be empty."""
    with add_error_context(path):
        header = _read_header(path)
        if (version := header["format_version"]) != FORMAT_VERSION:
            raise InputError(f"model format {version} needs a newer deepformer-jax")
        tensors = _read_tensors(path)
        if header.pop("sha256", None) != _compute_checksum(header, tensors):
            raise InputError("the file is corrupt: its content does not match its checksum")
        spec = yaml_settings.validate(ModelSpec, header.get("model"))
        architecture = resolve_architecture(spec.config.network, network)
        variables = traverse_util.unflatten_dict(tensors, sep="/")
    return Model(architecture, spec, jax.device_put(variables)), header.get("training", {})


def check_variable_shapes(model: Model) -> None:
    """Raise `InputError` unless the variables are those that the architecture creates."""
    actual, expected = (
        {name: array.shape for name, array in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (model.variables, compute_variable_shapes(model.architecture, model.spec))
    )
    for name in sorted(actual | expected):
        if actual.get(name) != expected.get(name):
            raise InputError(
                f"the weights do not fit the network: {name} has shape {actual.get(name)}, "
                f"expected {expected.get(name)}"
            )


def is_model_file(path: Path) -> bool:
    try:
        return bool(_read_header(path))
    except InputError:
        return False


def _read_header(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError("no such file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
        # Unlike `json.loads`, this limits the nesting depth.
        header = None if text is None else pydantic_core.from_json(text)
        if header is not None and header["format_version"] >= 1:
            return header
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"the file is corrupt, or is not a model file ({error})") from error
    raise InputError("the file has safetensors format, but is not a deepformer-jax model")


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        for name in names:
            if (dtype := file.get_slice(name).get_dtype()).startswith(NARROW_FLOAT_PREFIXES):
                raise InputError(f"the tensor {name!r} has dtype {dtype}; expected F32")
        return {name: file.get_tensor(name) for name in names}


def _compute_checksum(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    """Cover the settings too, since safetensors detects only a truncated file."""
    names = sorted(tensors)
    layout = [(name, tensors[name].dtype.name, tensors[name].shape) for name in names]
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in names:
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
