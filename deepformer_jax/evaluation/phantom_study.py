"""Contrast, resolution and speckle of each method, on simulated point and cyst phantoms."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from deepformer_jax.acquisition import Frame
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core import metrics as quality
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.datasets.dataset import AcquiredFrame
from deepformer_jax.datasets.targets import Envelope
from deepformer_jax.evaluation.comparison.resolution import measure_point_spread
from deepformer_jax.evaluation.methods import EvaluatedMethod, TrainedRun
from deepformer_jax.evaluation.scoring import describe_method
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner

MARGIN_WAVELENGTHS = 2.5
"""The margin excluded on both sides of the cyst's edge."""
POINT_WINDOW_WAVELENGTHS = 8.0
FINE_LINES_PER_TRANSMIT = 16
STRIP_HALF_WIDTH_PITCHES = 12


def measure_phantoms(
    scanner: Scanner, recipe: Recipe, methods: Sequence[EvaluatedMethod], runs: Sequence[TrainedRun]
) -> list[dict[str, Any]]:
    """Return one row for each method; none unless the scan is linear and includes the phantoms."""
    acquisition = scanner.create_acquisition()
    positions_m = phantoms.compute_standard_points_m(scanner)
    grid = create_default_grid(acquisition, recipe.grid)
    is_in_range = all(grid.z_m.min() < z_m < grid.z_m.max() for _, z_m in positions_m)
    if grid.scan != "linear" or not is_in_range:
        return []
    points = simulate(scanner, phantoms.create_point_phantom(positions_m))[0]
    cyst = simulate(
        scanner, phantoms.create_cyst_phantom(*phantoms.compute_standard_cyst_m(scanner), seed=0)
    )[0]
    models = {run.name: run.model for run in runs}

    def measure_method(method: EvaluatedMethod) -> dict[str, Any]:
        pipeline = create_pipeline(acquisition, Options(recipe=recipe), method.subsampling)
        if method.run:
            display = Recipe(grid=recipe.grid.model_dump(exclude={"lines_per_transmit"}))
            learned = pipeline.replace_options(model=models[method.run], recipe=display)
            fine_grid = learned.refine_lines(1e-3).plan.get_line_grid()
        else:
            fine_grid = _create_point_grid(scanner, recipe)

        def form_envelope(frame: Frame, image_grid: Grid) -> Envelope:
            level = float(pipeline.measure_levels(pipeline.prepare_frame(frame)).reference)
            on_grid = dataclasses.replace(pipeline, stored_grid=image_grid)
            return method.compute_envelope(AcquiredFrame(on_grid, frame, level))

        return {
            **describe_method(method, acquisition),
            **_measure_cyst(form_envelope(cyst, grid), grid, scanner),
            **_measure_points(form_envelope(points, fine_grid), fine_grid, scanner),
            "line_step_m": float(np.median(fine_grid.line_step_m)),
        }

    return [measure_method(method) for method in methods if not method.is_coherence]


def _create_point_grid(scanner: Scanner, recipe: Recipe) -> Grid:
    """Return a grid that resolves MV's point spread, over a strip around the point targets."""
    config = recipe.grid.model_copy(
        update={"lines_per_transmit": FINE_LINES_PER_TRANSMIT, "depths": None}
    )
    grid = create_default_grid(scanner.create_acquisition(), config)
    x_m = grid.origin_x_m
    return Grid.from_axes(
        x_m[np.abs(x_m) < STRIP_HALF_WIDTH_PITCHES * scanner.pitch_m], grid.depth_m
    )


def _measure_cyst(envelope: Envelope, grid: Grid, scanner: Scanner) -> dict[str, float]:
    (x_m, z_m), radius_m = phantoms.compute_standard_cyst_m(scanner)
    distance_m = np.hypot(grid.x_m - x_m, grid.z_m - z_m)
    margin_m = min(MARGIN_WAVELENGTHS * scanner.wavelength_m, radius_m / 3)
    inner_m, outer_m = radius_m - margin_m, radius_m + margin_m
    # PICMUS's regions: a disc, and a ring around it.
    inside = envelope[distance_m < inner_m]
    outside = envelope[(distance_m > outer_m) & (distance_m < 1.2 * np.hypot(inner_m, outer_m))]
    return {
        "contrast_db": quality.compute_contrast_db(inside, outside),
        "cnr": quality.compute_cnr(inside, outside),
        "gcnr": quality.compute_gcnr(inside, outside),
        "speckle_snr": quality.compute_speckle_snr(outside),
    }


def _measure_points(envelope: Envelope, grid: Grid, scanner: Scanner) -> dict[str, float]:
    """Return the mean widths. A point that does not fall to half counts as its window's width."""
    points_m = phantoms.compute_standard_points_m(scanner)
    radius_m = max(POINT_WINDOW_WAVELENGTHS * scanner.wavelength_m, 3 * scanner.pitch_m)
    radius_m = min(radius_m, 2 / 3 * math.dist(*points_m[:2]))  # excludes the next point
    radius_m = max(radius_m, grid.depth_step_m, grid.line_step_m.max())
    widths_m = [
        measure_point_spread(envelope, grid, center_m=point_m, radius_m=radius_m)[:2]
        for point_m in points_m
    ]
    axial_m, lateral_m = np.nan_to_num(widths_m, nan=2 * radius_m).mean(axis=0).tolist()
    return {"lateral_fwhm_m": lateral_m, "axial_fwhm_m": axial_m}
