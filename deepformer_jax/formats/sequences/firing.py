"""From a scanner's delays and weights to `Transmits`. The delays override a stated wave."""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Bool, Float

from deepformer_jax._utils.errors import InputError, require_between
from deepformer_jax.acquisition import Probe, Transmits
from deepformer_jax.acquisition.firing import IDEAL_TOLERANCE, IdealWaves, compute_element_paths_m
from deepformer_jax.acquisition.transmits import PerElement, PerTransmit

TransmitMask = Bool[np.ndarray, "transmit element"]
Points = Float[np.ndarray, "2 transmit"]

LOOSE_TOLERANCE = 0.5
"""In wavelengths, RMS. A stated wave this close to the delays still describes their line."""
MAX_ANGLE_RAD = 1.5


def create_transmits(
    probe: Probe,
    weights: PerElement,
    delays_m: PerElement,
    stated: Sequence[tuple[Points, PerTransmit, PerTransmit]],
    *,
    first_sample_s: PerTransmit,
    wavelength_m: float,
    sound_speed_m_s: float,
) -> Transmits:
    """Return the transmits with these weights and delays, and the ideal wave nearest to each.

    Args:
        probe: The elements.
        weights: Signed, and zero for an element that does not fire.
        delays_m: The firing times, multiplied by the sound speed.
        stated: Each reading of the file's origins, angles and foci. A focus of 0 is a plane wave.
        first_sample_s: From when an element without delay emits the pulse's peak.
        wavelength_m: Of the pulse.
        sound_speed_m_s: Of the medium.
    """
    require_between("sound speed", sound_speed_m_s, 200, 20_000, "m/s")
    mask = weights != 0
    if not mask.any(axis=1).all():
        raise InputError(f"transmit {mask.any(axis=1).argmin()} has no active element")
    if not np.isfinite(delays_m := np.where(mask, delays_m, 0)).all():
        raise InputError(f"an active element's transmit delay is not finite ({delays_m.sum()})")

    def measure_errors(waves: IdealWaves) -> PerTransmit:
        errors_m = np.std(delays_m - compute_element_paths_m(probe, waves), axis=1, where=mask)
        is_valid = np.isfinite(errors_m) & (np.abs(waves[1]) < np.pi / 2)
        return np.where(is_valid, errors_m / wavelength_m, np.inf)

    candidates = [_convert_stated_waves(probe, mask, delays_m, *reading) for reading in stated]
    errors = np.array([measure_errors(waves) for waves in candidates])
    # The first reading that explains all transmits is taken for all.
    best = np.argmin(np.maximum(errors.max(axis=1), IDEAL_TOLERANCE))
    waves, error = np.array(candidates[best]), errors[best]
    if (is_unexplained := error > IDEAL_TOLERANCE).any():
        fitted = waves.copy()
        fitted[:, is_unexplained] = _fit_waves(
            probe, mask[is_unexplained], delays_m[is_unexplained], wavelength_m
        )
        is_exact = measure_errors(tuple(fitted)) <= IDEAL_TOLERANCE
        waves = np.where(is_exact | (error > LOOSE_TOLERANCE), fitted, waves)

    origin_x_m, angle_rad, focus_m = waves
    paths_m = compute_element_paths_m(probe, (origin_x_m, angle_rad, focus_m))
    at_origin_s = np.mean(delays_m - paths_m, axis=1, where=mask) / sound_speed_m_s
    return Transmits(
        origin_x_m,
        angle_rad,
        focus_m,
        compute_apertures_m(probe, mask),
        first_sample_s - at_origin_s,
        element_delays_s=delays_m / sound_speed_m_s - at_origin_s[:, None],
        element_weights=weights,
    )


def compute_apertures_m(probe: Probe, transmit_mask: TransmitMask) -> PerTransmit:
    """Return the width of each transmit's active elements, or NaN if it has none."""
    arc_m = np.broadcast_to(probe.compute_arc_m(probe.element_x_m), transmit_mask.shape)
    start_m = np.min(arc_m, axis=1, where=transmit_mask, initial=np.inf)
    end_m = np.max(arc_m, axis=1, where=transmit_mask, initial=-np.inf)
    return np.where(transmit_mask.any(axis=1), end_m - start_m + probe.pitch_m, np.nan)


def _convert_stated_waves(
    probe: Probe,
    mask: TransmitMask,
    delays_m: PerElement,
    origin_m: Points,
    angle_rad: PerTransmit,
    focus_m: PerTransmit,
) -> IdealWaves:
    """Convert a scanner's settings to waves with origins on the probe surface.

    A single active element is the source of its wave. Equal delays on a convex probe give a wave
    that diverges from the centre of curvature.
    """
    special_cases = [
        mask.sum(axis=1) == 1,
        probe.is_convex & (np.std(delays_m, axis=1, where=mask) < 1e-9),
    ]
    center_x_m = _compute_centers_x_m(probe, mask)
    to_surface_m = probe.compute_distance_to_face_m(origin_m[0], origin_m[1], angle_rad)
    return (
        np.select(special_cases, [center_x_m] * 2, origin_m[0] + to_surface_m * np.sin(angle_rad)),
        np.select(special_cases, [probe.compute_normal_rad(center_x_m)] * 2, angle_rad),
        np.select(
            [*special_cases, focus_m == 0], [0.0, -probe.radius_m, np.inf], focus_m - to_surface_m
        ),
    )


def _compute_centers_x_m(probe: Probe, mask: TransmitMask) -> PerTransmit:
    return np.mean(np.broadcast_to(probe.element_x_m, mask.shape), axis=1, where=mask)


def _fit_waves(
    probe: Probe, mask: TransmitMask, delays_m: PerElement, wavelength_m: float
) -> IdealWaves:
    """Return the ideal waves that are nearest to `delays_m`."""
    origin_x_m = _compute_centers_x_m(probe, mask)
    offsets_m = (
        probe.element_positions_m - np.c_[origin_x_m, probe.compute_z_m(origin_x_m)][:, None]
    )
    # A super-frame repeats each transmit many times.
    _, indices, inverse = np.unique(
        np.c_[mask, delays_m], return_index=True, return_inverse=True, axis=0
    )
    angle_rad, focus_m = np.transpose(
        [
            _fit_wave(offsets_m[i, mask[i]] / wavelength_m, delays_m[i, mask[i]] / wavelength_m)
            for i in indices
        ]
    )[:, inverse] * [[1], [wavelength_m]]
    waves = np.array([origin_x_m, angle_rad, focus_m])
    if (is_focused := np.isfinite(focus_m) & (focus_m > 0)).any():
        waves[:, is_focused] = _align_axes(probe, *waves[:, is_focused])
    return waves[0], waves[1], waves[2]


def _fit_wave(
    offsets: Float[np.ndarray, "element 2"], delays: Float[np.ndarray, " element"]
) -> tuple[float, float]:
    """Return the angle and focus of the wave through offset (0, 0). Lengths are in wavelengths."""
    x, z = offsets.T

    def compute_errors(angle_rad: float, curvature: float = 0.0) -> np.ndarray:
        along, squared = x * np.sin(angle_rad) + z * np.cos(angle_rad), x**2 + z**2
        # The path to a focus at 1 / curvature, in a form that is smooth through a plane wave.
        numerator = 2 * along - curvature * squared
        errors = delays - numerator / (1 + np.sqrt(np.abs(1 - curvature * numerator)))
        return errors - errors.mean()

    bounds = np.array([[-MAX_ANGLE_RAD, -1.0], [MAX_ANGLE_RAD, 1.0]])
    plane, curved = (
        scipy.optimize.least_squares(
            lambda values: compute_errors(*values), np.zeros(count), bounds=bounds[:, :count]
        )
        for count in (1, 2)
    )
    if np.std(plane.fun) - np.std(curved.fun) <= IDEAL_TOLERANCE / 2:
        return plane.x[0], np.inf
    return curved.x[0], 1 / curved.x[1]


def _align_axes(
    probe: Probe, center_x_m: PerTransmit, angle_rad: PerTransmit, focus_m: PerTransmit
) -> IdealWaves:
    """Give scan lines one steering angle, unless they fan out. Each keeps its focal point.

    An axis through the aperture's centre is tilted wherever the array's end cuts the aperture.
    """
    x_m = center_x_m + focus_m * np.sin(angle_rad)
    z_m = probe.compute_z_m(center_x_m) + focus_m * np.cos(angle_rad)
    steering_rad = np.median(angle_rad - probe.compute_normal_rad(center_x_m))
    steering_rad *= abs(steering_rad) * np.median(focus_m) > probe.pitch_m
    radial_m = z_m - probe.apex_z_m + probe.radius_m
    aligned_rad = np.arctan2(x_m, radial_m) + steering_rad
    if probe.is_convex:  # the angle to the normal shrinks along the line
        at_focus = np.sin(steering_rad) * probe.radius_m / np.hypot(x_m, radial_m)
        aligned_rad += np.arcsin(at_focus) - steering_rad
    aligned_focus_m = -probe.compute_distance_to_face_m(x_m, z_m, aligned_rad)
    origin_x_m = x_m - aligned_focus_m * np.sin(aligned_rad)
    is_fan = np.ptp(center_x_m) < probe.pitch_m < np.ptp(x_m) and np.ptp(z_m) > np.ptp(focus_m) * 2
    if is_fan or not np.abs(origin_x_m).max() < probe.width_m / 2 + probe.pitch_m:
        return center_x_m, angle_rad, focus_m
    return origin_x_m, aligned_rad, aligned_focus_m
