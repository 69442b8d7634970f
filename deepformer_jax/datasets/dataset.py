"""Read access to a built dataset, shared by training and evaluation."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tensorflow_datasets as tfds

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Frame
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.datasets import example
from deepformer_jax.datasets.identity import hash_samples
from deepformer_jax.datasets.manifest import FORMAT_VERSION, Manifest
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import Envelope
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import Pipeline, create_pipeline
from deepformer_jax.imaging.reference_level import measure_recording


class AcquiredFrame(NamedTuple):
    """A frame, with the pipeline that sub-samples it and its reference level."""

    pipeline: Pipeline
    frame: Frame
    reference_level: float


class Dataset:
    """A built dataset in `directory`, indexed by split and frame."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        builder = tfds.builder_from_directory(directory)
        if str(builder.version) != FORMAT_VERSION:
            raise InputError(
                f"{directory}: dataset format is {builder.version}; expected {FORMAT_VERSION}"
            )
        self.manifest = Manifest.model_validate(dict(builder.info.metadata))
        self.splits = self.manifest.splits
        self._records = {split: builder.as_data_source(split) for split in self.splits}
        self._indices_by_recording = collections.defaultdict[tuple[str, str], list[int]](list)
        for split, frames in self.splits.items():
            for index, frame in enumerate(frames):
                self._indices_by_recording[split, frame.digest].append(index)
        self._reference_levels: dict[tuple[str, str, Subsampling], float] = {}
        self._pipelines: dict[tuple[str, Subsampling], Pipeline] = {}
        self.read_example = functools.lru_cache(maxsize=2)(self._decode_example)

    def _decode_example(self, split: str, index: int) -> example.Example:
        try:
            return example.decode_example(self._records[split][index])
        except (RuntimeError, IndexError) as error:  # ArrayRecord verifies checksums
            raise InputError(
                f"{self.directory}: the dataset is corrupt; delete the directory to rebuild it"
            ) from error

    def add_samples_digests(self, frames: Sequence[FrameId]) -> list[FrameId]:
        """Return `frames` with each missing `samples_digest` computed from this dataset."""
        if self.manifest.simulated:
            return list(frames)
        locations = {
            (frame.digest, frame.frame): (split, index)
            for split, split_frames in self.splits.items()
            for index, frame in enumerate(split_frames)
        }

        def add_digest(frame: FrameId) -> FrameId:
            if frame.samples_digest or not (location := locations.get((frame.digest, frame.frame))):
                return frame
            samples_digest = hash_samples(self.read_example(*location).raw)
            return frame.model_copy(update={"samples_digest": samples_digest})

        return [add_digest(frame) for frame in frames]

    def read_target(self, split: str, index: int) -> Envelope:
        return self.read_example(split, index).target

    def get_pipeline(self, split: str, index: int, subsampling: Subsampling) -> Pipeline:
        """Return the pipeline of DAS, on the frame's stored grid."""
        key = self.manifest.geometry_of[self.splits[split][index].digest], subsampling
        if key not in self._pipelines:
            _, acquisition, grid, _ = self.read_example(split, index)
            options = Options(recipe=self.manifest.recipe)
            self._pipelines[key] = create_pipeline(acquisition, options, subsampling, grid)
        return self._pipelines[key]

    def get_plan(self, split: str, index: int, subsampling: Subsampling) -> Plan:
        return self.get_pipeline(split, index, subsampling).plan

    def list_plans(self, split: str, subsampling: Subsampling) -> list[Plan]:
        """Return one plan for each distinct acquisition in `split`."""
        indices = range(len(self.splits[split]))
        return list(dict.fromkeys(self.get_plan(split, index, subsampling) for index in indices))

    def acquire_frame(self, split: str, index: int, subsampling: Subsampling) -> AcquiredFrame:
        """Return frame `index` of `split`, at the level of its recording's frames in `split`."""
        pipeline = self.get_pipeline(split, index, subsampling)
        digest = self.splits[split][index].digest
        if (key := (split, digest, subsampling)) not in self._reference_levels:
            indices = self._indices_by_recording[split, digest]
            levels, _ = measure_recording(
                len(indices),
                lambda rank: self.read_example(split, indices[rank]).raw,
                lambda frame: pipeline.measure_levels(pipeline.prepare_frame(frame)),
            )
            # All-zero frames have a peak of 0, and are black at any reference level.
            self._reference_levels[key] = levels.reference or 1.0
        frame = self.read_example(split, index).raw
        return AcquiredFrame(pipeline, frame, self._reference_levels[key])
