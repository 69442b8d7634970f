"""The work that is done once a frame: demodulation and fault detection."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Int, Num

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.geometry import STATIC, Geometry
from deepformer_jax.core.execution import Executor, Job
from deepformer_jax.core.signal import faults
from deepformer_jax.core.signal.demodulation import Demodulation, demodulate

MAX_BASEBAND_VALUES = 2**25
"""A compounded frame with more is demodulated a few transmits at a time, and never held whole."""

UsedTraces = Int[np.ndarray, "row channel"] | None
"""Indices into a frame's flattened (transmit, channel) axes. None stands for all, in order."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChannelData:
    """One frame, or a batch of frames that use the same channels."""

    samples: Num[Array, "row channel sample"] | Num[Array, "trace sample 2 frame"]
    """A row is a transmit, unless traces were selected. A batch has I and Q apart, so that each
    sample's frames are contiguous."""
    channel_table: Int[Array, "*tables transmit receiving_element"]
    """The trace of each element of `Geometry.element_order`. `UNUSED` if absent or faulty."""
    element_faults: Int[Array, "*tables element"]
    is_finite: Bool[Array, " _"]
    """All true if no sample is NaN or infinite."""
    sample_count: int = field(metadata=STATIC)
    """Of a trace's baseband."""
    is_demodulated: bool = field(default=True, metadata=STATIC)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.samples.shape[3:]

    def add_frame_axis(self, array: Array) -> Array:
        """Return a per-pixel `array` so that it broadcasts against this data's echoes."""
        return array[..., None] if self.frame_shape else array


def prepare_channel_data(
    frame: Num[Any, "transmit channel sample"],
    geometry: Geometry,
    executor: Executor,
    used_traces: UsedTraces = None,
) -> ChannelData:
    """Demodulate a sub-sampled frame, and find the channels to leave out."""
    transmit_count, channel_count, sample_count = frame.shape
    baseband_count = geometry.demodulation.count_samples(sample_count)
    is_large = math.prod((transmit_count, channel_count, baseband_count)) > MAX_BASEBAND_VALUES
    if is_deferred := geometry.is_compounded and is_large:
        frame = jax.device_put(frame)
    stage = _TraceStage(geometry.demodulation, geometry.mask_faulty_channels, is_deferred)
    job = Job(stage, transmit_count, channel_count * sample_count // 4, items=frame)
    if used_traces is not None:
        traces = frame.reshape(-1, sample_count)
        job = job._replace(item_count=len(used_traces), items=traces, selection=used_traces)
    statistics, iq, is_finite = executor(job)
    is_finite = is_finite if used_traces is None else _check_finite(frame)
    table, element_faults = _build_channel_table(
        statistics, geometry.element_ranks, used_traces, jnp.size(geometry.element_order)
    )
    samples = frame if is_deferred else iq
    return ChannelData(samples, table, element_faults, is_finite, baseband_count, not is_deferred)


def prepare_batch(
    frames: Num[np.ndarray, "frame transmit channel sample"],
    geometry: Geometry,
    executor: Executor,
    used_traces: UsedTraces = None,
) -> ChannelData:
    """`prepare_channel_data` for many frames. The table and the faults start with a frame axis."""
    traces = frames.reshape(len(frames), -1, frames.shape[-1]).swapaxes(0, 1)
    selection = None if used_traces is None else used_traces.ravel()
    trace_count = len(traces if selection is None else selection)
    stage = _TraceStage(geometry.demodulation, geometry.mask_faulty_channels, is_deferred=False)
    job = Job(
        Partial(_prepare_rows, stage),
        trace_count,
        traces[0].size // 2,
        items=traces,
        selection=selection,
    )
    statistics, rows, is_finite = executor(job)
    is_finite = is_finite if used_traces is None else _check_finite(frames)
    build_tables = Partial(_build_frame_tables, statistics, geometry.drop_pixels(), used_traces)
    tables, element_faults = executor(Job(build_tables, len(frames), 128 * trace_count))
    return ChannelData(rows, tables, element_faults, is_finite, rows.shape[1])


def demodulate_transmits(
    data: ChannelData, geometry: Geometry, transmits: Int[Array, " _"]
) -> ChannelData:
    """Return `data` as baseband. If it is not that yet, only `transmits` can then be read."""
    if data.is_demodulated:
        return data
    samples = jax.lax.map(
        lambda index: demodulate(data.samples[index][None], geometry.demodulation)[0], transmits
    )
    table, channel_count = data.channel_table, samples.shape[1]
    rows = jnp.zeros((len(table), 1), table.dtype).at[transmits, 0].set(np.arange(len(transmits)))
    table = jnp.where(table == UNUSED, UNUSED, rows * channel_count + table % channel_count)
    return replace(data, samples=samples, channel_table=table, is_demodulated=True)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _TraceStage:
    """The work on each trace. It holds no `Geometry`, so that all grids share its program."""

    demodulation: Demodulation
    needs_statistics: bool
    is_deferred: bool

    def __call__(self, samples: Array) -> tuple[faults.ChannelStatistics | None, Any, Array]:
        iq, statistics = demodulate(samples, self.demodulation), None
        if self.needs_statistics:
            statistics = faults.compute_channel_statistics(*jax.lax.stop_gradient((samples, iq)))
        return statistics, None if self.is_deferred else iq, _check_finite(samples)


def _check_finite(samples: Any) -> Array:
    """Return whether each entry of the first axis is finite. A host array is not uploaded."""
    axes = tuple(range(1, samples.ndim))
    if jnp.issubdtype(samples.dtype, jnp.integer):
        return jnp.ones(len(samples), bool)
    if isinstance(samples, np.ndarray):
        return jnp.asarray(np.isfinite(samples).all(axes))
    return jnp.sum(~jnp.isfinite(samples), axes, float) == 0  # a sum of floats is vectorised


def _prepare_rows(stage: _TraceStage, traces: Array) -> tuple[Any, Array, Array]:
    statistics, iq, is_finite = stage(traces)
    rows = jnp.stack([iq.real.mT, iq.imag.mT], axis=2)
    return statistics, rows, is_finite


def _build_frame_tables(
    statistics: Any, geometry: Geometry, used_traces: Any, frame_indices: Array
) -> tuple[Array, Array]:
    def build_table(frame: Array) -> tuple[Array, Array]:
        selected = jax.tree.map(lambda array: array[:, frame, None], statistics)
        ranks, element_count = geometry.element_ranks, len(geometry.element_order)
        return _build_channel_table(selected, ranks, used_traces, element_count)

    return jax.vmap(build_table)(frame_indices)


@functools.partial(jit_with_cache, static_argnames=("element_count",))
def _build_channel_table(
    statistics: faults.ChannelStatistics | None, ranks: Array, used_traces: Any, element_count: int
) -> tuple[Array, Array]:
    """Return `ChannelData.channel_table` and `ChannelData.element_faults`."""
    table = jnp.full((len(ranks), element_count), UNUSED, jnp.int32)
    transmit = jnp.indices(ranks.shape, jnp.int32)[0]
    if used_traces is not None:
        transmit, ranks = transmit.ravel()[used_traces], ranks.ravel()[used_traces]
    trace_mask, element_faults = ranks != UNUSED, jnp.zeros(element_count, int)
    if statistics is not None:
        statistics = jax.tree.map(lambda a: a.reshape(ranks.shape + a.shape[2:]), statistics)
        trace_mask, element_faults = faults.detect_faults(statistics, ranks, element_count)
    traces = jnp.arange(ranks.size, dtype=jnp.int32).reshape(ranks.shape)
    ranks = jnp.where(trace_mask, ranks, element_count)
    return table.at[transmit, ranks].set(traces, mode="drop"), element_faults
