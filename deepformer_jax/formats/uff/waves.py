"""Conversion of UFF waves: point sources whose time zero is when the wavefront passes (0, 0)."""

from typing import NamedTuple

import h5py
import numpy as np
from jaxtyping import Bool, Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Probe, Transmits, project_onto_ray
from deepformer_jax.acquisition.firing import IdealWaves
from deepformer_jax.acquisition.transmits import PerTransmit
from deepformer_jax.formats import common
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.sequences.firing import Points, TransmitMask, compute_apertures_m

PLANE, SPHERICAL = 0, 1
TOLERANCE_M = 1e-6
"""The tolerance on z = 0 for an element source whose azimuth of ±π/2 is stored as float32."""


class _Sources(NamedTuple):
    """The wave geometry that the file states, in (x, z) relative to the probe's centre."""

    file_origin_m: Float[np.ndarray, "2 1"]
    source_m: Points
    stated_origin_m: Points
    is_plane: Bool[np.ndarray, " transmit"]
    azimuth_rad: PerTransmit


def read_transmits(
    group: h5py.Group, probe: Probe, center_m: float, sound_speed_m_s: float
) -> Transmits:
    sequence = hdf5.get_group(group, "sequence")
    if "source" in sequence:
        waves = [sequence]
    else:
        names = hdf5.list_members(sequence, strict=True)
        names.sort(key=lambda name: (len(name), name))
        waves = [hdf5.get_group(sequence, name) for name in names]
    if not waves:
        raise InputError("sequence has no waves")

    def read_wave_field(name: str, *default: float) -> PerTransmit:
        return np.array([hdf5.read_number(wave, name, *default) for wave in waves])

    wavefront = read_wave_field("wavefront", float(SPHERICAL))
    if not np.isin(wavefront, (PLANE, SPHERICAL)).all():
        raise InputError(f"a wavefront is {wavefront.max():g}; photoacoustic waves are unsupported")
    if elevation_rad := np.abs(read_wave_field("source/elevation", 0.0)).max():
        raise InputError(f"a wave is steered in elevation by {elevation_rad:g} rad; expected 0")
    distance_m, azimuth_rad = read_wave_field("source/distance"), read_wave_field("source/azimuth")
    is_plane = (wavefront == PLANE) | np.isinf(distance_m)
    file_origin_m = np.array([[-center_m], [0.0]])
    source_m = file_origin_m + _convert_to_cartesian(
        np.where(is_plane, 0.0, distance_m), azimuth_rad
    )
    stated_origin_m = file_origin_m + _convert_to_cartesian(
        read_wave_field("origin/distance", 0.0), read_wave_field("origin/azimuth", 0.0)
    )
    weights = np.array([_read_weights(wave, probe) for wave in waves])
    transmit_mask = weights != 0

    sources = _Sources(file_origin_m, source_m, stated_origin_m, is_plane, azimuth_rad)
    rays, to_origin_m = _compute_rays(probe, sources, transmit_mask)
    assumed_m = common.estimate_aperture_m(probe, rays[2])
    aperture_m = np.where(
        transmit_mask.any(axis=1), compute_apertures_m(probe, transmit_mask), assumed_m
    )
    start_s = hdf5.read_number(group, "initial_time") + read_wave_field("delay", 0.0)
    # A wave from one element has no other, whatever its apodization says.
    has_weights = transmit_mask.any(axis=1).all() and rays[2].all()
    return Transmits(
        *rays,
        aperture_m,
        start_s - to_origin_m / sound_speed_m_s,
        element_weights=weights if has_weights else None,
    )


def _compute_rays(
    probe: Probe, sources: _Sources, transmit_mask: TransmitMask
) -> tuple[IdealWaves, PerTransmit]:
    """Return the waves, and the distance that each travels from time zero to its origin."""
    file_origin_m, source_m, stated_origin_m, is_plane, azimuth_rad = sources
    distance_m = np.hypot(*(source_m - file_origin_m))
    # A source is an element, a virtual source behind the probe, or a focus in front of it.
    outward_rad = np.arctan2(source_m[0], source_m[1] - probe.apex_z_m + probe.radius_m)
    height_m = -probe.compute_distance_to_face_m(source_m[0], source_m[1], outward_rad)
    is_focus = ~is_plane & (height_m > TOLERANCE_M) & (np.abs(outward_rad) < np.pi / 2)
    is_element = ~is_plane & (np.abs(height_m) <= TOLERANCE_M)
    angle_rad = np.where(is_plane, azimuth_rad, outward_rad)
    if probe.is_convex:
        to_apex_rad = np.arctan2(-source_m[0], probe.apex_z_m - source_m[1])
        angle_rad = np.where(is_plane | is_focus | is_element, angle_rad, to_apex_rad)
    has_origins = (stated_origin_m != file_origin_m).any()
    if is_focus.all() and not (has_origins or probe.is_convex):
        stated_origin_m[0], has_origins = _infer_origins_x_m(probe, source_m, transmit_mask), True
    if has_origins:
        angle_rad = np.where(is_focus, np.arctan2(*(source_m - stated_origin_m)), angle_rad)
        from_source_m = stated_origin_m - source_m
        is_diverging = ~(is_plane | is_focus | is_element) & (from_source_m[1] > TOLERANCE_M)
        angle_rad = np.where(is_diverging, np.arctan2(*from_source_m), angle_rad)

    on_axis_m = np.where(is_plane, [[0.0], [probe.apex_z_m]], source_m)
    to_surface_m = probe.compute_distance_to_face_m(on_axis_m[0], on_axis_m[1], angle_rad)
    origin_x_m = np.round(on_axis_m[0] + to_surface_m * np.sin(angle_rad), 12)
    focus_m = np.select([is_plane, is_element], [np.inf, 0.0], -to_surface_m)
    to_origin_m = np.select(
        # UFF timing treats any source at z < 0 as diverging, even a convex probe's element.
        [is_plane, is_focus | (is_element & (source_m[1] > -TOLERANCE_M))],
        [
            project_onto_ray(
                origin_x_m - file_origin_m[0], probe.compute_z_m(origin_x_m), angle_rad
            )[0],
            distance_m - focus_m,
        ],
        -focus_m - distance_m,
    )
    return (origin_x_m, angle_rad, focus_m), to_origin_m


def _infer_origins_x_m(probe: Probe, foci_m: Points, transmit_mask: TransmitMask) -> PerTransmit:
    """Infer the origins when the file stores only zeros, which is correct only for a sector."""
    x_m, z_m = foci_m
    if np.ptp(np.hypot(x_m, z_m)) < TOLERANCE_M < np.ptp(z_m):
        return np.zeros_like(x_m)
    if transmit_mask.any(axis=1).all():
        aperture_centers_m = np.array(
            [probe.element_x_m[elements].mean() for elements in transmit_mask]
        )
        if np.ptp(aperture_centers_m) > probe.pitch_m:
            steering_offset_m = np.median(x_m - aperture_centers_m)
            return x_m - steering_offset_m * (abs(steering_offset_m) > probe.pitch_m)
    if np.abs(x_m).max() < 0.6 * probe.width_m:
        return x_m
    if abs(x_m.min() + x_m.max()) > 0.05 * np.ptp(x_m):
        raise InputError(
            f"the waves state no origin, and their foci span x = {x_m.min():.3g} to "
            f"{x_m.max():.3g} m, so their lines could be steered or a sector"
        )
    return np.zeros_like(x_m)


def _convert_to_cartesian(distance_m: PerTransmit, azimuth_rad: PerTransmit) -> Points:
    return distance_m * np.stack([np.sin(azimuth_rad), np.cos(azimuth_rad)])


def _read_weights(wave: h5py.Group, probe: Probe) -> Float[np.ndarray, " element"]:
    """Return the elements' weights, which are all zero if the file has no apodization."""
    if hdf5.has_member(wave, "apodization/apodization_vector"):
        weights = hdf5.read_array(wave, "apodization/apodization_vector").ravel()
        if weights.shape == probe.element_x_m.shape:
            return weights
    return np.zeros(len(probe.element_x_m))
