"""What a user can choose about a recording and its images. docs/reconstruction.md explains each."""

from typing import Literal

from pydantic import Field

from deepformer_jax._utils.settings import Settings


class Adjustments(Settings):
    """A config's `data.adjust`: the arguments of `adjust` that a dataset's digest reflects."""

    sound_speed_m_s: float | Literal["auto"] | None = None
    time_offset_s: float = Field(0.0, gt=-1e-3, lt=1e-3)
    scan_lines_focus_m: float | None = Field(None, gt=0, lt=1)
    transmits: tuple[int, ...] | None = None
    pass_band_hz: tuple[float, float] | None = None
    channels: tuple[int, ...] | None = None
    angles_deg: tuple[float, ...] | None = None


class Options(Settings):
    """Those arguments of `Reconstructor` that are plain values."""

    keep_every: int | None = Field(None, ge=1)
    interpolate: bool = False
    lines_per_transmit: int | None = Field(None, ge=1, le=64)
    depth_range_m: tuple[float, float] | None = None
    depth_gain_db_cm: float = Field(0.0, ge=-20, le=20)
    dynamic_range_db: float | None = Field(None, gt=0, le=200)
    mask_faulty_channels: bool = True
