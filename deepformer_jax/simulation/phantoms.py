"""Phantoms, each of which returns scatterer amplitudes on the simulator's lattice."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.ndimage
from jaxtyping import Float

from deepformer_jax.simulation.acoustics import Lattice
from deepformer_jax.simulation.anatomy.phantom import Scan, compute_echogenicity
from deepformer_jax.simulation.scanner import Scanner

ScattererMap = Float[np.ndarray, "row column"]
Phantom = Callable[[Lattice, float], ScattererMap]
"""Maps the lattice and a sweep position in [0, 1] to scatterer amplitudes."""

DECORRELATIONS_PER_SWEEP = 6
"""The number of complete speckle decorrelations per sweep."""
POINT_AMPLITUDE = 1.5e-3
"""Within the ADC range, and about as echogenic as a bright fascia."""
IMAGE_RANGE_DB = (-35.0, 15.0)


def generate_speckle(lattice: Lattice, sweep: float, seed: int) -> ScattererMap:
    """Return Gaussian scatterers of variance 1 per m², which decorrelate over a sweep."""
    knot, fraction = divmod(sweep * DECORRELATIONS_PER_SWEEP, 1)
    shape = (len(lattice.z_m), len(lattice.x_m))
    current, following = (
        np.random.default_rng([seed, int(knot) + step]).standard_normal(shape, np.float32)
        for step in (0, 1)
    )
    cell_m2 = (lattice.x_m[1] - lattice.x_m[0]) * lattice.z_m[1]
    return np.sqrt(cell_m2) * (np.sqrt(1 - fraction) * current + np.sqrt(fraction) * following)


def create_anatomy_phantom(scan: Scan, seed: int) -> Phantom:
    return lambda lattice, sweep: (
        compute_echogenicity(scan, sweep, *lattice) * generate_speckle(lattice, sweep, seed)
    )


def create_point_phantom(positions_m: Sequence[tuple[float, float]]) -> Phantom:
    """Create point targets in water, each at the lattice site nearest to its (x, z)."""

    def compute_scatterers(lattice: Lattice, sweep: float) -> ScattererMap:
        scatterers = np.zeros((len(lattice.z_m), len(lattice.x_m)))
        for x_m, z_m in positions_m:
            row, column = np.abs(lattice.z_m - z_m).argmin(), np.abs(lattice.x_m - x_m).argmin()
            scatterers[row, column] = POINT_AMPLITUDE
        return scatterers

    return compute_scatterers


def create_cyst_phantom(center_m: tuple[float, float], radius_m: float, seed: int) -> Phantom:
    """Create a circular anechoic cyst in uniform speckle."""

    def compute_scatterers(lattice: Lattice, sweep: float) -> ScattererMap:
        distance_m = np.hypot(lattice.x_m - center_m[0], lattice.z_m[:, None] - center_m[1])
        return (distance_m > radius_m) * generate_speckle(lattice, sweep, seed)

    return compute_scatterers


def create_image_phantom(
    scanner: Scanner, brightness: Float[np.ndarray, "height width"], seed: int
) -> Phantom:
    """Create a phantom from a B-mode image in [0, 1], scaled to the field of view."""

    def compute_scatterers(lattice: Lattice, sweep: float) -> ScattererMap:
        height, width = brightness.shape
        row = np.interp(lattice.z_m, [0, scanner.depth_m], [0, height - 1])
        column = np.interp(lattice.x_m, scanner.element_x_m[[0, -1]], [0, width - 1])
        resampled = scipy.ndimage.map_coordinates(
            brightness, np.meshgrid(row, column, indexing="ij"), order=1
        )
        return 10 ** (np.interp(resampled, [0, 1], IMAGE_RANGE_DB) / 20) * generate_speckle(
            lattice, sweep, seed
        )

    return compute_scatterers


def compute_standard_points_m(scanner: Scanner) -> list[tuple[float, float]]:
    """Return eight points on consecutive central lines, so that some lie on skipped lines."""
    lines = scanner.elements // 2 + np.arange(-4, 4)
    depths_m = np.linspace(0.25, 0.9, len(lines)) * scanner.depth_m
    return list(zip(scanner.element_x_m[lines].tolist(), depths_m.tolist(), strict=True))


def compute_standard_cyst_m(scanner: Scanner) -> tuple[tuple[float, float], float]:
    """Return the centre and radius of a cyst at mid-depth."""
    return (0.0, scanner.depth_m / 2), min(scanner.depth_m, scanner.elements * scanner.pitch_m) / 10
