"""The HDF5 files of the zea toolbox: with `tracks/`, or with `data/` and `scan/` at the root."""

import dataclasses
from pathlib import Path

import h5py
import numpy as np

from deepformer_jax._utils.errors import InputError, require_between
from deepformer_jax.acquisition import Acquisition, Probe, Recording, check_frame_size
from deepformer_jax.formats import common
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.iq.conversion import IqKeys, convert_complex_recording
from deepformer_jax.formats.parts import Indices, Part, collect_parts, group_indices
from deepformer_jax.formats.sequences.splitting import split_sequence
from deepformer_jax.formats.zea.timing import read_timeline
from deepformer_jax.formats.zea.transmits import read_pulses, read_transmits, read_weights

IMAGE_NAMES = ("image", "image_sc", "envelope_data", "beamformed_data")


def matches_format(file: h5py.File) -> bool:
    contents = (f"data/{name}" for name in ("raw_data", *IMAGE_NAMES))
    return "tracks" in file or (
        "scan" in file and any(hdf5.has_member(file, name) for name in contents)
    )


def read(path: Path, file: h5py.File, keys: IqKeys) -> list[Part]:
    return collect_parts(_list_tracks(file), lambda track: _read_track(path, file, track, keys))


def _list_tracks(file: h5py.File) -> list[tuple[str, str]]:
    """Return the label and path of each group with `data` and `scan`: "" in the legacy layout."""
    if "tracks" not in file:
        return [("", "")]
    names = hdf5.list_members(hdf5.get_group(file, "tracks"), strict=True)
    if not names:
        raise InputError("the file has no tracks")
    return [
        (hdf5.read_text(file, f"tracks/{name}/label") or name, f"tracks/{name}")
        for name in sorted(names, key=lambda name: (len(name), name))
    ]


def _read_track(path: Path, file: h5py.File, track: str, keys: IqKeys) -> list[Part]:
    """Return the parts of a track. Transmits at different frequencies never share one."""
    dataset_name = f"{track}/data/raw_data"
    if not hdf5.has_member(file, dataset_name):
        if any(hdf5.has_member(file, f"{track}/data/{name}") for name in IMAGE_NAMES):
            raise InputError(common.IMAGE_MESSAGE)
        if hdf5.read_number(file, f"{track}/transmit_only", 0.0):
            raise InputError("the track is transmit_only, and holds no samples")
    stored = hdf5.get_sample_dataset(file, dataset_name)
    if len(shape := stored.shape) != 5 or shape[-1] not in (1, 2):
        raise InputError(f"raw_data has shape {shape}, not (frame, transmit, sample, channel, 1|2)")
    n_frames, n_transmits, n_samples, n_channels, n_components = shape
    check_frame_size((n_transmits, n_channels, n_samples))
    scan, (probe, center_m) = hdf5.get_group(file, f"{track}/scan"), _read_probe(file)
    sound_speed_m_s = hdf5.read_number(scan, "sound_speed", common.SOUND_SPEED_M_S)
    channel_element = _read_channel_map(scan, probe, n_transmits, n_channels)
    pulses_hz, demodulations_hz = _read_frequencies_hz(scan, n_transmits)
    pulses = read_pulses(scan, pulses_hz)
    is_firing = read_weights(scan, (n_transmits, len(probe.element_x_m))).any(axis=1)
    timeline = read_timeline(file, [name for _, name in _list_tracks(file)], track)
    dtype = np.result_type(stored.dtype, np.complex64) if n_components == 2 else stored.dtype
    sampling_hz = hdf5.read_number(scan, "sampling_frequency")
    require_between("sampling frequency", sampling_hz, 1e4, 1e10, "Hz")
    duration_s = n_samples / sampling_hz

    def read_band(indices: Indices) -> list[Part]:
        if not is_firing[indices[0]]:
            raise InputError(common.PASSIVE_MESSAGE)
        # In harmonic imaging, the echoes lie at the demodulation frequency and not at the pulse's.
        pulse_hz, demodulation_hz = (
            pulses_hz[indices[0]].item(),
            demodulations_hz[indices[0]].item(),
        )
        transmits, inferred = read_transmits(
            scan, probe, center_m, sound_speed_m_s, pulse_hz, pulses, indices, duration_s
        )
        inferred = ("sound speed",) * ("sound_speed" not in scan) + inferred
        acquisition = Acquisition(
            probe=probe,
            transmits=transmits,
            channel_element=channel_element[indices],
            n_samples=n_samples,
            sampling_frequency_hz=sampling_hz,
            center_frequency_hz=demodulation_hz or pulse_hz,
            modulation_frequency_hz=(demodulation_hz or pulse_hz) * (n_components == 2),
            sound_speed_m_s=sound_speed_m_s,
        )

        def read_frame(index: int, transmit: int | slice = slice(None)) -> np.ndarray:
            selection = transmit if len(indices) == n_transmits else indices[transmit]
            with h5py.File(path, "r") as file:
                samples = hdf5.get_member(file, dataset_name)[index, selection]
            real, *imaginary = np.moveaxis(samples, -1, 0).mT
            return real + np.complex64(1j) * imaginary[0] if imaginary else real

        recording = Recording(
            str(path), acquisition, n_frames, read_frame, dtype, (path,), inferred
        )
        if n_components == 2:
            # A demodulation frequency of 0 is analytic RF, or a placeholder in baseband.
            recording = convert_complex_recording(
                recording,
                keys,
                is_modulation_stated=bool(demodulation_hz),
                read_transmit=read_frame,
            )
        band_pulses = [pulses[index] for index in indices]
        return split_sequence(
            recording, band_pulses, pulse_hz, timeline and timeline.select(indices)
        )

    bands = group_indices(zip(pulses_hz * is_firing, demodulations_hz * is_firing, strict=True))
    return collect_parts(
        [
            (f"{(demodulation_hz or pulse_hz) / 1e6:.3g}MHz" if pulse_hz else "passive", indices)
            for (pulse_hz, demodulation_hz), indices in bands.items()
        ],
        read_band,
    )


def _read_probe(file: h5py.File) -> tuple[Probe, float]:
    """Return the probe, and the x offset subtracted to centre it."""
    group = hdf5.get_group(
        file, "scan" if hdf5.has_member(file, "scan/probe_geometry") else "probe"
    )
    probe, center_m = common.create_centered_probe(hdf5.read_array(group, "probe_geometry"))
    if thickness_m := hdf5.read_number(group, "lens_thickness", 0.0):
        speed_m_s = hdf5.read_number(group, "lens_sound_speed", probe.lens_sound_speed_m_s)
        probe = dataclasses.replace(
            probe, lens_thickness_m=thickness_m, lens_sound_speed_m_s=speed_m_s
        )
    return probe, center_m


def _read_frequencies_hz(scan: h5py.Group, count: int) -> np.ndarray:
    """Return each transmit's pulse frequency, and its demodulation frequency or 0."""
    frequencies_hz = np.zeros((2, count))
    for row, name in zip(
        frequencies_hz, ("center_frequency", "demodulation_frequency"), strict=True
    ):
        if name in scan or name == "center_frequency":
            values = hdf5.read_array(scan, name).ravel()
            if len(values) not in (1, count):
                raise InputError(f"{name} has {len(values)} values for {count} transmits")
            for value in np.unique(values if name == "center_frequency" else values[values != 0]):
                common.check_frequency(name, value)
            row[:] = values
    return frequencies_hz


def _read_channel_map(
    scan: h5py.Group, probe: Probe, n_transmits: int, n_channels: int
) -> np.ndarray:
    if "rx_aperture_indices" in scan:
        elements = hdf5.read_array(scan, "rx_aperture_indices").astype(int)
    else:
        elements = np.tile(np.arange(len(probe.element_x_m)), (n_transmits, 1))
    if elements.shape != (n_transmits, n_channels):
        raise InputError(
            f"raw_data has {n_transmits} transmits of {n_channels} channels, "
            f"but the probe and rx_aperture_indices describe {elements.shape}"
        )
    return elements
