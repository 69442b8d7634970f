"""The sampling modes of Verasonics: RF, baseband pairs, and interleaved acquisitions."""

import dataclasses
from typing import NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError, require_between
from deepformer_jax.acquisition import Recording
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.sequences.pulses import HARMONIC_RATIOS
from deepformer_jax.formats.verasonics.events import Event

RF_MODES = ("NS200BW", "NS200BWI", "BS67BW", "custom")
BASEBAND_MODES = ("BS100BW", "BS50BW")
MHZ = 1e6


class Sampling(NamedTuple):
    mode: str
    rate_hz: float
    """The sampling rate of the rows of `RcvData`."""
    carrier_hz: float


class Rows(NamedTuple):
    """Where an acquisition lies in `RcvData`, from 0."""

    start: int
    stop: int
    overwritten_count: int


def read_sampling(workspace: Group, event: Event) -> Sampling | None:
    """Return None if `event` transmits nothing."""
    if not (event.transmit and workspace.read_numbers(f"{event.transmit}/Apod").any()):
        return None
    mode = str(workspace.get(f"{event.receive}/sampleMode"))
    carrier_hz = workspace.read_number(f"{event.receive}/demodFrequency") * MHZ
    rate_hz = workspace.read_number(f"{event.receive}/decimSampleRate") * MHZ
    decimation = workspace.read_integer(f"{event.receive}/quadDecim", 1)
    require_between("Receive.quadDecim", decimation, 1, 64, "samples")
    rate_hz /= decimation
    return Sampling(mode, 2 * carrier_hz if mode == "NS200BWI" else rate_hz, carrier_hz)


def read_rows(workspace: Group, events: list[Event], sampling: Sampling) -> list[Rows]:
    if sampling.mode not in RF_MODES + BASEBAND_MODES:
        supported_modes = ", ".join(RF_MODES + BASEBAND_MODES)
        raise InputError(f"Receive.sampleMode is {sampling.mode}, and not one of {supported_modes}")
    rows = []
    for _, receive, _, overwritten_count in events:
        first, last = (workspace.read_integer(f"{receive}/{f}Sample") for f in ("start", "end"))
        if not 1 <= first <= last:
            raise InputError(f"Receive.startSample is {first}; expected 1 to endSample, {last}")
        if sampling.mode in BASEBAND_MODES and (count := last + 1 - first) % 2:
            raise InputError(f"an acquisition has {count} samples, not pairs of I and Q")
        rows.append(Rows(first - 1, last, overwritten_count))
    return rows


def center_custom_band(recording: Recording, probe_frequency_hz: float) -> Recording:
    """A custom rate dictates `demodFrequency`, which can then lie far above the echoes."""
    if recording.acquisition.center_frequency_hz <= HARMONIC_RATIOS[1] * probe_frequency_hz:
        return recording
    acquisition = dataclasses.replace(recording.acquisition, center_frequency_hz=probe_frequency_hz)
    inferred = (*recording.inferred, "centre frequency")
    return dataclasses.replace(recording, acquisition=acquisition, inferred=inferred)


def interleave_pairs(recording: Recording) -> Recording:
    """Join consecutive acquisitions, whose transmits are half a sample apart, at twice the rate."""
    stored, rate_hz = recording.acquisition, 2 * recording.acquisition.sampling_frequency_hz
    start_s = stored.transmits.first_sample_s
    pairs = np.arange(len(start_s) // 2 * 2).reshape(-1, 2)
    pairs = np.take_along_axis(pairs, np.argsort(start_s[pairs]), axis=1)
    is_paired = np.allclose(np.diff(start_s[pairs]) * rate_hz, 1, atol=0.25)
    if len(start_s) % 2 or not is_paired or np.diff(stored.channel_element[pairs], axis=1).any():
        raise InputError(
            "NS200BWI needs pairs of acquisitions with the same channels, whose TX.Delay differ "
            "by a quarter period of Receive.demodFrequency"
        )
    acquisition = dataclasses.replace(
        stored,
        transmits=stored.transmits[pairs[:, 0]],
        channel_element=stored.channel_element[pairs[:, 0]],
        n_samples=2 * stored.n_samples,
        sampling_frequency_hz=rate_hz,
    )

    def read_frame(index: int) -> np.ndarray:
        return np.moveaxis(recording.read_frame(index)[pairs], 1, -1).reshape(acquisition.shape)

    conversions = (*recording.conversions, "interleaving of acquisitions")
    return dataclasses.replace(
        recording, acquisition=acquisition, read_frame=read_frame, conversions=conversions
    )


def convert_to_baseband(frame: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Convert (I, −Q) pairs, sampled a quarter period apart, to time-aligned complex samples."""
    n_samples = frame.shape[-1] // 2
    frequencies_hz = np.fft.rfftfreq(2 * n_samples, 2 / sampling.rate_hz)
    delay = np.exp(-2j * np.pi * frequencies_hz / (4 * sampling.carrier_hz)).astype(np.complex64)
    # Zero padding prevents the transmit ringing from wrapping around to the last samples.
    spectrum = np.fft.rfft(frame[..., 1::2].astype(np.float32), 2 * n_samples)
    quadrature = -np.fft.irfft(spectrum * delay)[..., :n_samples]
    return (frame[..., ::2] + np.complex64(1j) * quadrature).astype(np.complex64)
