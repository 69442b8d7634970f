"""UFF writer for RF recordings."""

from pathlib import Path

import h5py
import numpy as np

from deepformer_jax._utils import files
from deepformer_jax._utils.deferred_error_file import DeferredErrorFile
from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import UNUSED, Acquisition, Probe, Recording, project_onto_ray
from deepformer_jax.formats.uff.objects import (
    mark_numeric,
    set_class,
    write_object,
    write_object_array,
    write_point,
    write_version,
)
from deepformer_jax.formats.uff.waves import PLANE, SPHERICAL, TOLERANCE_M


def write_uff(recording: Recording, path: Path, progress: Progress = ignore_progress) -> None:
    """Write `recording` to `path`, with zeros for elements outside the receive aperture."""
    acquisition = recording.acquisition
    if acquisition.is_iq:
        raise InputError("UFF output requires RF samples, and these are IQ")
    n_transmits, _, n_samples = acquisition.shape
    shape = (n_transmits, len(acquisition.probe.element_x_m), n_samples)
    with (
        files.write_atomically(path) as temporary_path,
        DeferredErrorFile(temporary_path) as output,
        h5py.File(output, "w") as file,
    ):
        write_version(file)
        group = _write_metadata(file, acquisition)
        data = group.create_dataset(
            "data",
            (len(recording), *shape),
            np.float32,
            chunks=(1, 1, min(8, shape[1]), n_samples),
            compression="gzip",
            compression_opts=1,
            shuffle=True,
        )
        mark_numeric(data)
        for index, frame in enumerate(recording):
            # Unwritten chunks use no disk space or read time.
            for transmit, elements in enumerate(acquisition.channel_element):
                active_channels = np.flatnonzero(elements != UNUSED)
                first, last = elements[active_channels].min(), elements[active_channels].max()
                traces = np.zeros((last + 1 - first, n_samples), np.float32)
                traces[elements[active_channels] - first] = frame[transmit, active_channels]
                data[index, transmit, first : last + 1] = traces
            output.raise_deferred_error()
            progress("Writing", index + 1, len(recording), "")


def _write_metadata(file: h5py.File, acquisition: Acquisition) -> h5py.Group:
    group = write_object(
        file,
        "channel_data",
        "channel_data",
        sampling_frequency=acquisition.sampling_frequency_hz,
        initial_time=0.0,
        sound_speed=acquisition.sound_speed_m_s,
        modulation_frequency=0.0,
        N_active_elements=acquisition.shape[1],
    )
    write_object(group, "pulse", "pulse", center_frequency=acquisition.center_frequency_hz)
    _write_probe(group, acquisition.probe)
    names = write_object_array(group, "sequence", "wave", len(acquisition.transmits))
    for index, name in enumerate(names):
        _write_wave(group, name, acquisition, index)
    return group


def _write_probe(parent: h5py.Group, probe: Probe) -> None:
    x_m, pitch_m = probe.element_x_m, probe.pitch_m
    geometry = np.zeros((7, len(x_m)))
    geometry[[0, 2]] = probe.element_positions_m.T
    geometry[3], geometry[5:] = probe.compute_normal_rad(x_m), pitch_m
    kind, dimensions = "linear_array", {"pitch": pitch_m}
    if probe.is_convex:
        chord_m = 2 * float(probe.compute_x_m(np.array(pitch_m / 2)))
        kind, dimensions = "curvilinear_array", {"pitch": chord_m, "radius": probe.radius_m}
    group = write_object(parent, "probe", kind, geometry=geometry, N=len(x_m), **dimensions)
    write_point(group, "origin", 0.0, 0.0)


def _write_wave(parent: h5py.Group, name: str, acquisition: Acquisition, index: int) -> None:
    transmits, probe = acquisition.transmits, acquisition.probe
    x_m, focus_m = transmits.origin_x_m[index], transmits.focus_m[index]
    z_m = float(probe.compute_z_m(x_m))
    source, to_origin_m = _locate_source(x_m, z_m, transmits.angle_rad[index], focus_m)
    wave = write_object(
        parent,
        name,
        "wave",
        delay=transmits.first_sample_s[index] + to_origin_m / acquisition.sound_speed_m_s,
        sound_speed=acquisition.sound_speed_m_s,
    )
    wave["wavefront"] = [[PLANE if np.isinf(focus_m) else SPHERICAL]]
    set_class(wave["wavefront"], "uff.wavefront")
    write_point(wave, "source", *source)
    write_point(wave, "origin", np.hypot(x_m, z_m), np.arctan2(x_m, z_m))
    element_count = max(1, round(transmits.aperture_m[index] / probe.pitch_m))
    distance_m = np.abs(probe.compute_arc_m(probe.element_x_m) - probe.compute_arc_m(x_m))
    transmit_mask = np.argsort(np.argsort(distance_m)) < element_count
    weights = (
        transmit_mask if transmits.element_weights is None else transmits.element_weights[index]
    )
    write_object(wave, "apodization", "apodization", apodization_vector=weights.astype(np.float32))


def _locate_source(
    x_m: float, z_m: float, angle_rad: np.float64, focus_m: float
) -> tuple[tuple[float, float], float]:
    """Return the source's distance and azimuth, and the wave's path from time zero to (x_m, z_m).

    UFF's time zero is when the wavefront passes (0, 0). A source at z < 0 counts as diverging from
    there, and any other as converging, even if it is an element.
    """
    if np.isinf(focus_m):
        return (np.inf, angle_rad), project_onto_ray(x_m, z_m, angle_rad)[0]
    source_x_m, source_z_m = x_m + focus_m * np.sin(angle_rad), z_m + focus_m * np.cos(angle_rad)
    if focus_m == 0 and abs(source_z_m) < TOLERANCE_M:
        # Readers with and without a tolerance must infer the same timing.
        source_z_m = np.float64(0)
    distance_m = np.hypot(source_x_m, source_z_m)
    is_converging = focus_m > 0 or (focus_m == 0 and source_z_m >= 0)
    to_source_m = distance_m if is_converging else -distance_m
    return (distance_m, np.arctan2(source_x_m, source_z_m)), to_source_m - focus_m
