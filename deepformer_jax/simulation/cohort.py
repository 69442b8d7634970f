"""A simulated cohort that substitutes for the paper's participants."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import Recording
from deepformer_jax.simulation import body_wall, phantoms, random_scenes, scenes, variety
from deepformer_jax.simulation.anatomy.phantom import Anatomy, Scan, Side, View
from deepformer_jax.simulation.conditions import Conditions, draw_conditions
from deepformer_jax.simulation.scan import Propagation, simulate
from deepformer_jax.simulation.scanner import Scanner

VERSION = 1
"""Increment when the same settings give different samples, to invalidate built datasets."""


class Cohort(Settings):
    subjects: int = Field(19, ge=1, le=10_000)
    anatomies: tuple[Anatomy, ...] = Field(get_args(Anatomy), min_length=1)
    sides: tuple[Side, ...] = Field(get_args(Side), min_length=1)
    views: tuple[View, ...] = Field(get_args(View), min_length=1)
    frames_per_scan: int = Field(19, ge=1, le=10_000)
    ideal: bool = Field(False, description="Leaves out attenuation, aberration, noise and the rest")
    seed: int = Field(0, ge=0)
    scanner: Scanner = Scanner()
    varied: bool | Literal["wide"] = Field(
        False,
        description="Draws a linear scanner for each subject; wide draws any probe, wave and scene",
    )
    body_wall: bool = Field(False, description="Draws an aberrating, reverberating wall, or none")
    propagation: Propagation = "single-scattering"


def iterate_scans(cohort: Cohort) -> Iterator[tuple[str, Anatomy, Side, View]]:
    """Yield (subject, anatomy, side, view) for every scan of every subject."""
    combinations = dict.fromkeys(itertools.product(cohort.anatomies, cohort.sides, cohort.views))
    for subject_index in range(cohort.subjects):
        for scan in combinations:
            yield f"{'scanner' if cohort.varied else 'subject'}_{subject_index:02d}", *scan


def simulate_sweep(
    cohort: Cohort, subject: str, anatomy: Anatomy, side: Side, view: View
) -> Recording:
    """Return a lazily simulated sweep. `subject` seeds the anatomy and acoustic conditions."""
    name = f"{subject}/{anatomy}/{side}_{view}"
    subject_seed, scan_seed = _derive_seed(cohort, subject), _derive_seed(cohort, name)
    rng = np.random.default_rng([subject_seed, 3])
    scanner, conditions = cohort.scanner, draw_conditions(rng)
    phantom = phantoms.create_anatomy_phantom(Scan(subject_seed, anatomy, side, view), scan_seed)
    if cohort.varied == "wide":
        scanner = variety.draw_any_scanner(rng)
        conditions = variety.widen_conditions(conditions, scanner, rng)
        if rng.uniform() > variety.ANATOMY_FRACTION:
            scene = random_scenes.draw_scene(scanner, np.random.default_rng(scan_seed))
            phantom = scenes.create_scene_phantom(scene, scanner, scan_seed)
    elif cohort.varied:
        scanner = variety.draw_scanner(rng)
        conditions = variety.widen_conditions(conditions, scanner, rng)
        phantom = variety.add_targets(phantom, scanner, _derive_seed(cohort, f"{name}/targets"))
    if cohort.body_wall:
        conditions = body_wall.draw_wall_conditions(conditions, scanner, rng)
    return simulate(
        scanner,
        phantom,
        conditions=Conditions() if cohort.ideal else conditions,
        n_frames=cohort.frames_per_scan,
        seed=_derive_seed(cohort, f"{name}/acoustics"),
        name=name,
        propagation=cohort.propagation,
    )


def _derive_seed(cohort: Cohort, name: str) -> int:
    return zlib.crc32(f"{cohort.seed}/{name}".encode())
