"""The entry point `small`: dropout and batch statistics, without QuickNAT's compilation time."""

import flax.linen as nn
import jax.numpy as jnp


class Network(nn.Module):
    @nn.compact
    def __call__(self, channels, train):
        features = nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(jnp.abs(channels)))
        features = nn.Dropout(0.2, deterministic=not train)(features)
        return nn.Dense(1, bias_init=nn.initializers.constant(0.5))(0.1 * features)[..., 0]


NETWORK = Network()
