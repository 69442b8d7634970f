"""The transducer array."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between
from deepformer_jax.acquisition.coordinates import Values, project_onto_ray


@dataclass(frozen=True, eq=False)
class Probe:
    """A row of elements, straight or on a convex arc, that faces towards greater z.

    Args:
        element_x_m: The lateral position of each element.
        radius_m: A convex probe's radius of curvature. Infinite for a flat one.
        apex_z_m: The z of the probe's face at x = 0.
        lens_thickness_m: Of a layer on the elements. Depths count from the elements.
        lens_sound_speed_m_s: In that layer.
    """

    element_x_m: Float[np.ndarray, " element"]
    radius_m: float = math.inf
    apex_z_m: float = 0.0
    lens_thickness_m: float = 0.0
    lens_sound_speed_m_s: float = 1000.0

    def __post_init__(self) -> None:
        x_m = convert_to_array("element_x_m", self.element_x_m, ndim=1)
        object.__setattr__(self, "element_x_m", x_m)
        require_between("probe's radius", self.radius_m, 0, math.inf, "m")
        require_between("probe's apex_z_m", self.apex_z_m, -1, 1, "m")
        require_between("lens thickness", self.lens_thickness_m, 0, 1e-2, "m")
        require_between("lens sound speed", self.lens_sound_speed_m_s, 200, 20_000, "m/s")
        if x_m.size < 2 or not np.all(np.diff(np.sort(x_m)) > 0):
            raise InputError(
                f"element_x_m has {x_m.size} values, {np.unique(x_m[~np.isnan(x_m)]).size} of them "
                "distinct numbers; expected two or more elements, at distinct positions"
            )
        if not (max_x_m := np.abs(x_m).max()) < self.radius_m:
            raise InputError(f"element_x_m reaches {max_x_m:g}, beyond radius_m, {self.radius_m:g}")
        require_between("element pitch", self.pitch_m, 1e-6, 1e-2, "m")

    @classmethod
    def from_pitch(cls, element_count: int, pitch_m: float, radius_m: float = math.inf) -> "Probe":
        """Create a probe with evenly spaced elements, centred on x = 0.

        Args:
            element_count: The number of elements.
            pitch_m: Their spacing along the face.
            radius_m: A convex probe's radius of curvature.
        """
        require_between("element count", element_count, 2, 2**16, "elements")
        require_between("element pitch", pitch_m, 1e-6, 1e-2, "m")
        require_between("probe's radius", radius_m, 1e-3, math.inf, "m")
        arc_m = (np.arange(element_count) - (element_count - 1) / 2) * pitch_m
        if (span_deg := np.degrees(2 * arc_m[-1] / radius_m)) >= 180:
            raise InputError(f"the elements span {span_deg:.0f}°; expected less than half a circle")
        return cls(_convert_arc_to_x_m(arc_m, radius_m), radius_m)

    @property
    def element_positions_m(self) -> Float[np.ndarray, "element 2"]:
        """Each element's x and z."""
        return np.stack([self.element_x_m, self.compute_z_m(self.element_x_m)], axis=1)

    @property
    def pitch_m(self) -> float:
        return float(np.median(np.diff(np.sort(self.compute_arc_m(self.element_x_m)))))

    @property
    def width_m(self) -> float:
        return float(np.ptp(self.compute_arc_m(self.element_x_m))) + self.pitch_m

    @property
    def is_convex(self) -> bool:
        return math.isfinite(self.radius_m)

    def compute_normal_rad(self, x_m: Values) -> Values:
        """Return the angle from the z axis of the face's normal at each `x_m`."""
        return np.arcsin(x_m / self.radius_m)

    def compute_z_m(self, x_m: Values) -> Values:
        """Return the face's z at each `x_m`."""
        return self.apex_z_m - x_m * np.tan(self.compute_normal_rad(x_m) / 2)

    def compute_arc_m(self, x_m: Values) -> Values:
        """Return the distance along the face from its centre to each `x_m`."""
        return x_m / np.sinc(self.compute_normal_rad(x_m) / np.pi)

    def compute_x_m(self, arc_m: Values) -> Values:
        """Return the x at each distance `arc_m` along the face."""
        return _convert_arc_to_x_m(arc_m, self.radius_m)

    def convert_to_arc_and_depth_m(self, x_m: Values, z_m: Values) -> tuple[Values, Values]:
        """Return each point's position along the face, and its distance from it."""
        if not self.is_convex:
            return x_m, z_m - self.apex_z_m
        z_m = z_m - self.apex_z_m + self.radius_m
        return self.radius_m * np.arctan2(x_m, z_m), np.hypot(x_m, z_m) - self.radius_m

    def compute_distance_to_face_m(self, x_m: Values, z_m: Values, angle_rad: Values) -> Values:
        """Return how far ahead of (`x_m`, `z_m`) the ray at `angle_rad` leaves the face, or NaN."""
        if not self.is_convex:
            return (self.apex_z_m - z_m) / np.cos(angle_rad)
        along_m, across_m = project_onto_ray(x_m, z_m - self.apex_z_m + self.radius_m, angle_rad)
        return np.sqrt(self.radius_m**2 - across_m**2) - along_m


def _convert_arc_to_x_m(arc_m: Values, radius_m: float) -> Values:
    return arc_m * np.sinc(arc_m / radius_m / np.pi)
