"""The top-level config, and its loading from YAML files, presets and overrides."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic
from pydantic import Field

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.datasets.split import SplitConfig
from deepformer_jax.imaging.adjustment import Adjustments
from deepformer_jax.models.spec import ModelConfig
from deepformer_jax.simulation.cohort import Cohort
from deepformer_jax.training.config import TrainConfig

PRESETS = Path(__file__).parents[1] / "presets"


class DataConfig(Settings):
    path: Path | None = Field(None, description="A recording or a directory. Default: the cohort")
    cache_dir: Path | None = Field(
        None, description="For built datasets. Default: $TFDS_DATA_DIR or ~/tensorflow_datasets"
    )
    adjust: Adjustments = Adjustments()
    split: SplitConfig = SplitConfig()
    cohort: Cohort = Cohort()

    @pydantic.field_validator("path", "cache_dir")
    @classmethod
    def _make_absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()


class Config(Settings):
    data: DataConfig = DataConfig()
    recipe: Recipe = Recipe()
    subsampling: Subsampling = Subsampling()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()

    @property
    def subsamplings(self) -> list[Subsampling]:
        return [self.subsampling, *self.train.further_subsamplings]


def load_config(
    source: str | Path | None = None, overrides: Sequence[str] = (), data: str | Path | None = None
) -> Config:
    """Read and validate a config.

    Args:
        source: A YAML file, or a preset's name. Default: every key's default.
        overrides: Changes such as `train.steps=20`.
        data: Sets `data.path`.
    """
    require_type("source", source, str, Path, optional=True)
    require_type("overrides", overrides, list, tuple)
    require_type("data", data, str, Path, optional=True)
    tree: dict[str, Any] = {}
    if source is not None:
        file = _find_config_file(source)
        with add_error_context(file):
            tree = yaml_settings.parse(file.read_bytes())
            if not isinstance(tree, dict):
                raise InputError(
                    f"found {type(tree).__name__}; expected a mapping of keys and values, "
                    "such as `train: {steps: 20}`"
                )
    for override in overrides:
        require_type("an override", override, str)
        key, equals, value = override.partition("=")
        with add_error_context(f"--set {override}"):
            if not equals:
                raise InputError("expected KEY=VALUE, such as train.steps=20")
            _set_dotted_key(tree, key.strip(), yaml_settings.parse(value))
    if data is not None:
        _set_dotted_key(tree, "data.path", str(data))
    with add_error_context(source or "settings"):
        return yaml_settings.validate(Config, tree)


def flatten_settings(config: Config) -> dict[str, Any]:
    """Return each dotted key's JSON value."""
    from flax import traverse_util  # slow to import, and `reconstruct` loads a config too

    return traverse_util.flatten_dict(config.model_dump(mode="json"), sep=".")


def replace_settings(config: Config, values: Mapping[str, Any]) -> Config:
    """Return a copy of `config` with `values` at their dotted keys."""
    tree = config.model_dump()
    for key, value in values.items():
        _set_dotted_key(tree, key, value)
    return Config(**tree)


def _find_config_file(source: str | Path) -> Path:
    presets = {file.stem: file for file in sorted(PRESETS.glob("*.yaml"))}
    if Path(source).is_file():
        return Path(source)
    if str(source) not in presets:
        raise InputError(f"{source}: no such file or preset; the presets are {', '.join(presets)}")
    return presets[str(source)]


def _set_dotted_key(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[name] = value
