"""The axial and lateral width of a point target in an image."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between, require_type
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core.metrics import compute_fwhm, convert_envelope

UPSAMPLING = 16


class PointSpread(NamedTuple):
    """A width is NaN if the envelope does not fall to half the peak on both sides.

    Attributes:
        axial_fwhm_m: Along the line through the peak.
        lateral_fwhm_m: Across the lines at the peak's depth, which in a sector is an arc.
        peak_x_m, peak_z_m: The position of the brightest pixel.
        line_step_m: The distance between lines there.
    """

    axial_fwhm_m: float
    lateral_fwhm_m: float
    peak_x_m: float
    peak_z_m: float
    line_step_m: float


def measure_point_spread(envelope: Any, grid: Any, *, center_m: Any, radius_m: Any) -> PointSpread:
    """Return the axial and lateral full width at half maximum of the brightest point in a circle.

    Args:
        envelope: A linear (depth, line) image.
        grid: Its `Grid`.
        center_m: The circle's x and z.
        radius_m: The circle's radius. The profiles extend as far on each side of the peak.
    """
    require_type("grid", grid, Grid)
    require_between("radius", radius_m, 0, 1, "m")
    envelope = convert_to_array("envelope", envelope, ndim=2)
    convert_envelope("envelope", envelope)
    center_m = convert_to_array("center_m", center_m, ndim=1)
    if envelope.shape != grid.shape or min(grid.shape) < 2:
        raise InputError(
            f"envelope has shape {envelope.shape} and grid {grid.shape}; "
            "expected equal shapes of 2 × 2 or more"
        )
    if len(center_m) != 2:
        raise InputError(f"center_m has {len(center_m)} values; expected x and z")
    x_m, z_m = grid.x_m, grid.z_m
    mask = np.hypot(x_m - center_m[0], z_m - center_m[1]) <= radius_m
    if not mask.any():
        raise InputError(f"no pixel lies within {radius_m:g} m of {center_m.tolist()} m")
    row, line = map(int, np.unravel_index(np.where(mask, envelope, -1).argmax(), grid.shape))
    line_steps_m = np.hypot(np.diff(x_m[row]), np.diff(z_m[row]))
    return PointSpread(
        _measure_width_m(envelope[:, line], grid.depth_m, row, radius_m),
        _measure_width_m(envelope[row], np.append(0, np.cumsum(line_steps_m)), line, radius_m),
        float(x_m[row, line]),
        float(z_m[row, line]),
        float(line_steps_m[min(line, len(line_steps_m) - 1)]),
    )


def _measure_width_m(
    profile: np.ndarray, position_m: np.ndarray, peak_index: int, radius_m: Any
) -> float:
    """Upsample with a cubic spline, since a linear interpolant misses a peak between samples."""
    mask = np.abs(position_m - position_m[peak_index]) <= radius_m
    if mask.sum() < 3 or profile[mask].max() > profile[peak_index]:
        return np.nan
    spline = scipy.interpolate.CubicSpline(position_m[mask], profile[mask])
    fine_m = np.linspace(spline.x[0], spline.x[-1], UPSAMPLING * (len(spline.x) - 1) + 1)
    return compute_fwhm(np.maximum(spline(fine_m), 0), fine_m)
