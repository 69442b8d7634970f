"""Text and region outlines on a figure's panels."""

import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from deepformer_jax.evaluation.comparison.outlines import Outline

OUTLINE_COLORS = ("#f0e442", "#56b4e9", "#e69f00", "#2fd6a4", "#f09ad0")
"""Distinct on grey, also with a colour vision deficiency."""
LABEL_FONT_POINTS, LABEL_MARGIN_POINTS = 7, 1.5
MIN_LABEL_WIDTH_INCHES = 0.5


def draw_outlines(
    axes: Axes, outlines: Sequence[tuple[str, list[Outline]]], *, has_labels: bool
) -> None:
    """Draw each named region's polygons. The limits of `axes` must be final."""
    label_boxes: list[Bbox] = []
    for (name, polygons), color in zip(outlines, itertools.cycle(OUTLINE_COLORS)):
        for polygon in polygons:
            axes.fill(*polygon.T, fill=False, edgecolor=color, linewidth=0.6)
        x_mm, (left_mm, right_mm) = polygons[0][:, 0], axes.get_xlim()
        if has_labels and x_mm.max() > left_mm and x_mm.min() < right_mm:
            label_boxes.append(_add_label(axes, name, polygons, color, label_boxes))


def draw_message(axes: Axes, message: str) -> None:
    """Write as many lines of `message` as fit in the middle of `axes`."""
    width, height = np.array(axes.bbox.size) / axes.figure.dpi
    lines = wrap_text(message, max(width - 0.1, MIN_LABEL_WIDTH_INCHES), LABEL_FONT_POINTS)
    max_count = max(int(72 * height / (1.3 * LABEL_FONT_POINTS)), 1)
    text = "\n".join(lines[:max_count]) + "…" * (len(lines) > max_count)
    axes.set_facecolor("0.93")
    axes.text(
        0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", size=LABEL_FONT_POINTS
    )


def _add_label(
    axes: Axes, name: str, polygons: list[Outline], color: str, label_boxes: list[Bbox]
) -> Bbox:
    """Write `name` next to its outline and within `axes`, and return its box in pixels."""
    dpi = axes.figure.dpi
    max_width = max(axes.bbox.width / dpi - 2 * LABEL_MARGIN_POINTS / 72, MIN_LABEL_WIDTH_INCHES)
    label = axes.text(
        0,
        0,
        "\n".join(wrap_text(name, max_width, LABEL_FONT_POINTS)),
        horizontalalignment="center",
        verticalalignment="center",
        fontsize=LABEL_FONT_POINTS,
        color=color,
        bbox={"facecolor": "black", "alpha": 0.7, "linewidth": 0, "pad": 0.6},
    )
    half_size = np.array(label.get_window_extent().size) / 2 + LABEL_MARGIN_POINTS * dpi / 72
    pixels = axes.transData.transform(polygons[0])
    (left, bottom), (right, top) = pixels.min(axis=0), pixels.max(axis=0)

    def score_candidate(y: float) -> tuple[int, float, Bbox]:
        # The upper limit is applied last, so a label taller than the panel avoids the title.
        center = np.clip(
            [(left + right) / 2, y], axes.bbox.min + half_size, axes.bbox.max - half_size
        )
        box = Bbox([center - half_size, center + half_size])
        return box.count_overlaps(label_boxes), abs(center[1] - y), box

    above, below = top + half_size[1], bottom - half_size[1]
    # A ring often surrounds another region, whose label is above.
    candidates = (below, above) if len(polygons) > 1 else (above, below)
    *_, box = min(map(score_candidate, candidates), key=lambda score: score[:2])
    label.set_position(tuple(axes.transData.inverted().transform(box.get_points().mean(axis=0))))
    return box


def wrap_text(text: str, max_width_inches: float, font_points: int) -> list[str]:
    """Return the lines of `text`, broken so that none is wider than `max_width_inches`."""
    font, max_points = FontProperties(size=font_points), 72 * max_width_inches

    def wrap_line(line: str) -> list[str]:
        candidates = (textwrap.wrap(line, length) for length in range(len(line), 0, -1))
        measure = text_to_path.get_text_width_height_descent
        return next(
            (c for c in candidates if all(measure(s, font, False)[0] <= max_points for s in c)), []
        )

    return [wrapped for line in text.splitlines() for wrapped in wrap_line(line)]
