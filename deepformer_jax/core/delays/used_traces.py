"""Finding the traces that DAS reads. Under a focused transmit, distant channels are never read."""

import numpy as np

from deepformer_jax.acquisition import UNUSED, project_onto_ray
from deepformer_jax.core.delays.geometry import Geometry
from deepformer_jax.core.delays.wavefronts import rank_transmits
from deepformer_jax.core.signal.channel_data import UsedTraces

MIN_HALF_WIDTH_PITCHES = 16
MIN_ELEMENT_TRACES = 4
"""Fault detection needs several traces of every element, even of one that no line uses."""
MAX_USED_FRACTION = 0.8
"""Of all traces. Selecting more takes longer than demodulating the rest."""


def select_used_traces(geometry: Geometry) -> UsedTraces:
    """Return the traces within the apertures of their transmits' lines. `geometry` is NumPy's."""
    if geometry.is_compounded or geometry.line_groups[0].scan_position.shape[1] > 1:
        return None
    x_m, z_m, _ = (values[geometry.element_order] for values in geometry.nominal.elements)
    order, pitch_m = np.asarray(geometry.transmit_order), geometry.pitch_m
    is_used = np.zeros((len(geometry.element_ranks), len(x_m)), bool)
    for rays in geometry.line_groups:
        _, offset_m = project_onto_ray(x_m - rays.origin_x_m, z_m - rays.origin_z_m, rays.angle_rad)
        half_width_m = rays.half_aperture_m.max(axis=1, keepdims=True) + pitch_m
        is_inside = np.abs(offset_m) <= np.maximum(half_width_m, MIN_HALF_WIDTH_PITCHES * pitch_m)
        np.logical_or.at(is_used, order[rank_transmits(geometry, rays)[..., 0]], is_inside)
    ranks = np.asarray(geometry.element_ranks)
    is_used = np.take_along_axis(is_used, ranks, axis=1) & (ranks != UNUSED)
    if np.bincount(ranks[is_used], minlength=len(x_m)).min() < MIN_ELEMENT_TRACES:
        return None
    # Unused traces fill the last row.
    row_count, channel_count = -(-is_used.sum() // is_used.shape[1]), is_used.shape[1]
    traces = np.argsort(~is_used.ravel(), stable=True)[: row_count * channel_count]
    is_worthwhile = traces.size < MAX_USED_FRACTION * is_used.size
    return np.sort(traces).reshape(row_count, -1) if is_worthwhile else None
