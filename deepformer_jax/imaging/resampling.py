"""Interpolating a model's image onto pixels that it was not trained for."""

import logging
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Inexact

from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.rays import locate_points
from deepformer_jax.core.compilation import jit_with_cache

LINE_STEP = 0.25
"""In beam widths. That samples the IQ at twice its Nyquist rate, as the default depths do."""
CONTEXT_WAVELENGTHS = 16
"""Imaged above and below the requested pixels, because a network reads their surroundings."""
EDGE_WAVELENGTHS = 0.75
"""An edge pixel is repeated this far, so that a grid as wide as the array has no blank column."""
CATMULL_ROM = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
"""The coefficients of a fraction's powers, from 0 to 3, in the weights of four samples."""

logger = logging.getLogger(__name__)


class _Taps(NamedTuple):
    """Each is (tap, depth, line)."""

    index: Any
    weight: Any


def is_regular(grid: Grid | PixelGrid) -> bool:
    """Whether a convolution can run on `grid`: even depths, and lines from left to right."""
    if not isinstance(grid, Grid) or min(grid.shape) < 2 or np.diff(grid.position_m).min() <= 0:
        return False
    return bool(np.ptp(np.diff(grid.depth_m)) < 0.01 * grid.depth_step_m)


class Resampler:
    """Cubic interpolation from the pixels of `source` to those of `target`. Others are zero."""

    def __init__(self, source: Grid, target: Grid | PixelGrid, wavelength_m: float) -> None:
        depth_m, line = locate_points(source, target.x_m, target.z_m)
        row = np.interp(depth_m, source.depth_m, np.arange(source.shape[0]))
        inner_line = line.clip(0, source.shape[1] - 1)
        excess_m = np.hypot(
            depth_m - depth_m.clip(*source.depth_m[[0, -1]]),
            (line - inner_line) * source.line_step_m[row.astype(int)],
        )
        is_inside = excess_m <= EDGE_WAVELENGTHS * wavelength_m
        if not is_inside.all():
            logger.warning(
                "%d of the grid's %d pixels are outside the scan, where a model's image is zero",
                *((~is_inside).sum(), is_inside.size),
            )
        self._rows = _compute_taps(row, source.shape[0], is_inside)
        self._lines = _compute_taps(inner_line, source.shape[1], is_inside)

    def __call__(self, image: Inexact[Array, "depth line"]) -> Array:
        return _apply_taps(image, self._rows, self._lines)


def _compute_taps(position: np.ndarray, size: int, mask: np.ndarray) -> _Taps:
    index = np.add.outer(np.arange(-1, 3), position.astype(int)).clip(0, size - 1)
    weight = np.polynomial.polynomial.polyval(position % 1, CATMULL_ROM) * mask
    return _Taps(index.astype(np.int32), weight.astype(np.float32))


@jit_with_cache
def _apply_taps(image: Array, rows: _Taps, lines: _Taps) -> Array:
    weights = rows.weight[:, None] * lines.weight[None]
    return jnp.sum(weights * image[rows.index[:, None], lines.index[None]], axis=(0, 1))
