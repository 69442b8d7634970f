"""Registers the dataset with TFDS on import, for `tfds build` and `tfds.data_source`."""

from typing import Any, ClassVar

import tensorflow_datasets as tfds

from deepformer_jax.datasets.builder import ChannelDataBuilder
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.workflows.config import load_config
from deepformer_jax.workflows.dataset_building import open_and_split_sources


class DeepformerChannelData(ChannelDataBuilder):
    """The builder for `config`, a preset or YAML file. Training reuses its output."""

    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name="quick")]

    def __init__(
        self, *, config: str | None = None, data_dir: Any = None, file_format: Any = "array_record"
    ) -> None:
        if tfds.core.FileFormat(file_format) != tfds.core.FileFormat.ARRAY_RECORD:
            raise ValueError(f"file_format is {file_format}; only array_record is supported")
        settings = load_config(config or "quick")
        sources, splits = open_and_split_sources(settings)
        manifest = Manifest.from_sources(sources, splits, settings.recipe)
        super().__init__(sources, manifest, settings.data.cache_dir or data_dir)
