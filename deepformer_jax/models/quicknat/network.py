"""QuickNAT (Roy et al., 2018): a U-shaped network of dense blocks that unpools by indices."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float

from deepformer_jax.models.quicknat.convolution import Features, convolve
from deepformer_jax.models.quicknat.normalization import BatchNorm

LEVEL_COUNT = 4
SMALL_INITIALIZER = nn.initializers.variance_scaling(0.01, "fan_in", "truncated_normal")
"""Batch normalisation undoes a kernel's scale, so a tenth of the usual one lets SGD, at the
paper's learning rate, rotate the kernel a hundred times faster."""
REMAT_THRESHOLD = 2**23
"""From this many pixels times filters, blocks keep only their convolutions' results for the
gradient, and recompute the rest. That halves a step's memory."""
NewFeatures = Float[Array, "batch depth line filter"]


class QuickNAT(nn.Module):
    """Maps features of any size to one value a pixel."""

    filters: int = 64
    dropout: float = 0.2
    precision: str = "float32"
    """Of the convolutions. Weights, statistics and sums stay in float32."""

    @nn.compact
    def __call__(
        self, x: Features, *, train: bool, momentum: Any = 0.9
    ) -> Float[Array, "batch depth line"]:
        """`momentum` is that of batch normalisation's running statistics; 1 freezes them."""
        block_type = (
            _RematerializedBlock if x[..., 0].size * self.filters >= REMAT_THRESHOLD else DenseBlock
        )

        def apply_block(name: str, *inputs: Array) -> Array:
            return block_type(self.filters, self.precision, train, name=name)(inputs, momentum)

        def drop_features(x: Array) -> Array:
            return nn.Dropout(self.dropout, broadcast_dims=(1, 2), deterministic=not train)(x)

        x, skips = x.astype(jnp.float32), []
        for level in range(LEVEL_COUNT):
            skip = drop_features(apply_block(f"encoder_{level}", x))
            x, argmax_mask = max_pool(skip)
            skips.append((skip, argmax_mask))
        x = apply_block("bottleneck", x)
        for level, (skip, argmax_mask) in reversed(list(enumerate(skips))):
            unpooled = unpool(x, argmax_mask)[:, : skip.shape[1], : skip.shape[2]]
            x = drop_features(apply_block(f"decoder_{level}", skip, unpooled))
        # Starting near mid-grey keeps MS-SSIM's terms positive, where they have a gradient.
        output = nn.Dense(
            1,
            kernel_init=SMALL_INITIALIZER,
            bias_init=nn.initializers.constant(0.5),
            name="output",
        )
        return output(x)[..., 0]


class DenseBlock(nn.Module):
    """Three units of batch normalisation, PReLU and convolution. Each sees all before it."""

    filters: int
    precision: str
    train: bool

    @nn.compact
    def __call__(self, inputs: tuple[Array, ...], momentum: Any) -> NewFeatures:
        slope = self.param("slope", nn.initializers.constant(0.25), ())
        feature_maps = list(inputs)
        for unit, size in enumerate((5, 5, 1)):
            # Normalising before concatenating lets XLA share a map's statistics between units.
            normalised = [
                BatchNorm(self.train, name=f"norm_{unit}_{index}")(features, momentum)
                for index, features in enumerate(feature_maps)
            ]
            x = jnp.concatenate([jnp.where(x > 0, x, slope * x) for x in normalised], axis=-1)
            shape = (size, size, x.shape[-1], self.filters)
            kernel = self.param(f"kernel_{unit}", SMALL_INITIALIZER, shape)
            bias = self.param(f"bias_{unit}", nn.initializers.zeros, (self.filters,))
            convolved = convolve(x.astype(self.precision), kernel.astype(self.precision))
            feature_maps.append(checkpoint_name(convolved + bias[None, None, None], "convolved"))
        return feature_maps[-1]


_RematerializedBlock = nn.remat(
    DenseBlock, policy=jax.checkpoint_policies.save_only_these_names("convolved")
)


Pooled = Float[Array, "batch row column feature"]
ArgmaxMask = Bool[Array, "batch row 2 column 2 feature"]


def max_pool(x: Features) -> tuple[Pooled, ArgmaxMask]:
    """The maximum of each 2×2 cell, and where it was. An odd side keeps its last half cell."""
    batch, depths, lines, feature_count = x.shape
    x = jnp.pad(x, ((0, 0), (0, depths % 2), (0, lines % 2), (0, 0)), constant_values=-jnp.inf)
    cells = x.reshape(batch, x.shape[1] // 2, 2, x.shape[2] // 2, 2, feature_count)
    left, right = cells[:, :, :, :, 0], cells[:, :, :, :, 1]
    rows = jnp.where(right > left, right, left)
    top, bottom = rows[:, :, 0], rows[:, :, 1]
    in_row = jnp.stack([bottom <= top, bottom > top], axis=2)[:, :, :, :, None]
    in_column = jnp.stack([right <= left, right > left], axis=4)
    return jnp.where(bottom > top, bottom, top), in_row & in_column


def unpool(x: Pooled, argmax_mask: ArgmaxMask) -> Float[Array, "batch 2*row 2*column feature"]:
    """Puts each value where its cell's maximum was, and zeros elsewhere."""
    batch, rows, columns, feature_count = x.shape
    cells = jnp.where(argmax_mask, x[:, :, None, :, None], 0)
    return cells.reshape(batch, 2 * rows, 2 * columns, feature_count)
