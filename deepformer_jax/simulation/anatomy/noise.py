"""Smooth random fields that can be sampled at any point and decorrelate over a sweep."""

from functools import cache

import numpy as np
from jaxtyping import Float
from scipy import ndimage

Values = Float[np.ndarray, "*point"]

_TABLE_SIZE = 512  # a power of two, so that a bit mask wraps an index
_CELLS_PER_GRAIN = 5
# Adjacent frames are correlated, and the two ends of a sweep are uncorrelated.
_ROTATION_PER_SWEEP_RAD = np.pi / 2


@cache
def _generate_tables() -> Float[np.ndarray, "2 row column"]:
    """Generate two independent periodic fields of unit variance."""
    white_noise = np.random.default_rng(0).standard_normal(
        (2, _TABLE_SIZE, _TABLE_SIZE), np.float32
    )
    smooth = ndimage.gaussian_filter(white_noise, _CELLS_PER_GRAIN / 2.5, mode="wrap", axes=(1, 2))
    return smooth / smooth.std()


class Noise:
    """A source of Gaussian fields with zero mean and unit variance."""

    def __init__(self, random: np.random.Generator, sweep: float) -> None:
        self._random = random
        # Unlike a cross-fade, a rotation between two fields keeps the contrast constant.
        first, second = _generate_tables()
        angle = np.float32(_ROTATION_PER_SWEEP_RAD * sweep)
        table = np.cos(angle) * first + np.sin(angle) * second
        self._table = np.pad(table, (0, 1), mode="wrap").ravel()

    def __call__(self, x_grains: Values, z_grains: Values) -> Values:
        """Sample a new field, with a correlation length of about one grain, at the points."""
        column, x_fraction = self._locate_cells(x_grains)
        row, z_fraction = self._locate_cells(z_grains)
        # Interpolating here is several times faster than ndimage.map_coordinates.
        stride = _TABLE_SIZE + 1
        corner = row * stride + column
        top_left, top_right, bottom_left, bottom_right = (
            self._table[step:].take(corner) for step in (0, 1, stride, stride + 1)
        )
        upper = top_left + x_fraction * (top_right - top_left)
        lower = bottom_left + x_fraction * (bottom_right - bottom_left)
        return upper + z_fraction * (lower - upper)

    def _locate_cells(self, grains: Values) -> tuple[np.ndarray, Values]:
        position = grains * _CELLS_PER_GRAIN + self._random.uniform(0, _TABLE_SIZE)
        cell = np.floor(position)
        return cell.astype(np.intp) & (_TABLE_SIZE - 1), position - cell
