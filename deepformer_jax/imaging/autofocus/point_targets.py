"""Estimating the sound speed from point targets, such as a phantom's wires."""

import functools

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.imaging.autofocus.focus_quality import (
    F_NUMBER,
    SPEED_RATIOS,
    Powers,
    SpeedSweep,
    create_search_grid,
    refine_speed_ratio,
    scale_grid,
)

DETECTION_RATIOS = (0.92, 1.0, 1.08)
CANDIDATE_COUNT = 12
AXIAL_OFFSETS = np.linspace(-4, 4, 25)
"""The rows of the patch around a candidate, in wavelengths."""
LATERAL_OFFSETS = np.linspace(-4, 4, 32)
"""Its columns, in beam widths: wavelength × f-number. None lies on a scan line."""
MAIN_LOBE_HALF_WIDTH = 2.5
WEAK_POINT = {"min_isolation": 6.0, "min_coherence": 0.5}
"""Isolation is the peak power over any in the patch outside the main lobe. A mirror has 1."""
STRONG_POINT = {"min_isolation": 15.0, "min_coherence": 0.75}
MIN_WEAK_POINT_COUNT = 3
"""Without a strong point. Tissue has an occasional weak one, whose best speed is unreliable."""
MIN_ARRAY_GAIN = 14.0
"""Coherence × channels. In noise it is exponential with a mean of 1, so 10⁶ pixels reach 14."""
MIN_RELATIVE_POWER = 1e-2
"""Of a point, to the image's peak. Weaker ones may be edge waves or multiple echoes."""
MIN_DROP, MIN_CURVATURE = 0.1, 25.0
"""Of the log sharpness, from its peak to each end of the range. Near one, curvature suffices."""
MAX_DISAGREEMENT = 0.02
"""Of one point's speed ratio from the median of all."""

Indices = Int[np.ndarray, " candidate"]
Mask = Bool[np.ndarray, " candidate"]


def estimate_ratio_from_points(sweep: SpeedSweep) -> float | None:
    """Return the speed ratio at which most isolated points are sharpest, or None."""
    first_m, last_m = sweep.acquisition.depth_range_m
    depth_count = max(int(2 * (last_m - first_m) / sweep.acquisition.wavelength_m), CANDIDATE_COUNT)
    grid = create_search_grid(sweep.acquisition, depth_count)
    rows, lines, point_mask = _find_candidates(sweep, grid)

    @functools.cache
    def measure_patches(ratio: float) -> Float[np.ndarray, "candidate 3 depth line"]:
        powers = sweep.measure_pixels(ratio, _create_patches(sweep, grid, rows, lines, ratio))
        return np.array(np.split(np.array(powers), len(rows), axis=-1))

    def measure_sharpness(ratio: float) -> Float[np.ndarray, " candidate"]:
        """The logarithm of the 2-norm of each patch's power."""
        return np.log(np.sum(measure_patches(ratio)[:, 0] ** 2, axis=(1, 2)) + 1e-100) / 2

    curves = np.array([measure_sharpness(ratio) for ratio in SPEED_RATIOS])
    best_ratios = SPEED_RATIOS[curves.argmax(axis=0)]
    patches = [Powers(*measure_patches(ratio)[index]) for index, ratio in enumerate(best_ratios)]
    for end in (0, -1):
        near_drop = MIN_CURVATURE * (best_ratios - SPEED_RATIOS[end]) ** 2
        point_mask &= curves.max(axis=0) - curves[end] > np.minimum(MIN_DROP, near_drop)
    point_mask &= [_is_point(patch, **WEAK_POINT) for patch in patches]
    if not point_mask.any():
        return None
    inlier_mask = _find_inliers(best_ratios, point_mask)
    has_strong_point = np.any(inlier_mask & [_is_point(patch, **STRONG_POINT) for patch in patches])
    min_count = max(1 if has_strong_point else MIN_WEAK_POINT_COUNT, point_mask.sum() // 2 + 1)
    if inlier_mask.sum() < min_count:
        return None
    return refine_speed_ratio(
        lambda ratio: measure_sharpness(ratio)[inlier_mask].sum(),
        1 + int(curves[1:-1, inlier_mask].sum(axis=1).argmax()),
    )


def _find_inliers(ratios: Float[np.ndarray, " candidate"], point_mask: Mask) -> Mask:
    distances = np.abs(ratios - np.median(ratios[point_mask])).round(6)
    return point_mask & (distances <= MAX_DISAGREEMENT)


def _find_candidates(sweep: SpeedSweep, grid: Grid) -> tuple[Indices, Indices, Mask]:
    """Return the rows and lines of the most coherent peaks, padded to a fixed count, and a mask."""
    powers = [sweep.measure_lines(ratio, grid) for ratio in DETECTION_RATIOS]
    coherent, total, channel_count = np.stack(powers, axis=1)
    scores = np.max(coherent / (total + 1e-100) * np.sqrt(channel_count), axis=0)
    brightness = np.max(coherent * (channel_count > MIN_ARRAY_GAIN), axis=0)
    is_peak = brightness == scipy.ndimage.maximum_filter(brightness, (19, 9))
    scores *= is_peak & (brightness > MIN_RELATIVE_POWER * brightness.max())
    # A masked candidate at the last depth fixes the widest aperture, so one program is compiled.
    scores[-1, -1] = 0
    indices = np.append(np.argsort(-scores, axis=None)[:CANDIDATE_COUNT], scores.size - 1)
    rows, lines = np.unravel_index(indices, grid.shape)
    return rows, lines, scores[rows, lines] > 0


def _create_patches(
    sweep: SpeedSweep, grid: Grid, rows: Indices, lines: Indices, ratio: float
) -> PixelGrid:
    """Return the pixels around each candidate, side by side, with rows along its line."""
    probe, wavelength_m = sweep.acquisition.probe, ratio * sweep.acquisition.wavelength_m
    f_number = np.maximum(F_NUMBER, grid.depth_m[rows] / probe.width_m)
    scaled = scale_grid(grid, probe, ratio)
    # Positions are complex numbers, z + ix, so that a rotation is a product.
    centers_m = (scaled.z_m + 1j * scaled.x_m)[rows, lines, None]
    offsets = AXIAL_OFFSETS[:, None, None] + 1j * np.outer(f_number, LATERAL_OFFSETS)
    pixels_m = centers_m + wavelength_m * offsets * np.exp(1j * scaled.angle_rad[lines, None])
    pixels_m = pixels_m.reshape(len(AXIAL_OFFSETS), -1)
    return PixelGrid(pixels_m.imag, pixels_m.real)


def _is_point(patch: Powers, min_isolation: float, min_coherence: float) -> bool:
    peak = np.unravel_index(patch.coherent.argmax(), patch.coherent.shape)
    peak_power, total, channel_count = (values[peak] for values in patch)
    is_outside = np.abs(LATERAL_OFFSETS - LATERAL_OFFSETS[peak[1]]) >= MAIN_LOBE_HALF_WIDTH
    return bool(
        abs(LATERAL_OFFSETS[peak[1]]) <= 1  # further out, it is another candidate's point
        and peak_power > min_isolation * patch.coherent[:, is_outside].max()
        and peak_power > min_coherence * total
        and peak_power * channel_count > MIN_ARRAY_GAIN * total
    )
