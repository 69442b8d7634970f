"""Reading a recording's frames in batches."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from deepformer_jax.acquisition import Recording
from deepformer_jax.imaging.pipeline import Pipeline

MIN_FRAME_COUNT = 16
"""A shorter recording does not repay compiling the program for a batch."""
MAX_BATCH_VALUES = 3 * 2**24
"""Of each of a batch's arrays. It bounds the memory."""
BATCH_MULTIPLE = 8
"""So that vectors are full, and recordings of similar length share compiled programs."""


def choose_batch_size(pipeline: Pipeline, frame_count: int) -> int:
    """Return how many of a recording's `frame_count` frames to beamform at once."""
    if pipeline.options.interpolate:
        return 1
    transmit_count, channel_count, sample_count = pipeline.plan.acquisition.shape
    baseband_count = pipeline.plan.geometry.demodulation.count_samples(sample_count)
    value_count = max(
        math.prod(pipeline.acquisition.shape) // 4,  # int16 has a quarter of complex64's bytes
        transmit_count * channel_count * baseband_count,
        math.prod(pipeline.grid.shape) * pipeline.method.values_per_pixel,
        4 * pipeline.plan.geometry.channel_count * pipeline.grid.shape[0],  # a line's arrays
    )
    limit = min(MAX_BATCH_VALUES // value_count, pipeline.method.max_batch_size)
    if limit < BATCH_MULTIPLE or frame_count < MIN_FRAME_COUNT:
        return 1
    # Padding is beamformed too, and computing a batch's taps takes as long as a few frames.
    sizes = range(BATCH_MULTIPLE, limit + 1, BATCH_MULTIPLE if limit > 2 * BATCH_MULTIPLE else 1)
    return min(sizes, key=lambda size: math.ceil(frame_count / size) * (size + BATCH_MULTIPLE / 2))


def find_most_common(arrays: np.ndarray | list[np.ndarray]) -> int:
    """Return the index of the first array that occurs most often."""
    keys = [array.tobytes() for array in arrays]
    return keys.index(max(keys, key=keys.count))


def read_batches(recording: Recording, batch_size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield (frame, transmit, channel, sample) arrays, and the count of frames before padding."""

    def read_batch(start: int) -> tuple[np.ndarray, int]:
        first, frame_count = recording[start], min(batch_size, len(recording) - start)
        recording.acquisition.check_frame(first)
        frames = np.zeros((batch_size, *first.shape), first.dtype.newbyteorder("="))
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
