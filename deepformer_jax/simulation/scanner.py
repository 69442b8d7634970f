"""The simulated scanner: a linear, convex or phased probe and its transmit sequence."""

import math
from typing import Literal

import numpy as np
import pydantic
from jaxtyping import Float
from pydantic import Field

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import Acquisition, Probe, Transmits
from deepformer_jax.acquisition.firing import compute_element_delays_s, compute_element_weights

RECORD_MARGIN = 1.06
"""The record length relative to `depth_m`, which covers the longer paths to outer channels."""
BLACKMAN_FWHM = 0.405
MAX_FIELD_ANGLE_RAD = np.radians(50)
"""The simulator tapers waves beyond this angle from the z axis."""


class Scanner(Settings):
    """The defaults are the paper's scan, with SUPRA's values where the paper gives none."""

    elements: int = Field(128, ge=8, le=512)
    pitch_m: float = Field(0.3e-3, ge=1e-5, le=2e-3)
    radius_m: float | None = Field(None, ge=1e-3, le=1, description="Of a convex probe")
    element_fill: float = Field(0.9, gt=0, le=1, description="Element width over pitch")
    center_frequency_hz: float = Field(7e6, ge=1e5, le=1e8)
    bandwidth: float = Field(0.65, ge=0.1, le=0.8, description="Pulse-echo, at −6 dB, fractional")
    sampling_frequency_hz: float = Field(40e6, ge=1e5, le=1e9)
    sound_speed_m_s: float = Field(1540.0, ge=1000, le=2000, description="What the scanner assumes")
    depth_m: float = Field(40e-3, ge=1e-3, le=0.3)
    focus_m: float = Field(
        20e-3, ge=1e-3, le=0.3, description="For diverging waves, the distance behind the probe"
    )
    transmit_elements: int = Field(33, ge=2)
    edge_aperture: Literal["shifted", "truncated"] = Field(
        "shifted", description="Of focused waves near the array's ends"
    )
    channels: int = Field(64, ge=2)
    wave: Literal["focused", "sector", "plane-wave", "diverging", "single-element"] = Field(
        "focused", description="sector is a phased probe's focused lines"
    )
    waves: int = Field(1, ge=1, le=512, description="The transmit count, unless wave is focused")
    max_angle_deg: float = Field(10.0, gt=0, le=45, description="Of steered waves, on either side")
    line_step: float = Field(1.0, ge=0.1, le=1, description="Between focused waves, in pitches")

    @pydantic.model_validator(mode="after")
    def _validate_consistency(self) -> "Scanner":
        if max(self.channels, self.transmit_elements) > self.elements:
            raise ValueError(
                f"channels ({self.channels}) and transmit_elements ({self.transmit_elements}) "
                f"cannot exceed elements ({self.elements})"
            )
        if self.wave != "focused" and self.channels < self.elements:
            raise ValueError(
                f"channels is {self.channels}; {self.wave} transmits need {self.elements}"
            )
        if self.wave == "sector" and (self.waves < 2 or self.radius_m):
            raise ValueError(
                f"waves is {self.waves} and radius_m is {self.radius_m}; "
                "a sector needs two or more waves, and no radius_m"
            )
        span_rad = self.elements * self.pitch_m / (self.radius_m or math.inf)
        if span_rad > 1.5 * MAX_FIELD_ANGLE_RAD:
            raise ValueError(
                f"the probe spans {math.degrees(span_rad):.1f}°, more than 75°; increase radius_m"
            )
        if self.sampling_frequency_hz < 4 * self.center_frequency_hz:
            raise ValueError(
                f"sampling_frequency_hz is {self.sampling_frequency_hz:g}; expected "
                f"4 × center_frequency_hz ({4 * self.center_frequency_hz:g}) or more"
            )
        if self.depth_m > (max_depth_m := 1000 * min(self.wavelength_m, self.pitch_m)):
            raise ValueError(
                f"depth_m is {self.depth_m:g}, above 1000 wavelengths or pitches ({max_depth_m:g})"
            )
        return self

    @property
    def wavelength_m(self) -> float:
        return self.sound_speed_m_s / self.center_frequency_hz

    @property
    def probe(self) -> Probe:
        return Probe.from_pitch(self.elements, self.pitch_m, self.radius_m or math.inf)

    @property
    def element_x_m(self) -> Float[np.ndarray, " element"]:
        return self.probe.element_x_m

    @property
    def origin_x_m(self) -> Float[np.ndarray, " transmit"]:
        """The transmit origins: one per element if focused, evenly spaced if single-element."""
        if self.wave == "single-element":
            return self.element_x_m[
                self.elements * np.arange(1, 2 * self.waves, 2) // (2 * self.waves)
            ]
        if self.wave != "focused":
            return np.zeros(self.waves)
        probe = self.probe
        return probe.compute_x_m(self.line_step * probe.compute_arc_m(probe.element_x_m))

    @property
    def angle_rad(self) -> Float[np.ndarray, " transmit"]:
        if self.wave in ("focused", "single-element") or self.waves == 1:
            return self.probe.compute_normal_rad(self.origin_x_m) + 0.0
        return np.radians(self.max_angle_deg) * np.linspace(-1, 1, self.waves)

    @property
    def n_active_elements(self) -> int:
        """The number of active elements per transmit."""
        counts = {"focused": self.transmit_elements, "single-element": 1}
        return counts.get(self.wave, self.elements)

    @property
    def overhang_m(self) -> float:
        """How far a sector or convex image extends beyond each end of the array."""
        end_x_m = self.element_x_m[-1]
        if self.radius_m:
            return self.depth_m * end_x_m / self.radius_m
        angle_rad = np.abs(self.angle_rad).max()
        if self.wave == "diverging":
            angle_rad += np.arctan2(end_x_m, self.focus_m)
        is_sector = self.wave in ("sector", "diverging")
        return is_sector * max(
            self.depth_m * np.sin(min(angle_rad, MAX_FIELD_ANGLE_RAD)) - end_x_m, 0.0
        )

    @property
    def n_samples(self) -> int:
        duration_s = 2 * RECORD_MARGIN * self.depth_m / self.sound_speed_m_s
        return int(np.ceil(duration_s * self.sampling_frequency_hz))

    @property
    def band_hz(self) -> tuple[float, float]:
        """The lower and upper limits of the pulse spectrum."""
        half_bandwidth = self.bandwidth / BLACKMAN_FWHM / 2
        return self.center_frequency_hz * (1 - half_bandwidth), self.center_frequency_hz * (
            1 + half_bandwidth
        )

    def compute_pulse_spectrum(
        self, frequency_hz: Float[np.ndarray, " f"]
    ) -> Float[np.ndarray, " f"]:
        """Return the pulse-echo response: a Blackman window, near Gaussian but band-limited."""
        angle = np.interp(frequency_hz, self.band_hz, [-np.pi, np.pi])
        return 0.42 + 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle)

    def select_aperture(self, size: int) -> np.ndarray:
        """Return (transmit, size) element indices around each origin, shifted to fit the array."""
        nearest = np.abs(self.origin_x_m[:, None] - self.element_x_m).argmin(axis=1)
        first = np.clip(nearest - size // 2, 0, self.elements - size)
        return first[:, None] + np.arange(size)

    def compute_firing_times_s(self) -> Float[np.ndarray, "transmit element"]:
        """Return each element's firing time relative to the origin's, or NaN if inactive."""
        acquisition = self.create_acquisition()
        is_active = compute_element_weights(acquisition) != 0
        if self.wave == "focused" and self.edge_aperture == "shifted":
            is_active[:] = False
            np.put_along_axis(is_active, self.select_aperture(self.transmit_elements), True, 1)
        return np.where(is_active, compute_element_delays_s(acquisition), np.nan)

    def compute_firing_weights(self) -> Float[np.ndarray, "transmit element"]:
        weights = self.create_acquisition().transmits.element_weights
        return 1.0 * np.isfinite(self.compute_firing_times_s()) if weights is None else weights

    def compute_sample_times_s(self) -> Float[np.ndarray, " sample"]:
        """Return the times from the median transmit's time zero."""
        acquisition = self.create_acquisition()
        start_s = np.median(acquisition.transmits.first_sample_s)
        return start_s + np.arange(acquisition.n_samples) / acquisition.sampling_frequency_hz

    def with_full_matrix(self) -> "Scanner":
        """Return the same probe, firing each element alone and receiving on all."""
        return self.model_copy(
            update={"wave": "single-element", "waves": self.elements, "channels": self.elements}
        )

    def create_acquisition(self) -> Acquisition:
        unfocused_m = {"plane-wave": np.inf, "diverging": -self.focus_m, "single-element": 0.0}
        focus_m = unfocused_m.get(self.wave, self.focus_m)
        ones = np.ones_like(self.origin_x_m)
        return Acquisition(
            probe=self.probe,
            transmits=Transmits(
                origin_x_m=self.origin_x_m,
                angle_rad=self.angle_rad,
                focus_m=focus_m * ones,
                aperture_m=self.n_active_elements * self.pitch_m * ones,
                first_sample_s=0 * ones,
            ),
            channel_element=self.select_aperture(self.channels),
            n_samples=self.n_samples,
            sampling_frequency_hz=self.sampling_frequency_hz,
            center_frequency_hz=self.center_frequency_hz,
            sound_speed_m_s=self.sound_speed_m_s,
        )
