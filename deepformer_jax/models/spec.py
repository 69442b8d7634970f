"""Everything that is stored with a model apart from its weights."""

from typing import Literal

import pydantic
from pydantic import Field

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.recipe import ResolvedRecipe
from deepformer_jax.models.coverage import ScanSummary


class ModelConfig(Settings):
    network: str = Field("quicknat", description="The name of an architecture")
    filters: int = Field(64, ge=4, le=1024, description="The width of the hidden layers")
    dropout: float = Field(0.2, ge=0, lt=1, description="The fraction of QuickNAT's feature maps")
    features: Literal["multi-line", "zero-filled"] = Field(
        "multi-line", description="The input of QuickNAT and of a user's module"
    )
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="Of the operands of QuickNAT's convolutions"
    )


class ModelSpec(Settings):
    model_config = pydantic.ConfigDict(validate_by_name=True, serialize_by_alias=True)

    config: ModelConfig
    recipe: ResolvedRecipe
    subsampling: Subsampling
    channels: int
    """The widest aperture in training."""
    depth_half_width: int = Field(alias="depth_reach")
    """The most depths on either side that a training target was averaged over."""
    geometries: tuple[ScanSummary, ...]
    """The acquisitions that it was trained for."""
