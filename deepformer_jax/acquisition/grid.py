"""Where the pixels are."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError, convert_to_array
from deepformer_jax.acquisition.coordinates import ROUNDING, compute_scan_position_m

MAX_PIXELS = 2**25

PerLine = Float[np.ndarray, " line"]
PerPixel = Float[np.ndarray, "depth line"]
Scan = Literal["linear", "steered", "sector"]


@dataclass(frozen=True, eq=False)
class Grid:
    """Pixels at the same depths along straight lines.

    Args:
        origin_x_m: Where each line starts, from left to right.
        origin_z_m: The same, in z.
        angle_rad: Each line's direction, from the z axis towards greater x.
        depth_m: Increasing distances along a line.
    """

    origin_x_m: PerLine
    origin_z_m: PerLine
    angle_rad: PerLine
    depth_m: Float[np.ndarray, " depth"]

    def __post_init__(self) -> None:
        _convert_fields(self, ndim=1)
        lengths = len(self.origin_x_m), len(self.origin_z_m), len(self.angle_rad)
        if len(set(lengths)) > 1:
            raise InputError(f"origin_x_m, origin_z_m and angle_rad differ in length: {lengths}")
        if (step_m := np.diff(self.depth_m).min(initial=np.inf)) <= 0:
            raise InputError(f"depth_m must increase; got a step of {step_m:g}")
        check_pixel_count(self.shape)

    @classmethod
    def from_axes(cls, x_m: Any, z_m: Any) -> "Grid":
        """Create a Cartesian grid.

        Args:
            x_m: The position of each column.
            z_m: The position of each row, increasing.
        """
        x_m = convert_to_array("x_m", x_m, ndim=1)
        return cls(x_m, np.zeros_like(x_m), np.zeros_like(x_m), z_m)

    @staticmethod
    def from_points(x_m: Any, z_m: Any) -> "PixelGrid":
        """Create a grid of arbitrary pixels. MV and SLSC average along its first axis.

        Args:
            x_m: The lateral position of each pixel, as a 2-D array.
            z_m: The axial position of each pixel.
        """
        return PixelGrid(x_m, z_m)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.depth_m), len(self.angle_rad)

    @property
    def x_m(self) -> PerPixel:
        return self.origin_x_m + np.outer(self.depth_m, np.sin(self.angle_rad))

    @property
    def z_m(self) -> PerPixel:
        return self.origin_z_m + np.outer(self.depth_m, np.cos(self.angle_rad))

    @property
    def position_m(self) -> PerLine:
        return compute_scan_position_m(self.origin_x_m, self.angle_rad)

    @property
    def depth_step_m(self) -> float:
        return _compute_median_step_m(np.diff(self.depth_m))

    @property
    def line_step_m(self) -> Float[np.ndarray, " depth"]:
        return np.median(np.hypot(np.diff(self.x_m), np.diff(self.z_m)), axis=1)

    @property
    def scan(self) -> Scan:
        if np.ptp(self.angle_rad) > ROUNDING:
            return "sector"
        return "steered" if abs(self.angle_rad[0]) > ROUNDING else "linear"


@dataclass(frozen=True, eq=False)
class PixelGrid:
    """The result of `Grid.from_points`."""

    x_m: PerPixel
    z_m: PerPixel

    def __post_init__(self) -> None:
        _convert_fields(self, ndim=2)
        if self.x_m.shape != self.z_m.shape:
            raise InputError(f"x_m has shape {self.x_m.shape}, and z_m {self.z_m.shape}")
        check_pixel_count(self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x_m), self.x_m.shape[1]

    @property
    def depth_step_m(self) -> float:
        return _compute_median_step_m(np.hypot(*np.diff([self.x_m, self.z_m], axis=1)))


def check_pixel_count(shape: tuple[int, int]) -> None:
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"the grid has {shape[0]} × {shape[1]} pixels; the limit is {MAX_PIXELS}")


def _compute_median_step_m(steps_m: np.ndarray) -> float:
    """Infinite for a single row, which has no neighbour to average with."""
    return float(np.median(steps_m[steps_m > 0])) if steps_m.any() else np.inf


def _convert_fields(grid: Grid | PixelGrid, ndim: int) -> None:
    for name, value in vars(grid).items():
        array = convert_to_array(name, value, ndim=ndim)
        limit = np.pi if name.endswith("_rad") else 10
        if not (array.size and np.abs(array).max() <= limit):
            actual = f"reaches {np.abs(array).max():g}" if array.size else "is empty"
            raise InputError(f"{name} {actual}; expected values within ±{limit:.3g}; units are SI")
        object.__setattr__(grid, name, array)
