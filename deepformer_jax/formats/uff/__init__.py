"""The Ultrasound File Format of USTB, as MATLAB and pyuff-ustb write it."""

import contextlib
import dataclasses
import functools
from pathlib import Path

import h5py
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import UNUSED, Acquisition, Recording, check_frame_size
from deepformer_jax.formats import common
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.containers.cache import read_cached
from deepformer_jax.formats.iq.conversion import IqKeys, convert_complex_recording
from deepformer_jax.formats.parts import Part, collect_parts
from deepformer_jax.formats.sequences.pulses import HARMONIC_RATIOS
from deepformer_jax.formats.sequences.splitting import split_sequence
from deepformer_jax.formats.sequences.timing import Timeline
from deepformer_jax.formats.uff.waves import read_transmits


def matches_format(file: h5py.File) -> bool:
    return any(
        name in ("uff.channel_data", "uff.beamformed_data")
        for name in _read_class_names(file).values()
    )


def has_only_images(file: h5py.File) -> bool:
    return set(_read_class_names(file).values()) == {"uff.beamformed_data"}


def read(path: Path, file: h5py.File, keys: IqKeys) -> list[Part]:
    names = [name for name, kind in _read_class_names(file).items() if kind == "uff.channel_data"]
    if not names:
        raise InputError(common.IMAGE_MESSAGE)

    def read_parts(name: str) -> list[Part]:
        recording = _read_channel_data(path, file, name, keys)
        group = hdf5.get_group(file, name)
        pulse_hz = hdf5.read_number(group, "pulse/center_frequency", 0.0)
        timeline = _read_timeline(group, recording)
        return split_sequence(recording, pulse_hz=pulse_hz, timeline=timeline)

    return collect_parts([(name, name) for name in names], read_parts)


def _read_timeline(group: h5py.Group, recording: Recording) -> Timeline | None:
    """`PRF` is the rate of the waves. It is constant, so two frames show all of the timing."""
    with contextlib.suppress(InputError):  # only Doppler needs it
        prf_hz = hdf5.read_number(group, "PRF", 0.0) or hdf5.read_number(group, "prf", 0.0)
        if prf_hz > 0:
            shape = min(recording.n_frames, 2), len(recording.acquisition.transmits)
            return Timeline.from_durations(np.full(shape, 1 / prf_hz))
    return None


def _read_channel_data(path: Path, file: h5py.File, name: str, keys: IqKeys) -> Recording:
    group = hdf5.get_group(file, name)
    dataset_names = _list_sample_datasets(group)
    stored, *imaginary = (hdf5.get_sample_dataset(file, name) for name in dataset_names)
    shape, byte_count = stored.shape, stored.nbytes
    geometry = np.atleast_1d(hdf5.read_array(group, "probe/geometry"))
    probe, center_m = common.create_centered_probe(geometry[:3].T)
    sound_speed_m_s = hdf5.read_number(group, "sound_speed")
    transmits = read_transmits(group, probe, center_m, sound_speed_m_s)

    # MATLAB drops the frame and wave axes when their length is 1.
    if imaginary and imaginary[0].shape != shape:
        raise InputError(f"data/real has shape {shape}, and data/imag {imaginary[0].shape}")
    if not 2 <= len(shape) <= 4:
        raise InputError(f"data has shape {shape}, not (frame, wave, channel, sample)")
    has_frames = len(shape) == 4 or (len(shape) == 3 and len(transmits) == 1)
    n_waves = int(np.prod(shape[int(has_frames) : -2]))
    n_channels, n_samples = shape[-2:]
    if (n_waves, n_channels) != (len(transmits), len(probe.element_x_m)):
        raise InputError(
            f"data has {n_waves} waves and {n_channels} channels, but the file describes "
            f"{len(transmits)} waves and {len(probe.element_x_m)} elements"
        )

    check_frame_size((n_waves, n_channels, n_samples))
    modulation_hz = hdf5.read_number(group, "modulation_frequency", 0.0)
    if modulation_hz and len(dataset_names) == 1:
        raise InputError(f"modulation_frequency is {modulation_hz:g} Hz, but the samples are real")
    is_partial = hdf5.read_number(group, "N_active_elements", float(n_channels)) < n_channels

    def read_samples(index: tuple[int, ...]) -> np.ndarray:
        with h5py.File(path, "r") as file:
            arrays = [hdf5.get_member(file, name)[index] for name in dataset_names]
        return arrays[0] + np.complex64(1j) * arrays[1] if imaginary else arrays[0]

    def read_frame(index: int) -> np.ndarray:
        read = functools.partial(read_samples, (index,) * has_frames)
        # `_drop_inactive_channels` reads the first frame on opening, and returns only copies of it.
        is_cached = is_partial and index == 0
        frame = read_cached(path, name, read, byte_count, cache_size=1) if is_cached else read()
        return frame.reshape(n_waves, n_channels, n_samples)

    def read_transmit(frame: int, transmit: int) -> np.ndarray:
        return read_samples(((frame,) * has_frames + (transmit,))[: len(shape) - 2])

    sampling_hz = hdf5.read_number(group, "sampling_frequency")
    stated_hz = hdf5.read_number(group, "pulse/center_frequency", 0.0)
    demodulation_hz = keys.modulation_frequency_hz or modulation_hz
    if not stated_hz or HARMONIC_RATIOS[0] <= demodulation_hz / stated_hz <= HARMONIC_RATIOS[1]:
        stated_hz = demodulation_hz
    acquisition = Acquisition(
        probe=probe,
        transmits=transmits,
        channel_element=np.tile(np.arange(n_channels), (n_waves, 1)),
        n_samples=n_samples,
        sampling_frequency_hz=sampling_hz,
        center_frequency_hz=stated_hz
        or common.estimate_center_frequency_hz(
            read_frame, (n_waves, n_channels, n_samples), sampling_hz
        ),
        modulation_frequency_hz=modulation_hz,
        sound_speed_m_s=sound_speed_m_s,
    )
    dtype = np.result_type(stored.dtype, np.complex64) if imaginary else stored.dtype
    n_frames = shape[0] if has_frames else 1
    inferred = ("centre frequency",) * (not stated_hz)
    recording = Recording(str(path), acquisition, n_frames, read_frame, dtype, (path,), inferred)
    if imaginary:
        recording = convert_complex_recording(
            recording,
            keys,
            is_modulation_stated=True,
            # UFF counts the carrier's phase from time zero, not from the first sample.
            carrier_start_s=hdf5.read_number(group, "initial_time"),
            read_transmit=read_transmit,
        )
    return _drop_inactive_channels(recording) if is_partial and n_frames else recording


def _drop_inactive_channels(recording: Recording) -> Recording:
    """Remove the all-zero channels that UFF stores for elements outside the receive aperture."""
    receive_mask = recording.read_frame(0).any(axis=-1)
    channel_count = receive_mask.sum(axis=1).max()
    channels = np.argsort(~receive_mask, axis=1, stable=True)[:, :channel_count]
    elements = np.where(np.take_along_axis(receive_mask, channels, axis=1), channels, UNUSED)
    transmits = np.arange(len(channels))[:, None]
    return dataclasses.replace(
        recording,
        acquisition=dataclasses.replace(recording.acquisition, channel_element=elements),
        read_frame=lambda index: recording.read_frame(index)[transmits, channels],
    )


def _read_class_names(file: h5py.File) -> dict[str, str]:
    """Return the UFF class of each root member, skipping links."""
    return {
        name: hdf5.read_text_attribute(file[name], "class")
        for name in hdf5.list_members(file)
        if file.id.links.get_info(name.encode()).type == h5py.h5l.TYPE_HARD
    }


def _list_sample_datasets(group: h5py.Group) -> list[str]:
    data = hdf5.get_member(group, "data")
    if isinstance(data, h5py.Group):
        return [f"{data.name}/real", f"{data.name}/imag"]
    return [data.name]
