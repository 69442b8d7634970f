"""Point targets that PyMUST simulates for each kind of probe and transmit, in three formats."""

import copy
import functools
from typing import NamedTuple

import h5py
import numpy as np
import pymust
import pyuff_ustb as uff
import yaml

SPEED_M_S, CENTER_HZ, ELEMENTS, RADIUS_M = 1540.0, 3e6, 32, 20e-3
WAVELENGTH_M = SPEED_M_S / CENTER_HZ
FOCUS_M, SOURCE_M = 25e-3, -6e-3
SECTOR_RAD = np.radians(np.linspace(-24, 24, 17))
STEERING_RAD = np.radians([-8, 0, 8])


class Design(NamedTuple):
    pitch_m: float
    radius_m: float
    origin_x_m: np.ndarray
    angle_rad: np.ndarray
    focus_m: float


DESIGNS = {
    "phased": Design(0.26e-3, np.inf, 0 * SECTOR_RAD, SECTOR_RAD, FOCUS_M),
    "convex": Design(0.6e-3, RADIUS_M, RADIUS_M * np.sin(SECTOR_RAD), SECTOR_RAD, FOCUS_M),
    "steered": Design(0.5e-3, np.inf, np.linspace(-6e-3, 6e-3, 17), 0.2 + 0 * SECTOR_RAD, FOCUS_M),
    "diverging": Design(0.26e-3, np.inf, 0 * STEERING_RAD, STEERING_RAD, SOURCE_M),
    "plane": Design(0.4e-3, np.inf, 0 * STEERING_RAD, STEERING_RAD, np.inf),
    "convex plane": Design(0.6e-3, RADIUS_M, 0 * STEERING_RAD, STEERING_RAD, np.inf),
    "convex diverging": Design(0.6e-3, RADIUS_M, np.zeros(1), np.zeros(1), -RADIUS_M),
}


class Scan(NamedTuple):
    """In PyMUST's coordinates, where a convex probe's ends are at z = 0."""

    design: Design
    elements_m: np.ndarray
    origins_m: np.ndarray
    delays_s: np.ndarray
    rf: np.ndarray
    points_m: np.ndarray

    @property
    def directions(self):
        return np.stack([np.sin(self.design.angle_rad), np.cos(self.design.angle_rad)], axis=1)


@functools.cache
def simulate_scan(name):
    design, probe = DESIGNS[name], pymust.utils.Param()
    probe.fc, probe.bandwidth, probe.fs, probe.c = CENTER_HZ, 70, 4 * CENTER_HZ, SPEED_M_S
    probe.Nelements, probe.pitch, probe.width = ELEMENTS, design.pitch_m, 0.9 * design.pitch_m
    probe.radius = design.radius_m
    elements_m = np.reshape(probe.getElementPositions()[:2], (2, -1)).T
    origin_z_m = np.zeros_like(design.origin_x_m)
    if np.isfinite(design.radius_m):
        center_z_m = -np.sqrt(design.radius_m**2 - elements_m[0, 0] ** 2)
        origin_z_m = center_z_m + np.sqrt(design.radius_m**2 - design.origin_x_m**2)
    geometry = Scan(design, elements_m, np.stack([design.origin_x_m, origin_z_m], 1), *[None] * 3)

    origins_m, directions = geometry.origins_m, geometry.directions
    if np.isinf(design.focus_m):
        paths_m = directions @ elements_m.T
    else:
        foci_m = origins_m + design.focus_m * directions
        paths_m = -np.sign(design.focus_m) * np.linalg.norm(foci_m[:, None] - elements_m, axis=-1)
    transmit_mask = np.ones(paths_m.shape, bool)
    if np.ptp(design.origin_x_m):
        transmit_mask = np.linalg.norm(origins_m[:, None] - elements_m, axis=-1) < 5e-3
    delays_s = np.where(transmit_mask, paths_m, np.nan) / SPEED_M_S
    delays_s -= np.nanmin(delays_s, axis=1, keepdims=True)

    if design.focus_m == FOCUS_M:
        points_m = origins_m[[4, 13]] + [[18e-3], [33e-3]] * directions[[4, 13]]
    else:
        off_axis_m = [-3e-3, 2e-3] if np.isinf(design.focus_m) else [-7e-3, 12e-3]
        points_m = origins_m[0] + np.transpose([off_axis_m, [18e-3, 33e-3]])
    rf = np.zeros((len(delays_s), ELEMENTS, 720), np.float32)
    for traces, delays in zip(rf, delays_s, strict=True):
        arguments = copy.deepcopy((np.ones((1, 2)), delays[None], probe))  # simus mutates
        received = pymust.simus(*points_m.T[:, None], *arguments)[0]
        traces[:, : len(received)] = received.T[:, :720]
    return geometry._replace(delays_s=delays_s, rf=rf, points_m=points_m)


def _insert_y_axis(points_m):
    return np.insert(points_m, 1, 0, axis=1)


def write_zea(directory, scan):
    ones = np.ones(len(scan.rf))
    fields = {
        "sampling_frequency": 4 * CENTER_HZ,
        "center_frequency": CENTER_HZ,
        "sound_speed": SPEED_M_S,
        "initial_times": ones / CENTER_HZ,
        "t0_delays": np.nan_to_num(scan.delays_s),
        "tx_apodizations": ~np.isnan(scan.delays_s),
        "focus_distances": scan.design.focus_m * ones,
        "transmit_origins": _insert_y_axis(scan.origins_m),
        "polar_angles": scan.design.angle_rad,
    }
    with h5py.File(directory / "scan.hdf5", "w") as file:
        file["tracks/track_0/data/raw_data"] = scan.rf.transpose(0, 2, 1)[None, ..., None]
        file["probe/probe_geometry"] = np.float32(_insert_y_axis(scan.elements_m))
        for name, value in fields.items():
            file[f"tracks/track_0/scan/{name}"] = np.float32(value)
    return directory / "scan.hdf5", 0.0


def write_uff(directory, scan, with_origins=True):
    def create_point(x_m, z_m):
        return uff.Point(distance=np.hypot(x_m, z_m), azimuth=np.arctan2(x_m, z_m), elevation=0.0)

    def create_wave(origin_m, direction, delays_s):
        """Create a wave whose `delay` is from the wavefront passing (0, 0) to the first sample."""
        first_element = np.nanargmin(delays_s)
        element_m, focus_m = scan.elements_m[first_element], scan.design.focus_m
        if np.isinf(focus_m):
            source = uff.Point(distance=np.inf, azimuth=np.arctan2(*direction), elevation=0.0)
            path_m = element_m @ direction
        else:
            source_m = origin_m + focus_m * direction
            source = create_point(*source_m)
            path_m = np.sign(focus_m) * (np.hypot(*source_m) - np.hypot(*source_m - element_m))
        return uff.Wave(
            wavefront=uff.Wavefront.spherical,
            source=source,
            origin=create_point(*origin_m * with_origins),
            delay=path_m / SPEED_M_S,
            sound_speed=SPEED_M_S,
        )

    geometry = np.pad(_insert_y_axis(scan.elements_m).T, ((0, 4), (0, 0)))
    uff.ChannelData(
        data=scan.rf[None].T,
        sampling_frequency=4 * CENTER_HZ,
        initial_time=0.0,
        sound_speed=SPEED_M_S,
        modulation_frequency=0.0,
        probe=uff.Probe(geometry=geometry, origin=create_point(0.0, 0.0)),
        sequence=list(map(create_wave, scan.origins_m, scan.directions, scan.delays_s)),
        pulse=uff.Pulse(center_frequency=CENTER_HZ),
    ).write(str(directory / "scan.uff"), "channel_data", ignore_missing_compulsory_fields=True)
    return directory / "scan.uff", 0.0


def write_bare(directory, scan):
    """Return the path, and the z of the probe's apex in PyMUST's coordinates."""
    design = scan.design
    kind = {FOCUS_M: "focused", np.inf: "plane-wave"}.get(design.focus_m, "diverging")
    probe = {"elements": ELEMENTS, "pitch_m": design.pitch_m}
    transmits = {"kind": kind, "angle_rad": design.angle_rad.tolist(), "time_zero": "first-firing"}
    if np.isfinite(design.radius_m):
        probe["radius_m"] = design.radius_m
    else:
        transmits["origin_x_m"] = design.origin_x_m.tolist()
    if kind != "plane-wave":
        transmits["focus_m"] = design.focus_m
        transmits["aperture_m"] = 10e-3 if np.ptp(design.origin_x_m) else 30e-3
    sidecar = {
        "axes": ["transmit", "channel", "sample"],
        "sampling_frequency_hz": 4 * CENTER_HZ,
        "center_frequency_hz": CENTER_HZ,
        "probe": probe,
        "transmits": transmits,
    }
    np.save(directory / "scan.npy", scan.rf)
    (directory / "scan.yaml").write_text(yaml.safe_dump(sidecar))
    return directory / "scan.npy", scan.origins_m[len(scan.rf) // 2, 1]
