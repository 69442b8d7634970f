"""One method or model of a comparison: its pixels, its image and its point spread."""

import dataclasses
import functools
from typing import cast

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.acquisition.rays import locate_points
from deepformer_jax.core.beamformers.method import Method
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.evaluation.comparison.profiles import Profiles, extract_profiles
from deepformer_jax.evaluation.comparison.regions import PointTarget
from deepformer_jax.evaluation.comparison.resolution import PointSpread, measure_point_spread
from deepformer_jax.imaging.image import Image
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.imaging.reconstructor import Reconstructor

LINE_STEP = 0.25
"""In beam widths. The envelope of DAS is then sampled about four times within its FWHM."""
MIN_RESOLVED_PIXELS = 2
"""In an FWHM. With fewer, the result depends on where the point lies between two pixels."""
ZOOM_BELOW_LINES = 4
ZOOM_FACTOR, ZOOM_HALF_WIDTH_LINES = 8, 6


class ComparedMethod:
    """Images a recording of one frame with `method`, and those of `options` that it can follow.

    A classical method gets lines fine enough to measure on. A model keeps those of `reconstruct`,
    because a network's pixels depend on their spacing. A user's grid is kept by both.

    Attributes:
        subsampling: As applied. Without `keep_every`, a model may need fewer transmits than all.
        is_coherence: Whether the image is a coherence, and not an amplitude.
        is_interpolated: Whether skipped lines are filled in the image.
    """

    def __init__(self, recording: Recording, method: Method, options: Options) -> None:
        keywords = {key: value for key, value in options if key not in method.excluded_options}
        if method.is_learned and (recipe := options.recipe):
            keywords["recipe"] = Recipe(grid=recipe.grid, dynamic_range_db=recipe.dynamic_range_db)
        keywords["method"] = method
        pipeline = create_pipeline(recording.acquisition, Options(**keywords))
        self._fine_count = pipeline.refine_lines(LINE_STEP).lines_per_transmit
        if not (method.is_learned or options.grid):
            keywords["lines_per_transmit"] = self._fine_count
        self._create_reconstructor = functools.partial(Reconstructor, recording, **keywords)
        self.reconstructor, self._recording = self._create_reconstructor(), recording
        pipeline = self.reconstructor.pipeline
        self.grid, self.subsampling = pipeline.plan.get_line_grid(), pipeline.plan.subsampling
        self.is_coherence, self._is_model = pipeline.traits.output == "coherence", method.is_learned
        self.is_interpolated, self._has_own_grid = pipeline.options.interpolate, bool(options.grid)
        self._point_images: dict[PointTarget, tuple[np.ndarray, Grid]] = {}

    def select_frame(self, recording: Recording) -> None:
        """Image another recording of one frame from now on, at the first one's reference level."""
        self._recording, self._point_images = recording, {}
        for name in ("image", "envelope", "_fine_image"):
            vars(self).pop(name, None)

    @functools.cached_property
    def image(self) -> Image:
        return self.reconstructor(self._recording[0])

    @functools.cached_property
    def envelope(self) -> np.ndarray:
        return _check_envelope(self.image)

    def measure_point(self, point: PointTarget) -> PointSpread:
        """Measure `point`, and again on finer lines if too few lie within its width."""
        if point not in self._point_images:
            self._point_images[point] = self._form_point_image(point)
        return _measure_spread(*self._point_images[point], point)

    def measure_profiles(self, point: PointTarget) -> Profiles:
        """Return the profiles through `point`, from the pixels that `measure_point` uses."""
        spread = self.measure_point(point)
        images = self._point_images[point], (self.envelope, self.grid)
        return extract_profiles(images, spread, point.radius_mm)

    def _form_point_image(self, point: PointTarget) -> tuple[np.ndarray, Grid]:
        spread = _measure_spread(self.envelope, self.grid, point)
        min_count = MIN_RESOLVED_PIXELS if self._is_model else ZOOM_BELOW_LINES
        is_coarse = spread.lateral_fwhm_m / spread.line_step_m < min_count
        if self.is_interpolated or self._has_own_grid or not is_coarse:
            return self.envelope, self.grid
        if self._is_model:
            return self._fine_image
        grid = _create_zoom_grid(self.grid, spread)
        zoomed = self._create_reconstructor(grid=grid, lines_per_transmit=None, depth_range_m=None)
        return self._form_envelope(zoomed), grid

    @functools.cached_property
    def _fine_image(self) -> tuple[np.ndarray, Grid]:
        """A model's image on lines that are `LINE_STEP` apart, as far as it supports them."""
        reconstructor = self._create_reconstructor(lines_per_transmit=self._fine_count)
        if reconstructor.grid.shape[1] <= self.grid.shape[1]:
            return self.envelope, self.grid
        return self._form_envelope(reconstructor), cast(Grid, reconstructor.grid)

    def _form_envelope(self, reconstructor: Reconstructor) -> np.ndarray:
        return _check_envelope(reconstructor(self._recording[0]))


def _measure_spread(envelope: np.ndarray, grid: Grid, point: PointTarget) -> PointSpread:
    center_m, radius_m = 1e-3 * np.array(point.center_mm), 1e-3 * point.radius_mm
    return measure_point_spread(envelope, grid, center_m=center_m, radius_m=radius_m)


def _check_envelope(image: Image) -> np.ndarray:
    envelope = np.asarray(image.envelope)
    if not np.isfinite(envelope).all():
        raise InputError("the image has NaN or infinite pixels")
    return np.maximum(envelope, 0)  # a coherence can be negative


def _create_zoom_grid(grid: Grid, spread: PointSpread) -> Grid:
    """Return finer lines around the peak. All depths are kept, so points share a compilation."""
    _, (peak_line,) = locate_points(grid, np.array([spread.peak_x_m]), np.array([spread.peak_z_m]))
    last_line = grid.shape[1] - 1
    span = min(2 * ZOOM_HALF_WIDTH_LINES, last_line)
    first_line = np.clip(round(peak_line) - ZOOM_HALF_WIDTH_LINES, 0, last_line - span)
    lines = np.linspace(first_line, first_line + span, span * ZOOM_FACTOR + 1)
    fields = {
        name: np.interp(lines, np.arange(last_line + 1), getattr(grid, name))
        for name in ("origin_x_m", "origin_z_m", "angle_rad")
    }
    return dataclasses.replace(grid, **fields)
