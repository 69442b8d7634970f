"""Plane geometry. These functions take NumPy or JAX arrays, and return the same kind."""

from typing import Any

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, "..."]

ROUNDING = 1e-6
"""Origins in metres, and angles in radians, that are this close are equal."""


def project_onto_ray(x_m: Any, z_m: Any, angle_rad: Any) -> tuple[Any, Any]:
    """Return an offset's components along a direction, and across it to the right."""
    xp = angle_rad.__array_namespace__()
    return project_onto_direction(x_m, z_m, xp.sin(angle_rad), xp.cos(angle_rad))


def project_onto_direction(x_m: Any, z_m: Any, sin: Any, cos: Any) -> tuple[Any, Any]:
    """`project_onto_ray`, given the angle's sine and cosine."""
    return x_m * sin + z_m * cos, x_m * cos - z_m * sin


def compute_scan_position_m(origin_x_m: Values, angle_rad: Values) -> Values:
    """Return a coordinate that grows from left to right, whether lines are parallel or fan out.

    Converging lines keep their order unless they cross within 4 mm of the probe.
    """
    return origin_x_m + 4e-3 * angle_rad
