"""From lines and depths to a picture with square pixels."""

from typing import TypeGuard

import jax
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from deepformer_jax._utils.drawing import compute_extent_mm
from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.rays import locate_points
from deepformer_jax.core.compilation import jit_with_cache

MAX_SIDE_PIXELS = 4096


def can_convert(grid: object) -> TypeGuard[Grid]:
    return isinstance(grid, Grid) and min(grid.shape) > 1 and np.diff(grid.position_m).min() > 0


class ScanConverter:
    """Interpolates linearly, with pixels as fine as the grid's finer step."""

    def __init__(self, grid: Grid | PixelGrid, max_side_pixels: int = MAX_SIDE_PIXELS) -> None:
        if not can_convert(grid):
            raise InputError(
                "a picture needs two or more straight lines, left to right; save arrays instead"
            )
        x_m, z_m = grid.x_m, grid.z_m
        step_m = min(grid.depth_step_m, float(np.median(grid.line_step_m)))
        step_m = max(step_m, np.ptp(x_m) / max_side_pixels, np.ptp(z_m) / max_side_pixels)
        self.x_m, self.z_m = (
            np.linspace(axis.min(), axis.max(), max(2, round(np.ptp(axis) / step_m) + 1))
            for axis in (x_m, z_m)
        )
        depth_m, line = locate_points(grid, *np.meshgrid(self.x_m, self.z_m))
        # One step of extrapolation marks the points above and below the grid as outside.
        rows = np.arange(-1, grid.shape[0] + 1)
        padded_m = np.pad(grid.depth_m, 1, mode="reflect", reflect_type="odd")
        indices = np.stack([np.interp(depth_m, padded_m, rows), line])
        ends = np.reshape(grid.shape, (2, 1, 1)) - 1
        self._is_inside = (np.abs(indices - ends / 2) < ends / 2 + 1e-6).all(axis=0)
        self._indices = jax.device_put(indices[:, self._is_inside])

    @property
    def extent_mm(self) -> tuple[float, float, float, float]:
        """The picture's left, right, bottom and top edges, for matplotlib's `imshow`."""
        return compute_extent_mm(self.x_m, self.z_m)

    def __call__(
        self, image: Float[np.ndarray, "depth line"], outside: float = 0.0
    ) -> Float[np.ndarray, "row column"]:
        picture = np.full(self._is_inside.shape, outside, image.dtype)
        picture[self._is_inside] = _interpolate(image, self._indices)
        return picture


@jit_with_cache
def _interpolate(image: Array, indices: Array) -> Array:
    return map_coordinates(image, list(indices), 1, mode="nearest")
