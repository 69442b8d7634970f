"""Figures of images side by side, in true geometry, at the width of a journal's page."""

import io
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from deepformer_jax._utils.drawing import ColorScale, draw_array
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core.display import to_bmode
from deepformer_jax.evaluation.annotations import draw_message, draw_outlines, wrap_text
from deepformer_jax.evaluation.comparison.outlines import Outline
from deepformer_jax.evaluation.comparison.profiles import ProfilePlots
from deepformer_jax.imaging.output.display import create_decibel_scale
from deepformer_jax.imaging.output.figure_style import StyledFigure, use_style
from deepformer_jax.imaging.output.scan_conversion import ScanConverter

FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"dpi": 600, "metadata": {"CreationDate": None}},
    "svg": {"dpi": 600, "metadata": {"Date": None}},
    "png": {"dpi": 300},
}
FONT_POINTS = 8
STYLE: dict[str, Any] = {
    "font.size": FONT_POINTS,
    "axes.titlesize": FONT_POINTS,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}
MAX_DISPLAYED_LINES = 1024
"""More exceed the resolution of a printed panel, and slow its scan conversion."""

# In inches.
PAGE_WIDTH, MAX_PANEL_WIDTH, MAX_PANEL_HEIGHT = 180 / 25.4, 3.0, 3.4
LEFT_MARGIN, AXIS_LABEL_HEIGHT, TITLE_LINE_HEIGHT, TITLE_PADDING = 0.5, 0.4, 0.14, 0.12
PANEL_GAP, COLOR_BAR_WIDTH, COLOR_BAR_PITCH, MIN_COLOR_BAR_HEIGHT = 0.2, 0.09, 0.68, 0.9
MIN_PROFILES_WIDTH = 5.5
MIN_TICK_SPACINGS = 0.28, 0.22


class Panel(NamedTuple):
    title: str
    values: Float[np.ndarray, "depth line"]
    grid: Grid
    scale: ColorScale
    message: str = ""
    """Written in place of `values`."""


def create_decibel_panel(
    title: str, envelope: np.ndarray, grid: Grid, reference_level: Any, range_db: float
) -> Panel:
    values_db = (np.asarray(to_bmode(envelope, reference_level, range_db)) - 1) * range_db
    return Panel(title, values_db, grid, create_decibel_scale(range_db))


def wrap_panels(panels: Sequence[Panel]) -> list[list[Panel]]:
    """Split `panels` into rows of similar length, with fewer columns if they are wide."""
    grid = panels[0].grid
    max_column_count = 4 if np.ptp(grid.z_m) > 0.8 * np.ptp(grid.x_m) else 3
    column_count = math.ceil(len(panels) / math.ceil(len(panels) / max_column_count))
    return [list(row) for row in itertools.batched(panels, column_count)]


def plot_panels(
    rows: Sequence[Sequence[Panel | None]],
    outlines: Sequence[tuple[str, list[Outline]]] = (),
    *,
    x_limits_mm: tuple[float, float] | None = None,
    profile_plots: ProfilePlots | None = None,
    font_families: Sequence[str] = ("sans-serif",),
) -> Figure:
    """Plot rows of panels on equal axes, each row with a colour bar for each of its scales.

    Args:
        rows: None leaves a cell empty.
        outlines: Drawn on every grey image, and named on the first.
        x_limits_mm: Default: those of the images.
        profile_plots: Drawn below the panels.
        font_families: Each character is drawn with the first that has it.
    """
    style = STYLE | {"font.family": list(font_families)}
    with use_style(style):
        figure = StyledFigure(style=style)
        _draw_rows(figure, rows, outlines, x_limits_mm, profile_plots)
    return figure


def _draw_rows(
    figure: Figure,
    rows: Sequence[Sequence[Panel | None]],
    outlines: Sequence[tuple[str, list[Outline]]],
    x_limits_mm: tuple[float, float] | None,
    profile_plots: ProfilePlots | None,
) -> None:
    panels = [panel for row in rows for panel in row if panel]
    limits_mm = [
        (1e3 * min(map(np.min, positions_m)), 1e3 * max(map(np.max, positions_m)))
        for positions_m in zip(*((p.grid.x_m, p.grid.z_m) for p in panels), strict=True)
    ]
    limits_mm[0] = x_limits_mm or limits_mm[0]
    aspect = np.ptp(limits_mm[1]) / np.ptp(limits_mm[0])
    # The first colour bar is that of the panel beside it.
    scales = [list(dict.fromkeys(panel.scale for panel in row[::-1] if panel)) for row in rows]
    column_count = max(map(len, rows))
    margins = LEFT_MARGIN + COLOR_BAR_PITCH * max(map(len, scales)) + PANEL_GAP * (column_count - 1)
    cell_width = min((PAGE_WIDTH - margins) / column_count, MAX_PANEL_WIDTH)
    width = min(cell_width, MAX_PANEL_HEIGHT / aspect)
    cell_width, height = min(cell_width, max(width, 1.1)), width * aspect
    cell_height = max(height, MIN_COLOR_BAR_HEIGHT)
    title_width = cell_width + PANEL_GAP / 2
    titles = {panel.title: wrap_text(panel.title, title_width, FONT_POINTS) for panel in panels}
    line_counts = [max(len(titles[panel.title]) for panel in row if panel) for row in rows]
    row_heights = TITLE_PADDING + TITLE_LINE_HEIGHT * np.array(line_counts) + cell_height
    row_ends = np.cumsum(row_heights + AXIS_LABEL_HEIGHT)
    rows_width = margins + column_count * cell_width
    figure_width = max(rows_width, MIN_PROFILES_WIDTH if profile_plots else 0)
    figure_height = row_ends[-1] + (profile_plots.height_inches if profile_plots else 0)
    figure.set_size_inches(figure_width, figure_height)

    def add_axes(left: float, row_index: int, size: tuple[float, float]) -> Axes:
        left += (figure_width - rows_width) / 2
        bottom = figure_height - row_ends[row_index] + AXIS_LABEL_HEIGHT + cell_height - size[1]
        bounds = np.array([left, bottom, *size]) / np.tile(figure.get_size_inches(), 2)
        return figure.add_axes(tuple(bounds))

    for row_index, (row, row_scales) in enumerate(zip(rows, scales, strict=True)):
        cells = [(column, panel) for column, panel in enumerate(row) if panel]
        for column, panel in cells:
            left = LEFT_MARGIN + column * (cell_width + PANEL_GAP) + (cell_width - width) / 2
            axes = add_axes(left, row_index, (width, height))
            _draw_panel(axes, panel)
            axes.set_title("\n".join(titles[panel.title]), pad=4)
            _format_axes(axes, limits_mm, has_z_labels=column == cells[0][0])
            is_grey = panel.scale.colormap == "gray" and not panel.message
            draw_outlines(axes, outlines if is_grey else (), has_labels=len(figure.axes) == 1)
        for index, scale in enumerate(row_scales):
            left = LEFT_MARGIN + len(row) * (cell_width + PANEL_GAP) - PANEL_GAP / 2
            size = COLOR_BAR_WIDTH, cell_height
            bar_axes = add_axes(left + index * COLOR_BAR_PITCH, row_index, size)
            mappable = ScalarMappable(Normalize(scale.low, scale.high), scale.create_colormap())
            ticks = MaxNLocator(6, steps=[1, 2, 5, 10])
            figure.colorbar(mappable, bar_axes, label=scale.label, ticks=ticks)
            bar_axes.tick_params(length=2.5, pad=1.5)
    if profile_plots:
        profile_plots.draw(figure)


def encode_figure(figure: Figure, format_name: str, **options: Any) -> bytes:
    """Return the content of a file in one of `FORMATS`. `options` go to `savefig`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format_name, **FORMATS[format_name] | options)
    return buffer.getvalue()


def _format_axes(
    axes: Axes, limits_mm: Sequence[tuple[float, float]], *, has_z_labels: bool
) -> None:
    axes.set(xlim=limits_mm[0], ylim=limits_mm[1][::-1])
    axes.set(xlabel="x (mm)", ylabel="z (mm)" if has_z_labels else "")
    axes.tick_params(labelleft=has_z_labels, length=2.5)
    bin_counts = np.clip(np.array(axes.bbox.size) / axes.figure.dpi // MIN_TICK_SPACINGS, 1, 8)
    for axis, bin_count in zip((axes.xaxis, axes.yaxis), bin_counts, strict=True):
        axis.set_major_locator(MaxNLocator(bin_count, steps=[1, 2, 5, 10]))


def _draw_panel(axes: Axes, panel: Panel) -> None:
    if panel.message:
        draw_message(axes, panel.message)
        return
    values, grid = _decimate_lines(panel.values, panel.grid)
    converter = ScanConverter(grid)
    picture = converter(values.astype(np.float32), np.nan)
    draw_array(axes, picture, converter.x_m, converter.z_m, panel.scale)


def _decimate_lines(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    if (factor := math.ceil(grid.shape[1] / MAX_DISPLAYED_LINES)) == 1:
        return values, grid
    lines = np.append(np.arange(0, grid.shape[1] - 1, factor), grid.shape[1] - 1)
    filtered = scipy.ndimage.gaussian_filter1d(values, factor / 4, axis=1)
    return filtered[:, lines], Grid(
        grid.origin_x_m[lines], grid.origin_z_m[lines], grid.angle_rad[lines], grid.depth_m
    )
