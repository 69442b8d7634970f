"""The table of a comparison: each method's metrics in each region."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.acquisition.rays import locate_points
from deepformer_jax.core import metrics
from deepformer_jax.evaluation.comparison.compared_method import MIN_RESOLVED_PIXELS, ComparedMethod
from deepformer_jax.evaluation.comparison.regions import PointTarget, RegionSet

logger = logging.getLogger(__name__)

COLUMNS = (
    *("method", "keep_every", "region", "background"),
    *("contrast_db", "cnr", "gcnr", "speckle_snr", "pixel_count"),
    *("axial_fwhm_mm", "lateral_fwhm_mm", "peak_x_mm", "peak_z_mm", "line_step_mm"),
)
MIN_PIXEL_COUNT = 16
MIN_GCNR_PIXEL_COUNT = 1024
"""Two samples of one distribution have a gCNR of about 0.08 with this many independent pixels."""


class RegionSampler:
    """Measures every method at the same positions: the pixels of the coarsest grid.

    A finer image gives its nearest pixel, because interpolation would smooth the speckle.
    """

    def __init__(self, region_set: RegionSet, grids: list[Grid]) -> None:
        for grid in grids:
            region_set.check_inside(grid)
        coarsest = max(grids, key=lambda grid: grid.depth_step_m * np.median(grid.line_step_m))
        masks = {name: area.compute_mask(coarsest) for name, area in region_set.get_areas().items()}
        for name, mask in masks.items():
            if mask.sum() < MIN_PIXEL_COUNT:
                raise InputError(
                    f"{name} has {mask.sum()} pixels; expected {MIN_PIXEL_COUNT} or more. "
                    "Lengths are in millimetres"
                )
        for name, region in region_set.regions.items():
            if region.background:
                _check_contrast_pair(name, region.background, masks)
        x_m, z_m = coarsest.x_m, coarsest.z_m
        self._positions_m = {
            name: (x_m[masks[name]], z_m[masks[name]]) for name in region_set.regions
        }
        self._region_set, self._warnings = region_set, set[tuple[str, str]]()

    def measure_method(self, label: str, method: ComparedMethod) -> list[dict[str, Any]]:
        """Return a row for each region and point. A metric that does not apply is None."""
        samples = {
            name: method.envelope[_find_nearest_pixels(method.grid, *positions_m)]
            for name, positions_m in self._positions_m.items()
        }
        rows = {
            name: _measure_region(name, region.background, samples)
            for name, region in self._region_set.regions.items()
        }
        for name, point in self._region_set.points.items():
            with add_error_context(name):
                rows[name] = self._measure_point(f"{label}: {name}", method, point)
        common = {"method": label, "keep_every": method.subsampling.keep_every}
        return [
            {**dict.fromkeys(COLUMNS), **common, "region": name, **row}
            for name, row in rows.items()
        ]

    def _measure_point(
        self, subject: str, method: ComparedMethod, point: PointTarget
    ) -> dict[str, float]:
        spread, problems = method.measure_point(point), {}
        if np.isnan([spread.axial_fwhm_m, spread.lateral_fwhm_m]).any():
            problems["peak"] = (
                f" has no FWHM: no peak falls to half within radius_mm, {point.radius_mm:g}"
            )
        for direction, count in (
            ("axial", spread.axial_fwhm_m / method.grid.depth_step_m),
            ("lateral", spread.lateral_fwhm_m / spread.line_step_m),
        ):
            if count < MIN_RESOLVED_PIXELS:
                problems[direction] = (
                    f": the {direction} FWHM is only {count:.1f} pixels, so the grid limits it"
                )
        for kind, problem in problems.items():
            if (subject, kind) not in self._warnings:  # once for all frames
                self._warnings.add((subject, kind))
                logger.warning("%s%s", subject, problem)
        return {f"{key}m": 1e3 * value for key, value in spread._asdict().items()}


def _check_contrast_pair(name: str, background: str, masks: Mapping[str, np.ndarray]) -> None:
    if (masks[name] & masks[background]).any():
        raise InputError(
            f"{name} overlaps its background, {background}; a ring needs inner_radius_mm"
        )
    if (pixel_count := min(masks[name].sum(), masks[background].sum())) < MIN_GCNR_PIXEL_COUNT:
        logger.warning(
            "%s or its background has only %d pixels, which biases gCNR upward", name, pixel_count
        )


def _find_nearest_pixels(
    grid: Grid, x_m: np.ndarray, z_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    depth_m, line = locate_points(grid, x_m, z_m)
    row = np.interp(depth_m, grid.depth_m, np.arange(grid.shape[0]))
    return np.rint(row).astype(int), np.rint(line).astype(int).clip(0, grid.shape[1] - 1)


def _measure_region(
    name: str, background: str | None, samples: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    inside = samples[name]
    row = {"speckle_snr": metrics.compute_speckle_snr(inside), "pixel_count": len(inside)}
    if background is None:
        return row
    return {
        **row,
        "background": background,
        "contrast_db": metrics.compute_contrast_db(inside, samples[background]),
        "cnr": metrics.compute_cnr(inside, samples[background]),
        "gcnr": metrics.compute_gcnr(inside, samples[background]),
    }
