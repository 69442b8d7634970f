"""Building the dataset of a config."""

from collections.abc import Sequence

import tensorflow_datasets as tfds

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.plugins import CUSTOM
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.datasets import shards
from deepformer_jax.datasets.builder import ChannelDataBuilder
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.datasets.sources import (
    Source,
    create_simulated_sources,
    label_sources,
    open_sources,
)
from deepformer_jax.datasets.split import Splits, split_sources
from deepformer_jax.datasets.targets import Target
from deepformer_jax.imaging.adjustment import Adjustments
from deepformer_jax.training.stored_datasets import find_stored_splits, keep_stored_build
from deepformer_jax.workflows.config import Config, replace_settings


def build_dataset(
    config: Config,
    progress: Progress = ignore_progress,
    *,
    target: Target | None = None,
    beam_options: Sequence[str] | None = None,
) -> Dataset:
    """Return the config's dataset, built unless a build of the same data and settings exists.

    Args:
        config: From `load_config`.
        progress: Called with the job name, completed count, total count and a status message.
        target: A function in place of `recipe.target`, as for `train_model`.
        beam_options: Builds on Apache Beam, with options such as `direct_num_workers=8`.
    """
    require_type("config", config, Config)
    if target is not None:
        config = replace_settings(config, {"recipe.target": CUSTOM})
    download_config = tfds.download.DownloadConfig()
    if beam_options is not None:
        download_config.beam_options = shards.parse_beam_options(beam_options)
    return Dataset(create_builder(config, target=target).build(progress, download_config))


def create_builder(
    config: Config, stored_fingerprint: str | None = None, target: Target | None = None
) -> ChannelDataBuilder:
    sources, splits = open_and_split_sources(config, stored_fingerprint)
    manifest = Manifest.from_sources(sources, splits, config.recipe, target)
    manifest = keep_stored_build(manifest, stored_fingerprint)
    return ChannelDataBuilder(sources, manifest, config.data.cache_dir, target)


def open_and_split_sources(
    config: Config, stored_fingerprint: str | None = None
) -> tuple[list[Source], Splits]:
    """Return the sources and their splits, preserving the splits of `stored_fingerprint`."""
    data = config.data
    if not data.path:
        if data.adjust != Adjustments():
            changes = data.adjust.model_dump(exclude_defaults=True)
            raise InputError(f"data.adjust is {changes}, which needs recordings in data.path")
        sources = create_simulated_sources(data.cohort)
        return sources, split_sources(sources, data.split)
    sources = open_sources(data.path, data.adjust)
    if stored_fingerprint and (
        splits := find_stored_splits(sources, data.split, config.recipe, stored_fingerprint)
    ):
        return sources, splits
    with add_error_context(data.path):
        sources = label_sources(sources)
        return sources, split_sources(sources, data.split)
