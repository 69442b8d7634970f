"""Tests of complex samples against their metadata: the carrier frequency and the sign of Q.

Each takes (transmit, channel, sample) samples and their `Acquisition`, examines at most
`MAX_TRANSMITS` transmits, and returns True only on strong evidence: never for noise or zeros.
"""

import numpy as np
from jaxtyping import Bool, Complex, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from deepformer_jax.acquisition import UNUSED, Acquisition, Frame
from deepformer_jax.formats import common

MAX_TRANSMITS = 5
MIN_SPECTRUM_SAMPLES = 64
MEDIAN_FILTER_BINS = 9
"""Over twice the main lobe of a Hann window, so that the filter removes interference tones."""
ECHO_HALF_BANDWIDTH = 0.6
"""Relative to the centre frequency. It includes the fundamental of a harmonic acquisition."""

WINDOW_PERIODS, PAIRS_PER_PATCH, MAX_PATCHES = 16, 3, 2048
DELAYS_PERIODS = np.linspace(-3, 3, 385)
"""Candidate delays between adjacent channels, in periods of the centre frequency."""
MAX_CONJUGATE_DELAY_PERIODS = 0.4
"""A longer delay can be the spatial alias of an echo with the stated sign."""
MIN_RMS_BANDWIDTH = 0.09
"""Relative to the centre frequency. In a narrower band, the window biases the measured delay."""
MIN_CORRELATION, MIN_CORRELATION_MARGIN = 0.7, 0.005
MIN_VOTE_RATIO, MIN_VOTE_Z_SCORE = 4, 4


def select_indices(count: int) -> Int[np.ndarray, " index"]:
    """Return the centres of `MAX_TRANSMITS` equal intervals of range(count). They may repeat."""
    return (2 * np.arange(MAX_TRANSMITS) + 1) * count // (2 * MAX_TRANSMITS)


def is_analytic_rf(samples: Frame, acquisition: Acquisition) -> bool:
    """Return whether the samples still have their carrier, as `scipy.signal.hilbert(rf)` does."""
    if samples.real.any() and not samples.imag.any():
        return True
    center_hz, sampling_hz = acquisition.center_frequency_hz, acquisition.sampling_frequency_hz
    # A carrier that aliases near 0 Hz cannot be distinguished from attenuated baseband.
    if abs(wrap_frequency(center_hz, sampling_hz)) < ECHO_HALF_BANDWIDTH * center_hz:
        return False
    if (power := _estimate_echo_spectrum(samples)) is None:
        return False
    # The negative band is narrower, because attenuation shifts baseband towards it.
    carrier_mask = _mask_band(acquisition, center_hz, 0.5) | _mask_band(
        acquisition, -center_hz, 0.3
    )
    frequencies_hz = np.fft.fftfreq(len(power), 1 / sampling_hz)
    is_one_sided = power[frequencies_hz < 0].sum() < 0.01
    return bool(
        power[carrier_mask].sum() > 0.8
        or (is_one_sided and power[frequencies_hz > center_hz / 2].sum() > 0.5)
    )


def is_out_of_band(samples: Frame, acquisition: Acquisition) -> bool:
    """Return whether under 10% of the power is in the band that the two frequencies imply."""
    if (power := _estimate_echo_spectrum(samples)) is None:
        return False
    center_hz, modulation_hz = acquisition.center_frequency_hz, acquisition.modulation_frequency_hz
    offset_hz = center_hz - abs(modulation_hz)
    # Both signs count, so that the result does not depend on the sign of Q.
    band_mask = _mask_band(acquisition, offset_hz, ECHO_HALF_BANDWIDTH)
    band_mask |= _mask_band(acquisition, -offset_hz, ECHO_HALF_BANDWIDTH)
    return bool(power[band_mask].sum() < 0.1)


def is_conjugated(samples: Frame, acquisition: Acquisition) -> bool:
    """Return whether the IQ samples have the opposite sign of Q to `Acquisition`'s convention.

    An echo that reaches the next channel τ later has the cross-spectrum phase −2π(f + m)τ at
    baseband frequency f, for modulation frequency m. Conjugation makes it −2π(f − m)τ. Each patch
    of a few channels and periods votes for the model that fits it better, for any τ, so errors in
    geometry, timing and sound speed have no effect. Noise and diffuse speckle abstain or tie.
    """
    center_hz, sampling_hz = acquisition.center_frequency_hz, acquisition.sampling_frequency_hz
    window_size = max(16, round(WINDOW_PERIODS * sampling_hz / center_hz))
    if window_size > samples.shape[-1]:
        return False
    frequencies = np.fft.fftfreq(window_size, center_hz / sampling_hz)
    transmit_spectra = []
    for transmit in np.unique(select_indices(len(samples))):
        elements = acquisition.channel_element[transmit]
        channels = np.flatnonzero(elements != UNUSED)
        channels = channels[np.argsort(acquisition.probe.element_x_m[elements[channels]])]
        transmit_spectra.append(_compute_cross_spectra(samples[transmit, channels], frequencies))
    cross_spectra = np.concatenate(transmit_spectra)
    cross_spectra = cross_spectra[np.argsort(-np.abs(cross_spectra).sum(axis=1))[:MAX_PATCHES]]

    def fit_delay(modulation_hz: float) -> tuple[np.ndarray, np.ndarray]:
        carrier = frequencies[np.abs(frequencies) < 1] + modulation_hz / center_hz
        correlation = (cross_spectra @ np.exp(2j * np.pi * np.outer(carrier, DELAYS_PERIODS))).real
        return correlation.max(axis=1), DELAYS_PERIODS[correlation.argmax(axis=1)]

    stated_fit, _ = fit_delay(acquisition.modulation_frequency_hz)
    conjugate_fit, delay_periods = fit_delay(-acquisition.modulation_frequency_hz)
    best_fit, margin = np.maximum(stated_fit, conjugate_fit), conjugate_fit - stated_fit
    # The residual of the better model measures the noise in a patch.
    is_decisive = np.abs(margin) > np.maximum(MIN_CORRELATION_MARGIN, (1 - best_fit) / 2)
    margin = margin * (is_decisive & (best_fit > MIN_CORRELATION))
    is_unaliased = np.abs(delay_periods) <= MAX_CONJUGATE_DELAY_PERIODS
    stated_votes, conjugate_votes = np.sum(margin < 0), np.sum((margin > 0) & is_unaliased)
    z_score = (conjugate_votes - stated_votes) / np.sqrt(max(stated_votes + conjugate_votes, 1))
    return bool(conjugate_votes > MIN_VOTE_RATIO * stated_votes and z_score > MIN_VOTE_Z_SCORE)


def wrap_frequency[T: (float, np.ndarray)](frequency_hz: T, sampling_hz: float) -> T:
    """Return the alias in [−sampling_hz / 2, sampling_hz / 2)."""
    return (frequency_hz + sampling_hz / 2) % sampling_hz - sampling_hz / 2


def _compute_cross_spectra(
    traces: Complex[np.ndarray, "channel sample"], frequencies: Float[np.ndarray, " bin"]
) -> Complex[np.ndarray, "patch frequency"]:
    """Return cross-spectra of adjacent channels, normalised to sum to a correlation coefficient.

    `frequencies` are those of a window's FFT, relative to the centre frequency. Only bins within
    ±1 are returned, and only patches in which the delay can be measured without bias.
    """
    size, band_mask = len(frequencies), np.abs(frequencies) < 1
    pair_count = max(len(traces) - 1, 0) // PAIRS_PER_PATCH * PAIRS_PER_PATCH
    if not pair_count:
        return np.empty((0, band_mask.sum()), complex)

    def sum_pairs(values: np.ndarray) -> np.ndarray:
        return values[:pair_count].reshape(-1, PAIRS_PER_PATCH, *values.shape[1:]).sum(axis=1)

    windows = sliding_window_view(common.remove_offset(traces), size, axis=-1)[:, :: size // 2]
    spectra = np.fft.fft(windows * np.hanning(size), norm="ortho")
    power = np.abs(spectra) ** 2
    # A Hann window keeps 3/8 of a stationary signal's energy, and less of an echo near its edge.
    is_valid = sum_pairs(power).sum(axis=-1) > 0.25 * sum_pairs(np.abs(windows) ** 2).sum(axis=-1)
    spectra, power, frequencies = (
        spectra[..., band_mask],
        power[..., band_mask],
        frequencies[band_mask],
    )
    norm = np.sqrt(sum_pairs(power[1:]).sum(axis=-1) * sum_pairs(power[:-1]).sum(axis=-1))
    is_valid &= norm > 1e-6 * norm.max()  # Weaker patches can be correlated rounding error.
    cross_spectra = sum_pairs(spectra[1:] * spectra[:-1].conj())[is_valid] / norm[is_valid, None]

    weights = np.abs(cross_spectra) ** 2
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    # Squaring a Gaussian spectrum suppresses the noise floor, and halves the variance.
    variance = 2 * (weights @ frequencies**2 - (weights @ frequencies) ** 2)
    near_nyquist = np.abs(np.fft.fftfreq(size)[band_mask]) > 0.4
    is_unaliased = np.abs(cross_spectra[:, near_nyquist]).sum(axis=1) < 0.05
    return cross_spectra[is_unaliased & (variance > MIN_RMS_BANDWIDTH**2)]


def _estimate_echo_spectrum(samples: Frame) -> Float[np.ndarray, " bin"] | None:
    """Return the fraction of power in each FFT bin, without white noise and tones, if any."""
    sample_count = samples.shape[-1]
    if sample_count < MIN_SPECTRUM_SAMPLES:
        return None
    traces = samples[np.unique(select_indices(len(samples)))].reshape(-1, sample_count)
    total_power = common.compute_power_spectrum(traces)
    padded = np.pad(total_power, MEDIAN_FILTER_BINS // 2, mode="wrap")
    power = np.median(sliding_window_view(padded, MEDIAN_FILTER_BINS), axis=-1)
    power = np.maximum(power - np.quantile(power, 0.1), 0)
    return power / power.sum() if power.sum() > 0.25 * total_power.sum() else None


def _mask_band(
    acquisition: Acquisition, frequency_hz: float, relative_half_width: float
) -> Bool[np.ndarray, " bin"]:
    sampling_hz = acquisition.sampling_frequency_hz
    frequencies_hz = np.fft.fftfreq(acquisition.n_samples, 1 / sampling_hz)
    distance_hz = np.abs(wrap_frequency(frequencies_hz - frequency_hz, sampling_hz))
    return distance_hz <= relative_half_width * acquisition.center_frequency_hz
