"""Running a beamformer over the lines of an image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.beamformers.callables import convert_to_pytree
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.delayed_channels import DelayedChannels, delay_block
from deepformer_jax.core.delays.geometry import Geometry, Rays, take_along_first_axis
from deepformer_jax.core.delays.wavefronts import locate_pixels
from deepformer_jax.core.execution import Executor, Job
from deepformer_jax.core.primitives import materialize
from deepformer_jax.core.signal.channel_data import ChannelData

MIN_LINES = 4
"""Neighbouring lines read the same samples, which a block then loads into the cache once."""
DEFERRED_BLOCK_VALUES = 2**22
"""A block of at least this size amortises demodulating the frame again."""


def beamform(beamformer: Any, data: ChannelData, geometry: Geometry, executor: Executor) -> Array:
    """Return the (depth, line, *frame, ...) result of a function of `DelayedChannels`."""
    stage = Partial(_apply_beamformer, convert_beamformer(beamformer, geometry))
    lines = map_line_groups(
        stage,
        data,
        geometry,
        geometry.line_groups,
        executor,
        values_per_frame=geometry.channel_count,
    )
    return lines.swapaxes(0, 1)


def convert_beamformer(beamformer: Any, geometry: Geometry) -> Any:
    return convert_to_pytree("method", beamformer, lambda: create_uniform_channels(geometry))


def map_line_groups(
    stage: Any,
    data: ChannelData,
    geometry: Geometry,
    groups: Sequence[Rays],
    executor: Executor,
    *,
    precompute: Any = None,
    extra_size: int = 0,
    values_per_frame: int = 0,
    transmit_count: int = 1,
) -> Any:
    """Apply `stage(ChannelData, Geometry, Rays)` to blocks of the lines in `groups`.

    Its results have lines on their first axis. `precompute` takes the same arguments, but of the
    frame it reads only `channel_table`. Its result is the last argument of `stage`. That
    reads `transmit_count` transmits at once, and holds `extra_size` more values for each pixel,
    and `values_per_frame` for each further frame of a batch.
    """
    extra_size += values_per_frame * (math.prod(data.frame_shape) - 1)

    def map_group(rays: Rays) -> Any:
        line_count, depth_count = jnp.shape(rays.depth_m)
        values_per_line = (geometry.channel_count * transmit_count + extra_size) * depth_count
        min_line_count = MIN_LINES if transmit_count > 1 else 1
        if not data.is_demodulated:
            stored_count = (geometry.channel_count + extra_size // 8) * depth_count
            min_line_count = DEFERRED_BLOCK_VALUES // stored_count
        arguments = data, geometry.drop_pixels(), rays
        job = Job(
            Partial(_apply_to_tables if precompute else _apply_stage, stage, *arguments),
            line_count,
            values_per_line,
            min_block_size=min_line_count,
            precompute=precompute and Partial(_compute_tables, precompute, *arguments),
            cache_key=data.channel_table,
        )
        return executor(job)

    return interleave_lines([map_group(rays) for rays in groups], groups)


def interleave_lines(results: list[Any], groups: Sequence[Rays]) -> Any:
    """Merge the `results` of `groups` along their first axis, in the order of the image's lines."""
    return _interleave(results, [rays.line_index for rays in groups]) if groups[1:] else results[0]


@jax.jit
def create_uniform_channels(geometry: Geometry) -> DelayedChannels:
    """Return the first line's pixels, with a full aperture and values of 1."""
    rays = take_along_first_axis(geometry.line_groups[0], slice(1))
    x_m, z_m = (position_m.T for position_m in locate_pixels(rays))
    ones = jnp.ones((geometry.channel_count, *z_m.shape))
    offset_m = (jnp.cumsum(ones, axis=0) - (len(ones) + 1) / 2) * geometry.pitch_m
    settings = geometry.depth_half_width, geometry.subarray_fraction, geometry.loading
    wavelength_m = jnp.asarray(geometry.wavelength_m)
    return DelayedChannels(ones + 0j, ones > 0, ones, offset_m, x_m, z_m, wavelength_m, *settings)


def _apply_stage(
    stage: Any, data: ChannelData, geometry: Geometry, rays: Rays, indices: Array
) -> Any:
    return stage(data, geometry, take_along_first_axis(rays, indices))


def _compute_tables(
    precompute: Any, data: ChannelData, geometry: Geometry, rays: Rays, indices: Array
) -> tuple[Array, Any]:
    return indices, materialize(_apply_stage(precompute, data, geometry, rays, indices))


def _apply_to_tables(
    stage: Any, data: ChannelData, geometry: Geometry, rays: Rays, block: tuple[Array, Any]
) -> Any:
    indices, tables = block
    return stage(data, geometry, take_along_first_axis(rays, indices), tables)


def _apply_beamformer(beamformer: Any, data: ChannelData, geometry: Geometry, rays: Rays) -> Array:
    channels = delay_block(data, geometry, rays).channels

    def beamform_frame(values: Array) -> Array:
        return call_beamformer(beamformer, replace(channels, values=values.mT)).swapaxes(0, 1)

    if not data.frame_shape:
        return beamform_frame(channels.values.mT)
    return jnp.moveaxis(jax.lax.map(beamform_frame, channels.values.mT), 0, 2)


def call_beamformer(beamformer: Any, channels: DelayedChannels) -> Array:
    """Return the image of `channels`. Raise `InputError` unless it starts with (depth, line)."""
    image, expected = beamformer(channels), channels.x_m.shape
    if (actual := getattr(image, "shape", ())[:2]) != expected:
        raise InputError(
            f"method returned shape {actual} for channels of shape {channels.values.shape}; "
            f"expected (depth, line), which is {expected}"
        )
    return image


@jit_with_cache
def _interleave(results: list[Any], line_indices: list[Array]) -> Any:
    order = jnp.argsort(jnp.concatenate(line_indices))
    return jax.tree.map(lambda *groups: jnp.concatenate(groups)[order], *results)
