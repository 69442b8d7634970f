"""From mouse gestures to the entries of a region file. A position is x + iz, in millimetres."""

from collections.abc import Sequence
from typing import Any

import matplotlib.path
import numpy as np

from deepformer_jax.evaluation.comparison.regions import RegionSet

TOOL_HINTS = {
    "Pan": "Drag to pan, scroll to zoom, click a region to select it.",
    "Move": "Drag a region to move it.",
    "Circle": "Drag from the centre to the edge.",
    "Ring": "Drag from the inner to the outer radius, around the selected region.",
    "Rectangle": "Drag from corner to corner.",
    "Polygon": "Click each vertex, then the first one again.",
    "Point": "Click a point target, or drag to set the search radius.",
}
POINT_RADIUS_MM = 1.5
DECIMALS = 2


def create_entry(tool: str, positions: Sequence[complex], ring_center: complex) -> dict[str, Any]:
    """Return the shape that `tool` draws through `positions`."""
    start, end = positions[0], positions[-1]
    if tool == "Polygon":
        return {"vertices_mm": [_round_position(position) for position in positions]}
    if tool == "Rectangle":
        size_mm = [abs(length) for length in _round_position(end - start)]
        return {"center_mm": _round_position((start + end) / 2), "size_mm": size_mm}
    if tool == "Ring":
        inner, outer = sorted(round(abs(edge - ring_center), DECIMALS) for edge in (start, end))
        radii = {"radius_mm": outer, "inner_radius_mm": inner}
        return {"center_mm": _round_position(ring_center), **radii}
    radius_mm = round(abs(end - start), DECIMALS) or POINT_RADIUS_MM
    return {"center_mm": _round_position(start), "radius_mm": radius_mm}


def translate_entry(entry: dict[str, Any], offset: complex) -> dict[str, Any]:
    if vertices := entry.get("vertices_mm"):
        return entry | {"vertices_mm": [_round_position(complex(*v) + offset) for v in vertices]}
    return entry | {"center_mm": _round_position(complex(*entry["center_mm"]) + offset)}


def find_region_at(region_set: RegionSet, position: complex) -> str | None:
    """Return the name of the smallest region or point whose outline encloses `position`."""
    sizes = {
        name: np.ptp(outer, axis=0).prod()
        for name, (outer, *_) in region_set.list_outlines()
        if matplotlib.path.Path(outer).contains_point((position.real, position.imag))
    }
    return min(sizes, key=sizes.__getitem__, default=None)


def _round_position(position: complex) -> list[float]:
    return [round(float(value), DECIMALS) + 0.0 for value in (position.real, position.imag)]
