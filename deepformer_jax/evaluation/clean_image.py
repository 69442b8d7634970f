"""Image quality, as the similarity to a simulation's undegraded image."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from deepformer_jax.core.similarity import compute_similarity
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.sources import create_simulated_sources
from deepformer_jax.datasets.targets import CLEAN, CleanTarget, Envelope
from deepformer_jax.simulation.cohort import Cohort

Bmode = Float[np.ndarray, "depth line"]
CleanImageReader = Callable[[int], Envelope]
"""Returns the clean image of the test frame at an index."""

WHITE_DB, BLACK_DB = 18.0, -32.0
"""Relative to the clean image's median."""
DEPTH_GAIN_DEGREE = 4


def create_clean_image_reader(dataset: Dataset, cohort: Cohort) -> CleanImageReader | None:
    """Return None for recordings. With another target, the phantoms are simulated again."""
    if not dataset.manifest.simulated:
        return None
    if dataset.manifest.recipe.target == CLEAN:
        return lambda index: dataset.read_target("test", index)
    recordings = {source.digest: source.recording for source in create_simulated_sources(cohort)}

    def simulate_clean_image(index: int) -> Envelope:
        frame, grid = dataset.splits["test"][index], dataset.read_example("test", index).grid
        target = CleanTarget(dataset.manifest.recipe)
        return np.abs(target(recordings[frame.digest], frame.frame, grid))

    return simulate_clean_image


def compare_with_clean(image: Envelope, clean: Envelope, is_coherence: bool) -> tuple[float, float]:
    """Return SSIM and PSNR, after giving `image` the depth gain that matches it best to `clean`."""
    clean_db = _to_decibels(clean)
    clean_db -= np.median(clean_db)
    clean_bmode = _to_bmode(clean_db)
    if is_coherence:
        return compute_similarity(match_brightness(image, clean_bmode), clean_bmode)
    image_db, depth = _to_decibels(image), np.linspace(-1, 1, len(image))
    # Clutter fills the dark regions, so only pixels near the median or brighter set the gain.
    is_bright = clean_db > -6
    (rows,) = np.nonzero(is_bright.any(axis=1))
    excess_db = np.nanmedian(np.where(is_bright, image_db - clean_db, np.nan)[rows], axis=1)
    degree, weights = min(DEPTH_GAIN_DEGREE, len(rows) - 1), is_bright[rows].mean(axis=1) ** 0.5
    gain_db = np.polynomial.Legendre.fit(depth[rows], excess_db, degree, (-1, 1), w=weights)(depth)
    return compute_similarity(_to_bmode(image_db - gain_db[:, None]), clean_bmode)


def match_brightness(coherence: Envelope, bmode: Bmode) -> Bmode:
    """Return `coherence`, which has no level of its own, with the mean and SD of `bmode`."""
    standardized = (coherence - coherence.mean()) / (coherence.std() or 1)
    return np.clip(bmode.mean() + bmode.std() * standardized, 0, 1)


def _to_decibels(envelope: Envelope) -> Bmode:
    return 20 * np.log10(np.maximum(envelope, 1e-6 * (envelope.max() or 1)))


def _to_bmode(level_db: Bmode) -> Bmode:
    return np.interp(level_db, [BLACK_DB, WHITE_DB], [0, 1])
