"""A scan plane on which tissues are painted, later ones over earlier ones.

A shape is the signed distance to its edge in millimetres, negative inside: `np.maximum` is the
intersection, `np.minimum` the union, and subtracting a length dilates. Levels are in dB relative
to thyroid parenchyma.

The number of random draws must depend on neither the grid nor the sweep position, so that a small
field of view is a crop of a large one, and consecutive frames are correlated.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from deepformer_jax.simulation.anatomy.noise import Noise, Values

Field = Float[np.ndarray, "row column"]
Tissue = Callable[[Noise, Values, Values], Values]  # level in dB at x_mm, z_mm

# Rows resolve the intima; columns are well under the width of a beam.
ROW_STEP_MM = 0.06
COLUMN_STEP_MM = 0.15
# A pixel depends on neighbours up to this many grid points away.
FILTER_RADIUS = 9
_EDGE_MM = 0.15


def _convert_db_to_amplitude(level_db: Values) -> Values:
    return np.exp(level_db * float(np.log(10) / 20))


class Canvas:
    """One frame of a sweep. `x_mm` and `z_mm` are the tissue coordinates of each pixel."""

    def __init__(
        self,
        x_mm: Float[np.ndarray, " column"],
        z_mm: Float[np.ndarray, " row"],
        random: np.random.Generator,
        sweep: float,
        *,
        bend_mm: float,
    ) -> None:
        self.random = random
        self.sweep = sweep
        self.noise = Noise(random, sweep)
        self.x_mm, self.z_mm = np.meshgrid(x_mm.astype(np.float32), z_mm.astype(np.float32))
        self._amplitude = np.zeros_like(self.x_mm)
        self._gain_db = np.zeros_like(self.x_mm)
        # Warping makes the ellipses irregular. It vanishes at the skin, which the probe flattens.
        warp_weight = np.tanh(self.z_mm / 12)
        shift_x_mm = self.draw_parameter(-2.5, 2.5) + warp_weight * self._draw_ripple(bend_mm, 26.0)
        shift_z_mm = warp_weight * (
            self.draw_parameter(-0.07, 0.07) * self.x_mm + self._draw_ripple(bend_mm, 30.0)
        )
        self.x_mm, self.z_mm = self.x_mm + shift_x_mm, self.z_mm + shift_z_mm

    def draw_parameter(self, low: float, high: float) -> float:
        """Draw a parameter that drifts within [low, high] over the sweep."""
        phase, rate = self.random.uniform(0, 2 * np.pi), self.random.uniform(0.7, 1.8)
        return float(low + (high - low) * (1 + np.sin(phase + rate * self.sweep)) / 2)

    def _draw_ripple(self, size_mm: float, wavelength_mm: float) -> Field:
        total = np.zeros_like(self.x_mm)
        for harmonic in (1.0, 1.7, 2.9):
            direction = self.random.uniform(-1.2, 1.2)
            projection_mm = self.x_mm * float(np.cos(direction)) + self.z_mm * float(
                np.sin(direction)
            )
            phase = self.random.uniform(0, 2 * np.pi) + self.draw_parameter(-1.0, 1.0)
            wave = np.sin(projection_mm * (2 * np.pi * harmonic / wavelength_mm) + phase)
            total += wave / harmonic**1.5
        return size_mm * total

    def create_region_above(
        self, depth_mm: float, *, slope: float = 0.0, ripple_mm: float = 0.3
    ) -> Field:
        """Return the region above a rippled line that is at `depth_mm` at x = 0."""
        return self.z_mm - depth_mm - slope * self.x_mm + self._draw_ripple(ripple_mm, 55.0)

    def create_ellipse(
        self,
        center_mm: tuple[float, float],
        radii_mm: tuple[float, float],
        *,
        slope: float = 0.0,
    ) -> Field:
        """Return an ellipse sheared by `slope`. The distance is accurate near the edge."""
        x_mm = self.x_mm - center_mm[0]
        lateral = np.square(x_mm / radii_mm[0]) + 1e-9
        axial = np.square((self.z_mm - center_mm[1] - slope * x_mm) / radii_mm[1])
        radius = np.sqrt(lateral + axial)
        return (
            (radius - 1) * radius / np.sqrt(lateral / radii_mm[0] ** 2 + axial / radii_mm[1] ** 2)
        )

    def fill_shape(self, shape: Field, tissue: Tissue, *, grain: Field | None = None) -> None:
        """Paint `tissue`, with its texture along the contours of `grain`, or else horizontal."""
        interior_mask = shape < _EDGE_MM / 2
        z_mm = self.z_mm if grain is None else grain
        painted = _convert_db_to_amplitude(
            tissue(self.noise, self.x_mm[interior_mask], z_mm[interior_mask])
        )
        coverage = np.minimum(0.5 - shape[interior_mask] / _EDGE_MM, 1)
        self._amplitude[interior_mask] += coverage * (painted - self._amplitude[interior_mask])

    def paint_boundary(
        self,
        shape: Field,
        level_db: float,
        thickness_mm: float,
        *,
        unevenness: float = 1.0,
        opaque: bool = False,
    ) -> None:
        """Paint the edge of a shape as a reflector, brightest where it faces the probe.

        The far side of an `opaque` shape is not insonified, so it is omitted.
        """
        edge_mask = np.abs(shape) < 2 * thickness_mm
        x_mm, z_mm = self.x_mm[edge_mask], self.z_mm[edge_mask]
        axial = np.gradient(shape, ROW_STEP_MM, axis=0)[edge_mask]
        lateral = np.gradient(shape, COLUMN_STEP_MM, axis=1)[edge_mask]
        cosine = -axial / (np.hypot(axial, lateral) + 1e-6)
        patches = unevenness * self.noise(x_mm / 4, z_mm / 1.5)
        thickness_scale = 1 + 0.45 * np.tanh(unevenness * self.noise(x_mm / 5, z_mm / 3))
        profile = np.exp(-np.square(shape[edge_mask] / (0.5 * thickness_mm * thickness_scale)))
        echo = profile * _convert_db_to_amplitude(
            level_db + 4 * np.tanh(patches - 0.3) - 16 * (1 - np.square(cosine**2))
        )
        if opaque:
            echo *= np.clip(3 * cosine, 0, 1)
        self._amplitude[edge_mask] = np.maximum(self._amplitude[edge_mask], echo)

    def add_posterior_gain(self, shape: Field, gain_db: float, *, over_mm: float) -> None:
        """Add up to `gain_db` below `shape`, saturating over a path of about `over_mm` in it."""
        path_mm = ROW_STEP_MM * np.cumsum(np.clip(0.5 - shape / _EDGE_MM, 0, 1), axis=0)
        self._gain_db += gain_db * np.tanh(path_mm / over_mm)

    def compute_amplitude(self) -> Field:
        """Return the echogenicity map, including shadowing and enhancement."""
        # The finite beam width blurs the lateral edges of shadows.
        gain_db = ndimage.gaussian_filter1d(
            self._gain_db, FILTER_RADIUS / 3, axis=1, radius=FILTER_RADIUS
        )
        return self._amplitude * _convert_db_to_amplitude(gain_db)


def blend_shapes(first: Field, second: Field, fillet_mm: float) -> Field:
    """Return the smooth union of two shapes, with a fillet of `fillet_mm`."""
    overlap = np.maximum(fillet_mm - np.abs(first - second), 0)
    return np.minimum(first, second) - np.square(overlap) / (4 * fillet_mm)
