"""A medium whose sound speed varies with position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from deepformer_jax._utils.drawing import ColorScale, draw_with_color_bar, show_drawing
from deepformer_jax._utils.errors import InputError, convert_to_array, require_between
from deepformer_jax.acquisition.coordinates import Values

MAX_SPEED_RATIO = 1.4
"""Of the fastest speed to the slowest. Travel times are tested against Snell's law up to this."""
MAX_COLUMN_COUNT = 4096
LAYER_STEP_M = 2e-5
MIN_CONFIDENCE = 0.2


class SoundSpeedMap(NamedTuple):
    """Sound speeds on a Cartesian grid, as a pytree. Beyond the grid, its edge's speeds continue.

    Attributes:
        sound_speed_m_s: (z, x) speeds. Slowness is interpolated between them.
        x_m: The columns' positions, evenly spaced and increasing.
        z_m: The rows' positions, likewise.
        confidence: For an estimate, how far the data determines each speed, from 0 to 1.
    """

    sound_speed_m_s: Float[Any, "..."]
    x_m: Float[Any, "..."]
    z_m: Float[Any, "..."]
    confidence: Float[Any, "..."] | None = None

    @classmethod
    def from_layers(
        cls, boundaries_m: Sequence[float], sound_speed_m_s: Sequence[float]
    ) -> "SoundSpeedMap":
        """Create a map of flat layers.

        Args:
            boundaries_m: The z between each layer and the next, increasing.
            sound_speed_m_s: Each layer's, from the top. There is one more than boundaries.
        """
        edges_m = convert_to_array("boundaries_m", boundaries_m, ndim=1)
        speeds_m_s = convert_to_array("sound_speed_m_s", sound_speed_m_s, ndim=1)
        if len(speeds_m_s) != len(edges_m) + 1 or not np.all(np.diff(edges_m) > 0):
            raise InputError(
                f"boundaries_m is {edges_m.tolist()}, for {len(speeds_m_s)} speeds; expected "
                "increasing depths, one fewer than the speeds"
            )
        _check_positions("boundaries_m", edges_m)
        _check_speeds(speeds_m_s)
        top_m, bottom_m = edges_m.min(initial=0), edges_m.max(initial=0)
        z_m = np.arange(top_m - LAYER_STEP_M, bottom_m + 2 * LAYER_STEP_M, LAYER_STEP_M)
        fractions = np.clip((z_m[:, None] - edges_m) / LAYER_STEP_M + 0.5, 0, 1)
        slowness = 1 / speeds_m_s[0] + fractions @ np.diff(1 / speeds_m_s)
        return cls(1 / slowness[:, None], np.zeros(1), z_m)

    def interpolate(self, x_m: Values, z_m: Values) -> Values:
        """Return the speed at each point, in m/s.

        Args:
            x_m: The points' lateral positions, as a NumPy array.
            z_m: Their axial positions, of the same shape.
        """
        row, column = (
            np.interp(values_m, axis_m, np.arange(len(axis_m)))
            for values_m, axis_m in ((z_m, self.z_m), (x_m, self.x_m))
        )
        slowness = 1 / np.asarray(self.sound_speed_m_s)
        return 1 / scipy.ndimage.map_coordinates(slowness, (row, column), order=1, mode="nearest")

    def show(self, *, axes: Any = None) -> Any:
        """Draw the map on millimetre axes, dotted where `confidence` is low. Return the axes.

        Args:
            axes: Matplotlib's. Default: a new figure, which is displayed.
        """
        return show_drawing(lambda axes: draw_map(axes, self), axes)

    def validate(self) -> "SoundSpeedMap":
        """Return the map as NumPy arrays, or raise `InputError` if it is not a possible medium."""
        speeds_m_s = convert_to_array("the map's sound_speed_m_s", self.sound_speed_m_s, ndim=2)
        x_m, z_m = (_convert_axis(name, getattr(self, name)) for name in ("x_m", "z_m"))
        if speeds_m_s.shape != (expected := (len(z_m), len(x_m))):
            raise InputError(
                f"the map's sound_speed_m_s has shape {speeds_m_s.shape}; expected (z, x), "
                f"which is {expected}"
            )
        if self.confidence is not None and np.shape(self.confidence) != expected:
            raise InputError(
                f"the map's confidence has shape {np.shape(self.confidence)}; expected {expected}"
            )
        require_between("map's column count", len(x_m), 1, MAX_COLUMN_COUNT, "columns")
        _check_speeds(speeds_m_s)
        return self._replace(sound_speed_m_s=speeds_m_s, x_m=x_m, z_m=z_m)


def create_speed_scale(speeds_m_s: np.ndarray) -> ColorScale:
    center_m_s = float(np.median(speeds_m_s))
    half_range_m_s = max(float(np.quantile(np.abs(speeds_m_s - center_m_s), 0.999)), 20)
    limits_m_s = center_m_s - half_range_m_s, center_m_s + half_range_m_s
    return ColorScale("Sound speed (m/s)", *limits_m_s, "RdBu_r")


def draw_map(axes: Any, speeds: SoundSpeedMap) -> None:
    """Draw it with a colour bar. Dots mark where the data does not determine the speed."""
    values, x_m, z_m, confidence = speeds.validate()
    if min(values.shape) == 1:  # such as layers, which have no width
        extent_m = max(np.ptp(x_m), np.ptp(z_m), 0.01)
        x_m, z_m = (a[0] + np.linspace(0, 1.5 * extent_m, 256) for a in (x_m - extent_m / 2, z_m))
        values, confidence = speeds.interpolate(*np.meshgrid(x_m, z_m)), None
    draw_with_color_bar(axes, values, x_m, z_m, create_speed_scale(values))
    if confidence is not None:
        levels, style = [-1, MIN_CONFIDENCE], {"colors": "none", "hatches": [".."]}
        hatching = axes.contourf(1e3 * x_m, 1e3 * z_m, confidence, levels, **style)
        hatching.set_hatchcolor((0.3, 0.3, 0.3, 0.4))


def _convert_axis(name: str, values: Any) -> np.ndarray:
    axis_m = convert_to_array(f"the map's {name}", values, ndim=1)
    _check_positions(f"the map's {name}", axis_m)
    if len(steps_m := np.diff(axis_m)) and not np.ptp(steps_m) < 0.02 * steps_m.min():
        raise InputError(
            f"the map's {name} has steps from {steps_m.min():g} to {steps_m.max():g}; expected "
            "equal, positive steps"
        )
    return axis_m


def _check_positions(name: str, values_m: np.ndarray) -> None:
    if not (largest_m := np.abs(values_m).max(initial=0)) < 1:
        raise InputError(f"{name} reaches {largest_m:g}; expected metres")


def _check_speeds(speeds_m_s: np.ndarray) -> None:
    low_m_s, high_m_s = speeds_m_s.min(initial=np.inf), speeds_m_s.max(initial=0)
    for speed_m_s in (low_m_s, high_m_s):
        require_between("map's sound speed", speed_m_s, 200, 20_000, "m/s")
    if high_m_s > MAX_SPEED_RATIO * low_m_s:
        raise InputError(
            f"the map's speeds span {low_m_s:g} to {high_m_s:g} m/s, above the supported ratio "
            f"of {MAX_SPEED_RATIO}"
        )
