"""Batch normalisation whose statistics can be frozen during training, without recompiling."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

EPSILON = 1e-5


class BatchNorm(nn.Module):
    """With a `momentum` of 1, training normalises by the running statistics, as inference does."""

    train: bool

    @nn.compact
    def __call__(self, x: Array, momentum: Any) -> Array:
        shape = x.shape[-1:]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if self.train:
            batch_mean = x.mean(axis=(0, 1, 2))
            batch_variance = jnp.maximum((x * x).mean(axis=(0, 1, 2)) - batch_mean**2, 0)
            if not self.is_initializing():
                running_mean.value = momentum * mean + (1 - momentum) * batch_mean
                running_variance.value = momentum * variance + (1 - momentum) * batch_variance
            mean = jnp.where(momentum < 1, batch_mean, mean)
            variance = jnp.where(momentum < 1, batch_variance, variance)
        gain = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(variance + EPSILON)
        offset = self.param("bias", nn.initializers.zeros, shape) - mean * gain
        return x * gain[None, None, None] + offset[None, None, None]
