"""Abstract phantoms: speckle with graded lesions, mirror-like sheets and wires."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from deepformer_jax.acquisition import project_onto_ray
from deepformer_jax.simulation.acoustics import Lattice
from deepformer_jax.simulation.anatomy.noise import Noise
from deepformer_jax.simulation.phantoms import Phantom, ScattererMap, generate_speckle
from deepformer_jax.simulation.scanner import Scanner

WIRE_AMPLITUDE = 0.75
"""In wavelengths, of a wire whose peak at F/1 is about as bright as unit speckle's RMS."""
SHEET_DENSITY = 0.6
"""Likewise, the amplitude per unit length of a sheet that faces the probe."""


class Lesion(NamedTuple):
    """An ellipse of speckle at `level_db`, which is −∞ for a cyst."""

    x_m: float
    z_m: float
    radius_m: float
    level_db: float
    aspect_ratio: float = 1.0
    tilt_rad: float = 0.0
    edge: float = 0.0
    """The fraction of the radius over which the level changes."""


class Sheet(NamedTuple):
    """A smooth interface, which reflects like a mirror."""

    x_m: float
    z_m: float
    half_width_m: float
    level_db: float
    tilt_rad: float = 0.0
    curvature_per_m: float = 0.0


class Wire(NamedTuple):
    x_m: float
    z_m: float
    level_db: float


class Texture(NamedTuple):
    """A random variation of the speckle's level."""

    deviation_db: float
    width_m: float
    height_m: float
    tilt_rad: float = 0.0


class Scene(NamedTuple):
    """Levels are relative to unit speckle."""

    lesions: tuple[Lesion, ...] = ()
    sheets: tuple[Sheet, ...] = ()
    wires: tuple[Wire, ...] = ()
    textures: tuple[Texture, ...] = ()
    background_db: float = 0.0
    """At x = 0."""
    gradient_db_m: float = 0.0
    """Along x, under the probe."""


def create_scene_phantom(scene: Scene, scanner: Scanner, seed: int) -> Phantom:
    def compute_scatterers(lattice: Lattice, sweep: float) -> ScattererMap:
        scatterers = _compute_echogenicity(scene, scanner, lattice, seed)
        scatterers = scatterers * generate_speckle(lattice, sweep, seed)
        for sheet in scene.sheets:
            _add_sheet(scatterers, lattice, sheet)
        for x_m, z_m, level_db in scene.wires:
            row, column = np.abs(lattice.z_m - z_m).argmin(), np.abs(lattice.x_m - x_m).argmin()
            scatterers[row, column] += WIRE_AMPLITUDE * scanner.wavelength_m * 10 ** (level_db / 20)
        return scatterers

    return compute_scatterers


def _compute_echogenicity(
    scene: Scene, scanner: Scanner, lattice: Lattice, seed: int
) -> Float[np.ndarray, "row column"]:
    x_m, z_m = np.meshgrid(*(axis.astype(np.float32) for axis in lattice))
    level_db = scene.background_db + scene.gradient_db_m * x_m.clip(*scanner.element_x_m[[0, -1]])
    for deviation_db, width_m, height_m, tilt_rad in scene.textures:
        noise = Noise(np.random.default_rng([seed, int(1e9 * width_m)]), 0.0)
        along_m, across_m = project_onto_ray(x_m, z_m, np.float32(tilt_rad))
        level_db += deviation_db * noise(across_m / width_m, along_m / height_m)
    amplitude = 10 ** (level_db / 20)
    for lesion in scene.lesions:
        offsets_m = x_m - np.float32(lesion.x_m), z_m - np.float32(lesion.z_m)
        along_m, across_m = project_onto_ray(*offsets_m, np.float32(lesion.tilt_rad))
        radius = np.sqrt(along_m**2 / lesion.aspect_ratio + across_m**2 * lesion.aspect_ratio)
        inside = np.clip((1 - radius / lesion.radius_m) / max(lesion.edge, 1e-6), 0, 1)
        amplitude += inside * (10 ** (lesion.level_db / 20) - amplitude)
    return amplitude


def _add_sheet(scatterers: ScattererMap, lattice: Lattice, sheet: Sheet) -> None:
    """Add a parabola, sharing each column's amplitude between its two nearest rows."""
    offset_m = lattice.x_m - sheet.x_m
    slope = np.tan(sheet.tilt_rad) + sheet.curvature_per_m * offset_m
    row = (sheet.z_m + offset_m * (np.tan(sheet.tilt_rad) + slope) / 2) / lattice.z_m[1]
    is_visible = (np.abs(offset_m) <= sheet.half_width_m) & (np.abs(slope) < 1)
    (columns,) = np.nonzero(is_visible & (row >= 0) & (row < len(lattice.z_m) - 1))
    length_m = (lattice.x_m[1] - lattice.x_m[0]) * np.hypot(1, slope[columns])
    amplitude = SHEET_DENSITY * 10 ** (sheet.level_db / 20) * length_m
    upper_rows, fraction = row[columns].astype(int), row[columns] % 1
    scatterers[upper_rows, columns] += amplitude * (1 - fraction)
    scatterers[upper_rows + 1, columns] += amplitude * fraction
