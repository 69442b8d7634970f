"""Delaying recorded traces by fractions of a sample."""

import numpy as np
import scipy
from jaxtyping import Inexact, Num

from deepformer_jax.acquisition.coordinates import Values
from deepformer_jax.acquisition.description import Acquisition


def delay_traces(
    traces: Num[np.ndarray, "channel sample"], delays_s: Values | float, acquisition: Acquisition
) -> Inexact[np.ndarray, "channel sample"]:
    """Delay each trace's echoes, at the frequencies that they had before they were sampled."""
    rate_hz, count = acquisition.sampling_frequency_hz, acquisition.n_samples
    size = scipy.fft.next_fast_len(count + int(np.abs(delays_s).max() * rate_hz) + 16)
    if acquisition.is_iq:
        frequencies_hz = np.fft.fftfreq(size, 1 / rate_hz) + acquisition.modulation_frequency_hz
        forward, inverse = np.fft.fft, np.fft.ifft
    else:  # an odd Nyquist zone is mirrored, so its bins hold the negative frequencies
        zone = int(2 * acquisition.center_frequency_hz / rate_hz)
        frequencies_hz = rate_hz * (np.fft.rfftfreq(size) + (-zone - 1 if zone % 2 else zone) / 2)
        forward, inverse = np.fft.rfft, np.fft.irfft
    phasors = np.exp(-2j * np.pi * np.multiply.outer(delays_s, frequencies_hz))
    return inverse(forward(traces, size) * phasors, size)[:, :count]
