"""Correcting what a file says about a recording, and making scan lines from single elements."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import Field

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import Recording, Transmits
from deepformer_jax.acquisition.firing import compute_element_paths_m
from deepformer_jax.acquisition.pass_band import change_pass_band
from deepformer_jax.acquisition.refraction import change_sound_speed
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.acquisition.subsampling import Subsampling, subsample
from deepformer_jax.core.signal.demodulation import (
    Baseband,
    demodulate,
    describe_baseband,
    plan_demodulation,
)
from deepformer_jax.formats.common import TRANSMIT_F_NUMBER
from deepformer_jax.imaging.autofocus import aberration
from deepformer_jax.imaging.autofocus.sound_speed import estimate_sound_speed_m_s
from deepformer_jax.imaging.autofocus.speed_map import estimate_sound_speed_map

SELECTION_KEYS = {"transmits", "channels", "angles_deg"}


class Adjustments(Settings):
    """A config's `data.adjust`: the arguments of `adjust` that a dataset's digest reflects."""

    sound_speed_m_s: float | Literal["auto"] | None = None
    time_offset_s: float = Field(0.0, gt=-1e-3, lt=1e-3)
    scan_lines_focus_m: float | None = Field(None, gt=0, lt=1)
    transmits: tuple[int, ...] | None = None
    pass_band_hz: tuple[float, float] | None = None
    channels: tuple[int, ...] | None = None
    angles_deg: tuple[float, ...] | None = None


def adjust(
    recording: Recording,
    *,
    sound_speed_m_s: float | Literal["auto", "map"] | SoundSpeedMap | None = None,
    time_offset_s: float = 0.0,
    pass_band_hz: tuple[float, float] | None = None,
    element_delays_s: Any = None,
    scan_lines_focus_m: float | None = None,
    transmits: Sequence[int] | None = None,
    channels: Sequence[int] | None = None,
    angles_deg: Sequence[float] | None = None,
) -> Recording:
    """Return a recording with corrected metadata, or with fewer transmits or channels.

    Args:
        recording: The original, which does not change.
        sound_speed_m_s: The medium's, as a number or a `SoundSpeedMap`. `auto` is the number that
            focuses the first frame best, and `map` the result of `estimate_sound_speed_map`.
        time_offset_s: How much later echoes arrive than the file says, as through a lens.
        pass_band_hz: The lowest and highest frequency to image.
        element_delays_s: How much later each element receives an echo, or `auto` to estimate it
            from the first frame. Every frame passes through `remove_element_delays`.
        scan_lines_focus_m: Turns single-element transmits into scan lines with this focus.
        transmits: The indices of the transmits to keep.
        channels: The indices of the channels to keep.
        angles_deg: The steering angles of the transmits to keep, in place of `transmits`.
    """
    is_estimated = isinstance(sound_speed_m_s, str) and sound_speed_m_s == "map"
    has_map = is_estimated or isinstance(sound_speed_m_s, SoundSpeedMap)
    changes = Adjustments(
        sound_speed_m_s=None if has_map else sound_speed_m_s,
        time_offset_s=time_offset_s,
        scan_lines_focus_m=scan_lines_focus_m,
        transmits=transmits,
        pass_band_hz=pass_band_hz,
        channels=channels,
        angles_deg=angles_deg,
    )
    require_type("recording", recording, Recording)
    with add_error_context(recording.name):
        if selection := changes.model_dump(include=SELECTION_KEYS, exclude_none=True):
            recording = recording.select(**selection)
        waves = recording.acquisition.transmits
        waves = dataclasses.replace(
            waves, first_sample_s=waves.first_sample_s - changes.time_offset_s
        )
        acquisition = dataclasses.replace(recording.acquisition, transmits=waves)
        if changes.pass_band_hz:
            acquisition = change_pass_band(acquisition, *changes.pass_band_hz)
        speed_m_s = changes.sound_speed_m_s
        if speed_m_s == "auto":
            speed_m_s = estimate_sound_speed_m_s(acquisition, recording[0])
        if speed_m_s is not None:
            acquisition = change_sound_speed(acquisition, speed_m_s)
        history = (
            *recording.adjustments,
            *changes.model_dump(mode="json", exclude_defaults=True).items(),
        )
        recording = dataclasses.replace(recording, acquisition=acquisition, adjustments=history)
        if isinstance(sound_speed_m_s, SoundSpeedMap):
            recording = _apply_map(recording, sound_speed_m_s)
        if element_delays_s is not None:
            recording = _correct_aberration(recording, element_delays_s)
        if focus_m := changes.scan_lines_focus_m:
            recording = synthesize_scan_lines(recording, focus_m)
    return _apply_map(recording, estimate_sound_speed_map(recording)) if is_estimated else recording


def _apply_map(recording: Recording, speeds: SoundSpeedMap) -> Recording:
    """A map of the stated speed alone is dropped, so that its images are exactly the same."""
    acquisition = recording.acquisition
    is_uniform = np.all(speeds.validate().sound_speed_m_s == acquisition.sound_speed_m_s)
    acquisition = dataclasses.replace(acquisition, sound_speed_map=None if is_uniform else speeds)
    return dataclasses.replace(recording, acquisition=acquisition)


def _correct_aberration(recording: Recording, delays_s: Any) -> Recording:
    acquisition = recording.acquisition
    if isinstance(delays_s, str):
        if delays_s != "auto":
            raise InputError(f"element_delays_s is {delays_s!r}; expected auto, or numbers")
        delays_s = aberration.estimate_element_delays_s(recording)
    delays_s = aberration.convert_element_delays(delays_s, acquisition.probe)
    if not delays_s.any():
        return recording

    def read_frame(index: int) -> np.ndarray:
        return aberration.remove_element_delays(recording[index], acquisition, delays_s)

    dtype = np.dtype(np.complex64 if acquisition.is_iq else np.float32)
    conversions = (*recording.conversions, "aberration correction")
    return dataclasses.replace(
        recording, read_frame=read_frame, dtype=dtype, conversions=conversions
    )


def synthesize_scan_lines(recording: Recording, focus_m: float) -> Recording:
    """Return what focused transmits at F/2, one for each element that fired, would record."""
    captured, complete_frame = subsample(recording.acquisition, Subsampling())
    probe, sources = captured.probe, captured.transmits
    if sources.kind != "single-element":
        raise InputError(f"scan lines are made from single-element transmits, not {sources.kind}")
    if np.ptp(captured.channel_element, axis=0).any():
        raise InputError("to make scan lines, the same channels must receive on every transmit")
    x_m = np.unique(sources.origin_x_m)
    ones = np.ones_like(x_m)
    waves = x_m, probe.compute_normal_rad(x_m), focus_m * ones
    aperture_m = min(focus_m / TRANSMIT_F_NUMBER, probe.width_m)
    transmit_mask = (
        np.abs(probe.compute_arc_m(sources.origin_x_m) - probe.compute_arc_m(x_m)[:, None])
        <= aperture_m / 2
    )
    element = np.abs(sources.origin_x_m[:, None] - probe.element_x_m).argmin(axis=1)
    firing_s = compute_element_paths_m(probe, waves)[:, element] / captured.sound_speed_m_s

    baseband, start_s = describe_baseband(captured), np.median(sources.first_sample_s)
    rate_hz = baseband.sampling_frequency_hz
    advance = np.where(transmit_mask, start_s - firing_s - sources.first_sample_s, 0) * rate_hz
    size = baseband.n_samples + int(np.abs(advance).max()) + 1
    cycles = np.fft.fftfreq(size) + baseband.modulation_frequency_hz / rate_hz

    def read_frame(index: int) -> np.ndarray:
        iq = demodulate(complete_frame(recording[index]), plan_demodulation(captured))
        return np.asarray(_delay_and_add(iq, transmit_mask, advance, cycles))

    acquisition = dataclasses.replace(
        baseband,
        transmits=Transmits(*waves, aperture_m * ones, start_s * ones),
        channel_element=np.tile(captured.channel_element[0], (len(x_m), 1)),
    )
    return dataclasses.replace(
        recording,
        acquisition=acquisition,
        read_frame=read_frame,
        dtype=np.dtype(np.complex64),
        conversions=(*recording.conversions, "synthesis of scan lines"),
    )


@jax.jit
def _delay_and_add(iq: Baseband, transmit_mask: Array, advance: Array, cycles: Array) -> Array:
    """Delay in the frequency domain, where each bin's `cycles` a sample include the carrier's."""

    def sum_at_frequency(bin_: tuple[Array, Array]) -> Array:
        phasors = transmit_mask * jnp.exp(2j * jnp.pi * bin_[0] * advance)
        return jnp.matmul(phasors, bin_[1], precision="highest")

    spectra = jax.lax.map(
        sum_at_frequency, (cycles, jnp.fft.fft(iq, len(cycles)).transpose(2, 0, 1))
    )
    return jnp.fft.ifft(spectra.transpose(1, 2, 0))[..., : iq.shape[-1]]
