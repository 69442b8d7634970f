"""A file's two-way pulse waveforms: their polarity and peak, and the compression of chirps."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Complex, Float

from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.formats.iq.checks import wrap_frequency
from deepformer_jax.formats.parts import group_indices

WAVEFORM_SAMPLING_HZ = 250e6
"""In Verasonics and zea files."""
MIN_COMPRESSION = 2.0
"""A waveform is a chirp or a code if its matched filter shortens it by this factor."""
HARMONIC_RATIOS = (1.75, 2.25)
"""Of the echoes' frequency to the pulse's, between which the second harmonic is imaged."""
MAX_ECHO_OFFSET = 0.75
"""Relative to the centre frequency: the half-width of the default pass band."""


class Pulse(NamedTuple):
    """What a transmit's elements emit."""

    label: object = None
    """Equal for pulses that differ at most in polarity."""
    polarity: float = 1.0
    code: Complex[np.ndarray, " sample"] | None = None
    """The analytic waveform at positive polarity, if it needs a matched filter."""
    peak_s: float = 0.0
    """From firing to the envelope's peak, after any compression."""


def analyze_waveform(waveform: Float[np.ndarray, " sample"]) -> Pulse:
    if not (waveform.any() and np.isfinite(waveform).all()):
        return Pulse()
    polarity = np.sign(waveform[np.argmax(np.abs(waveform) > np.abs(waveform).max() / 2)])
    waveform = polarity * waveform
    analytic = 2 * np.fft.ifft(np.fft.rfft(waveform), len(waveform))
    compressed = np.fft.ifft(np.abs(np.fft.fft(analytic, 2 * len(analytic))) ** 2)
    label = (np.round(waveform / waveform.max(), 3) + 0.0).tobytes()
    if _measure_duration(analytic) > MIN_COMPRESSION * _measure_duration(compressed):
        return Pulse(label, polarity, analytic)
    return Pulse(label, polarity, peak_s=np.abs(analytic).argmax() / WAVEFORM_SAMPLING_HZ)


def is_harmonic(recording: Recording, pulse_hz: float) -> bool:
    low, high = HARMONIC_RATIOS
    return low * pulse_hz <= recording.acquisition.center_frequency_hz <= high * pulse_hz


def set_echo_frequency(recording: Recording, frequency_hz: float) -> Recording:
    """Record `frequency_hz` for Doppler, unless the pass band rejects echoes at that frequency."""
    acquisition, rate_hz = recording.acquisition, recording.acquisition.sampling_frequency_hz
    center_hz = acquisition.center_frequency_hz
    half_width_hz = min(MAX_ECHO_OFFSET * center_hz, rate_hz / (2 if acquisition.is_iq else 4))
    if not 1e-6 * center_hz < abs(frequency_hz - center_hz) < half_width_hz:
        return recording
    return dataclasses.replace(recording, echo_frequency_hz=float(frequency_hz))


def compress_pulses(recording: Recording, pulses: Sequence[Pulse], pulse_hz: float) -> Recording:
    """Apply the matched filter of each coded transmit. An echo keeps its peak amplitude."""
    acquisition, rate_hz = recording.acquisition, recording.acquisition.sampling_frequency_hz
    codes = [
        (indices, code ** (2 if is_harmonic(recording, pulse_hz) else 1))
        for indices in group_indices(pulse.label for pulse in pulses).values()
        if (code := pulses[indices[0]].code) is not None
    ]
    if not codes:
        return recording
    margin = int(max(len(code) for _, code in codes) * rate_hz / WAVEFORM_SAMPLING_HZ) + 1
    size = scipy.fft.next_fast_len(acquisition.n_samples + margin)
    frequencies_hz = compute_bin_frequencies_hz(acquisition, size)
    phasors = np.exp(2j * np.pi * frequencies_hz / WAVEFORM_SAMPLING_HZ)
    responses = [
        np.polyval(code[::-1].conj(), phasors) * np.abs(code).max() / np.vdot(code, code).real
        for _, code in codes
    ]
    dtype = np.result_type(recording.dtype, np.float32)

    def read_frame(index: int) -> np.ndarray:
        frame = recording.read_frame(index).astype(dtype)
        for (indices, _), response in zip(codes, responses, strict=True):
            for transmit in indices:
                traces = np.fft.ifft(np.fft.fft(frame[transmit], size) * response)
                traces = traces[:, : acquisition.n_samples]
                frame[transmit] = traces if acquisition.is_iq else 2 * traces.real
        return frame

    corrections = (*recording.corrections, "pulse compression")
    return dataclasses.replace(
        recording, read_frame=read_frame, dtype=dtype, corrections=corrections
    )


def compute_bin_frequencies_hz(acquisition: Acquisition, size: int) -> Float[np.ndarray, " bin"]:
    """Return the echo frequency of each bin of a trace's FFT: its alias nearest to the centre."""
    rate_hz, center_hz = acquisition.sampling_frequency_hz, acquisition.center_frequency_hz
    bins_hz = np.fft.fftfreq(size, 1 / rate_hz) + acquisition.modulation_frequency_hz
    return center_hz + wrap_frequency(bins_hz - center_hz, rate_hz)


def _measure_duration(signal: Complex[np.ndarray, " sample"]) -> float:
    """Return the energy over the peak power, in samples."""
    power = np.abs(signal) ** 2
    return power.sum() / power.max()
