"""Drawing a colour map over a scan-converted B-mode, with millimetre axes and a colour bar."""

import numpy as np
from jaxtyping import Bool, Float, UInt8
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from deepformer_jax._utils.drawing import ColorScale
from deepformer_jax.imaging.output.figure_style import StyledFigure, use_style

LONG_SIDE_INCHES, MIN_HEIGHT_INCHES, DOTS_PER_INCH = 5.0, 2.5, 128
LEFT_INCHES, RIGHT_INCHES, BOTTOM_INCHES, TOP_INCHES = 0.7, 1.25, 0.55, 0.2


class Overlay:
    """One figure, which is drawn again for each picture."""

    @use_style()
    def __init__(self, extent_mm: tuple[float, float, float, float], scale: ColorScale) -> None:
        self._scale = ScalarMappable(Normalize(scale.low, scale.high), scale.create_colormap())
        spans_mm = np.ptp(np.reshape(extent_mm, (2, 2)), axis=1)
        width, height = LONG_SIDE_INCHES * spans_mm / spans_mm.max()
        height = max(height, MIN_HEIGHT_INCHES)
        size = (LEFT_INCHES + width + RIGHT_INCHES, BOTTOM_INCHES + height + TOP_INCHES)
        figure = StyledFigure(size, DOTS_PER_INCH)
        self._canvas = FigureCanvasAgg(figure)
        axes, bar_axes = (
            figure.add_axes(tuple(np.divide([left, BOTTOM_INCHES, span, height], size * 2)))
            for left, span in ((LEFT_INCHES, width), (LEFT_INCHES + width + 0.15, 0.18))
        )
        self._image = axes.imshow(np.zeros((1, 1, 3)), extent=extent_mm, interpolation="bilinear")
        axes.set(xlabel="x (mm)", ylabel="z (mm)")
        figure.colorbar(self._scale, bar_axes, label=scale.label)

    def draw(
        self,
        bmode: Float[np.ndarray, "row column"],
        values: Float[np.ndarray, "row column"],
        mask: Bool[np.ndarray, "row column"],
    ) -> UInt8[np.ndarray, "height width 3"]:
        """Return the figure, with `values` in colour where `mask` is true."""
        colors = self._scale.to_rgba(values)[..., :3]
        self._image.set_data(np.where(mask[..., None], colors, bmode[..., None].clip(0, 1)))
        self._canvas.draw()
        return np.array(np.asarray(self._canvas.buffer_rgba())[..., :3])

    def create_palette(self) -> UInt8[np.ndarray, "256 3"]:
        """Return 64 greys and 192 colours of the scale."""
        greys = np.tile(np.append(np.arange(0, 252, 4) / 255, 1), (3, 1)).T  # Pillow matches 6 bits
        colors = self._scale.get_cmap()(np.linspace(0, 1, 192))[:, :3]
        return np.rint(255 * np.concatenate([greys, colors])).astype(np.uint8)
