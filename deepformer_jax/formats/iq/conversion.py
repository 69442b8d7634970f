"""Conversion of stored complex samples to real RF, or to IQ in `Acquisition`'s convention."""

import dataclasses
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition, Frame, Recording, Values
from deepformer_jax.formats import common
from deepformer_jax.formats.iq import checks, focus

MIN_MIRROR_DISTANCE = 0.6
"""Between the band of real RF and its mirror image, relative to the centre frequency."""

logger = logging.getLogger(__name__)


class IqKeys(NamedTuple):
    """The values that the user set explicitly, which are never overruled. None if unset."""

    modulation_frequency_hz: float | None = None
    q_sign: int | None = None


def convert_complex_recording(
    recording: Recording,
    keys: IqKeys,
    *,
    keys_location: str = "",
    is_modulation_stated: bool = False,
    carrier_start_s: Values | float = 0.0,
    read_transmit: Callable[[int, int], np.ndarray] | None = None,
) -> Recording:
    """Return a recording of real RF or baseband IQ, or raise if the samples contradict it.

    Args:
        recording: The complex samples as stored, with the file's modulation frequency or a default.
        keys: The user's overrides.
        keys_location: Where the user sets `keys`, for error messages. Default: beside the file.
        is_modulation_stated: Whether the file states the modulation frequency. If not, analytic RF
            is detected from the spectrum.
        carrier_start_s: Time from the carrier's zero phase to the first sample, per transmit.
        read_transmit: Maps (frame index, transmit index) to (channel, sample) samples, for a
            format that can read less than a frame.
    """
    if recording.n_frames < 1:
        return recording
    if not keys_location:
        keys_location = f"a file named {recording.files[0].name}.yaml in the same directory"
    excerpt, acquisition, transmit_indices = _read_excerpt(recording, read_transmit)
    modulation_hz = _resolve_modulation_hz(
        excerpt, acquisition, keys, keys_location, is_modulation_stated
    )
    inferred = recording.inferred
    if (
        keys.modulation_frequency_hz is None
        and modulation_hz != acquisition.modulation_frequency_hz
    ):
        inferred += ("analytic RF",)
    output_hz = modulation_hz or _choose_analytic_modulation_hz(acquisition)

    def convert_samples(samples: Frame) -> Frame:
        if not output_hz:
            return np.ascontiguousarray(samples.real)
        samples = samples.conj() if keys.q_sign == -1 else samples
        return samples if modulation_hz else _mix_to_baseband(samples, acquisition)

    if output_hz and keys.q_sign is None:
        baseband = dataclasses.replace(acquisition, modulation_frequency_hz=output_hz)
        iq = convert_samples(excerpt)
        start_s = np.broadcast_to(carrier_start_s, len(recording.acquisition.transmits))
        if checks.is_conjugated(iq, baseband) or focus.has_sharper_conjugate(
            iq, baseband, start_s[transmit_indices] if modulation_hz else 0.0
        ):
            raise InputError(
                "the carrier phase across channels contradicts the echo delays, so Q has the "
                f"opposite sign; set `q_sign: -1` in {keys_location} "
                "(`q_sign: 1` keeps the samples as stored)"
            )
    phase_rad = 2 * np.pi * modulation_hz * np.reshape(carrier_start_s, (-1, 1, 1))
    rotation = np.exp(1j * phase_rad).astype(recording.dtype)
    conversions = ("conjugation for q_sign",) * bool(output_hz and keys.q_sign == -1)
    conversions += ("carrier phase of each transmit",) * bool(np.ptp(phase_rad))

    def read_frame(index: int) -> np.ndarray:
        frame = convert_samples(recording.read_frame(index))
        return frame * rotation if phase_rad.any() else frame

    return dataclasses.replace(
        recording,
        acquisition=dataclasses.replace(recording.acquisition, modulation_frequency_hz=output_hz),
        read_frame=read_frame,
        dtype=recording.dtype if output_hz else np.finfo(recording.dtype).dtype,
        inferred=inferred,
        corrections=("mixing to baseband",) if output_hz and not modulation_hz else (),
        conversions=conversions,
    )


def _read_excerpt(
    recording: Recording, read_transmit: Callable[[int, int], np.ndarray] | None
) -> tuple[Frame, Acquisition, np.ndarray]:
    """Read a few transmits from across the recording, since its first frames can be blank."""
    acquisition = recording.acquisition
    counts = recording.n_frames, len(acquisition.transmits)
    indices = np.unique(np.stack(list(map(checks.select_indices, counts)), axis=1), axis=0)
    read_transmit = read_transmit or (lambda frame, transmit: recording.read_frame(frame)[transmit])
    samples = np.stack([read_transmit(frame, transmit) for frame, transmit in indices.tolist()])
    transmits = indices[:, 1]
    elements = acquisition.channel_element[transmits]
    excerpt = dataclasses.replace(
        acquisition, transmits=acquisition.transmits[transmits], channel_element=elements
    )
    return samples, excerpt, transmits


def _resolve_modulation_hz(
    samples: Frame, acquisition: Acquisition, keys: IqKeys, keys_location: str, is_stated: bool
) -> float:
    """Return the modulation frequency of the stored samples, which is 0 for analytic RF."""
    is_analytic = checks.is_analytic_rf(samples, acquisition)
    modulation_hz = keys.modulation_frequency_hz
    if modulation_hz is None:
        if is_analytic and not is_stated:
            return 0.0
        modulation_hz = acquisition.modulation_frequency_hz
    center_hz = acquisition.center_frequency_hz
    if is_analytic:
        # A modulation frequency far below the centre frequency also leaves most of the carrier.
        is_contradicted = abs(modulation_hz) > checks.ECHO_HALF_BANDWIDTH * center_hz
    else:
        stated = dataclasses.replace(acquisition, modulation_frequency_hz=modulation_hz)
        is_contradicted = checks.is_out_of_band(samples, stated)
    if is_contradicted:
        message = (
            f"the spectrum contradicts a modulation frequency of {modulation_hz:g} Hz with a "
            f"centre frequency of {center_hz:g} Hz; set `modulation_frequency_hz` in "
            f"{keys_location} to "
            + ("0, for analytic RF" if is_analytic else "the frequency used for demodulation")
        )
        if keys.modulation_frequency_hz is None:
            raise InputError(message)
        logger.warning("Using the explicit value, although %s", message)
    return modulation_hz


def _choose_analytic_modulation_hz(acquisition: Acquisition) -> float:
    """Return 0 if the real part of analytic RF is free of aliasing, else the centre frequency."""
    center_hz = acquisition.center_frequency_hz
    distance_hz = abs(checks.wrap_frequency(2 * center_hz, acquisition.sampling_frequency_hz))
    return 0.0 if distance_hz >= MIN_MIRROR_DISTANCE * center_hz else center_hz


def _mix_to_baseband(samples: Frame, acquisition: Acquisition) -> Frame:
    center_hz, sampling_hz = acquisition.center_frequency_hz, acquisition.sampling_frequency_hz
    carrier = np.exp(-2j * np.pi * center_hz / sampling_hz * np.arange(samples.shape[-1]))
    # Mixing would turn an offset into a tone. It is removed first, unless 0 Hz is in the band.
    if abs(checks.wrap_frequency(center_hz, sampling_hz)) > center_hz / 2:
        return (common.remove_offset(samples) * carrier).astype(samples.dtype)
    return (samples * carrier).astype(samples.dtype)
