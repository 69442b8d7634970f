"""Textures: the level of each tissue in dB, at every scale coarser than speckle."""

import numpy as np

from deepformer_jax.simulation.anatomy.canvas import Tissue
from deepformer_jax.simulation.anatomy.noise import Noise, Values


def _apply_soft_threshold(field: Values, threshold: float) -> Values:
    """Return a soft step: 1 where `field` is well above `threshold`, and 0 well below it."""
    return 0.5 + 0.5 * np.tanh(1.6 * (field - threshold))


def _draw_septa(noise: Noise, x_grains: Values, z_grains: Values, width: float) -> Values:
    """Return thin discontinuous curves: segments of a random field's zero contour."""
    contour = np.exp(-np.square(noise(x_grains, z_grains) / width))
    return contour * _apply_soft_threshold(noise(x_grains, z_grains), 0.3)


def create_mottled_tissue(
    level_db: float, spread_db: float, grain_mm: tuple[float, float]
) -> Tissue:
    """Create an unstructured tissue with the (x, z) correlation lengths `grain_mm`."""

    def compute_level_db(noise: Noise, x_mm: Values, z_mm: Values) -> Values:
        return level_db + spread_db * noise(x_mm / grain_mm[0], z_mm / grain_mm[1])

    return compute_level_db


blood = create_mottled_tissue(-35.0, 1.0, (3.0, 2.0))
cartilage = create_mottled_tissue(-17.0, 2.0, (2.0, 1.0))
dermis = create_mottled_tissue(0.0, 2.2, (2.5, 0.3))
gland = create_mottled_tissue(0.0, 1.1, (1.3, 0.8))
media = create_mottled_tissue(-15.0, 1.5, (3.0, 1.0))
transverse_nerve = create_mottled_tissue(-5.0, 5.5, (0.6, 0.55))
transverse_tendon = create_mottled_tissue(3.0, 2.5, (0.6, 0.3))
longitudinal_tendon = create_mottled_tissue(3.0, 3.5, (8.0, 0.18))


def compute_connective_db(noise: Noise, x_mm: Values, z_mm: Values) -> Values:
    """Return the level of loose fatty and fibrous tissue between organs."""
    return -6 + 8 * np.tanh(0.6 * noise(x_mm / 3.5, z_mm / 1.3)) + 3 * noise(x_mm / 2, z_mm / 0.4)


def compute_fat_db(noise: Noise, x_mm: Values, z_mm: Values) -> Values:
    """Return the level of flat hypoechoic lobules between echogenic septa."""
    lobules_db = -14 + 2.5 * noise(x_mm / 2, z_mm / 0.4)
    return lobules_db + 22 * _draw_septa(noise, x_mm / 10, z_mm / 1.3, 0.3)


def create_transverse_muscle(level_db: float) -> Tissue:
    """Create muscle in cross-section, where perimysium appears as dots and short curves."""

    def compute_level_db(noise: Noise, x_mm: Values, z_mm: Values) -> Values:
        flecks = _apply_soft_threshold(noise(x_mm / 1.1, z_mm / 0.36), 1.5)
        septa = _draw_septa(noise, x_mm / 9, z_mm / 3.5, 0.1)
        return level_db + 1.5 * noise(x_mm / 4, z_mm / 2.5) + 20 * np.maximum(flecks, septa)

    return compute_level_db


def create_longitudinal_muscle(level_db: float, pennation_rad: float) -> Tissue:
    """Create fascicles at `pennation_rad` to the grain, striated by perimysium."""
    slope = float(np.tan(pennation_rad))

    def compute_level_db(noise: Noise, x_mm: Values, z_mm: Values) -> Values:
        normal_mm = z_mm - slope * x_mm
        stripes = _apply_soft_threshold(noise(x_mm / 9, normal_mm / 0.34), 1.15)
        variation = noise(x_mm / 2.2, normal_mm / 0.45)
        return level_db + 2.5 * variation + 17 * stripes

    return compute_level_db
