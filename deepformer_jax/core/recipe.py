"""The settings that define an image. They are stored with every dataset and model."""

from pydantic import Field

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.default_grid import GridConfig


class Recipe(Settings):
    """The settings that define an image.

    Args:
        grid: A mapping with any of `start_m`, `stop_m`, `depths`, `lines_per_transmit` and
            `sector_deg`.
        f_number: Depth over the width of the receive aperture.
        subarray_fraction: MV's sub-array length, as a fraction of the aperture.
        depth_averaging_wavelengths: MV and SLSC average this far above and below a pixel.
        loading: MV's diagonal loading, as a fraction of the covariance's mean diagonal.
        dynamic_range_db: From white to black.
        target: What a network learns: `mv`, `das` or `rdas` from all transmits, a simulation's
            `clean` image, or an entry point's name.
    """

    grid: GridConfig = GridConfig()
    f_number: float = Field(1.5, gt=0)
    subarray_fraction: float = Field(0.5, gt=0, le=1)
    depth_averaging_wavelengths: float = Field(1.0, ge=0, le=10)
    loading: float = Field(0.01, ge=1e-4)
    dynamic_range_db: float = Field(50.0, gt=0, le=200)
    target: str = "mv"
