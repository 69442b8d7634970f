"""Completing a half-matrix capture: swapping a trace's two elements does not change it."""

import dataclasses

import numpy as np
from jaxtyping import Int

from deepformer_jax.acquisition.description import UNUSED, Acquisition
from deepformer_jax.acquisition.firing import compute_element_weights

TraceIndex = tuple[Int[np.ndarray, "transmit channel"], Int[np.ndarray, "transmit channel"]]


def complete_half_matrix(acquisition: Acquisition) -> tuple[Acquisition, TraceIndex] | None:
    """Return the capture with each pair of elements in both directions, and its index in a frame.

    The result is None unless single elements transmit alike, and no pair is in both directions.
    """
    transmits, receivers = acquisition.transmits, acquisition.channel_element
    if transmits.kind != "single-element" or np.ptp(transmits.first_sample_s) > 1e-12:
        return None
    weights = compute_element_weights(acquisition)
    sources = np.abs(weights).argmax(axis=1)
    transmit, channel = np.nonzero(receivers != UNUSED)
    traces = np.full(weights.shape, UNUSED)
    traces[transmit, receivers[transmit, channel]] = transmit * receivers.shape[1] + channel
    direct = traces[:, sources]
    is_reciprocal = (direct.T != UNUSED) & ~np.eye(len(sources), dtype=bool)
    if not is_reciprocal.any() or (direct[is_reciprocal] != UNUSED).any() or np.ptp(weights.sum(1)):
        return None
    traces[:, sources] = np.where(is_reciprocal, direct.T, direct)
    elements = np.flatnonzero((traces != UNUSED).any(axis=0))
    traces = traces[:, elements]
    completed = dataclasses.replace(
        acquisition, channel_element=np.where(traces == UNUSED, UNUSED, elements)
    )
    return completed, np.divmod(np.maximum(traces, 0), receivers.shape[1])
