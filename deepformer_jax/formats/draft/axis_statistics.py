"""Guessing what each axis of a bare array is, from its spectra and correlations."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Inexact

from deepformer_jax.formats import common
from deepformer_jax.formats.containers.tree import Array

MIN_SPECTRUM_LENGTH = 16
MIN_BAND_PASS_SCORE = 0.8
MIN_FRAME_CORRELATION = 0.55
MIN_FRAME_PERSISTENCE = 0.7
"""Of the envelope's correlation between distant slices, over that between adjacent ones."""
STACK_BLOCK_ROWS = 128
"""Verasonics rounds each acquisition's length up to a multiple of this."""
MIN_STACK_SIMILARITY = 0.7
MIN_RECIPROCAL_CORRELATION = 0.8


class AxisStatistics(NamedTuple):
    band_pass_score: float
    """From 0, if the spectrum along the axis peaks at zero frequency, to 1 if it vanishes there."""
    distant_correlation: float
    """Between values that are half of the axis apart."""


def read_lines(
    array: Array, axis: int, line_count: int = 512, max_length: int = 2**13
) -> Inexact[np.ndarray, "line index"]:
    """Read about `line_count` lines along `axis`, spread over the other axes, at a peak of 1."""
    index = [slice(0, max_length)] * len(array.shape)
    other_axes = sorted(set(range(len(index))) - {axis}, key=array.shape.__getitem__)
    for rank, other in enumerate(other_axes):
        count = min(array.shape[other], round(line_count ** (1 / (len(other_axes) - rank))))
        step = array.shape[other] // count
        index[other] = slice(step // 2, step * count, step)
        line_count //= count
    values = np.moveaxis(array.read(tuple(index)), axis, -1)
    values = np.nan_to_num(values.astype(np.result_type(values, float)), posinf=0, neginf=0)
    return values.reshape(-1, values.shape[-1]) / (np.abs(values).max() or 1)


def slice_array(array: Array, indices: dict[int, int]) -> Array:
    """Return a lazy view with one index along some axes, which keep a length of 1."""
    slices = {axis: slice(index, index + 1) for axis, index in indices.items()}
    return Array(
        tuple(1 if axis in slices else length for axis, length in enumerate(array.shape)),
        lambda index: array.read(tuple(slices.get(axis, item) for axis, item in enumerate(index))),
    )


def measure_axis(array: Array, axis: int) -> AxisStatistics:
    lines = read_lines(array, axis)
    length, centered = lines.shape[1], lines - lines.mean()
    distant = _correlate(centered[:, : length // 2], centered[:, length - length // 2 :])
    if length < MIN_SPECTRUM_LENGTH:
        return AxisStatistics(0.0, distant)
    power = common.compute_power_spectrum(lines.astype(complex))
    bands = scipy.ndimage.uniform_filter1d(power, max(length // 32, 3), mode="wrap")
    return AxisStatistics(1 - bands[0] / bands.max() if bands.any() else 0.0, distant)


def find_sample_and_channel_axes(
    shape: tuple[int, ...],
    statistics: list[AxisStatistics],
    channel_counts: Collection[int],
    is_complex: bool,
) -> tuple[int, int]:
    """Return the most plausible pair of axes, given the `channel_counts` that the file implies.

    Each term of a score is a rough log-likelihood.
    """

    def score_axes(axes: tuple[int, ...]) -> float:
        sample, channel = axes
        # One point's echo also oscillates across transmits, and baseband IQ has no carrier.
        carrier_weight = (1 if is_complex else 4) * min(shape[sample] / 128, 1) ** 2
        sample_score = carrier_weight * statistics[sample].band_pass_score
        sample_score += 1.5 * math.log(shape[sample])
        count = shape[channel]
        channel_score = 1.5 * (count % 16 == 0) + 2 * math.log(min(count / 32, 1, 256 / count))
        if count in channel_counts:
            channel_score = 6
        # Frames resemble each other at any distance, but samples and channels do not.
        similarity = sum(statistics[axis].distant_correlation for axis in axes)
        # The channel axis is usually stored next to the sample axis.
        order_score = (abs(sample - channel) == 1) + 0.2 * (channel > sample)
        return sample_score + channel_score - 4 * similarity + order_score

    sample, channel = max(itertools.permutations(range(len(shape)), 2), key=score_axes)
    return sample, channel


def measure_repetition(slices: Sequence[Array], sample_axis: int) -> float:
    """Return a score that exceeds 1 if `slices` repeat one transmit, as frames do.

    Another transmit changes the echoes, and a more distant one changes their envelope more.
    """
    start = len(slices) // 4
    traces = np.stack([read_lines(slices[i], sample_axis, 64) for i in (start, start + 1, -1)])
    traces = common.remove_offset(traces[..., traces.shape[-1] // 8 :])  # without the ring-down
    analytic = traces if np.iscomplexobj(traces) else scipy.signal.hilbert(traces)
    first, second, _ = analytic
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    echo_correlation = np.abs(np.vecdot(first, second)).sum() / (norms.sum() or 1)
    first, second, last = (np.abs(values) - np.abs(values).mean() for values in analytic)
    persistence = _correlate(first, last) / (_correlate(first, second) or 1)
    return float(min(echo_correlation / MIN_FRAME_CORRELATION, persistence / MIN_FRAME_PERSISTENCE))


def is_reciprocal(array: Array, transmit_axis: int, channel_axis: int, sample_axis: int) -> bool:
    """Return whether exchanging transmit and channel keeps a trace, as in a full-matrix capture."""
    count = array.shape[channel_axis]
    if array.shape[transmit_axis] != count:
        return False
    pairs = [(count * eighth // 8, count * (eighth + 3) // 8) for eighth in range(5)]
    forward, reverse = (
        np.concatenate(
            [
                read_lines(slice_array(array, dict(zip(axes, pair, strict=True))), sample_axis, 1)
                for pair in pairs
            ]
        )
        for axes in ((transmit_axis, channel_axis), (channel_axis, transmit_axis))
    )
    return _correlate(*map(common.remove_offset, (forward, reverse))) > MIN_RECIPROCAL_CORRELATION


def find_stacked_transmits(array: Array, sample_axis: int) -> tuple[int, int] | None:
    """Return the count and length of the segments along the axis if their envelopes repeat."""
    power = np.abs(common.remove_offset(read_lines(array, sample_axis, 16, 2**19))) ** 2
    if not power.any():
        return None
    row_count, used_count = power.shape[1], int(np.flatnonzero(power.any(axis=0))[-1]) + 1
    envelope = np.sqrt(np.abs(scipy.ndimage.uniform_filter1d(power, STACK_BLOCK_ROWS // 2)))
    for length in range(2 * STACK_BLOCK_ROWS, row_count // 2 + 1):
        count = -(-used_count // length)
        is_aligned = length % STACK_BLOCK_ROWS == 0 or row_count % length == 0
        if not is_aligned or count < 2 or count * length > row_count:
            continue
        segments = np.split(envelope[:, : count * length], count, axis=1)
        variations = (values - values.mean(axis=1, keepdims=True) for values in segments)
        # The first condition rejects a steady decay, whose segments have one shape.
        if _are_similar(segments[0], segments[-1]) and all(
            itertools.starmap(_are_similar, itertools.pairwise(variations))
        ):
            return count, length
    return None


def _are_similar(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two arrays agree in both shape and level."""
    return 2 * np.vdot(first, second) > MIN_STACK_SIMILARITY * np.sum(first**2 + second**2)


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    return float(
        abs(np.vdot(first, second)) / (np.linalg.norm(first) * np.linalg.norm(second) or 1)
    )
