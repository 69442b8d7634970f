"""The work that is done once a frame: demodulation and fault detection."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Num

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.delays.geometry import STATIC, Geometry
from deepformer_jax.core.execution import Executor, Job
from deepformer_jax.core.signal import faults
from deepformer_jax.core.signal.demodulation import Baseband, Demodulation, demodulate

MAX_BASEBAND_VALUES = 2**25
"""A compounded frame with more is demodulated a transmit at a time, and never held as baseband."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChannelData:
    samples: Num[Array, "transmit channel sample"]
    channel_table: Int[Array, "transmit receiving_element"]
    """The channel of each element of `Geometry.element_order`. `UNUSED` if absent or faulty."""
    element_faults: Int[Array, " receiving_element"]
    is_finite: Bool[Array, " transmit"]
    """Whether none of a transmit's samples is NaN or infinite."""
    is_demodulated: bool = field(metadata=STATIC)


def prepare_channel_data(
    frame: Num[Any, "transmit channel sample"], geometry: Geometry, executor: Executor
) -> ChannelData:
    """Demodulate a sub-sampled frame, and find the channels to leave out."""
    transmit_count, channel_count, sample_count = frame.shape
    baseband_count = geometry.demodulation.count_samples(sample_count)
    is_large = math.prod((transmit_count, channel_count, baseband_count)) > MAX_BASEBAND_VALUES
    if is_deferred := geometry.is_compounded and is_large:
        frame = jax.device_put(frame)
    function = TraceStage(geometry.demodulation, geometry.mask_faulty_channels, is_deferred)
    job = Job(function, transmit_count, channel_count * sample_count // 4, items=frame)
    statistics, iq, is_finite = executor(job)
    table, element_faults = build_channel_table(
        statistics, geometry.element_ranks, jnp.size(geometry.element_order)
    )
    samples = frame if is_deferred else iq
    return ChannelData(samples, table, element_faults, is_finite, not is_deferred)


@jax.tree_util.register_static
@dataclass(frozen=True)
class TraceStage:
    """The work on each trace. It holds no `Geometry`, so that all grids share its program."""

    demodulation: Demodulation
    needs_statistics: bool
    is_deferred: bool

    def __call__(
        self, samples: Array
    ) -> tuple[faults.ChannelStatistics | None, Baseband | None, Array]:
        iq, statistics = demodulate(samples, self.demodulation), None
        if self.needs_statistics:
            statistics = faults.compute_channel_statistics(*jax.lax.stop_gradient((samples, iq)))
        is_finite = jnp.ones(len(samples), bool)
        if jnp.issubdtype(samples.dtype, jnp.inexact):  # a sum of floats is vectorised
            is_finite = jnp.where(jnp.isfinite(samples), 0.0, 1.0).sum(axis=(1, 2)) == 0
        return statistics, None if self.is_deferred else iq, is_finite


@jax.jit(static_argnames="element_count")
def build_channel_table(
    statistics: faults.ChannelStatistics | None, ranks: Array, element_count: int
) -> tuple[Array, Array]:
    """Return `ChannelData.channel_table` and `ChannelData.element_faults`."""
    channel_mask: Bool[Array, "transmit channel"] = ranks != UNUSED
    element_faults = jnp.zeros(element_count, int)
    if statistics is not None:
        channel_mask, element_faults = faults.detect_faults(statistics, ranks, element_count)
    transmit, channel = jnp.indices(ranks.shape, jnp.int32)
    table = jnp.full((len(ranks), element_count), UNUSED, jnp.int32)
    table = table.at[transmit, jnp.where(channel_mask, ranks, element_count)].set(
        channel, mode="drop"
    )
    return table, element_faults
