"""A body wall: fat lobules between septa of connective tissue."""

import numpy as np
import scipy.ndimage
import scipy.spatial
import scipy.special
from jaxtyping import Float

from deepformer_jax.acquisition import Probe
from deepformer_jax.simulation.full_wave.domain import KERNEL_RADIUS, Domain, Map, Medium

# The values that are usual in abdominal-wall simulation, after Mast et al. (1997).
FAT_SPEED_M_S, FAT_DENSITY_KG_M3 = 1478.0, 950.0
CONNECTIVE_SPEED_M_S, CONNECTIVE_DENSITY_KG_M3 = 1613.0, 1120.0

LOBULE_WIDTH_WAVELENGTHS = 7.0
LOBULE_ASPECT_RATIO = 1.5
SEPTUM_WAVELENGTHS = 1.0
SEPTUM_LOG_DEVIATION = 0.25
"""Of the septa's thickness. Sizes are in wavelengths, so the wall degrades every probe alike."""
EDGE_CELLS = 0.25
"""The scale of the logistic step at interfaces, which keeps the grid from showing as stairs."""


def compute_probe_coordinates_m(domain: Domain, probe: Probe) -> tuple[Map, Map]:
    """Return each grid point's arc length along the probe's face, and its distance from it."""
    return probe.convert_to_arc_and_depth_m(*np.meshgrid(domain.x_m, domain.z_m))


def add_body_wall(
    medium: Medium,
    domain: Domain,
    probe: Probe,
    thickness_m: float,
    rng: np.random.Generator,
    strength: float = 1.0,
) -> Medium:
    """Return `medium` with a wall that follows the probe's face, to a depth of `thickness_m`.

    `strength` scales the contrast between fat and connective tissue. The wall's mean slowness under
    the probe is the background's, so it distorts the image below without displacing it.
    """
    arc_m, depth_m = compute_probe_coordinates_m(domain, probe)
    edge_m = EDGE_CELLS * domain.step_m
    # The elements' stencils stay in the background medium.
    inside_m = np.minimum(depth_m - KERNEL_RADIUS * domain.step_m, thickness_m - depth_m)
    mask = inside_m > -10 * edge_m
    if not (inside_m > 0).any():
        return medium
    envelope = scipy.special.expit(inside_m[mask] / edge_m)
    positions = np.stack([arc_m[mask], depth_m[mask]], axis=1) / domain.wavelength_m
    fraction = scipy.special.expit(_draw_septa(positions, rng) * domain.wavelength_m / edge_m)
    fraction -= np.average(fraction, weights=envelope * (np.abs(arc_m[mask]) < probe.width_m / 2))

    contrast = np.zeros(domain.shape)
    contrast[mask] = strength * envelope * fraction
    slowness_step = domain.sound_speed_m_s * (1 / CONNECTIVE_SPEED_M_S - 1 / FAT_SPEED_M_S)
    return Medium(
        1 / (1 / medium.relative_speed + slowness_step * contrast),
        medium.relative_density * (CONNECTIVE_DENSITY_KG_M3 / FAT_DENSITY_KG_M3) ** contrast,
    )


def compute_rms_delay_s(medium: Medium, domain: Domain, probe: Probe) -> float:
    """Return the standard deviation of the one-way delays along the elements' normals."""
    x_m, z_m = probe.element_positions_m.T[..., None]
    angle_rad = probe.compute_normal_rad(x_m)
    steps = np.arange(domain.shape[0])
    rows = (z_m - domain.z_m[0]) / domain.step_m + steps * np.cos(angle_rad)
    columns = (x_m - domain.x_m[0]) / domain.step_m + steps * np.sin(angle_rad)
    excess = scipy.ndimage.map_coordinates(1 / medium.relative_speed - 1, (rows, columns), order=1)
    return float(excess.sum(axis=1).std() * domain.step_m / domain.sound_speed_m_s)


def _draw_septa(
    positions: Float[np.ndarray, "point 2"], rng: np.random.Generator
) -> Float[np.ndarray, " point"]:
    """Return each point's signed distance into a septum. Lengths are in wavelengths.

    The lobules are the Voronoi cells of random centres, with curved borders and rounded corners.
    """
    cell = np.array([1, 1 / LOBULE_ASPECT_RATIO]) * LOBULE_WIDTH_WAVELENGTHS
    warped = (positions + 0.5 * _draw_smooth_fields(positions, rng, 2)) / cell
    axes = map(np.arange, np.floor(warped.min(axis=0)) - 2, warped.max(axis=0) + 3)
    sites = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    centers = sites + rng.uniform(-0.5, 0.5, sites.shape)
    distances, nearest = scipy.spatial.KDTree(centers).query(warped, k=5)
    normals = (centers[nearest[:, 1:]] - centers[nearest[:, :1]]) / cell
    to_borders = (distances[:, 1:] ** 2 - distances[:, :1] ** 2) / np.linalg.norm(normals, axis=-1)
    to_border = -0.3 * scipy.special.logsumexp(-to_borders / 2 / 0.3, axis=1)
    variation = np.exp(SEPTUM_LOG_DEVIATION * _draw_smooth_fields(positions, rng, 1)[:, 0])
    return SEPTUM_WAVELENGTHS / 2 * variation - to_border


def _draw_smooth_fields(
    positions: Float[np.ndarray, "point 2"], rng: np.random.Generator, field_count: int
) -> Float[np.ndarray, "point field"]:
    """Return independent fields of unit variance, which vary over about one lobule."""
    term_count = 16
    wavenumbers = rng.normal(0, 2 / LOBULE_WIDTH_WAVELENGTHS, (2, field_count * term_count))
    terms = np.cos(positions @ wavenumbers + rng.uniform(0, 2 * np.pi, field_count * term_count))
    return terms.reshape(-1, field_count, term_count).sum(axis=-1) * np.sqrt(2 / term_count)
