"""Dropping transmits and channels. It comes first, so no later stage sees what was not acquired."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jaxtyping import Int
from pydantic import Field

from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import UNUSED, Acquisition, AnyFrame
from deepformer_jax.acquisition.reciprocity import complete_half_matrix


class Subsampling(Settings):
    """Which transmits and channels are kept.

    Args:
        keep_every: One transmit in this many is kept.
        pattern: `regular` keeps scan lines from the leftmost, and a symmetric set of unfocused
            waves. `leftmost` counts both from the leftmost. `random` keeps as many, at random.
        seed: Of the random pattern, which all frames share.
        keep_every_channel: One element in this many receives.
    """

    keep_every: int = Field(1, ge=1)
    pattern: Literal["regular", "leftmost", "random"] = "regular"
    seed: int = Field(0, ge=0)
    keep_every_channel: int = Field(1, ge=1)

    def normalize_for(self, acquisition: Acquisition) -> "Subsampling":
        """Reset the settings without effect on `acquisition`, such as skipping a lone transmit."""
        if self.keep_every == 1 or len(acquisition.transmits) == 1:
            return Subsampling(keep_every_channel=self.keep_every_channel)
        if self.pattern == "random":
            return self
        pattern = "regular" if acquisition.transmits.are_scan_lines else self.pattern
        return self.model_copy(update={"seed": 0, "pattern": pattern})

    def __str__(self) -> str:
        transmits = "all transmits" if self.keep_every == 1 else f"1/{self.keep_every} of transmits"
        suffixes = {"random": f" at random (seed {self.seed})", "leftmost": " from the leftmost"}
        pattern = suffixes.get(self.pattern, "")
        channels = f", 1/{self.keep_every_channel} of channels" * (self.keep_every_channel > 1)
        return transmits + pattern + channels


def subsample(
    full: Acquisition, subsampling: Subsampling
) -> tuple[Acquisition, Callable[[AnyFrame], Any]]:
    """The acquisition with fewer transmits or channels, and a function that cuts frames to it.

    A half-matrix capture is then completed from the traces that are kept.
    """
    transmits = np.unique(_select_transmits(full, subsampling))
    channels, channel_element = _select_channels(full, transmits, subsampling.keep_every_channel)
    acquisition = dataclasses.replace(
        full, transmits=full.transmits[transmits], channel_element=channel_element
    )
    if completed := complete_half_matrix(acquisition):
        acquisition, index = completed
        return acquisition, lambda frame: frame[transmits[index[0]], channels[index]]

    keeps_all_channels = np.array_equal(channel_element, full.channel_element[transmits])

    def subsample_frame(frame: AnyFrame) -> Any:
        if not keeps_all_channels:
            return frame[transmits[:, None], channels]
        return (
            frame if len(transmits) == len(full.transmits) else frame[_convert_to_slice(transmits)]
        )

    return acquisition, subsample_frame


def _convert_to_slice(indices: Int[np.ndarray, " kept"]) -> slice | Int[np.ndarray, " kept"]:
    """Return evenly spaced `indices` as a slice, which gives a view and not a copy."""
    steps = np.unique(np.diff(indices)).tolist()
    return slice(int(indices[0]), int(indices[-1]) + 1, steps[0]) if len(steps) == 1 else indices


def _select_transmits(full: Acquisition, subsampling: Subsampling) -> Int[np.ndarray, "kept zone"]:
    """Transmits count from left to right, whatever order they were fired in."""
    order = full.transmits.arrange_in_zones().T
    regular = order[:: subsampling.keep_every]
    if full.transmits.are_scan_lines and len(regular) < 2 <= len(order):
        raise InputError(
            f"keeping one in {subsampling.keep_every} of {len(order)} scan lines leaves no image"
        )
    if subsampling.pattern == "regular" and not full.transmits.are_scan_lines:
        return order[_select_symmetric_indices(len(order), subsampling.keep_every)]
    if subsampling.pattern != "random":
        return regular
    # RandomState's stream never changes, so a stored model keeps the pattern it was trained for.
    shuffled = np.random.RandomState(subsampling.seed).permutation(len(order))
    return order[np.sort(shuffled[: len(regular)])]


def _select_symmetric_indices(total: int, step: int) -> Int[np.ndarray, " kept"]:
    """Return indices `step` apart that are symmetric about the centre of `range(total)`.

    Where parity rules that out, there is one index fewer, and the central gap may be one wider.
    """
    count = -(-total // step)
    if (total - 1 - (count - 1) * step) % 2 and (total + count) % 2 and count > 1:
        count -= 1
    indices = (total - 1) / 2 + step * (np.arange(count) - (count - 1) / 2)
    return np.where(indices > (total - 1) / 2, np.ceil(indices), np.floor(indices)).astype(int)


def _select_channels(
    full: Acquisition, transmits: Int[np.ndarray, " kept"], keep_every: int
) -> tuple[Int[np.ndarray, "kept channel"], Int[np.ndarray, "kept channel"]]:
    """Each transmit's channels and their elements. The same elements are kept for all."""
    elements = full.channel_element[transmits]
    rank = np.argsort(np.argsort(full.probe.element_x_m))
    kept = (elements != UNUSED) & (rank[elements] % keep_every == 0)
    # Unfocused transmits are compounded, so one channel each is enough, as in a monostatic scan.
    counts = kept.sum(axis=1) if full.transmits.are_scan_lines else np.unique(elements[kept]).size
    if np.min(counts) < 2:
        cause = (
            f"keeping one channel in {keep_every} leaves" if keep_every > 1 else "a transmit has"
        )
        raise InputError(f"{cause} fewer than two channels: {np.min(counts)}")
    channels = np.argsort(~kept, axis=1, stable=True)[:, : kept.sum(axis=1).max()]
    return channels, np.take_along_axis(np.where(kept, elements, UNUSED), channels, axis=1)
