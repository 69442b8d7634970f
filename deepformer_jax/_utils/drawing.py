"""Drawing an array on millimetre axes. Functions import matplotlib, because that is slow."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import require_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.image import AxesImage

Raster = Float[np.ndarray, "row column"]
Positions = Float[np.ndarray, " _position"]


class ColorScale(NamedTuple):
    label: str
    low: float
    high: float
    colormap: str | tuple[str, ...] = "gray"
    """The name of a registered colormap, or evenly spaced colours."""

    def create_colormap(self) -> "Colormap":
        """Return 256 levels. A registered colormap has the user's `image.lut`, read at import."""
        import matplotlib.colors

        if isinstance(self.colormap, str):
            return matplotlib.colormaps[self.colormap].resampled(256)
        return matplotlib.colors.LinearSegmentedColormap.from_list(self.label, self.colormap)


def compute_extent_mm(x_m: Positions, z_m: Positions) -> tuple[float, float, float, float]:
    """Return the left, right, bottom and top edges of evenly spaced pixels, for `imshow`."""
    (left, right), (top, bottom) = (
        1e3 * (axis_m[[0, -1]] + (axis_m[1] - axis_m[0]) * np.array([-0.5, 0.5]))
        for axis_m in (x_m, z_m)
    )
    return left, right, bottom, top


def draw_array(
    axes: "Axes", values: Raster, x_m: Positions, z_m: Positions, scale: ColorScale
) -> "AxesImage":
    """Draw `values` at the evenly spaced `x_m` and `z_m`, in true proportions. NaN is blank."""
    axes.set(xlabel="x (mm)", ylabel="z (mm)")
    return axes.imshow(
        values,
        cmap=scale.create_colormap(),
        vmin=scale.low,
        vmax=scale.high,
        extent=compute_extent_mm(x_m, z_m),
        origin="upper",
        aspect="equal",
        interpolation="hanning",
        interpolation_stage="data",
    )


def draw_with_color_bar(
    axes: "Axes", values: Raster, x_m: Positions, z_m: Positions, scale: ColorScale
) -> None:
    """`draw_array`, with a labelled colour bar as high as the image."""
    image = draw_array(axes, values, x_m, z_m, scale)
    axes.figure.colorbar(image, axes.inset_axes((1.04, 0, 0.05, 1)), label=scale.label)


def show_drawing(draw: Callable[["Axes"], None], axes: "Axes | None") -> "Axes":
    """Call `draw` on `axes`, or else on a new pyplot figure and display that. Return the axes."""
    from matplotlib import pyplot

    require_type("axes", axes, pyplot.Axes, optional=True)
    if axes is not None:
        draw(axes)
        return axes
    axes = pyplot.figure(layout="constrained").add_subplot()
    draw(axes)
    pyplot.show()
    return axes
