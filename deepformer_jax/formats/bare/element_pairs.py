"""Traces listed by transmitting and receiving element, as in a half-matrix capture."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import UNUSED, check_frame_size
from deepformer_jax.formats.bare.sidecar import Sidecar, resolve_key
from deepformer_jax.formats.containers.tree import Group


class PairTable(NamedTuple):
    """A transmit for each element that fires. A channel without a trace is `UNUSED`."""

    transmit_element: Int[np.ndarray, " transmit"]
    channel_element: Int[np.ndarray, "transmit channel"]
    trace_index: Int[np.ndarray, "transmit channel"]


def create_pair_table(sidecar: Sidecar, pair_count: int, file: Group) -> PairTable:
    """Arrange the traces as a matrix, with a row for each element that fires."""
    transmits, element_count = sidecar.transmits, sidecar.probe.elements
    if transmits.kind != "single-element":
        raise InputError(f"element_pairs needs transmits.kind single-element, not {transmits.kind}")
    if transmits.origin_x_m is not None or transmits.first_element is not None:
        raise InputError("element_pairs excludes transmits.origin_x_m and transmits.first_element")
    transmit, receive = (
        _resolve_elements(sidecar.element_pairs, key, pair_count, element_count, file)
        for key in ("transmit", "receive")
    )
    transmit_element, rows = np.unique(transmit, return_inverse=True)
    check_frame_size((len(transmit_element), element_count, 1))
    if duplicate_count := pair_count - len(np.unique(transmit * element_count + receive)):
        raise InputError(f"element_pairs repeats {duplicate_count} of its {pair_count} pairs")

    matrix = np.full((len(transmit_element), element_count), UNUSED)
    matrix[rows, receive] = np.arange(pair_count)
    is_missing = matrix == UNUSED
    elements = np.argsort(is_missing, axis=1, stable=True)[:, : (~is_missing).sum(axis=1).max()]
    trace_index = np.take_along_axis(matrix, elements, axis=1)
    channel_element = np.where(trace_index == UNUSED, UNUSED, elements)
    return PairTable(transmit_element, channel_element, trace_index)


def _resolve_elements(
    section: Any, key: str, pair_count: int, element_count: int, file: Group
) -> Int[np.ndarray, " pair"]:
    """Return the zero-based element of each pair."""
    numbers = resolve_key(getattr(section, key), f"element_pairs.{key}", pair_count, file)
    first, last = section.first_index, section.first_index + element_count - 1
    if not np.isin(numbers.round(6), np.arange(first, last + 1)).all():
        raise InputError(
            f"element_pairs.{key} runs from {numbers.min():g} to {numbers.max():g}; expected "
            f"integers from {first} to {last}, by element_pairs.first_index and probe.elements"
        )
    return np.rint(numbers).astype(int) - first
