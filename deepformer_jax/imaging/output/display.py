"""Displaying one image in a notebook or a window."""

import functools
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from deepformer_jax._utils.drawing import ColorScale, draw_array, draw_with_color_bar, show_drawing
from deepformer_jax._utils.errors import InputError
from deepformer_jax.imaging.output.figure_style import StyledFigure, use_style
from deepformer_jax.imaging.output.flow_colors import Display, FlowColors, measure_peak_power
from deepformer_jax.imaging.output.scan_conversion import ScanConverter, can_convert

COHERENCE_SCALE = ColorScale("Coherence", 0, 1)
LEVEL_CHANGE_SCALE = ColorScale("Level change (dB)", -20, 20, "RdBu_r")
QUANTITIES = ("velocity_m_s", "power", "bmode", "level_change_db")
"""The first that an image has is its default."""


def create_decibel_scale(range_db: float) -> ColorScale:
    return ColorScale("Amplitude (dB)", -range_db, 0)


def show_image(image: Any, quantity: str | None, axes: Axes | None) -> Axes:
    """Draw `quantity` of an `Image` or a `DopplerImage`."""
    available = _list_quantities(image)
    if quantity not in (None, *available):
        raise InputError(f"quantity is {quantity!r}; this image has {', '.join(available)}")
    draw = functools.partial(
        _draw_image, image, quantity or available[0], ScanConverter(image.grid)
    )
    return show_drawing(draw, axes)


@use_style()
def render_png(image: Any) -> bytes | None:
    """Return None, for which a notebook displays the `repr`, if the grid gives no picture."""
    if not can_convert(image.grid):
        return None
    figure, buffer = StyledFigure(), io.BytesIO()
    show_image(image, None, figure.add_subplot())
    figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()


def _list_quantities(image: Any) -> list[str]:
    return [name for name in QUANTITIES if name in image.get_arrays()]


def _draw_image(image: Any, quantity: str, convert: ScanConverter, axes: Axes) -> None:
    range_db, positions_m = image.dynamic_range_db, (convert.x_m, convert.z_m)
    scale = create_decibel_scale(range_db) if range_db else COHERENCE_SCALE
    values = scale.low + (scale.high - scale.low) * convert(np.asarray(image.bmode), np.nan)
    if quantity == "level_change_db":
        scale, values = LEVEL_CHANGE_SCALE, convert(np.asarray(image.level_change_db), np.nan)
    elif quantity != "bmode":
        draw_array(axes, values, *positions_m, scale)
        display = Display(mode="power" if quantity == "power" else "velocity")
        colors = FlowColors(display, image.nyquist_velocity_m_s, convert)
        flow, mask = colors.compute_values(image, measure_peak_power(image))
        scale, values = colors.scale, np.where(mask, flow, np.nan)
    draw_with_color_bar(axes, values, *positions_m, scale)
