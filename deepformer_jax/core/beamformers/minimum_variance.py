"""Minimum variance (Capon) beamforming, with sub-array and depth averaging and diagonal loading.

`minimum_variance_plain` is the definition. `minimum_variance` computes the same image quickly.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex

from deepformer_jax._utils.errors import require_between
from deepformer_jax.core.beamformers import capon_kernel
from deepformer_jax.core.beamformers.traits import declare_traits
from deepformer_jax.core.delays.delayed_channels import DelayedChannels, check_channels
from deepformer_jax.core.primitives import materialize, pad_last_axis
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.core.safe_math import normalize_peak

Image = Complex[Array, "depth line"]
CPU_BLOCK_PIXELS, ACCELERATOR_BLOCK_PIXELS = 48, 2**15


def minimum_variance_plain(
    channels: DelayedChannels, *, subarray_fraction: float = 0.5, loading: float = 0.01
) -> Image:
    """Return wᴴx for each pixel, with w = R⁻¹a / aᴴR⁻¹a. The arguments are `minimum_variance`'s."""
    (channel_count, depth_count, _), half_width = channels.values.shape, channels.depth_half_width
    element = jnp.arange(capon_kernel.compute_max_subarray_length(channel_count, subarray_fraction))
    start = jnp.arange(channel_count)

    def beamform_pixel(
        window: Complex[Array, "near channel"], mask: Bool[Array, " channel"]
    ) -> Array:
        aperture = window[:, jnp.argsort(~mask)]
        length = capon_kernel.compute_subarray_length(mask.sum(), subarray_fraction)
        subarray_count = mask.sum() - length + 1
        is_used = (start < subarray_count)[None, :, None] & (element < length)[None, None]
        subarrays = jnp.where(is_used, aperture[:, start[:, None] + element[None]], 0)

        covariance = jnp.einsum("dsi,dsj->ij", subarrays, subarrays.conj(), precision="highest")
        load = loading * jnp.trace(covariance).real / length + capon_kernel.MIN_LOAD
        steering = (element < length).astype(window.dtype)
        weights = jnp.linalg.solve(covariance + load * jnp.eye(len(element)), steering)
        weights /= weights.sum()
        return jnp.sum(weights.conj() * subarrays[half_width].sum(0)) / jnp.maximum(
            subarray_count, 1
        )

    values, peak = normalize_peak(jnp.moveaxis(channels.values, 0, -1))
    padded = jnp.pad(values, ((half_width, half_width), (0, 0), (0, 0)))
    windows = jnp.stack(
        [padded[near : near + depth_count] for near in range(2 * half_width + 1)], 2
    )
    rows = windows, jnp.moveaxis(channels.mask, 0, -1)
    return peak * jax.lax.map(lambda row: jax.vmap(beamform_pixel)(*row), rows)


def _compute_line_step(recipe: Recipe) -> float:
    """The loading limits how sharply an off-axis echo is nulled."""
    return min(0.6 * recipe.loading**0.5, 1.0)


@declare_traits(output="amplitude", keeps_phase=True, line_step=_compute_line_step)
def minimum_variance(
    channels: DelayedChannels,
    *,
    subarray_fraction: float | None = None,
    loading: float | None = None,
) -> Image:
    """Return the weighted sum that passes an on-axis echo unchanged and minimises all other power.

    Args:
        channels: As a `method` receives them. A pixel's M unmasked channels form its aperture, and
            their apodisation is not used. The covariance is averaged over
            `channels.depth_half_width` depths on either side.
        subarray_fraction: The sub-array length is this fraction of M, rounded down. Default: the
            recipe's.
        loading: This fraction of the covariance's mean diagonal is added to its diagonal.
            Default: the recipe's.
    """
    check_channels(channels)
    if subarray_fraction is None:
        subarray_fraction = channels.subarray_fraction
    loading = channels.loading if loading is None else loading
    require_between("subarray_fraction", subarray_fraction, 1e-6, 1, "apertures")
    require_between("loading", loading, 1e-4, float("inf"), "mean diagonals")
    beamform = functools.partial(_beamform_in_blocks, channels, subarray_fraction, loading)
    return jax.lax.platform_dependent(
        cpu=lambda: beamform(CPU_BLOCK_PIXELS), default=lambda: beamform(ACCELERATOR_BLOCK_PIXELS)
    )


def _beamform_in_blocks(
    channels: DelayedChannels, subarray_fraction: float, loading: float, max_block_size: int
) -> Image:
    channel_count, depth_count, line_count = channels.values.shape
    half_width = channels.depth_half_width
    # The lines are concatenated, with zeros between them for the depth averaging.
    pixel_count = line_count * (depth_count + half_width)
    block_size = min(pixel_count, max_block_size)
    block_count = -(-pixel_count // block_size)

    def concatenate_lines(array: Array, gap: Array, margin: int) -> Array:
        gap = jnp.broadcast_to(gap, (channel_count, line_count, half_width))
        pixels = materialize(jnp.concatenate([array, gap], -1)).reshape(channel_count, -1)
        return pad_last_axis(pixels, margin, margin + block_count * block_size - pixel_count)

    values, peak = normalize_peak(channels.values.mT)
    values = concatenate_lines(values, jnp.zeros((), values.dtype), half_width)
    mask = concatenate_lines(channels.mask.mT, channels.mask.mT[..., -1:], 0)

    @jax.checkpoint
    def beamform_block(start: Array) -> Array:
        near = jax.lax.dynamic_slice_in_dim(values, start, block_size + 2 * half_width, 1)
        block_mask = jax.lax.dynamic_slice_in_dim(mask, start, block_size, 1)
        return capon_kernel.beamform_block(near, block_mask, subarray_fraction, loading)

    pixels = jax.lax.map(beamform_block, block_size * jnp.arange(block_count)).ravel()[:pixel_count]
    return peak * pixels.reshape(line_count, -1)[:, :depth_count].T
