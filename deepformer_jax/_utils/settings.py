"""The base of every config class."""

from typing import TYPE_CHECKING, Any

import pydantic

from deepformer_jax._utils import yaml_settings

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(pydantic.BaseModel)


class _ValidatingMetaclass(ModelMetaclass):
    def __call__(self, **values: Any) -> Any:
        """Raise `InputError` for bad arguments. An `__init__` would also run for nested fields."""
        return yaml_settings.validate(self, values)  # type: ignore[arg-type]


class Settings(pydantic.BaseModel, metaclass=_ValidatingMetaclass):
    """Immutable and hashable, so that it can be a static argument of `jax.jit`."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _empty_section(cls, values: object) -> object:
        """YAML gives None for a section whose keys are all commented out."""
        return {} if values is None else values
