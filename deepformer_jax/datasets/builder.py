"""The TFDS builder, which resumes interrupted builds and does not need TensorFlow."""

import functools
import itertools
import logging
import math
import shutil
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds

from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax._utils.temporary_directories import remove_all_directories
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.datasets import example, shards
from deepformer_jax.datasets.manifest import FORMAT_VERSION, Manifest
from deepformer_jax.datasets.permissions import create_private_directory, restrict_build
from deepformer_jax.datasets.sources import Source
from deepformer_jax.datasets.targets import Target, resolve_target

SHARD_FRAMES = 16
"""Frames per shard. An interrupted build loses only its unfinished shards."""

logger = logging.getLogger(__name__)


class ChannelDataBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Raw ultrasound channel data, each frame with its target image."""

    name = "deepformer_channel_data"
    VERSION = tfds.core.Version(FORMAT_VERSION)

    def __init__(
        self,
        sources: Sequence[Source],
        manifest: Manifest,
        data_dir: Any = None,
        target: Target | None = None,
    ) -> None:
        self.manifest, self._target = manifest, resolve_target(manifest.recipe, target)
        self._sources = {
            source.digest: source for source in sources if source.digest in manifest.geometry_of
        }
        self._progress: Progress = ignore_progress
        config = tfds.core.BuilderConfig(name=self.manifest.fingerprint)
        super().__init__(data_dir=data_dir, config=config, file_format="array_record")

    def build(self, progress: Progress = ignore_progress, download_config: Any = None) -> Path:
        """Build the dataset unless it exists, and return its directory."""
        self._progress = progress
        self.download_and_prepare(download_config=download_config)
        return Path(self.data_dir)

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        """Override the TFDS procedure, which discards the finished shards of a failed build."""
        directory, config = Path(self.data_dir), download_config or tfds.download.DownloadConfig()
        restrict_build(directory)
        if config.download_mode == tfds.download.GenerateMode.UPDATE_DATASET_INFO:
            super().download_and_prepare(download_config=config, **options)
            restrict_build(directory)
            return
        overwrite = config.download_mode.overwrite_dataset
        if directory.exists() and not self._staging_directory.exists() and not overwrite:
            return
        create_private_directory(directory.parent)
        lock = filelock.FileLock(directory.parent / "build.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            logger.info("Waiting for another process, which is building %s", directory)
            lock.acquire()
        try:
            restrict_build(directory)
            if overwrite:
                shutil.rmtree(self._staging_directory, ignore_errors=True)
                if directory.exists():  # renamed first, so that a kill leaves no partial dataset
                    shutil.rmtree(
                        directory.rename(directory.with_name(f"incomplete.{uuid.uuid4()}"))
                    )
            if not directory.exists():
                self._write_shards(config)
                self._commit_shards()
            shutil.rmtree(self._staging_directory, ignore_errors=True)
        finally:
            lock.release()

    def _write_shards(self, config: Any) -> None:
        build_directory = self._staging_directory.parent
        for stale_directory in build_directory.glob("incomplete.*"):
            shutil.rmtree(stale_directory)
        create_private_directory(self._staging_directory)
        remove_all_directories(self._staging_directory)
        planned_shards = [
            shard for split in self.manifest.splits for shard in self._plan_shards(split)
        ]
        missing_shards = [shard for shard in planned_shards if not shard.path.exists()]
        frames = [frame for shard in missing_shards for frame in shard.frames]
        required_bytes = sum(self._estimate_example_bytes(frame.digest) for frame in frames)
        free_bytes = shutil.disk_usage(build_directory).free
        if required_bytes > free_bytes:
            raise InputError(
                f"the dataset needs up to {required_bytes / 1e9:.1f} GB, and {build_directory} has "
                f"{free_bytes / 1e9:.1f} GB free; set data.cache_dir to a larger disk"
            )
        logger.info(
            "Building %d examples, up to %.3g GB, in %s",
            len(frames),
            required_bytes / 1e9,
            build_directory,
        )
        if missing_shards and (config.beam_options or config.beam_runner):
            shards.write_shards_on_beam(missing_shards, config.beam_options, config.beam_runner)
            return
        frame_counter = itertools.count(1)
        # In this process the recordings are already open.
        openers = {key: functools.partial(self._get_recording, key) for key in self._sources}
        for shard in missing_shards:
            shards.write_shard(
                shard._replace(openers={key: openers[key] for key in shard.openers}),
                lambda: self._progress(
                    "Building the dataset", next(frame_counter), len(frames), ""
                ),
            )

    def _get_recording(self, recording_digest: str) -> Recording:
        return self._sources[recording_digest].recording

    def _plan_shards(self, split: str) -> list[shards.Shard]:
        frames = self.manifest.splits[split]
        shard_frame_ids = [
            frames[start : start + SHARD_FRAMES] for start in range(0, len(frames), SHARD_FRAMES)
        ]
        paths = self._create_template(split).sharded_filepaths(len(shard_frame_ids))
        return [
            shards.Shard(
                self._staging_directory.absolute() / path.name,
                frame_ids,
                {frame.digest: self._sources[frame.digest].reopen for frame in frame_ids},
                self.manifest.recipe,
                self._target,
                self._sample_type,
            )
            for path, frame_ids in zip(paths, shard_frame_ids, strict=True)
        ]

    def _create_template(self, split: str) -> tfds.core.ShardedFileTemplate:
        return tfds.core.ShardedFileTemplate(
            data_dir=self.data_path,
            dataset_name=self.name,
            split=split,
            filetype_suffix=self.info.file_format.file_suffix,
        )

    def _commit_shards(self) -> None:
        """Add the TFDS metadata to the finished shards, and rename their directory atomically."""

        def describe_split(split: str) -> tfds.core.SplitInfo:
            split_shards = self._plan_shards(split)
            return tfds.core.SplitInfo(
                name=split,
                shard_lengths=[len(shard.frames) for shard in split_shards],
                num_bytes=sum(shard.path.stat().st_size for shard in split_shards),
                filename_template=self._create_template(split),
            )

        self.info.set_splits(tfds.core.SplitDict(list(map(describe_split, self.manifest.splits))))
        self.info.write_to_directory(self._staging_directory)
        restrict_build(Path(self.data_dir))
        self._staging_directory.rename(self.data_dir)

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable]]:
        """Return each shard's example generator, as `ShardBasedBuilder` requires."""
        return {
            split: [
                functools.partial(shards.generate_examples, shard)
                for shard in self._plan_shards(split)
            ]
            for split in self.manifest.splits
        }

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=ChannelDataBuilder.__doc__,
            features=example.create_features(self._sample_type),
            metadata=tfds.core.MetadataDict(self.manifest.model_dump(mode="json")),
        )

    @functools.cached_property
    def _sample_type(self) -> type:
        is_int16 = all(source.recording.dtype == np.int16 for source in self._sources.values())
        return np.int16 if is_int16 else np.float32

    @functools.cache  # noqa: B019
    def _estimate_example_bytes(self, recording_digest: str) -> int:
        """Return the uncompressed size of one example of the recording, in bytes."""
        recording = self._get_recording(recording_digest)
        acquisition = recording.acquisition
        with add_error_context(recording.name):
            pixel_count = math.prod(
                create_default_grid(acquisition, self.manifest.recipe.grid).shape
            )
        value_count = math.prod(acquisition.shape) * (2 if acquisition.is_iq else 1)
        return value_count * np.dtype(self._sample_type).itemsize + 5 * pixel_count

    @property
    def _staging_directory(self) -> Path:
        return Path(self.data_dir).parent / "finished_shards"
