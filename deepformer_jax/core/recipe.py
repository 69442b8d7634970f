"""The settings that define an image. They are stored with every dataset and model."""

from typing import Any

import pydantic
from pydantic import Field

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.default_grid import GridConfig

F_NUMBER, DYNAMIC_RANGE_DB = 1.5, 50.0
SUBARRAY_FRACTION, LOADING = 0.5, 0.01


class Recipe(Settings):
    """The settings that define an image. None leaves a setting to the method or the model.

    Args:
        grid: A mapping with any of `start_m`, `stop_m`, `depths`, `lines_per_transmit` and
            `sector_deg`.
        f_number: Depth over the width of the receive aperture. Default: 1.5, or 1 for `rdas`.
        subarray_fraction: MV's sub-array length, as a fraction of the aperture.
        depth_averaging_wavelengths: MV and SLSC average this far above and below a pixel.
        loading: MV's diagonal loading, as a fraction of the covariance's mean diagonal.
        dynamic_range_db: From white to black. Default: 50.
        target: What a network learns: `mv`, `das` or `rdas` from all transmits, a simulation's
            `clean` image, or an entry point's name.
    """

    grid: GridConfig = GridConfig()
    f_number: float | None = Field(None, gt=0)
    subarray_fraction: float = Field(SUBARRAY_FRACTION, gt=0, le=1)
    depth_averaging_wavelengths: float = Field(1.0, ge=0, le=10)
    loading: float = Field(LOADING, ge=1e-4)
    dynamic_range_db: float | None = Field(None, gt=0, le=200)
    target: str = "mv"

    def resolve(self, f_number: float = F_NUMBER) -> "ResolvedRecipe":
        """Return the recipe with a number for each open setting.

        Args:
            f_number: For a recipe that states none.
        """
        return ResolvedRecipe(**self.model_dump() | {"f_number": self.f_number or f_number})


class ResolvedRecipe(Recipe):
    """A recipe as plans, datasets and models hold it. A field of this type resolves a `Recipe`."""

    f_number: float = Field(F_NUMBER, gt=0)
    dynamic_range_db: float = Field(DYNAMIC_RANGE_DB, gt=0, le=200)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_open_settings(cls, recipe: object) -> dict[str, Any]:
        values = Recipe.model_validate(recipe).model_dump(exclude_none=True)
        return values | {"grid": {"lines_per_transmit": 1, **values["grid"]}}
