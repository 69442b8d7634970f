"""Features that tell true echoes from clutter: a faint lesion from a cyst, and a point from noise.

Pairs of sub-apertures with a common midpoint see the same speckle. Pairs that are close together
share no clutter with those far apart, so the correlation of the two kinds is the echoes' power.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.primitives import compute_power
from deepformer_jax.models.declutter.features import SUBAPERTURE_COUNT
from deepformer_jax.models.declutter.layers import CELL, pool, smooth, upsample

MIDPOINT_EDGES = (0, 5, 7, 8, 10, 15)
"""Of five groups of pairs, by the sum of their two indices. Each group has its own speckle."""
REGION_CELLS = (1.0, 2.0)
"""The standard deviations over which the correlation is averaged."""


class Coherence(NamedTuple):
    pixels: Float[Array, "batch depth line pixel_feature"]
    cells: Float[Array, "batch row column cell_feature"]


def measure_coherence(
    matrix: Complex[Array, "transmit_sub receive_sub batch depth line"],
    total: Complex[Array, "batch depth line"],
    log_scale: Float[Array, "batch depth line"],
) -> Coherence:
    """`matrix` and its `total` have been multiplied by exp(`log_scale`), to a local power of 1."""
    products = _correlate_near_and_far(matrix)
    cell_products, log_power = pool(products, CELL), pool(-2 * log_scale, CELL)[..., None]
    # Weighting by inverse power keeps bright tissue out of a neighbouring lesion's average.
    weight = jnp.exp(-jnp.clip(log_power - smooth(log_power, 3.0), -3, 2))
    weighted = jnp.concatenate([weight, weight * cell_products], axis=-1)
    averages = (jnp.unstack(smooth(weighted, cells), axis=-1) for cells in REGION_CELLS)
    cells = [
        feature
        for total_weight, correlation, near, far, on_axis in averages
        for feature in (
            3 * correlation * jax.lax.rsqrt(near * far + 1e-4 * total_weight**2) - 1.5,
            3 * on_axis * jax.lax.rsqrt(near * far + 1e-4 * total_weight**2) - 1.5,
            jnp.log(near / total_weight + 0.01),
            jnp.log(far / total_weight + 0.01),
        )
    ]
    log_envelope = (jnp.log(compute_power(total) + 1e-3) / 2 - log_scale)[..., None]
    surroundings = upsample(smooth(pool(log_envelope, CELL), REGION_CELLS[0]), CELL)
    prominence = 2 * jax.nn.relu(log_envelope - surroundings - 0.5)
    return Coherence(
        jnp.concatenate([jnp.tanh(products), prominence], axis=-1),
        jnp.concatenate([cell_products, jnp.stack(cells, axis=-1)], axis=-1),
    )


def _correlate_near_and_far(matrix: Array) -> Float[Array, "batch depth line 4"]:
    """Return the near and far pairs' correlation, their two powers, and their sums' correlation.

    The last rejects echoes from off the axis, whose phase changes with the midpoint.
    """
    transmit, receive = np.indices((SUBAPERTURE_COUNT, SUBAPERTURE_COUNT)).reshape(2, -1)
    distance, group = np.abs(transmit - receive), np.digitize(transmit + receive, MIDPOINT_EDGES)
    is_in_group = np.unique(group)[:, None] == group
    masks = 3 * np.concatenate([is_in_group & (distance <= 1), is_in_group & (distance >= 3)])
    components = (
        (masks.astype(np.float32) @ plane.reshape(SUBAPERTURE_COUNT**2, -1)).reshape(
            2, -1, *plane.shape[2:]
        )
        for plane in (matrix.real, matrix.imag)
    )
    real, imag = (
        jnp.stack([near * far, near**2, far**2, near * far.sum(axis=0)[None]], axis=-1).sum(axis=0)
        for near, far in components
    )
    return real + imag
