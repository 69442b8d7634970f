"""Minimum variance (Capon) beamforming, with sub-array and depth averaging and diagonal loading.

`minimum_variance_plain` is the definition. `minimum_variance` runs it on an accelerator, where it
is a few batched library calls, and computes the same image with `capon_kernel` on a CPU.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex

from deepformer_jax._utils.errors import require_between
from deepformer_jax.core.beamformers import capon_kernel
from deepformer_jax.core.beamformers.traits import declare_traits
from deepformer_jax.core.delays.delayed_channels import DelayedChannels, check_channels
from deepformer_jax.core.primitives import compute_power, materialize, pad_last_axis
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.core.safe_math import normalize_peak

Image = Complex[Array, "depth line"]
CPU_BLOCK_PIXELS = 48
MIN_WIDE_CHANNELS = 96
"""With so many, a block has half the pixels, so that its matrices fit the cache."""
MAX_PRODUCT_COUNT = 2**27
"""The channel pairs times the pixels of a block in `minimum_variance_plain`: 1 GiB."""


def minimum_variance_plain(
    channels: DelayedChannels, *, subarray_fraction: float = 0.5, loading: float = 0.01
) -> Image:
    """Return wᴴx for each pixel, with w = R⁻¹a / aᴴR⁻¹a. The arguments are `minimum_variance`'s."""
    channel_count, half_width = len(channels.values), channels.depth_half_width
    size = capon_kernel.compute_max_subarray_length(channel_count, subarray_fraction)
    row, column = np.indices((size, size))
    element, channel = np.indices((size, channel_count))
    values, peak = normalize_peak(channels.values)
    padded = jnp.pad(values, ((0, 0), (half_width, half_width), (0, 0)))

    @jax.checkpoint
    def beamform_pixel(pixel: Array) -> Array:
        depth, line = pixel
        mask = channels.mask[:, depth, line]
        window = jax.lax.dynamic_slice_in_dim(padded[..., line], depth, 2 * half_width + 1, 1)
        aperture = window[jnp.argsort(~mask)]
        length = capon_kernel.compute_subarray_length(mask.sum(), subarray_fraction)
        subarray_count = mask.sum() - length + 1
        steering = jnp.arange(size) < length

        # R[i + lag, i] is the sum over sub-arrays of x[i + lag] · conj(x[i]).
        products = jnp.matmul(aperture, aperture.conj().T, precision="highest")
        lagged = products[np.minimum(channel + element, channel_count - 1).T, channel.T]
        terms = jnp.concatenate([lagged, aperture[:, half_width, None]], axis=1)
        is_in_subarray = (element <= channel) & (channel - element < subarray_count)
        totals = jnp.matmul(is_in_subarray, terms, precision="highest")
        lower = totals[np.minimum(row, column), abs(row - column)]
        covariance = jnp.where(row >= column, lower, lower.conj()) * jnp.outer(steering, steering)
        mean_subarray = totals[:, -1] * steering / jnp.maximum(subarray_count, 1)

        load = loading * jnp.trace(covariance).real / length + capon_kernel.MIN_LOAD
        # The output does not depend on R's scale, but its gradient would overflow at a dark pixel.
        loaded = (covariance + load * jnp.eye(size)) * jax.lax.stop_gradient(1 / load)
        # With R = L Lᴴ, aᴴR⁻¹x is the inner product of L⁻¹a and L⁻¹x.
        factor = jax.lax.linalg.cholesky(loaded, symmetrize_input=False)
        vectors = jnp.stack([steering, mean_subarray], axis=1)
        a, x = jax.lax.linalg.triangular_solve(factor, vectors, left_side=True, lower=True).T
        return jnp.sum(a.conj() * x) / jnp.sum(compute_power(a))

    pixels = jnp.indices(values.shape[1:]).reshape(2, -1).T
    block_size = max(MAX_PRODUCT_COUNT // channel_count**2, 1)
    image = jax.lax.map(beamform_pixel, pixels, batch_size=block_size)
    return peak * image.reshape(values.shape[1:])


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
    settings = {"subarray_fraction": subarray_fraction, "loading": loading}
    return jax.lax.platform_dependent(
        cpu=lambda: _beamform_in_blocks(channels, **settings),
        default=lambda: minimum_variance_plain(channels, **settings),
    )


def _beamform_in_blocks(
    channels: DelayedChannels, subarray_fraction: float, loading: float
) -> Image:
    channel_count, depth_count, line_count = channels.values.shape
    half_width = channels.depth_half_width
    # The lines are concatenated, with zeros between them for the depth averaging.
    pixel_count = line_count * (depth_count + half_width)
    block_size = min(
        pixel_count, CPU_BLOCK_PIXELS // (2 if channel_count >= MIN_WIDE_CHANNELS else 1)
    )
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
