"""The anatomical dimensions of one adult, shared by all scans of that subject."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Subject:
    """Dimensions under light probe pressure."""

    skin_mm: float
    neck_fat_mm: float
    arm_fat_mm: float
    muscle_scale: float  # 1 for average muscle thickness
    muscle_db: float  # between the bright strands
    pennation_rad: float
    bone_scale: float  # 1 for average bone width
    carotid_radius_mm: float
    intima_media_mm: float
    jugular_height_mm: float
    thyroid_scale: float  # 1 for an average lobe
    nodule_count: int  # in each lobe


def draw_subject(seed: int) -> Subject:
    """Draw a subject. Three latent traits (size, adiposity, age) correlate the dimensions."""
    random = np.random.default_rng(seed)
    size, adiposity, age = random.beta(1.5, 1.5, 3)

    def draw_dimension(low: float, high: float, trait: float) -> float:
        return float(low + (high - low) * (0.75 * trait + 0.25 * random.random()))

    return Subject(
        skin_mm=draw_dimension(1.0, 1.8, size),
        neck_fat_mm=draw_dimension(0.8, 4.2, adiposity),
        arm_fat_mm=draw_dimension(1.2, 7.0, adiposity),
        muscle_scale=draw_dimension(0.75, 1.25, size),
        muscle_db=draw_dimension(-19.0, -13.0, age),
        pennation_rad=float(np.deg2rad(draw_dimension(8.0, 20.0, size))),
        bone_scale=draw_dimension(0.85, 1.15, size),
        carotid_radius_mm=draw_dimension(2.6, 3.8, (size + age) / 2),
        intima_media_mm=draw_dimension(0.5, 0.95, age),
        jugular_height_mm=random.uniform(2.5, 7.0),
        thyroid_scale=draw_dimension(0.82, 1.18, size),
        nodule_count=int(random.binomial(2, draw_dimension(0.1, 0.55, age))),
    )
