"""Acoustic and receiver degradations, and their distribution over subjects."""

from dataclasses import dataclass

import numpy as np
import scipy.ndimage
from jaxtyping import Complex, Float

from deepformer_jax.simulation.scanner import Scanner

ABERRATION_LENGTH_M = 4e-3
"""The full width at half maximum of the phase screen's autocorrelation."""
CLUTTER_ONSET_S = 0.5e-6
CLUTTER_DECAY_S = 2e-6
"""The mean of the exponentially distributed reverberation delay after the onset."""


@dataclass(frozen=True)
class Conditions:
    """The defaults are an ideal medium and receiver."""

    sound_speed_ratio: float = 1.0
    """The ratio of the true sound speed to the scanner's assumed sound speed."""
    attenuation_db_cm_mhz: float = 0.0
    compensation_db_cm_mhz: float = 0.0
    """The attenuation that time-gain compensation assumes."""
    gain_db: float = 0.0
    aberration_s: float = 0.0
    """The RMS one-way delay of a phase screen on the array."""
    clutter_db: float = -np.inf
    """The level of each element's body-wall reverberation, relative to the direct path."""
    wall_m: float = 0.0
    """The thickness of the body wall, which starts at the skin."""
    wall_aberration_s: float = 0.0
    """The RMS one-way delay that the wall adds to a wave that crosses it."""
    wall_lobule_m: float = 4e-3
    """The lateral correlation length of that delay."""
    reverberation_db: float = -np.inf
    """Multiple scattering on each channel, at mid-depth, relative to unit speckle."""
    noise_db: float = -np.inf
    """Before time-gain compensation, relative to unattenuated unit speckle at the focus."""
    axial_speed_m_s: float = 0.0
    """The tissue velocity away from the probe during a frame."""


def draw_conditions(rng: np.random.Generator) -> Conditions:
    attenuation = rng.uniform(0.35, 0.7)
    return Conditions(
        sound_speed_ratio=rng.uniform(0.98, 1.02),
        attenuation_db_cm_mhz=attenuation,
        compensation_db_cm_mhz=attenuation + rng.uniform(-0.07, 0.07),
        gain_db=rng.uniform(-4, 2),
        aberration_s=rng.uniform(5e-9, 25e-9),
        clutter_db=rng.uniform(-22, -12),
        noise_db=rng.uniform(-46, -36),
        axial_speed_m_s=rng.uniform(-0.01, 0.01),
    )


def draw_element_response(
    scanner: Scanner,
    conditions: Conditions,
    frequency_hz: Float[np.ndarray, " frequency"],
    rng: np.random.Generator,
) -> Complex[np.ndarray, "frequency element"]:
    """Draw each element's one-way body-wall frequency response: aberration and reverberation."""
    # Smoothing noise by σ gives an autocorrelation with a FWHM of 4σ√ln2.
    sigma = ABERRATION_LENGTH_M / scanner.pitch_m / (4 * np.sqrt(np.log(2)))
    screen = scipy.ndimage.gaussian_filter1d(rng.normal(size=scanner.elements), sigma)
    screen_s = conditions.aberration_s * (screen - screen.mean()) / screen.std()
    reverberation_delay_s = CLUTTER_ONSET_S + rng.exponential(
        CLUTTER_DECAY_S, size=scanner.elements
    )
    angular_frequency = 2 * np.pi * frequency_hz[:, None]
    reverberation = 10 ** (conditions.clutter_db / 20) * np.exp(
        -1j * angular_frequency * reverberation_delay_s
    )
    return (np.exp(-1j * angular_frequency * screen_s) * (1 + reverberation)).astype(np.complex64)


def compute_effective_firing_times_s(
    scanner: Scanner, conditions: Conditions
) -> Float[np.ndarray, "transmit element"]:
    """Return firing times on the clock of `compute_sample_times_s`, and 0 for inactive elements.

    They include the echo delay due to tissue motion, relative to mid-frame.
    """
    interval_s = scanner.n_samples / scanner.sampling_frequency_hz
    start_s = scanner.create_acquisition().transmits.first_sample_s
    transmit_times_s = (np.arange(len(start_s)) - (len(start_s) - 1) / 2) * interval_s
    motion_s = 2 * conditions.axial_speed_m_s * transmit_times_s / scanner.sound_speed_m_s
    offset_s = motion_s + (np.median(start_s) - start_s)
    return np.nan_to_num(scanner.compute_firing_times_s() + offset_s[:, None])


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
