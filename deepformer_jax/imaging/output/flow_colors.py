"""Which pixels of a flow image are shown in colour, and on what scale."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float
from pydantic import Field

from deepformer_jax._utils.drawing import ColorScale
from deepformer_jax._utils.settings import Settings
from deepformer_jax.imaging.doppler.detection import mask_power_image
from deepformer_jax.imaging.output.scan_conversion import ScanConverter

VELOCITY_COLORS = ("#60f0ff", "#1060ff", "#101080", "#000000", "#801010", "#f03010", "#fff040")
"""By convention, flow toward the probe is red."""
POWER_COLORS = ("#500000", "#d02000", "#ff9000", "#ffff90")
POWER_RANGE_DB, MIN_COHERENCE = 15.0, 0.5
REFERENCE_PERCENTILE = 99.9
"""Of an ensemble's power, so that a few pixels of clutter do not set the scale."""


class Display(Settings):
    mode: Literal["velocity", "power"]
    power_range_db: float = Field(POWER_RANGE_DB, gt=0, le=200)
    min_coherence: float = Field(MIN_COHERENCE, ge=0, le=1)
    max_velocity_m_s: float | None = Field(None, gt=0, le=1e4)


def measure_peak_power(image: Any) -> float:
    return float(np.percentile(image.power, REFERENCE_PERCENTILE))


class FlowColors:
    def __init__(self, display: Display, nyquist_m_s: float, convert: ScanConverter) -> None:
        self._display, self._nyquist_m_s, self._convert = display, nyquist_m_s, convert
        limit_m_s = display.max_velocity_m_s or nyquist_m_s
        self.scale = (
            ColorScale("Velocity toward the probe (m/s)", -limit_m_s, limit_m_s, VELOCITY_COLORS)
            if display.mode == "velocity"
            else ColorScale("Doppler power (dB)", -display.power_range_db, 0, POWER_COLORS)
        )

    def compute_values(
        self, image: Any, peak_power: float
    ) -> tuple[Float[np.ndarray, "row column"], Bool[np.ndarray, "row column"]]:
        """Return the scan-converted values of a `DopplerImage`, and the pixels that show them."""
        convert, display = self._convert, self._display
        power_db = 10 * np.log10(np.maximum(convert(image.power / (peak_power or 1.0)), 1e-30))
        mask = power_db >= -display.power_range_db
        if display.mode == "power":
            is_flow = convert(1.0 * mask_power_image(image.power, image.coherence)) >= 0.5
            return power_db, mask & is_flow
        # As a phasor, so that an aliased edge does not pass through zero.
        phase = image.velocity_m_s * np.float32(np.pi / self._nyquist_m_s)
        phase = np.arctan2(convert(np.sin(phase)), convert(np.cos(phase)))
        mask &= convert(image.coherence) >= display.min_coherence
        return self._nyquist_m_s / np.pi * phase, mask
