"""Delay and sum of many frames, as one sparse matrix whose entries are computed once.

Frames are the last axis, so each look-up fetches a contiguous vector.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Complex, Float, Int, Num

from deepformer_jax.core.beamformers.das import sum_channels
from deepformer_jax.core.beamformers.line_blocks import interleave_lines
from deepformer_jax.core.delays.delayed_channels import EchoReader, delay_block
from deepformer_jax.core.delays.geometry import Geometry, Rays
from deepformer_jax.core.delays.wavefronts import select_transmits
from deepformer_jax.core.execution import Executor, Job
from deepformer_jax.core.primitives import compute_power, materialize
from deepformer_jax.core.safe_math import divide_or_zero, rsqrt_or_zero
from deepformer_jax.core.signal.channel_data import ChannelData, TraceStage, build_channel_table

CHANNELS_PER_STEP = 3
TILE_LINES, TILE_DEPTHS = 4, 16
"""A tile's samples and sums fit the cache, and its pixels have nearly the same aperture."""


class Taps(NamedTuple):
    """Each channel's entries in each pixel's row of the matrix, padded with zero weights."""

    sample_index: Int[Array, "tile transmit channel pixel"]
    """Of the earlier sample, in the flattened (transmit, channel, sample) baseband."""
    fraction: Float[Array, "tile transmit channel pixel"]
    """Of the way to the next sample."""
    weight: Complex[Array, "tile transmit channel pixel"]


class Batch(NamedTuple):
    baseband: Float[Array, "trace row frame"]
    """The rows are each sample's I, and then its Q."""
    channel_tables: Int[Array, "frame transmit receiving_element"]


def prepare_batch(
    frames: Num[np.ndarray, "frame transmit channel sample"], geometry: Geometry, executor: Executor
) -> Batch:
    """Do the work of `prepare_channel_data`, for a few traces of all `frames` at a time."""
    stage = TraceStage(geometry.demodulation, geometry.mask_faulty_channels, is_deferred=False)
    traces = frames.reshape(len(frames), -1, frames.shape[-1]).swapaxes(0, 1)
    job = Job(Partial(_prepare_traces, stage), len(traces), traces[0].size // 2, items=traces)
    statistics, baseband = executor(job)
    build_tables = Partial(_build_channel_tables, statistics, geometry.drop_pixels())
    return Batch(baseband, executor(Job(build_tables, len(frames), 128 * len(traces))))


def _prepare_traces(stage: TraceStage, traces: Array) -> tuple[Any, Array]:
    statistics, iq, _ = stage(traces)
    assert iq is not None
    rows = jnp.stack([iq.real.mT, iq.imag.mT], axis=2)
    return statistics, rows.reshape(len(traces), -1, traces.shape[1])


def _build_channel_tables(statistics: Any, geometry: Geometry, frame_indices: Array) -> Array:
    ranks, element_count = geometry.element_ranks, len(geometry.element_order)

    def build_table(frame: Array) -> Array:
        selected = jax.tree.map(
            lambda array: array[:, frame].reshape(ranks.shape + array.shape[2:]), statistics
        )
        return build_channel_table(selected, ranks, element_count)[0]

    return jax.vmap(build_table)(frame_indices)


def delay_and_sum_batch(
    batch: Batch, template: ChannelData, geometry: Geometry, executor: Executor
) -> Complex[Array, "frame depth line"]:
    """Return `delay_and_sum` of each frame, with the channel mask of `template`."""
    ramp = _create_ramp(template)

    def beamform_group(rays: Rays) -> Array:
        transmit_count = len(ramp.samples) if geometry.is_compounded else 1 + 3 * rays.is_skipped
        tap_count = transmit_count * geometry.channel_count * TILE_LINES * TILE_DEPTHS
        job = Job(
            Partial(_multiply_taps, batch.baseband),
            math.prod(_count_tiles(rays)),
            tap_count * batch.baseband.shape[-1],
            precompute=Partial(_compute_taps, ramp, geometry.drop_pixels(), rays),
            cache_key=template.channel_table,
        )
        return executor(job)

    return _merge_tiles(list(map(beamform_group, geometry.line_groups)), geometry.line_groups)


def _count_tiles(rays: Rays) -> tuple[int, int]:
    """Tiles are numbered across the image first, because those of one depth share samples."""
    line_count, depth_count = rays.depth_m.shape
    return -(-depth_count // TILE_DEPTHS), -(-line_count // TILE_LINES)


@jax.jit
def _merge_tiles(results: list[Array], groups: tuple[Rays, ...]) -> Array:
    def merge(tiles: Array, rays: Rays) -> Array:
        (line_count, depth_count), (band_count, _) = rays.depth_m.shape, _count_tiles(rays)
        bands = tiles.reshape(band_count, -1, TILE_DEPTHS, tiles.shape[-1]).swapaxes(0, 1)
        return bands.reshape(len(bands), -1, tiles.shape[-1])[:line_count, :depth_count]

    return interleave_lines(list(map(merge, results, groups)), groups).T


@jax.jit
def _create_ramp(data: ChannelData) -> ChannelData:
    """Return `data` with traces that count from 1."""
    ramp = jax.lax.broadcasted_iota(data.samples.real.dtype, data.samples.shape, 2) + 1
    return dataclasses.replace(data, samples=ramp.astype(data.samples.dtype))


def _compute_taps(ramp: ChannelData, geometry: Geometry, rays: Rays, tiles: Array) -> Taps:
    """`EchoReader` interpolates linearly, so reading a ramp returns position × carrier phasor."""
    band, column = jnp.divmod(tiles, _count_tiles(rays)[1])
    lines = column[:, None] * TILE_LINES + jnp.arange(TILE_LINES)[None]
    rays = materialize(rays.take_bands(lines.ravel(), band.repeat(TILE_LINES), TILE_DEPTHS))
    reader = EchoReader(ramp, geometry, rays)
    _, channel_count, sample_count = ramp.samples.shape
    gains = _compute_channel_gains(reader, ramp, geometry, rays)
    padding = [(0, CHANNELS_PER_STEP), (0, 0), (0, 0)]

    def compute_transmit_taps(transmit: tuple[Array, Array]) -> list[Array]:
        index, weight = transmit
        values = materialize(reader.read_at_wavefront(index)[0])
        power = compute_power(values)
        inverse = rsqrt_or_zero(power)
        position, phasor = power * inverse - 1, values * (inverse * gains * weight[None])
        earlier = jnp.clip(jnp.floor(position), 0, sample_count - 2)
        channel = ramp.channel_table[index[None], reader.ranks]
        trace = index[None] * channel_count + jnp.maximum(channel, 0)
        start = trace * sample_count + earlier.astype(jnp.int32)
        return [jnp.pad(array, padding) for array in (start, position - earlier, phasor)]

    arrays = jax.lax.map(compute_transmit_taps, select_transmits(geometry, rays))
    return Taps(*(jnp.moveaxis(a.reshape(*a.shape[:2], len(tiles), -1), 2, 0) for a in arrays))


def _compute_channel_gains(
    reader: EchoReader, data: ChannelData, geometry: Geometry, rays: Rays
) -> Array:
    """Return the apodisation at unit sum, over the fraction of the transmits that a channel has."""
    indices, weights = select_transmits(geometry, rays)
    apodization = delay_block(data, geometry, rays).channels.weights
    gains = divide_or_zero(apodization, sum_channels(apodization)[None]).mT
    if len(indices) == 1:
        return gains

    def add_coverage(total: Array, transmit: tuple[Array, Array]) -> tuple[Array, None]:
        return total + reader.read_at_wavefront(transmit[0])[1] * transmit[1][None], None

    fractions = jnp.abs(weights) / jnp.abs(weights).sum(axis=0, keepdims=True)
    coverage, _ = jax.lax.scan(add_coverage, jnp.zeros_like(gains), (indices, fractions))
    return divide_or_zero(gains, coverage)


def _multiply_taps(baseband: Array, taps: Taps) -> Complex[Array, "tile pixel frame"]:
    samples = baseband.reshape(-1, baseband.shape[-1])

    def multiply_in_turn() -> Array:
        return jax.lax.map(functools.partial(_multiply_tile, samples), taps)

    def multiply_together() -> Array:
        return _read_weighted_echoes(samples, *taps).sum(axis=(1, 2))

    return jax.lax.platform_dependent(cpu=multiply_in_turn, default=multiply_together)


def _multiply_tile(samples: Array, taps: Any) -> Complex[Array, "pixel frame"]:
    """Skip the channels that the tile does not use."""

    def add_transmit(total: Array, taps: Any) -> tuple[Array, None]:
        def add_channels(step: Array, sums: Array) -> Array:
            start = first + step * CHANNELS_PER_STEP
            group = [
                jax.lax.dynamic_slice_in_dim(array, start, CHANNELS_PER_STEP) for array in taps
            ]
            for channel_taps in zip(*materialize(group), strict=True):
                sums += _read_weighted_echoes(samples, *channel_taps)
            return sums

        is_used = (taps.weight != 0).any(axis=1)
        first, used_stop = is_used.argmax(), len(is_used) - is_used[::-1].argmax()
        step_count = -((first - used_stop) // CHANNELS_PER_STEP) * is_used.any()
        return jax.lax.fori_loop(0, step_count, add_channels, total), None

    total = jnp.zeros((taps.weight.shape[-1], samples.shape[1]), taps.weight.dtype)
    return jax.lax.scan(add_transmit, total, taps)[0]


def _read_weighted_echoes(samples: Array, index: Array, fraction: Array, weight: Array) -> Array:
    """Return the taps' interpolated and weighted echoes, with frames on a new last axis."""
    real, imaginary, next_real, next_imaginary = (
        samples.at[2 * index + row].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for row in range(4)
    )
    fraction = fraction[..., None]
    return weight[..., None] * jax.lax.complex(
        real + (next_real - real) * fraction, imaginary + (next_imaginary - imaginary) * fraction
    )
