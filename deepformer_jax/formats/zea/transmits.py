"""The transmits and pulses in the `scan` group of a zea file."""

import h5py
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Probe, Transmits
from deepformer_jax.acquisition.coordinates import ROUNDING
from deepformer_jax.acquisition.firing import compute_element_paths_m
from deepformer_jax.acquisition.transmits import PerElement, PerTransmit
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.parts import Indices
from deepformer_jax.formats.sequences import firing
from deepformer_jax.formats.sequences.pulses import Pulse, analyze_waveform


def read_transmits(
    scan: h5py.Group,
    probe: Probe,
    center_m: float,
    sound_speed_m_s: float,
    pulse_hz: float,
    pulses: list[Pulse],
    indices: Indices,
    duration_s: float,
) -> tuple[Transmits, tuple[str, ...]]:
    """Return the transmits at `indices`, and what had to be inferred.

    `pulses` are those of all transmits, and `duration_s` is the length of a trace.
    """
    count, n_elements = len(pulses), len(probe.element_x_m)

    def read_field(name: str, shape: tuple[int, ...], default: float | None = 0.0) -> np.ndarray:
        return _read_field(scan, name, shape, default)[indices]

    delays_m = read_field("t0_delays", (count, n_elements), None) * sound_speed_m_s
    weights = read_weights(scan, (count, n_elements))[indices]
    angle_rad, focus_m = (
        read_field(name, (count,)) for name in ("polar_angles", "focus_distances")
    )
    wavelength_m = sound_speed_m_s / pulse_hz
    if _is_legacy(scan) and np.any(np.isfinite(focus_m) & (np.abs(focus_m) >= 1)):
        focus_m = focus_m * wavelength_m
    if name := next((name for name in ("transmit_origins", "origin") if name in scan), None):
        origin_x_m, origin_z_m = (read_field(name, (count, 3)) - [center_m, 0, 0]).T[::2]
    else:
        origin_x_m = _infer_origins_x_m(probe, weights != 0, delays_m, angle_rad, focus_m)
        origin_z_m = probe.compute_z_m(origin_x_m)
    origin_m, pulses = np.stack([origin_x_m, origin_z_m]), [pulses[index] for index in indices]
    first_sample_s = read_field("initial_times", (count,)) - [pulse.peak_s for pulse in pulses]
    inferred: tuple[str, ...] = () if name else ("transmit origins",)
    if name and (lines := _move_zero_origins(probe, origin_m, angle_rad, focus_m)):
        (origin_m, angle_rad, focus_m), inferred = lines, ("transmit origins",)
    if _are_placeholder_delays(delays_m, weights, origin_m[0], angle_rad, focus_m):
        inferred += ("transmit delays",)
        if (is_unstated := np.isinf(focus_m) | (focus_m == 0)).any():
            middle_m = (np.median(first_sample_s) + duration_s / 2) * sound_speed_m_s / 2
            focus_m = np.where(is_unstated, max(middle_m, probe.pitch_m), focus_m)
            inferred += ("transmit focus",)
        delays_m = compute_element_paths_m(probe, (origin_m[0], angle_rad, focus_m))
    transmits = firing.create_transmits(
        probe,
        weights * [[pulse.polarity] for pulse in pulses],
        delays_m,
        # Files converted from Verasonics give a convex probe's angles relative to the normal.
        [
            (origin_m, angle_rad + rad, focus_m)
            for rad in (0, probe.compute_normal_rad(origin_m[0]))
        ],
        first_sample_s=first_sample_s,
        wavelength_m=wavelength_m,
        sound_speed_m_s=sound_speed_m_s,
    )
    return transmits, inferred


def _are_placeholder_delays(
    delays_m: PerElement,
    weights: PerElement,
    origin_x_m: PerTransmit,
    angle_rad: PerTransmit,
    focus_m: PerTransmit,
) -> bool:
    """Return whether all delays are zero, although the file states different scan lines.

    Each transmit is then one line, whose time zero is when the wave leaves its origin.
    """
    if delays_m.any() or np.count_nonzero(weights, axis=1).min() < 2:
        return False
    is_steered = np.ptp(angle_rad) > ROUNDING
    if (np.isfinite(focus_m) & (focus_m > 0)).all():
        return bool(is_steered or np.ptp(origin_x_m) > ROUNDING)
    return bool(is_steered and not np.ptp(weights, axis=0).any())


def _move_zero_origins(
    probe: Probe, origin_m: firing.Points, angle_rad: PerTransmit, focus_m: PerTransmit
) -> tuple[firing.Points, PerTransmit, PerTransmit] | None:
    """Return the lines normal to the probe through the foci, or None if the stated lines stand.

    A file can aim every line from one origin. Its foci tell a sector, where they lie at few
    distances from that origin, from a linear scan, where they lie at few depths under the probe.
    """
    is_line = np.isfinite(focus_m) & (focus_m > 0)
    if is_line.sum() < 2 or np.ptp(origin_m[:, is_line], axis=1).any():
        return None
    x_m, z_m = origin_m + np.where(is_line, focus_m, 0) * [np.sin(angle_rad), np.cos(angle_rad)]
    normal_rad = np.arctan2(x_m, z_m - probe.apex_z_m + probe.radius_m)
    depth_m = -probe.compute_distance_to_face_m(x_m, z_m, normal_rad)
    face_m = [x_m, z_m] - depth_m * [np.sin(normal_rad), np.cos(normal_rad)]
    depth_count, distance_count = (
        np.count_nonzero(np.diff(np.sort(values[is_line])) > ROUNDING)
        for values in (depth_m, focus_m)
    )
    is_under_probe = np.abs(probe.compute_arc_m(face_m[0])).max() < 0.6 * probe.width_m
    if depth_count >= distance_count or not is_under_probe:
        return None
    return (
        np.where(is_line, face_m, origin_m),
        np.where(is_line, normal_rad, angle_rad),
        np.where(is_line, depth_m, focus_m),
    )


def read_weights(scan: h5py.Group, shape: tuple[int, int]) -> np.ndarray:
    return _read_field(scan, "tx_apodizations", shape, 1.0)


def _read_field(
    scan: h5py.Group, name: str, shape: tuple[int, ...], default: float | None
) -> np.ndarray:
    """`default` applies only to the legacy layout."""
    if _is_legacy(scan) and default is not None and name not in scan:
        return np.full(shape, default)
    values = hdf5.read_array(scan, name)
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}, not {shape}")
    return values


def _is_legacy(scan: h5py.Group) -> bool:
    return scan.name == "/scan"


def _infer_origins_x_m(
    probe: Probe, mask: np.ndarray, delays_m: np.ndarray, angle_rad: np.ndarray, focus_m: np.ndarray
) -> np.ndarray:
    """Return the origins from which the stated angles and foci reach the delays' focal points."""
    if probe.is_convex:
        return np.where(focus_m > 0, probe.radius_m * np.sin(angle_rad), 0)
    origin_x_m = np.zeros(len(mask))
    is_finite = np.isfinite(delays_m**2).all(axis=1, where=mask) & np.isfinite(focus_m)
    for index in np.flatnonzero(is_finite & (focus_m != 0)):
        # (arrival − delay)² = (x − focus x)² + focus z², which is linear in focus x.
        x_m, path_m = probe.element_x_m[mask[index]], delays_m[index, mask[index]]
        terms = np.stack([2 * x_m, path_m, np.ones_like(x_m)], axis=1)
        focus_x_m = np.linalg.lstsq(terms, x_m**2 - path_m**2)[0][0]
        origin_x_m[index] = round(focus_x_m - focus_m[index] * np.sin(angle_rad[index]), 7)
    return origin_x_m


def read_pulses(scan: h5py.Group, pulses_hz: np.ndarray) -> list[Pulse]:
    """Return each transmit's pulse. By default it peaks after one period, as in zea."""
    if "waveforms_two_way" not in scan:
        return [Pulse(peak_s=1 / pulse_hz) for pulse_hz in pulses_hz]
    stored = hdf5.get_member(scan, "waveforms_two_way")
    if isinstance(stored, h5py.Group):
        names = sorted(hdf5.list_members(stored, strict=True))
        waveforms = [hdf5.read_array(stored, name).ravel() for name in names]
    elif stored.ndim != 2:
        raise InputError(f"waveforms_two_way has shape {stored.shape}, not (waveform, sample)")
    else:
        waveforms = list(hdf5.read_array(scan, "waveforms_two_way"))
    pulses = [analyze_waveform(waveform) for waveform in waveforms]
    if "tx_waveform_indices" in scan:
        indices = hdf5.read_array(scan, "tx_waveform_indices").ravel()
        if len(invalid := np.setdiff1d(indices, range(len(pulses)))):
            raise InputError(
                f"tx_waveform_indices holds {invalid[0]:g}, for {len(pulses)} waveforms"
            )
        pulses = [pulses[int(index)] for index in indices]
    if len(pulses) not in (1, len(pulses_hz)):
        raise InputError(f"the scan has {len(pulses)} waveforms for {len(pulses_hz)} transmits")
    return pulses * (len(pulses_hz) // len(pulses))
