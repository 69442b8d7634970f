"""The polygons that bound regions."""

from typing import Any

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError

CIRCLE_VERTEX_COUNT = 180
POINTS_PER_EDGE = 16
COLLINEAR_MM2 = 1e-9
"""A smaller cross product is rounding error."""

Outline = Float[np.ndarray, "_vertex 2"]
"""The x and z of a polygon's vertices, in millimetres."""


def check_edge_crossings(outline: Outline) -> None:
    """Raise `InputError` if two edges cross. Edges that only touch leave the area unambiguous."""
    starts = outline @ [1, 1j]
    ends = np.roll(starts, -1)

    def is_straddled(start: Any, end: Any, first: Any, second: Any) -> np.ndarray:
        """Return whether two points lie on opposite sides of the line from `start` to `end`."""
        sides = [(np.conj(end - start) * (point - start)).imag for point in (first, second)]
        return (np.minimum(*sides) < -COLLINEAR_MM2) & (np.maximum(*sides) > COLLINEAR_MM2)

    for edge in zip(starts, ends, strict=True):
        is_crossing = is_straddled(*edge, starts, ends) & is_straddled(starts, ends, *edge)
        if is_crossing.any():
            points = *edge, starts[is_crossing][0], ends[is_crossing][0]
            names = [f"[{point.real:g}, {point.imag:g}]" for point in points]
            raise InputError(
                f"vertices_mm: the edge from {names[0]} to {names[1]} crosses the edge from "
                f"{names[2]} to {names[3]}; list the vertices in order around the boundary"
            )


def subdivide_edges(outline: Outline) -> Outline:
    """An edge can leave a sector or convex image between two vertices that are inside it."""
    ends = np.roll(outline, -1, axis=0)
    return np.linspace(outline, ends, POINTS_PER_EDGE, endpoint=False).reshape(-1, 2)


def create_circle(center_mm: Any, radius_mm: float) -> Outline:
    angle_rad = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False)
    return np.array(center_mm) + radius_mm * np.column_stack([np.cos(angle_rad), np.sin(angle_rad)])
