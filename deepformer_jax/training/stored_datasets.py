"""The dataset of a stored run, which a later release may split or build differently."""

import logging
from collections.abc import Sequence

from deepformer_jax.core.recipe import Recipe
from deepformer_jax.datasets.builder import ChannelDataBuilder
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.datasets.permissions import restrict_build
from deepformer_jax.datasets.sources import Source
from deepformer_jax.datasets.split import FrameId, SplitConfig, Splits, list_frames, split_frames
from deepformer_jax.training.run import Description

logger = logging.getLogger(__name__)


def keep_stored_build(manifest: Manifest, stored_fingerprint: str | None) -> Manifest:
    """Return `manifest` as an earlier release made it, if the run's dataset was built so."""
    unrevised = manifest.model_copy(update={"target_revision": 0})
    candidates = unrevised, unrevised.model_copy(update={"corrections": {}})
    return next((c for c in candidates if c.fingerprint == stored_fingerprint), manifest)


def find_stored_splits(
    sources: Sequence[Source], config: SplitConfig, recipe: Recipe, stored_fingerprint: str
) -> Splits | None:
    """Return the run's splits, if it took each top-level directory, even train/, as a subject."""
    splits = split_frames(list_frames(sources), config)
    manifest = keep_stored_build(Manifest.from_sources(sources, splits, recipe), stored_fingerprint)
    return splits if manifest.fingerprint == stored_fingerprint else None


def open_stored_dataset(description: Description) -> Dataset | None:
    """Open the run's dataset, or return None if its directory no longer exists."""
    if not description.dataset_folder.is_dir():
        return None
    dataset = Dataset(description.dataset_folder)
    if dataset.directory.parts[-3:-1] == (ChannelDataBuilder.name, description.dataset_fingerprint):
        restrict_build(dataset.directory)  # only inside a dataset cache
    return dataset


def load_training_frame_ids(description: Description) -> list[FrameId]:
    """Return `description.seen`, computing missing sample digests if the dataset exists."""
    if description.config["data"]["path"] and not any(
        frame.samples_digest for frame in description.seen
    ):
        if dataset := open_stored_dataset(description):
            return dataset.add_samples_digests(description.seen)
        logger.warning(
            "%s is missing, so only byte-identical copies of its recordings are recognised",
            description.dataset_folder,
        )
    return description.seen
