"""Image quality on a scene of `wall_scenes`, against its reference image."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks.wall_scenes import Scene
from deepformer_jax.acquisition import project_onto_ray
from deepformer_jax.core import metrics
from deepformer_jax.core.similarity import compute_similarity

DISPLAY_RANGE_DB = (-32, 18)
"""Relative to the mean level of speckle, as are the histogram's bins."""
GCNR_EDGES_DB = np.linspace(-50, 20, 41)
SCORED_WIDTH_FRACTION = 0.8
# In wavelengths.
SHEET_HALF_WIDTH, SHEET_CLEARANCE, SHEET_SURROUNDING = 0.34, 1.36, 4.5
WIRE_RADIUS, WIRE_CLEARANCE, DARKENING_WINDOW = 1.14, 2.7, 3.5

Region = tuple[np.ndarray, np.ndarray]
"""The masks of a target and of the speckle around it."""


class Regions(NamedTuple):
    speckle: np.ndarray
    cysts: list[Region]
    lesion: Region
    sheet: Region
    wires: list[np.ndarray]


def create_regions(scene: Scene, arrays: dict[str, np.ndarray]) -> Regions:
    grid = scene.create_grid()
    x, z = grid.x_m / scene.wavelength_m, grid.z_m / scene.wavelength_m
    discs = np.vstack([arrays["cysts"], arrays["lesion"]]) / scene.wavelength_m
    wires = arrays["wires"] / scene.wavelength_m
    sheet_x, sheet_z, half_length = arrays["sheet"][:3] / scene.wavelength_m
    across, along = np.abs(project_onto_ray(x - sheet_x, z - sheet_z, -arrays["sheet"][3]))
    radii = [np.hypot(x - disc_x, z - disc_z) / radius for disc_x, disc_z, radius in discs]

    speckle = (along > half_length + WIRE_RADIUS) | (across > SHEET_CLEARANCE)
    speckle &= np.min(radii, axis=0) > 1.2
    speckle &= np.abs(np.linspace(-1, 1, grid.shape[1])) < SCORED_WIDTH_FRACTION
    for wire_x, wire_z in wires:
        speckle &= np.hypot(x - wire_x, 2 * (z - wire_z)) > WIRE_CLEARANCE
    *cysts, lesion = [(radius < 0.75, speckle & (radius < 1.6)) for radius in radii]
    across[along >= 0.8 * half_length] = np.inf
    sheet = across < SHEET_HALF_WIDTH, speckle & (across < SHEET_SURROUNDING)
    wire_masks = [np.hypot(x - wire_x, z - wire_z) < WIRE_RADIUS for wire_x, wire_z in wires]
    return Regions(speckle, cysts, lesion, sheet, wire_masks)


def normalize_db(envelope: np.ndarray, speckle: np.ndarray) -> np.ndarray:
    """Return `envelope` in dB, without the speckle's level and its linear trend with depth."""
    image_db, rows = 20 * np.log10(envelope + 1e-20), np.indices(envelope.shape)[0]
    return image_db - np.polynomial.Polynomial.fit(rows[speckle], image_db[speckle], 1)(rows)


def convert_to_bmode(image_db: np.ndarray) -> np.ndarray:
    return np.interp(image_db, DISPLAY_RANGE_DB, [0, 1])


def compute_scores(
    scene: Scene, regions: Regions, image_db: np.ndarray, reference_db: np.ndarray
) -> dict[str, float]:
    """Score an image. It and the reference are results of `normalize_db`."""
    envelope, speckle, grid = 10 ** (image_db / 20), regions.speckle, scene.create_grid()

    def compute_contrast_db(region: Region) -> float:
        return metrics.compute_contrast_db(*(envelope[mask] for mask in region))

    steps_m = np.array([grid.depth_step_m, np.median(grid.line_step_m)])
    window = np.rint(DARKENING_WINDOW * scene.wavelength_m / steps_m).astype(int)
    local_error_db = ndimage.uniform_filter((image_db - reference_db) * speckle, window)
    return {
        "ssim": compute_similarity(convert_to_bmode(image_db), convert_to_bmode(reference_db))[0],
        "gcnr": np.mean([_compute_gcnr(image_db, cyst) for cyst in regions.cysts]),
        "contrast_db": np.mean([compute_contrast_db(cyst) for cyst in regions.cysts]),
        "sheet_db": compute_contrast_db(regions.sheet),
        "points_db": np.mean([image_db[mask].max() for mask in regions.wires]),
        "lesion_db": compute_contrast_db(regions.lesion),
        "speckle_snr": metrics.compute_speckle_snr(envelope[speckle]),
        "false_dark_db": np.quantile(local_error_db[speckle], 0.01),
    }


def _compute_gcnr(image_db: np.ndarray, region: Region) -> float:
    """Use fixed logarithmic bins, on which the published scores were measured."""
    clipped_db = image_db.clip(*GCNR_EDGES_DB[[0, -1]])
    fractions = [np.histogram(clipped_db[mask], GCNR_EDGES_DB)[0] / mask.sum() for mask in region]
    return 1 - np.minimum(*fractions).sum()
