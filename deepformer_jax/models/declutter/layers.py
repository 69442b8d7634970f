"""Layers on (batch, depth, line, feature) maps. Every kernel is a matrix, as Muon needs."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepformer_jax.core.primitives import add_along_axis

CELL = (8, 4)
"""The depths and lines over which correlations are averaged."""
SMOOTHING_CELLS = (1.5, 5.0)
"""The standard deviations over which a context block averages."""


class Convolution(nn.Module):
    """3 × 3, with zero padding."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # As one matrix product, its gradient is several times faster on a CPU than XLA's own.
        depth_count, line_count = x.shape[1:3]
        x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        x = jnp.concatenate([x[:, :, tap : tap + line_count] for tap in range(3)], axis=-1)
        initializer = nn.initializers.variance_scaling(1 / 3, "fan_in", "normal")
        taps = jnp.split(nn.Dense(3 * self.features, kernel_init=initializer)(x), 3, axis=-1)
        return sum(rows[:, tap : tap + depth_count] for tap, rows in enumerate(taps))  # type: ignore[return-value]


class ResidualBlock(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return x + Convolution(x.shape[-1])(nn.relu(x))


class ContextBlock(nn.Module):
    """A residual block that also sees wide averages, which do not depend on the padding."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, normalized = x.shape[-1], nn.RMSNorm(use_scale=False, epsilon=1.0)(x)
        averages = [smooth(normalized, deviation) for deviation in SMOOTHING_CELLS]
        hidden = Convolution(width)(normalized) + nn.Dense(width)(jnp.concatenate(averages, -1))
        return x + nn.Dense(width)(nn.gelu(hidden))


def smooth(x: Array, deviation: float) -> Array:
    """Return the Gaussian-weighted mean of the cells that exist."""
    for axis in (1, 2):
        index = np.arange(x.shape[axis])
        weights = np.exp(-0.5 * np.minimum(((index[:, None] - index) / deviation) ** 2, 100))
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        x = jnp.moveaxis(jnp.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def pool(x: Array, factors: tuple[int, int], axis: int = 1) -> Array:
    """Return the means of blocks, where `axis` is depth and the next is line."""
    for block_axis, factor in enumerate(factors, axis):
        blocks = x.reshape(*x.shape[:block_axis], -1, factor, *x.shape[block_axis + 1 :])
        x = add_along_axis(blocks, block_axis + 1) * (1 / factor)
    return x


def upsample(x: Array, factors: tuple[int, int], axis: int = 1) -> Array:
    """Interpolate linearly between the centres of the blocks of `pool`."""
    for block_axis, factor in reversed(list(enumerate(factors, axis))):
        x = jnp.moveaxis(x, block_axis, 0)
        previous, following = jnp.concatenate([x[:1], x[:-1]]), jnp.concatenate([x[1:], x[-1:]])
        phases = [
            (1 - abs(offset)) * x + abs(offset) * (previous if offset < 0 else following)
            for offset in ((np.arange(factor) + 0.5) / factor - 0.5).tolist()
        ]
        x = jnp.moveaxis(jnp.stack(phases, 1).reshape(-1, *x.shape[1:]), 0, block_axis)
    return x
