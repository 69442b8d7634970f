"""Reading the model in a run's directory, which needs nothing of training or datasets."""

import json
from pathlib import Path

import jax
import pydantic

from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.models.architecture import compute_variable_shapes
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import Network, resolve_architecture
from deepformer_jax.models.spec import ModelSpec
from deepformer_jax.models.storage.checkpoints import Checkpoints
from deepformer_jax.models.storage.migration import migrate_format_1

FORMAT_VERSION = 2


class _ModelSection(pydantic.BaseModel):
    model: ModelSpec


class StoredRun:
    """A run's directory, with the user's `network` if it was trained with one."""

    def __init__(self, directory: Path, network: Network | None = None) -> None:
        self.directory, self.network = directory, network
        self.checkpoints = Checkpoints(directory / "checkpoints")
        self.description_file = directory / "run.json"

    def __fspath__(self) -> str:
        return str(self.directory)

    def read_json[Schema: pydantic.BaseModel](self, schema: type[Schema]) -> Schema:
        """Return the content of `run.json`, migrated to the current format."""
        if not self.description_file.is_file():
            raise InputError(f"{self.directory}: not a run, since it has no run.json")
        try:
            stored = json.loads(self.description_file.read_bytes())
            if stored["format_version"] == 1:
                stored = migrate_format_1(stored)
            if stored["format_version"] == FORMAT_VERSION:
                return schema.model_validate(stored)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{self.description_file}: the file is corrupt, or another program wrote it"
            ) from error
        raise InputError(
            f"{self.directory}: run format {stored['format_version']} needs a newer deepformer-jax"
        )

    def load_model(self, *, latest: bool = False) -> tuple[Model, int]:
        """Return the checkpoint with the highest validation SSIM, or the latest, and its step."""
        spec = self.read_json(_ModelSection).model
        with add_error_context(self.directory):
            architecture = resolve_architecture(spec.config.network, self.network)
        shapes = compute_variable_shapes(architecture, spec)
        variables, step = self.checkpoints.restore_variables(shapes, latest=latest)
        return Model(architecture, spec, jax.device_put(variables)), step
