"""The delay operator: `compute_taps` turns paths into taps, and `apply_taps` reads samples.

Interpolating the baseband delays an echo's envelope, and a complex weight delays its carrier. The
innermost axis is whatever shares a tap: a batch's frames, or lines (`repeated_lines`). Otherwise
it is depth, and each tap reads its own samples.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, UInt32

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.beamformers.channel_sums import sum_terms
from deepformer_jax.core.delays.paths import Paths
from deepformer_jax.core.primitives import (
    convert_to_index,
    gather_rows,
    gather_samples,
    materialize,
    scale_complex,
    select_larger,
    select_smaller,
    sum_leading_axis,
)
from deepformer_jax.core.signal.channel_data import ChannelData

EDGE_TOLERANCE = 1e-3
"""In samples, so that rounding does not decide whether a trace's first sample is read."""
TAPS_PER_STEP = 4
"""The echoes that a CPU adds in registers before their sum is stored."""

PerTap = Float[Array, "channel transmit line depth"]


class Taps(NamedTuple):
    index: UInt32[Array, "*tap"]
    """Of the earlier of two samples, counted through all traces."""
    fraction: Float[Array, "*tap"]
    """Of the way to the later sample."""
    weight: Complex[Array, "*tap"]


def measure_margin(data: ChannelData, transmit: Paths, receive: Paths) -> PerTap:
    """Return each echo's distance in samples from its trace's ends. Negative if not recorded."""
    transmit_time, receive_time = (
        p.time if p.nominal_time is None else p.nominal_time for p in (transmit, receive)
    )
    is_present = _find_traces(data, transmit, receive) != UNUSED
    last = materialize(jnp.where(is_present, data.sample_count - 1.0, -1.0))
    return compute_margin(transmit_time[None] + receive_time[:, None], last)


def compute_margin(time: Array, last: Array | float) -> Array:
    """Return the distance of `time` from the nearer of the samples 0 and `last`."""
    return select_smaller(time, last - time) + EDGE_TOLERANCE


def compute_taps(
    data: ChannelData, transmit: Paths, receive: Paths, gain: Array, delay: Any = 0.0
) -> Taps:
    """Return (channel, transmit, line, depth) taps. `gain` is zero where nothing was recorded.

    `delay`, in samples, moves the envelope alone.
    """
    time, last = transmit.time[None] + receive.time[:, None] + delay, data.sample_count - 1
    if transmit.nominal_time is not None:  # so `gain` is nominal too: fade out beyond the ends
        gain *= jnp.clip(1 + jnp.minimum(time, last - time), 0, 1)
        time = select_smaller(select_larger(time, 0), last)
    earlier = select_smaller(select_larger(jnp.floor(time), 0), last - 1)
    trace = jnp.maximum(_find_traces(data, transmit, receive), 0).astype(jnp.uint32)
    return Taps(
        materialize(trace * data.sample_count) + convert_to_index(earlier),
        time - earlier,
        scale_complex(transmit.weight[None] * receive.weight[:, None], gain),
    )


def apply_taps(data: ChannelData, taps: Taps) -> Complex[Array, "*tap_and_frame"]:
    """Return each tap's echo. A batch's frames are a new last axis."""
    index, fraction, weight = taps
    if data.frame_shape:
        (size,) = data.frame_shape
        real, imag, later_real, later_imag = (
            gather_rows(data.samples, (2 * index + row) * size, size) for row in range(4)
        )
        earlier, later = jax.lax.complex(real, imag), jax.lax.complex(later_real, later_imag)
        fraction, weight = fraction[..., None], weight[..., None]
    else:
        samples = data.samples.ravel()
        earlier, later = gather_samples(samples[:-1], index), gather_samples(samples[1:], index)
    return weight * (earlier + scale_complex(later - earlier, fraction))


def apply_line_taps(
    data: ChannelData, taps: Taps, first_element: Array, cell_fraction: Array
) -> Complex[Array, "*tap_and_cell"]:
    """`apply_taps` for a row of cells, which read the elements from `first_element` on.

    `cell_fraction` adds up to one sample to each cell's delay, so a tap spans three samples.
    """
    row_size, cell_count = data.samples.shape[-1], cell_fraction.shape[-1]
    start = 2 * row_size * taps.index.astype(jnp.int32) + first_element
    start = materialize(
        jnp.clip(start, 0, data.samples.size - 5 * row_size - cell_count).astype(jnp.uint32)
    )
    rows = [gather_rows(data.samples, start + row * row_size, cell_count) for row in range(6)]
    offset = (taps.fraction - 1)[..., None] + cell_fraction
    real, imag = (
        middle + jnp.abs(offset) * (jnp.where(offset < 0, earlier, later) - middle)
        for earlier, middle, later in (rows[::2], rows[1::2])
    )
    return taps.weight[..., None] * jax.lax.complex(real, imag)


def store_taps(data: ChannelData, taps: Taps) -> Taps:
    """Store what `apply_taps` reads more than once: the index, or all of a batch's taps."""
    return materialize(taps) if data.frame_shape else taps._replace(index=materialize(taps.index))


def read_echoes(data: ChannelData, taps: Taps) -> Complex[Array, "*tap_and_frame"]:
    """Return the stored result of `apply_taps`."""
    return materialize(apply_taps(data, store_taps(data, taps)))


def sum_taps(data: ChannelData, taps: Taps) -> Complex[Array, "line depth *frame"]:
    """Return the sum of the echoes of (channel, transmit, line, depth) `taps`."""
    if data.frame_shape:
        terms = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), materialize(taps))
        return sum_terms(
            lambda tap: apply_taps(data, materialize(tap)), terms, unroll=TAPS_PER_STEP
        )
    return jax.lax.platform_dependent(
        cpu=lambda: sum_leading_axis(sum_leading_axis(read_echoes(data, taps))),
        default=lambda: apply_taps(data, taps).sum(axis=(0, 1)),
    )


def _find_traces(data: ChannelData, transmit: Paths, receive: Paths) -> Array:
    return data.channel_table[transmit.source[None], receive.source[:, None]]
