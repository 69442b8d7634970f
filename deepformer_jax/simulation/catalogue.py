"""Phantoms by name, for `deepformer simulate`."""

from pathlib import Path
from typing import cast, get_args

import numpy as np
from PIL import Image

from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.acquisition import Recording
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.anatomy.phantom import Anatomy
from deepformer_jax.simulation.cohort import Cohort, simulate_sweep
from deepformer_jax.simulation.recorded_scanner import create_recorded_scanner
from deepformer_jax.simulation.scan import simulate


def simulate_named(
    name: str, cohort: Cohort, n_frames: int, like: Recording | None = None
) -> Recording:
    """Simulate an anatomy of a non-cohort subject, or a phantom or image in an ideal medium.

    The scanner is that of `like`, if given.
    """
    if like is not None:
        with add_error_context(f"{like.name} cannot be simulated"):
            scanner = create_recorded_scanner(like.acquisition, cohort.scanner)
        cohort = cohort.model_copy(update={"scanner": scanner, "varied": False})
    if n_frames < 1:
        raise InputError(f"the frame count must be at least 1, not {n_frames}")
    if name in get_args(Anatomy):
        resized_cohort = cohort.model_copy(update={"frames_per_scan": n_frames})
        return simulate_sweep(
            resized_cohort, "guest", cast(Anatomy, name), cohort.sides[0], cohort.views[0]
        )
    scanner = cohort.scanner
    if name == "points":
        phantom = phantoms.create_point_phantom(phantoms.compute_standard_points_m(scanner))
    elif name == "cyst":
        phantom = phantoms.create_cyst_phantom(
            *phantoms.compute_standard_cyst_m(scanner), cohort.seed
        )
    elif Path(name).is_file():
        phantom = phantoms.create_image_phantom(scanner, _read_brightness(Path(name)), cohort.seed)
    else:
        phantom_names = ", ".join([*get_args(Anatomy), "points", "cyst"])
        raise InputError(f"{name}: no such picture or phantom; the phantoms are {phantom_names}")
    return simulate(
        scanner,
        phantom,
        n_frames=n_frames,
        seed=cohort.seed,
        name=name,
        propagation=cohort.propagation,
    )


def _read_brightness(path: Path) -> np.ndarray:
    """Read a greyscale image normalised by its maximum, independent of bit depth."""
    with Image.open(path) as image:
        brightness = np.asarray(image.convert("F"))
    return brightness / (brightness.max() or 1)
