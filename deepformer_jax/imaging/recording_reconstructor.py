"""Reconstructing all frames of a recording in order, in batches where that is faster."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Complex

from deepformer_jax.acquisition import Recording
from deepformer_jax.core.beamformers.batched_das import delay_and_sum_batch, prepare_batch
from deepformer_jax.core.beamformers.tiled_das import beamform_in_tiles
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.imaging.reconstructor import Image, Reconstructor

MIN_BATCH_FRAMES, MAX_BATCH_FRAMES = 16, 128
"""Fewer frames do not repay computing the matrix, and more gain nothing."""
MAX_BATCH_VALUES = 2**24
"""Of each of a batch's arrays. It bounds the memory."""
BATCH_MULTIPLE = 8
"""So that vectors are full, and recordings of similar length share compiled programs."""


class RecordingReconstructor(Reconstructor):
    """A `Reconstructor` for its recording's own frames, which never change the reference level."""

    _has_fixed_mask = False
    """Whether `_prepare` gives every frame the same channel table."""

    def iterate_images(self) -> Iterator[Image]:
        """Yield the image of each frame. The result is that of calling `self` on it."""
        _ = self.levels  # before another thread starts to read
        batch_size = self.choose_batch_size()
        for frames, frame_count in _read_batches(self._recording, batch_size):
            if batch_size == 1:
                yield self(frames[0])
            else:
                yield from self._form_batch(frames, frame_count)

    def choose_batch_size(self) -> int:
        """Return the frames that `iterate_images` beamforms at once. Only DAS is batched."""
        is_das = self._method.form_image is beamform_in_tiles
        transmit_count, channel_count, sample_count = self._plan.acquisition.shape
        baseband_count = self._plan.geometry.demodulation.count_samples(sample_count)
        value_count = max(
            math.prod(self.acquisition.shape) // 4,  # int16 has a quarter of complex64's bytes
            transmit_count * channel_count * baseband_count,
            math.prod(self.grid.shape),
        )
        limit = min(MAX_BATCH_VALUES // value_count, MAX_BATCH_FRAMES)
        limit, frame_count = limit - limit % BATCH_MULTIPLE, len(self._recording)
        if self._model or self._options.interpolate or not is_das:
            return 1
        if min(limit, frame_count) < MIN_BATCH_FRAMES:
            return 1
        batch_count = math.ceil(frame_count / limit)
        return BATCH_MULTIPLE * math.ceil(frame_count / batch_count / BATCH_MULTIPLE)

    def compress_iq(self, iq: Complex[Array | np.ndarray, "*frame depth line"]) -> Image:
        """Return the `Image` of one or more frames' IQ, at the recording's level."""
        return self._compress_image(iq, self.levels)

    def _form_batch(self, frames: np.ndarray, frame_count: int) -> Iterator[Image]:
        geometry = self._plan.geometry
        subsample, kept = self._plan.subsample_frame, frames
        if subsample(first := frames[0]) is not first:
            kept = np.stack([subsample(frame) for frame in frames])
        batch = prepare_batch(kept, geometry, execute_eagerly)
        tables = np.asarray(batch.channel_tables)[:frame_count]
        template = self._prepare(frames[find_most_common(tables)])
        self._fault_log.report(*jax.device_get((geometry.element_order, template.element_faults)))
        table = np.asarray(template.channel_table)
        iq = delay_and_sum_batch(batch, template, geometry, self._executor)
        del batch
        images = map(Image, *jax.device_get(self.compress_iq(iq)))
        for frame, frame_table, image in zip(frames, tables, images, strict=False):
            # A frame with other faulty channels needs another matrix.
            is_valid = self._has_fixed_mask or np.array_equal(frame_table, table)
            yield image if is_valid else self(frame)


def find_most_common(arrays: np.ndarray | list[np.ndarray]) -> int:
    """Return the index of the first array that occurs most often."""
    keys = [array.tobytes() for array in arrays]
    return keys.index(max(keys, key=keys.count))


def _read_batches(recording: Recording, batch_size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield (frame, transmit, channel, sample) arrays, and the count of frames before padding."""

    def read_batch(start: int) -> tuple[np.ndarray, int]:
        first, frame_count = recording[start], min(batch_size, len(recording) - start)
        recording.acquisition.check_frame(first)
        if len(recording) == 1:
            return first[None], 1
        frames = np.zeros((batch_size, *first.shape), first.dtype)
        frames[0] = first  # a copy, because a reader may reuse its buffer
        for offset in range(1, frame_count):
            frame = recording[start + offset]
            recording.acquisition.check_frame(frame)
            frames = frames.astype(np.result_type(frames, frame), copy=False)
            frames[offset] = frame
        return frames, frame_count

    with ThreadPoolExecutor(1) as reader:  # decompression can take longer than beamforming
        pending = reader.submit(read_batch, 0)
        for next_start in range(batch_size, len(recording) + batch_size, batch_size):
            batch = pending.result()
            if next_start < len(recording):
                pending = reader.submit(read_batch, next_start)
            yield batch
