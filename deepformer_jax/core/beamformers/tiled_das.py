"""The image of `delay_and_sum`, from only the channels that are near each pixel's aperture."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.beamformers.das import delay_and_sum
from deepformer_jax.core.beamformers.line_blocks import beamform, interleave_lines
from deepformer_jax.core.delays.aperture_tiles import TILE_CHANNELS, TILE_DEPTHS
from deepformer_jax.core.delays.delayed_channels import delay_block
from deepformer_jax.core.delays.geometry import ApertureTiles, Geometry, Rays, take_along_first_axis
from deepformer_jax.core.execution import Executor, Job
from deepformer_jax.core.primitives import materialize, scale_complex, sum_leading_axis
from deepformer_jax.core.safe_math import divide_or_zero
from deepformer_jax.core.signal.channel_data import ChannelData

TileSums = tuple[Complex[Array, "tile tile_depth"], Float[Array, "tile tile_depth"]]
"""Of the weighted channels, and of their weights."""


def beamform_in_tiles(
    data: ChannelData, geometry: Geometry, executor: Executor
) -> Complex[Array, "depth line"]:
    """Return `beamform(delay_and_sum, ...)`, which it falls back to if the plan has no tiles."""
    groups = geometry.line_groups
    group_tiles = [tiles for tiles in geometry.aperture_tiles if tiles]
    if len(group_tiles) < len(groups) or not data.is_demodulated:
        return beamform(Partial(delay_and_sum), data, geometry, executor)

    def beamform_group(rays: Rays, tiles: ApertureTiles) -> Array:
        function = Partial(_sum_tiles, data, geometry.drop_pixels(), rays, tiles)
        job = Job(function, len(tiles.line), 32 * TILE_CHANNELS * TILE_DEPTHS)
        return _merge_tiles(executor(job), rays, tiles)

    return interleave_lines(list(map(beamform_group, groups, group_tiles)), groups).T


def _sum_tiles(
    data: ChannelData, geometry: Geometry, rays: Rays, tiles: ApertureTiles, indices: Array
) -> TileSums:
    """Each tile is delayed as a short line with few channels."""
    line, band, first_channel = take_along_first_axis(tiles, indices)
    start = jnp.minimum(first_channel, geometry.channel_count - TILE_CHANNELS)
    bands = rays.take_bands(line, band, TILE_DEPTHS)
    tile_rays = dataclasses.replace(bands, first_element=bands.first_element + start[:, None])
    geometry = dataclasses.replace(geometry, channel_count=TILE_CHANNELS)
    channels = delay_block(data, geometry, materialize(tile_rays)).channels
    # A tile that was moved to fit in the aperture overlaps the one before it.
    is_new = materialize(start[None] + jnp.arange(TILE_CHANNELS)[:, None] >= first_channel[None])
    weights = jnp.where(is_new[..., None], channels.weights.mT, 0)
    return sum_leading_axis(scale_complex(channels.values.mT, weights)), sum_leading_axis(weights)


@jax.jit
def _merge_tiles(sums: TileSums, rays: Rays, tiles: ApertureTiles) -> Complex[Array, "line depth"]:
    line_count, depth_count = rays.depth_m.shape
    shape = line_count, -(-depth_count // TILE_DEPTHS), TILE_DEPTHS
    total, weight = (
        jnp.zeros(shape, terms.dtype).at[tiles.line, tiles.band].add(terms) for terms in sums
    )
    return divide_or_zero(total, weight).reshape(line_count, -1)[:, :depth_count]
