"""The images side by side, on shared millimetre axes, and the profiles through a point."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from bokeh import models
from bokeh.events import DocumentReady, MouseLeave, MouseMove
from bokeh.models.text import PlainText
from bokeh.plotting import figure
from matplotlib.colors import to_hex

from deepformer_jax._utils.drawing import ColorScale
from deepformer_jax.evaluation.comparison.profiles import HALF_AMPLITUDE_DB, Profiles
from deepformer_jax.viewer.assets import load_script
from deepformer_jax.viewer.overlays import DECIBEL_SCALE, Layer
from deepformer_jax.viewer.renderer import Picture

BORDERS_PX = {"left": 46, "right": 8, "top": 26, "bottom": 42}


class Canvas:
    """A plot for each method, created when it is first shown.

    Attributes:
        outlines: The source of the regions' outlines and names.
        readout: The pointer's position, and each layer's value there. The browser computes it.
    """

    def __init__(self, connect_plot: Callable[[models.Plot], None]) -> None:
        self.row = models.Row(styles={"flex-wrap": "wrap", "justify-content": "center"})
        self.readout = models.PreText(syncable=False, disable_math=True, margin=0)
        self.outlines = models.ColumnDataSource(
            {key: [] for key in ("xs", "ys", "x", "y", "name", "color")}
        )
        self.x_range, self._z_range = models.Range1d(), models.Range1d(1, 0)
        self._crosshair = [
            models.Span(dimension=dimension, line_color="white", line_alpha=0.35, syncable=False)
            for dimension in ("width", "height")
        ]
        self._fit_plots = load_script("fit_plots.js", row=self.row, borders=BORDERS_PX)
        self._show_readout = load_script("show_readout.js", row=self.row, readout=self.readout)
        self.row.js_on_change("children", self._fit_plots)
        self.row.js_on_change("tags", self._fit_plots)
        self._connect_plot, self._can_pan = connect_plot, True
        self._plots: dict[str, Any] = {}
        self._shown_layers: dict[Any, Layer | None] = {}
        self._extent_mm: Sequence[float] | None = None

    def connect_document(self, document: Any) -> None:
        document.js_on_event(DocumentReady, self._fit_plots)

    def show_pictures(self, pictures: Mapping[str, Picture]) -> None:
        """Send the layers that changed."""
        for label, picture in pictures.items():
            plot = self._plots.get(label) or self._plots.setdefault(label, self._create_plot())
            if plot.name != picture.title:
                plot.name, plot.title.text = picture.title, PlainText(picture.title)
            for renderer, layer in zip(plot.renderers, (picture.image, picture.overlay)):  # noqa: B905
                if self._shown_layers.get(renderer) is not layer:
                    self._shown_layers[renderer] = layer
                    _show_layer(renderer, layer)
        if images := [picture.image for picture in pictures.values() if picture.image]:
            self._set_extent(images[0].extent_mm)
        self.row.children = [self._plots[label] for label in pictures]

    def set_display(self, black_db: float, white_db: float, overlay_opacity: float) -> None:
        for plot in self._plots.values():
            image, overlay, *_ = plot.renderers
            if (layer := self._shown_layers.get(image)) and layer.scale is DECIBEL_SCALE:
                image.glyph.color_mapper.update(low=black_db, high=white_db)
            overlay.glyph.global_alpha = overlay_opacity

    def enable_panning(self, can_pan: bool) -> None:
        self._can_pan = can_pan
        for plot in self._plots.values():
            plot.toolbar.active_drag = plot.select_one(models.PanTool) if can_pan else None

    def get_span_mm(self) -> float:
        return abs(self.x_range.end - self.x_range.start)

    def get_lateral_crop_m(self) -> tuple[float, float] | None:
        """Return the visible range of x, if that is narrower than the image."""
        axis = self.x_range
        is_cropped = axis.start > axis.reset_start or axis.end < axis.reset_end
        return (round(axis.start / 1e3, 5), round(axis.end / 1e3, 5)) if is_cropped else None

    def reset_zoom(self) -> None:
        for axis in (self.x_range, self._z_range):
            axis.update(start=axis.reset_start, end=axis.reset_end)

    def _set_extent(self, extent_mm: Sequence[float]) -> None:
        """Keep the first image's aspect ratio, which the frames have, and keep a user's zoom."""
        if extent_mm == self._extent_mm:
            return
        self._extent_mm = extent_mm
        left, right, bottom, top = map(float, extent_mm)
        is_zoomed = bool(self.row.tags) and self.x_range.start != self.x_range.reset_start
        (aspect,) = self.row.tags = self.row.tags or [(bottom - top) / (right - left)]
        half_width, center = max(right - left, (bottom - top) / aspect) / 2, (left + right) / 2
        self.x_range.update(reset_start=center - half_width, reset_end=center + half_width)
        self._z_range.update(reset_start=top + 2 * half_width * aspect, reset_end=top)
        if not is_zoomed:
            self.reset_zoom()

    def _create_plot(self) -> Any:
        pan, zoom = models.PanTool(), models.WheelZoomTool(zoom_on_axis=False, speed=1 / 400)
        plot = figure(
            title="",
            x_range=self.x_range,
            y_range=self._z_range,
            x_axis_label="x (mm)",
            y_axis_label="z (mm)",
            tools=[pan, zoom, models.CrosshairTool(overlay=tuple(self._crosshair))],
            active_drag=pan if self._can_pan else None,
            active_scroll=zoom,
            background_fill_color="black",
            frame_width=200,
            frame_height=200,
            frame_align=False,
            **{f"min_border_{side}": size for side, size in BORDERS_PX.items()},
        )
        plot.grid.visible = False
        for _ in ("image", "overlay"):
            mapper = models.LinearColorMapper(palette=["black"], nan_color=(0, 0, 0, 0))
            plot.image(image=[], x=[], y=[], dw=[], dh=[], color_mapper=mapper)
        for color, width in (("#00000090", 3.5), ("color", 1.5)):  # legible on white too
            plot.multi_line("xs", "ys", source=self.outlines, line_color=color, line_width=width)
        plot.text(
            *("x", "y", "name"),
            source=self.outlines,
            anchor="bottom_center",
            y_offset=-2,
            padding=(2, 1),
            text_color="color",
            text_font_size="11px",
            background_fill_color="black",
            background_fill_alpha=0.75,
        )
        for event in (MouseMove, MouseLeave):
            plot.js_on_event(event, self._show_readout)
        self._connect_plot(plot)
        return plot


@functools.lru_cache(16)
def create_palette(scale: ColorScale) -> list[str]:
    return [to_hex(color, keep_alpha=True) for color in scale.create_colormap()(np.arange(256))]


def _show_layer(renderer: Any, layer: Layer | None) -> None:
    renderer.visible = layer is not None
    if layer:
        scale, (left, right, bottom, top) = layer.scale, layer.extent_mm
        position = {"x": [left], "y": [top], "dw": [right - left], "dh": [bottom - top]}
        renderer.data_source.data = {"image": [layer.values.astype(np.float32)], **position}
        if renderer.tags != (tags := [scale.label, scale.low, scale.high]):
            renderer.tags = tags
            renderer.glyph.color_mapper.update(
                palette=create_palette(scale), low=scale.low, high=scale.high
            )


class ProfilePlots:
    """Each method's lateral and axial profile through the selected point."""

    def __init__(self) -> None:
        self._source = models.ColumnDataSource({key: [] for key in (*Profiles._fields, "color")})
        self.row = models.Row(sizing_mode="stretch_both", visible=False)
        level_range = models.Range1d(-40, 2)
        for direction in ("lateral", "axial"):
            plot = figure(
                x_range=models.DataRange1d(range_padding=0),
                y_range=level_range,
                x_axis_label=f"{direction.title()} distance (mm)",
                y_axis_label="dB from the peak" if direction == "lateral" else None,
                tools=[],
                sizing_mode="stretch_both",
            )
            plot.hspan(y=[HALF_AMPLITUDE_DB], line_color="grey", line_dash="dashed")
            columns = f"{direction}_mm", f"{direction}_db"
            plot.multi_line(*columns, source=self._source, line_color="color", line_width=1.5)
            self.row.children.append(plot)

    def show_profiles(self, profiles: Mapping[str, Profiles]) -> None:
        """`profiles` are by colour."""
        rows = [(*arrays, color) for color, arrays in profiles.items()]
        if rows or self._source.data["color"]:
            self._source.data = {
                key: [row[index] for row in rows] for index, key in enumerate(self._source.data)
            }
        self.row.visible = bool(rows)
