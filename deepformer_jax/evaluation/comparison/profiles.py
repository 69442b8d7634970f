"""Lateral and axial profiles through a point target, and their plots."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.evaluation.annotations import wrap_text
from deepformer_jax.evaluation.comparison.resolution import PointSpread

LINE_COLORS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
LINE_STYLES = ("-", "--", "-.", ":")
"""Both differ between methods, for print in grey and for a colour vision deficiency."""
MIN_LEVEL_DB, HALF_AMPLITUDE_DB = -200.0, -6.02
FONT_POINTS, LEGEND_COLUMNS = 8, 4

# In inches.
PLOT_HEIGHT, ROW_PITCH, PLOT_GAP, LEGEND_ROW_HEIGHT = 1.15, 1.85, 0.2, 0.2
LEFT_MARGIN, RIGHT_MARGIN, BOTTOM_MARGIN = 0.55, 0.15, 0.42


class Profiles(NamedTuple):
    """Distances from the peak, and levels relative to it."""

    lateral_mm: Float[np.ndarray, " lateral"]
    lateral_db: Float[np.ndarray, " lateral"]
    axial_mm: Float[np.ndarray, " axial"]
    axial_db: Float[np.ndarray, " axial"]


def extract_profiles(
    images: Sequence[tuple[np.ndarray, Grid]], spread: PointSpread, radius_mm: float
) -> Profiles:
    """Return the row and the line through the peak of `spread`, within `radius_mm` of it.

    `images` are envelopes with the same depths. The first holds the peak, and each of the others
    continues the row beyond the lines of those before it.
    """

    def compute_offsets_mm(grid: Grid) -> np.ndarray:
        return 1e3 * (grid.x_m - spread.peak_x_m + 1j * (grid.z_m - spread.peak_z_m))

    def convert_profile(offset_mm: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        order = np.argsort(offset_mm)
        order = order[np.abs(offset_mm[order]) <= radius_mm]
        ratio = values[order] / (envelope[row, line] or 1.0)
        return offset_mm[order], 20 * np.log10(np.maximum(ratio, 10 ** (MIN_LEVEL_DB / 20)))

    envelope, grid = images[0]
    row, line = np.unravel_index(np.abs(compute_offsets_mm(grid)).argmin(), grid.shape)
    lateral = np.empty((2, 0))
    for values, other_grid in images:
        offsets_mm = compute_offsets_mm(other_grid)[row]
        distance_mm = np.abs(offsets_mm) * np.sign(offsets_mm.real)
        low_mm, high_mm = lateral[0].min(initial=np.inf), lateral[0].max(initial=-np.inf)
        is_new = (distance_mm < low_mm) | (distance_mm > high_mm)
        lateral = np.hstack([lateral, [distance_mm[is_new], values[row, is_new]]])
    axial_mm = 1e3 * (grid.depth_m - grid.depth_m[row])
    return Profiles(*convert_profile(*lateral), *convert_profile(axial_mm, envelope[:, line]))


class ProfilePlots(NamedTuple):
    """The plots below a figure's panels: two for each point, with a curve for each method."""

    profiles: Mapping[str, Mapping[str, Profiles]]
    """By the point's name, and then the method's title."""
    range_db: float

    @property
    def height_inches(self) -> float:
        method_count = len(next(iter(self.profiles.values())))
        legend_height = LEGEND_ROW_HEIGHT * math.ceil(method_count / LEGEND_COLUMNS)
        return ROW_PITCH * math.ceil(len(self.profiles) / 2) + legend_height

    def draw(self, figure: Figure) -> None:
        """Fill the lowest `height_inches` of `figure`."""
        size, column_count = figure.get_size_inches(), min(2 * len(self.profiles), 4)
        pitch = (size[0] - LEFT_MARGIN - RIGHT_MARGIN + PLOT_GAP) / column_count
        top = ROW_PITCH * math.ceil(len(self.profiles) / 2)
        plots = itertools.product(self.profiles.items(), ("Lateral", "Axial"))
        for index, ((name, curves), direction) in enumerate(plots):
            row, column = divmod(index, column_count)
            corner = LEFT_MARGIN + column * pitch, top - (row + 1) * ROW_PITCH + BOTTOM_MARGIN
            axes = figure.add_axes(
                tuple(np.divide([corner, (pitch - PLOT_GAP, PLOT_HEIGHT)], size).flat)
            )
            axes.set_title("\n".join(wrap_text(name, pitch - PLOT_GAP, FONT_POINTS)[:2]), pad=3)
            axes.set(xlabel=f"{direction} distance (mm)", ylim=(-self.range_db, 2))
            axes.set_ylabel("" if column else "Relative to peak (dB)")
            axes.tick_params(labelleft=not column, length=2.5)
            _plot_curves(axes, [c[2:] if direction == "Axial" else c[:2] for c in curves.values()])
        figure.legend(
            axes.lines[: len(curves)],
            list(curves),
            loc="lower center",
            bbox_to_anchor=(0.5, (top - 0.05) / size[1]),
            ncols=LEGEND_COLUMNS,
            frameon=False,
            borderaxespad=0,
            borderpad=0,
        )


def _plot_curves(axes: Axes, curves: Sequence[tuple[np.ndarray, ...]]) -> None:
    styles = zip(itertools.cycle(LINE_COLORS), itertools.cycle(LINE_STYLES))
    for curve, (color, line_style) in zip(curves, styles, strict=False):
        axes.plot(*curve, color=color, linestyle=line_style, linewidth=0.9)
    axes.axhline(HALF_AMPLITUDE_DB, color="0.7", linewidth=0.5, zorder=0)
    axes.margins(x=0)
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
