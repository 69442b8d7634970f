"""Transmits that are no single wavefront: Hadamard codes, multi-line or random delays.

The echoes are linear in the elements' drives. So at each frequency, a least-squares inverse of
the drives gives what each element would have produced alone.
"""

import dataclasses

import numpy as np
import scipy
from jaxtyping import Bool

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition, Recording, Transmits
from deepformer_jax.acquisition.firing import (
    compute_element_weights,
    compute_firing_times_s,
    measure_delay_errors,
)
from deepformer_jax.formats.sequences.pulses import compute_bin_frequencies_hz

MAX_ROUGHNESS = 0.25
"""In periods, RMS. A wavefront's delays are this close to an ideal wave's, or to a cubic."""
MIN_NET_WEIGHT = 0.7
"""Of the weights' magnitudes. A window's small negative lobes do not make it a code."""
MIN_FILL = 0.75
"""An aperture with a smaller fraction of active elements is sparse."""
REGULARIZATION = 1e-3
"""Relative to the mean power of an element's drive."""
FREQUENCY_BLOCK_SIZE = 64


def find_coded_transmits(acquisition: Acquisition) -> Bool[np.ndarray, " transmit"]:
    """Return which transmits must be decoded before they are imaged."""
    probe, weights = acquisition.probe, compute_element_weights(acquisition)
    mask = weights != 0
    periods = compute_firing_times_s(acquisition) * acquisition.center_frequency_hz
    is_coded = np.abs(weights.sum(axis=1)) < MIN_NET_WEIGHT * np.abs(weights).sum(axis=1)
    for index in np.flatnonzero(measure_delay_errors(acquisition) > MAX_ROUGHNESS):
        arc = probe.compute_arc_m(probe.element_x_m[mask[index]]) / probe.width_m
        terms, delays = np.vander(arc - arc.mean(), 4), periods[index, mask[index]]
        is_coded[index] |= (
            np.std(terms @ np.linalg.lstsq(terms, delays)[0] - delays) > MAX_ROUGHNESS
        )
    is_sparse = mask.sum(axis=1) * probe.pitch_m < MIN_FILL * acquisition.transmits.aperture_m
    if is_sparse.mean() > 0.5 and np.linalg.matrix_rank(weights) == mask.any(axis=0).sum():
        is_coded |= is_sparse  # a code of zeros and ones
    if is_coded.any():  # a code's row of ones looks like a plain wave
        first = is_coded.argmax()
        is_alike = np.abs(periods - periods[first]) < 1e-3
        is_coded |= is_alike.all(axis=1, where=mask & mask[first]) & (mask & mask[first]).any(
            axis=1
        )
    return is_coded


def decode_transmits(recording: Recording) -> Recording:
    """Return the single-element transmits that best explain the coded ones."""
    coded, rate_hz = recording.acquisition, recording.acquisition.sampling_frequency_hz
    if np.ptp(coded.channel_element, axis=0).any():
        raise InputError(f"the {len(coded.transmits)} coded transmits differ in receive channels")
    weights = compute_element_weights(coded)
    elements = np.flatnonzero(weights.any(axis=0))
    weights = weights[:, elements] / np.abs(weights).max()
    firing_s = compute_firing_times_s(coded)
    mean_s = np.mean(firing_s[:, elements], axis=0, where=weights != 0)
    lags_s = np.where(weights != 0, firing_s[:, elements] - mean_s, 0)
    size = scipy.fft.next_fast_len(coded.n_samples + int(np.abs(lags_s).max() * rate_hz) + 1)
    center_hz, frequencies_hz = coded.center_frequency_hz, compute_bin_frequencies_hz(coded, size)
    dtype = np.result_type(recording.dtype, np.float32)

    def read_frame(index: int) -> np.ndarray:
        frame = recording.read_frame(index).astype(dtype)
        if np.abs(lags_s).max() * center_hz < 1e-3:  # one matrix serves all frequencies
            return np.tensordot(_invert(weights).astype(dtype), frame, axes=1)
        spectra = scipy.fft.fft(frame, size).transpose(2, 0, 1)
        decoded = np.zeros((size, len(elements), coded.shape[1]), spectra.dtype)
        # Of RF, only the bins in the echoes' Nyquist zone are needed.
        is_needed = coded.is_iq | (frequencies_hz // (rate_hz / 2) == center_hz // (rate_hz / 2))
        for bins in np.array_split(np.flatnonzero(is_needed), 1 + size // FREQUENCY_BLOCK_SIZE):
            drives = weights * np.exp(-2j * np.pi * frequencies_hz[bins, None, None] * lags_s)
            decoded[bins] = _invert(drives) @ spectra[bins]
        traces = scipy.fft.ifft(decoded.transpose(1, 2, 0))[..., : coded.n_samples]
        return traces if coded.is_iq else 2 * traces.real

    x_m = coded.probe.element_x_m[elements]
    acquisition = dataclasses.replace(
        coded,
        transmits=Transmits(
            x_m,
            coded.probe.compute_normal_rad(x_m),
            0 * x_m,
            coded.probe.pitch_m + 0 * x_m,
            -mean_s,
        ),
        channel_element=np.tile(coded.channel_element[0], (len(elements), 1)),
    )
    return dataclasses.replace(
        recording,
        acquisition=acquisition,
        read_frame=read_frame,
        dtype=dtype,
        corrections=(*recording.corrections, "decoding to single-element transmits"),
    )


def _invert(drives: np.ndarray) -> np.ndarray:
    """Return the regularised (element, transmit) inverse of each (transmit, element) matrix."""
    adjoint = drives.conj().mT
    loading = REGULARIZATION * np.mean(np.sum(np.abs(adjoint) ** 2, axis=-1))
    return np.linalg.solve(adjoint @ drives + loading * np.eye(drives.shape[-1]), adjoint)
