"""Acquisitions that repeat a transmit.

With other receive channels, another pulse or the opposite polarity, they merge into one transmit.
An exact repetition is the next frame in time.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from deepformer_jax.acquisition import UNUSED, Acquisition, Recording
from deepformer_jax.acquisition.firing import compute_element_weights, compute_firing_times_s
from deepformer_jax.formats.parts import Indices, group_indices
from deepformer_jax.formats.sequences.pulses import Pulse
from deepformer_jax.formats.sequences.timing import Timeline, find_frame_rate

DRIVE_TOLERANCE = 1e-3
"""Transmits are the same if their relative weights, and delays in periods, are this close."""
START_TOLERANCE = 0.05
"""In periods, for a delay that all elements share. A pulse's peak time is rounded coarsely."""

Identities = np.ndarray
"""For each acquisition, a record of integers: `wave`, `polarity`, `pulse` and `channels`."""


def identify_acquisitions(acquisition: Acquisition, pulses: Sequence[Pulse]) -> Identities:
    weights = compute_element_weights(acquisition)
    polarity = _compute_polarity(weights)
    periods, mask = (
        compute_firing_times_s(acquisition) * acquisition.center_frequency_hz,
        weights != 0,
    )
    start = np.mean(periods, axis=1, where=mask, keepdims=True)
    drives = np.c_[
        weights * polarity[:, None] / np.abs(weights).max() / DRIVE_TOLERANCE,
        mask * (periods - start) / DRIVE_TOLERANCE,
        start / START_TOLERANCE,
    ]
    wave = np.full(len(drives), -1)
    while len(remaining := np.flatnonzero(wave < 0)):
        is_same = np.abs(drives[remaining] - drives[remaining[0]]).max(axis=1) < 1
        wave[remaining[is_same]] = wave[remaining[0]] = remaining[0]
    pulse = _number_keys(pulse.label for pulse in pulses)
    channels = _number_keys(row.tobytes() for row in acquisition.channel_element)
    fields = ["wave", "polarity", "pulse", "channels"]
    return np.rec.fromarrays([wave, polarity, pulse, channels], dtype=[(f, int) for f in fields])


def find_ensemble(identities: Identities) -> Bool[np.ndarray, " acquisition"]:
    """Return which acquisitions repeat a transmit more often than the scan repeats its own.

    These are the bursts of repetitions between the scan's acquisitions, or else the last repeats.
    """
    repetition, counts = _count_repetitions(identities.tolist())
    is_scan = counts == counts.min()
    _, burst_counts = _count_repetitions(
        list(zip(identities.tolist(), np.cumsum(is_scan), strict=True))
    )
    is_burst = ~is_scan & (burst_counts > 1)
    return is_burst if is_burst.any() else repetition >= counts.min()


def _count_repetitions(keys: Sequence[Hashable]) -> tuple[Indices, Indices]:
    """Return how often each key has occurred before, and how often it occurs in all."""
    repetition, counts = np.zeros((2, len(keys)), int)
    for group in group_indices(keys).values():
        repetition[group], counts[group] = np.arange(len(group)), len(group)
    return repetition, counts


def are_inverted_pairs(identities: Identities) -> bool:
    """Return whether each acquisition has a counterpart of the opposite polarity."""
    inverted = identities.copy()
    inverted["polarity"] *= -1
    return set(inverted.tolist()) == set(identities.tolist())


def merge_repeats(
    recording: Recording,
    indices: Indices,
    identities: Identities,
    gains: Float[np.ndarray, " _"],
    timeline: Timeline | None,
) -> Recording:
    """Return the acquisitions at `indices`, with each transmit once in a frame, at polarity +1.

    A trace is the mean of its element's recordings of that transmit, times their `gains`. Every
    acquisition must be repeated equally often.
    """
    stored = recording.acquisition
    groups = np.array(list(group_indices(identities.tolist()).values()))
    table, first = indices[groups.T], groups[:, 0]
    # Without a timeline, there may be a pause between one super-frame and the next.
    prf_hz, frames_per_burst = find_frame_rate(timeline and timeline.select(table[:, 0])) or (
        None,
        len(table) if min(len(table), recording.n_frames) > 1 else None,
    )
    recording = dataclasses.replace(recording, prf_hz=prf_hz, frames_per_burst=frames_per_burst)
    by_wave = list(group_indices(identities["wave"][first].tolist()).values())
    transmits = stored.transmits[table[0, [group[0] for group in by_wave]]]
    if (weights := transmits.element_weights) is not None:
        weights = weights * _compute_polarity(weights)[:, None]
        transmits = dataclasses.replace(transmits, element_weights=weights)
    channel_element, dtype, matrix = stored.channel_element[table[0]], recording.dtype, None
    corrections = ("merging of repeated transmits",) * (len(by_wave) < len(first))
    corrections += ("transmit polarity",) * bool((gains < 0).any())
    if corrections:
        channel_element, matrix = _create_merge_matrix(channel_element, by_wave, gains[first])
        dtype = np.result_type(dtype, np.float32)
    acquisition = dataclasses.replace(stored, transmits=transmits, channel_element=channel_element)
    if matrix is None and table.shape == (1, len(stored.transmits)):
        return dataclasses.replace(recording, acquisition=acquisition)

    def read_frame(index: int) -> np.ndarray:
        stored_index, repetition = divmod(index, len(table))
        frame = _read_last_frame(recording.read_frame, stored_index)[table[repetition]]
        if matrix is None:
            return frame
        return (matrix @ frame.reshape(-1, stored.n_samples)).reshape(acquisition.shape)

    return dataclasses.replace(
        recording,
        acquisition=acquisition,
        n_frames=recording.n_frames * len(table),
        read_frame=read_frame,
        dtype=dtype,
        corrections=recording.corrections + corrections,
    )


@functools.lru_cache(maxsize=1)
def _read_last_frame(read_frame: Callable[[int], np.ndarray], index: int) -> np.ndarray:
    """Cached, so that a super-frame is read once for all of its repetitions."""
    return read_frame(index)


def _create_merge_matrix(
    elements: Int[np.ndarray, "acquisition channel"],
    by_wave: list[Indices],
    gains: Float[np.ndarray, " acquisition"],
) -> tuple[Int[np.ndarray, "transmit merged_channel"], "scipy.sparse.csr_array"]:
    """Return the merged channels' elements, and the matrix from stored traces to merged ones."""
    unions = [np.setdiff1d(elements[group], [UNUSED]) for group in by_wave]
    merged = np.full((len(unions), max(map(len, unions))), UNUSED)
    rows = np.zeros_like(elements)
    for transmit, (group, union) in enumerate(zip(by_wave, unions, strict=True)):
        merged[transmit, : len(union)] = union
        rows[group] = transmit * merged.shape[1] + np.searchsorted(union, elements[group])
    columns = np.flatnonzero(elements != UNUSED)
    rows = rows.ravel()[columns]
    values = (gains[columns // elements.shape[1]] / np.bincount(rows)[rows]).astype(np.float32)
    return merged, scipy.sparse.csr_array((values, (rows, columns)), (merged.size, elements.size))


def _compute_polarity(weights: Float[np.ndarray, "transmit element"]) -> np.ndarray:
    """Return the sign of each transmit's first strong element."""
    is_strong = np.abs(weights) > 0.6 * np.abs(weights).max(axis=1, keepdims=True)
    return np.sign(weights[np.arange(len(weights)), is_strong.argmax(axis=1)])


def _number_keys(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
