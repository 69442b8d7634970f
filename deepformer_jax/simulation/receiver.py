"""The receive chain: attenuation, time-gain compensation, noise and quantisation."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from deepformer_jax.simulation.acoustics import compute_frequencies_hz
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scanner import Scanner

FULL_SCALE = 2**11
"""The full scale of the 12-bit ADC."""
SPECKLE_RMS = 64.0
"""In ADC counts per channel, for echogenicity 1. It leaves 30 dB of headroom."""


def compute_waveforms(
    scanner: Scanner, conditions: Conditions, spectra: Complex[Array, "frequency transmit channel"]
) -> Float[Array, "transmit channel sample"]:
    """Return the element RF, scaled so that speckle of echogenicity 1 has RMS 1 at the focus.

    An echo that arrives at time t has travelled c·t, on any path. So attenuation is a
    factor on each term of the inverse Fourier transform, here a matrix product.
    """
    frequency_hz = compute_frequencies_hz(scanner)
    pulse = scanner.compute_pulse_spectrum(frequency_hz)
    attenuation = _compute_attenuation(
        scanner, conditions.attenuation_db_cm_mhz * conditions.sound_speed_ratio
    )
    phasors = np.exp(2j * np.pi * frequency_hz[:, None] * scanner.compute_sample_times_s())
    basis = (pulse[:, None] * attenuation * phasors / _compute_speckle_rms(scanner)).astype(
        np.complex64
    )
    return _compute_real_product(spectra, basis)


def digitize_rf(
    scanner: Scanner,
    conditions: Conditions,
    rf: Float[Array, "transmit channel sample"],
    rng: np.random.Generator,
) -> Int[np.ndarray, "transmit channel sample"]:
    """Add amplifier noise, apply time-gain compensation, and quantise to 12 bits."""
    samples = rng.standard_normal(rf.shape, np.float32)
    samples *= 10 ** (conditions.noise_db / 20)
    samples += np.asarray(rf)
    samples *= compute_depth_gain(scanner, conditions).astype(np.float32)
    return np.rint(samples, out=samples).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


def compute_depth_gain(scanner: Scanner, conditions: Conditions) -> Float[np.ndarray, " sample"]:
    """Return the gain that compensates for receive spreading and the assumed attenuation."""
    power = scanner.compute_pulse_spectrum(compute_frequencies_hz(scanner)) ** 2
    power_fraction = (
        power @ _compute_attenuation(scanner, conditions.compensation_db_cm_mhz) ** 2 / power.sum()
    )
    depth_m = scanner.compute_sample_times_s() * scanner.sound_speed_m_s / 2
    # At depths below the aperture width, the lateral distance to the beam dominates.
    spreading = np.hypot(depth_m, scanner.n_active_elements * scanner.pitch_m / 2) / scanner.focus_m
    return SPECKLE_RMS * 10 ** (conditions.gain_db / 20) * np.sqrt(spreading / power_fraction)


def _compute_attenuation(
    scanner: Scanner, db_cm_mhz: float
) -> Float[np.ndarray, "frequency sample"]:
    path_cm = 100 * scanner.sound_speed_m_s * scanner.compute_sample_times_s()
    return 10 ** (-db_cm_mhz * compute_frequencies_hz(scanner)[:, None] / 1e6 * path_cm / 20)


def _compute_speckle_rms(scanner: Scanner) -> float:
    """Return the RMS on an on-axis channel for scatterers of variance 1 per m² at the focus.

    An element's field carries the power ∫|field|² dx ≈ λ / width through every depth.
    """
    frequency_hz = compute_frequencies_hz(scanner)
    wavelength_m = scanner.sound_speed_m_s / frequency_hz
    beam_power = scanner.n_active_elements * wavelength_m / (scanner.element_fill * scanner.pitch_m)
    period_m = scanner.sound_speed_m_s / (frequency_hz[1] - frequency_hz[0]) / 2
    power = scanner.compute_pulse_spectrum(frequency_hz) ** 2 * beam_power
    return float(np.sqrt(power.sum() / 2 * period_m / scanner.focus_m))


@jax.jit
def _compute_real_product(spectra: Array, basis: Array) -> Array:
    stacked_spectra = jnp.concatenate([spectra.real, spectra.imag]).transpose(1, 2, 0)
    return jnp.matmul(
        stacked_spectra, jnp.concatenate([basis.real, -basis.imag]), precision="highest"
    )
