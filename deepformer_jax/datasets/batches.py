"""The input pipeline: batches of network inputs and targets from a dataset."""

import mmap
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Float

from deepformer_jax._utils import files
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.display import to_bmode
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.permissions import create_private_directory, restrict_to_owner
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.models.architecture import Architecture, NetworkInput
from deepformer_jax.models.spec import ModelSpec

RESERVED_DISK_BYTES = 5e9
"""Disk space that the frame cache leaves free, for checkpoints and other users."""
ACCELERATOR_THREADS = 8


class Pair(NamedTuple):
    """Features and the target B-mode of a frame, a crop or a batch of crops."""

    features: Any
    bmode: Float[np.ndarray, "*batch depth line"]


def assign_subsamplings(
    frame_count: int, subsamplings: Sequence[Subsampling], max_frame_count: int | None = None
) -> list[tuple[int, Subsampling]]:
    """Pair evenly spaced frame indices with `subsamplings`, round-robin.

    Frames repeat if there are fewer frames than sub-samplings.
    """
    count = min(frame_count, max_frame_count or frame_count)
    frames = np.linspace(0, frame_count - 1, count).round().astype(int).tolist()
    return [
        (frames[index % count], subsamplings[index % len(subsamplings)])
        for index in range(max(count, len(subsamplings)))
    ]


class Pairs:
    """A split's (features, target B-mode) pairs, computed on access."""

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        architecture: Architecture,
        spec: ModelSpec,
        subsamplings: Sequence[Subsampling],
        max_frame_count: int | None = None,
    ) -> None:
        self._dataset, self._split, self._spec = dataset, split, spec
        self._architecture = architecture
        self._assignments = assign_subsamplings(
            len(dataset.splits[split]), subsamplings, max_frame_count
        )
        grids = [dataset.get_plan(split, *assignment).grid for assignment in self._assignments]
        self.smallest_shape = np.min([grid.shape for grid in grids], axis=0)
        self._cache: dict[int, Pair] = {}
        self._tree_structure: Any = None
        self._free_cache_bytes = 0.0
        self._spill_directory: Path | None = None

    def enable_cache(self, memory_bytes: float, spill_directory: Path) -> None:
        """Cache pairs in up to `memory_bytes` of memory, then in `spill_directory`.

        Processes can share `spill_directory`.
        """
        create_private_directory(spill_directory)
        self._free_cache_bytes, self._spill_directory = memory_bytes, spill_directory

    def __len__(self) -> int:
        return len(self._assignments)

    def __getitem__(self, index: int) -> Pair:
        if index in self._cache:
            return self._cache[index]
        paths = self._get_spill_paths(index)
        if paths and paths[-1].exists():
            return self._tree_structure.unflatten(np.load(path, mmap_mode="r") for path in paths)
        pair = self._compute_pair(*self._assignments[index])
        arrays, self._tree_structure = jax.tree.flatten(pair)
        # Access is uniformly random, so eviction would not raise the hit rate.
        if self._free_cache_bytes > 0:
            self._cache[index] = pair
            self._free_cache_bytes -= sum(array.nbytes for array in arrays)
        elif (
            self._spill_directory
            and shutil.disk_usage(self._spill_directory).free > RESERVED_DISK_BYTES
        ):
            for path, array in zip(self._get_spill_paths(index), arrays, strict=True):
                with files.write_atomically(path, remove_abandoned=False) as temporary_path:
                    np.save(temporary_path, array)
                    restrict_to_owner([temporary_path])
        return pair

    def _get_spill_paths(self, index: int) -> list[Path]:
        if not (self._spill_directory and self._tree_structure):
            return []
        return [
            self._spill_directory / f"{index}_{leaf_index}.npy"
            for leaf_index in range(self._tree_structure.num_leaves)
        ]

    def _compute_pair(self, index: int, subsampling: Subsampling) -> Pair:
        pipeline, frame, level = self._dataset.acquire_frame(self._split, index, subsampling)
        target = self._dataset.read_target(self._split, index)
        inputs = NetworkInput(pipeline.plan, pipeline.prepare_frame(frame), level, execute_eagerly)
        return Pair(
            self._architecture.extract_features(self._spec, inputs),
            np.asarray(to_bmode(target, level, self._spec.recipe.dynamic_range_db)),
        )

    def iterate_batches(
        self,
        steps: range,
        batch_size: int,
        batch_indices: range,
        crop: tuple[int, int] | None,
        seed: int,
        upload: Callable[[Pair], Pair] = lambda batch: batch,
    ) -> grain.DatasetIterator[Pair]:
        """Iterate over each step's random crops at `batch_indices`.

        The crops depend only on `seed` and the step. The worker threads also `upload` each batch,
        so that transfers overlap the train step.
        """
        depth_count, line_count = np.minimum(
            self.smallest_shape, crop or self.smallest_shape
        ).tolist()
        period = self._architecture.get_crop_period(self._spec)

        def crop_randomly(pair: Pair, rng: np.random.Generator) -> Pair:
            top = _sample_crop_offset(rng, pair.bmode.shape[0], depth_count, 1)
            left = _sample_crop_offset(rng, pair.bmode.shape[1], line_count, period)
            _prefetch_depths(pair, top, depth_count)
            features = pair.features.crop(
                slice(top, top + depth_count), range(left, left + line_count)
            )
            bmode = pair.bmode[top : top + depth_count, left : left + line_count]
            return Pair(features, bmode)

        crops = (
            grain.MapDataset.source(self).seed(seed).shuffle().repeat().random_map(crop_randomly)
        )

        def create_batch(step: int) -> Pair:
            samples = [crops[step * batch_size + index] for index in batch_indices]
            return upload(jax.tree.map(lambda *leaves: np.stack(leaves), *samples))

        batches = grain.MapDataset.range(steps.start, steps.stop).map(create_batch)
        # On a CPU, the train step needs the other cores.
        thread_count = 1 if jax.default_backend() == "cpu" else ACCELERATOR_THREADS
        read_options = grain.ReadOptions(thread_count, prefetch_buffer_size=thread_count + 3)
        return batches.to_iter_dataset(read_options).__iter__()


def _prefetch_depths(pair: Pair, top: int, depth_count: int) -> None:
    """Prefetch `depth_count` rows from `top` of each memory-mapped, depth-major array."""
    for array in jax.tree.leaves(pair):
        if isinstance(file := array.base, mmap.mmap):
            start, size = (len(file) * count // len(pair.bmode) for count in (top, depth_count))
            file.madvise(
                mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + 2 * mmap.PAGESIZE
            )


def _sample_crop_offset(
    rng: np.random.Generator, axis_length: int, size: int, multiple: int
) -> int:
    """Sample a crop offset beyond both ends and clip it, so that edges are not undersampled."""
    start = np.clip(rng.integers(-(size // 2), axis_length - size // 2 + 1), 0, axis_length - size)
    return int(start - start % multiple)
