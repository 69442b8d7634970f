"""The reported SSIM and PSNR, which are dm-pix's."""

import dm_pix
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

MAX_PSNR_DB = 100.0
"""Identical images score this, since a table cannot hold infinity."""


def compute_similarity(
    bmode: Float[ArrayLike, "depth line"], target: Float[ArrayLike, "depth line"]
) -> tuple[float, float]:
    """SSIM and PSNR, for images on a scale from 0 to 1."""
    ssim, psnr = _compute_similarity(bmode, target)
    return float(ssim), float(psnr)


@jax.jit
def _compute_similarity(bmode: Array, target: Array) -> tuple[Array, Array]:
    a, b = bmode[..., None], target[..., None]
    ssim = dm_pix.ssim(a, b, filter_size=min(11, *bmode.shape))
    return jnp.asarray(ssim), jnp.minimum(dm_pix.psnr(a, b), MAX_PSNR_DB)
