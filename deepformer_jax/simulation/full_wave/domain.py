"""The finite-difference grid, and the medium and elements on it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float, Int

from deepformer_jax.acquisition import Probe

POINTS_PER_WAVELENGTH = 6
"""At the centre frequency. Backscatter at frequency f samples the medium at half a wavelength,
so this grid represents it up to 1.5 times the centre frequency."""
ABSORBER_CELLS = 36
ABSORBER_NEPERS = 3.0
"""The one-way attenuation across the absorbing layer, at normal incidence."""
KERNEL_RADIUS = 5
KERNEL_KAISER_BETA = 7.5
FACE_QUADRATURE_POINTS = 8

Map = Float[np.ndarray, "row column"]


class Medium(NamedTuple):
    """Sound speed and density at each grid point, as ratios to the background's."""

    relative_speed: Map
    relative_density: Map


class Elements(NamedTuple):
    """Flat elements in a soft baffle, anywhere in the domain."""

    positions_m: Float[np.ndarray, "element 2"]
    """The x and z of each centre."""
    normal_rad: Float[np.ndarray, " element"]
    """From the z axis towards greater x."""
    width_m: float

    @classmethod
    def from_probe(cls, probe: Probe, element_fill: float) -> "Elements":
        normal_rad = probe.compute_normal_rad(probe.element_x_m)
        return cls(probe.element_positions_m, normal_rad, element_fill * probe.pitch_m)


@dataclass(frozen=True)
class Domain:
    """A square grid that covers two ranges, surrounded by an absorbing layer."""

    x_range_m: tuple[float, float]
    z_range_m: tuple[float, float]
    center_frequency_hz: float
    sound_speed_m_s: float
    """Of the background."""

    @property
    def wavelength_m(self) -> float:
        return self.sound_speed_m_s / self.center_frequency_hz

    @property
    def step_m(self) -> float:
        return self.wavelength_m / POINTS_PER_WAVELENGTH

    @property
    def x_m(self) -> Float[np.ndarray, " column"]:
        return self._create_axis_m(*self.x_range_m)

    @property
    def z_m(self) -> Float[np.ndarray, " row"]:
        return self._create_axis_m(*self.z_range_m)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.z_m), len(self.x_m)

    def create_background(self) -> Medium:
        return Medium(np.ones(self.shape), np.ones(self.shape))

    def compute_damping_per_s(self) -> Map:
        """Return the amplitude decay rate, which rises quadratically in the absorbing layer."""
        axial, lateral = (
            np.pad(np.zeros(size - 2 * ABSORBER_CELLS), ABSORBER_CELLS, "linear_ramp", end_values=1)
            for size in self.shape
        )
        peak_per_s = 3 * ABSORBER_NEPERS * self.sound_speed_m_s / (ABSORBER_CELLS * self.step_m)
        return peak_per_s * (axial[:, None] ** 2 + lateral**2)

    def sample_points(
        self, positions_m: Float[np.ndarray, "point 2"], amplitudes: Float[np.ndarray, " point"]
    ) -> Map:
        """Return a band-limited sum of Dirac deltas at (x, z) `positions_m`, per m²."""
        lateral, axial = self.compute_kernels(*positions_m.T)
        return axial.T @ (amplitudes[:, None] * lateral) / self.step_m**2

    def compute_kernels(
        self,
        x_m: Float[np.ndarray, " x"],
        z_m: Float[np.ndarray, " z"],
        radius: int = KERNEL_RADIUS,
    ) -> tuple[Float[np.ndarray, "x column"], Float[np.ndarray, "z row"]]:
        """Return weights that interpolate the grid at `x_m` and `z_m`, within `radius` cells."""
        return (
            _compute_windowed_sinc((self.x_m - x_m[:, None]) / self.step_m, radius),
            _compute_windowed_sinc((self.z_m - z_m[:, None]) / self.step_m, radius),
        )

    def _create_axis_m(self, start_m: float, stop_m: float) -> Float[np.ndarray, " point"]:
        padding = ABSORBER_CELLS + KERNEL_RADIUS
        count = int(np.ceil((stop_m - start_m) / self.step_m)) + 1
        return start_m + self.step_m * np.arange(-padding, count + padding)


def compute_element_stencils(
    domain: Domain, elements: Elements
) -> tuple[Int[np.ndarray, "element point"], Float[np.ndarray, "element point"]]:
    """Return flat grid indices, and weights that average the normal derivative over each face.

    The same weights transmit and receive. A normal derivative has a soft baffle's cos θ.
    """
    low_m, high_m = np.transpose([domain.x_range_m, domain.z_range_m])
    is_outside = ((elements.positions_m < low_m) | (elements.positions_m > high_m)).any(axis=1)
    if is_outside.any():
        position_m = elements.positions_m[is_outside][0]
        raise ValueError(f"an element at {position_m} m is not within the domain's ranges")
    point_count = FACE_QUADRATURE_POINTS + int(elements.width_m / domain.step_m)
    nodes, node_weights = np.polynomial.legendre.leggauss(point_count)
    half_step_m = 0.01 * domain.step_m
    along_m = np.tile(nodes * elements.width_m / 2, 2)
    ahead_m = np.repeat([half_step_m, -half_step_m], point_count)
    amplitudes = np.tile(node_weights, 2) / (4 * ahead_m) * domain.step_m**2
    indices, weights = [], []
    for center_m, angle_rad in zip(elements.positions_m, elements.normal_rad, strict=True):
        sin, cos = np.sin(angle_rad), np.cos(angle_rad)
        positions_m = center_m + np.outer(along_m, [cos, -sin]) + np.outer(ahead_m, [sin, cos])
        stencil = domain.sample_points(positions_m, amplitudes).ravel()
        indices.append(np.flatnonzero(stencil))
        weights.append(stencil[indices[-1]])
    size = max(map(len, indices))
    return (
        np.stack([np.pad(row, (0, size - len(row)), "edge") for row in indices]),
        np.stack([np.pad(row, (0, size - len(row))) for row in weights]),
    )


def _compute_windowed_sinc(
    offset: Float[np.ndarray, "a b"], radius: int
) -> Float[np.ndarray, "a b"]:
    """Return a Kaiser-windowed sinc of `offset`, which is in grid steps."""
    kernel, mask = np.zeros_like(offset), np.abs(offset) < radius
    argument = KERNEL_KAISER_BETA * np.sqrt(1 - (offset[mask] / radius) ** 2)
    # The window ends at zero, so that the kernel has a derivative everywhere.
    window = (scipy.special.i0(argument) - 1) / (scipy.special.i0(KERNEL_KAISER_BETA) - 1)
    kernel[mask] = np.sinc(offset[mask]) * window
    return kernel
