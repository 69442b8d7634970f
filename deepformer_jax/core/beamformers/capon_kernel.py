"""The arithmetic of minimum variance for a block of pixels, arranged for vector units.

Pixels are the last axis of every array, so each step is one element-wise loop. Three facts
take the work to about 70,000 multiply-adds a pixel, for 64 channels and five depths:

1. A Hermitian matrix fits in a real one of the same size, as Re + Im: Re is symmetric
   and Im is antisymmetric. Adding x xᴴ is then a real rank-2 update.
2. The covariance R follows from its first column and the aperture's two ends (`capon_moments`).
3. The output is aᴴR⁻¹x / aᴴR⁻¹a. Eliminating R from [[R, a, x], [aᴴ, 0, 0], [xᴴ, 0, 0]] leaves
   both terms in the corner, with no back-substitution.

The loops have small bodies with separate operands because XLA vectorises only those reliably.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from deepformer_jax.core.beamformers.capon_moments import (
    Mask,
    Packed,
    Planar,
    Values,
    apply_outer_product,
    compute_moments,
    compute_shared_moments,
    flatten_rows,
)
from deepformer_jax.core.primitives import materialize

MIN_LOAD = 1e-30
"""Loading that keeps the covariance of pure zeros invertible."""
PIVOTS_PER_STAGE = 8
"""Pivots eliminated before the matrix is cut down. Each stage is compiled apart."""
MAX_UNSHARED_CHANNELS = 32
"""With so few channels, sharing products between depths does not repay its compilation."""
NARROW_FRACTIONS = (0.8, 0.6, 0.4)
"""Of the largest R, roughly. A block gets the smallest of these that holds its sub-arrays."""
MIN_NARROWED_SIZE = 40
"""A smaller R does not repay compiling the moments for several sizes."""


def compute_max_subarray_length(channel_count: int, fraction: float) -> int:
    return max(1, int(channel_count * fraction + 1e-4))


def compute_subarray_length(
    valid_count: Int[Array, "*pixel"], fraction: float
) -> Int[Array, "*pixel"]:
    return jnp.maximum(1, (valid_count * fraction + 1e-4).astype(jnp.int32))


def beamform_block(
    values: Values, mask: Mask, subarray_fraction: float, loading: float
) -> Complex[Array, " pixel"]:
    """Beamforms consecutive depths. `values` also holds those averaged over, above and below."""
    channel_count, pixel_count = mask.shape
    valid_count = mask.sum(axis=0, dtype=float)
    length = compute_subarray_length(valid_count.astype(int), subarray_fraction)
    subarray_count = valid_count.astype(int) - length + 1
    channel_counts = {
        compute_max_subarray_length(count, subarray_fraction): count
        for count in range(1, channel_count + 1)
    }

    def build_matrix(size: int) -> Array:
        arguments = values, mask, subarray_count, size, channel_counts[size]
        compute_separately, compute_jointly = (
            functools.partial(function, *arguments)
            for function in (compute_moments, compute_shared_moments)
        )
        if channel_counts[size] > MAX_UNSHARED_CHANNELS and values.shape[1] > pixel_count:
            # Each channel is valid in all pixels or in none. XLA vectorises only the sum of floats.
            is_uniform = (mask.sum(axis=1, dtype=float) % pixel_count == 0).all()
            covariance, sums = jax.lax.cond(is_uniform, compute_jointly, compute_separately)
        else:
            covariance, sums = compute_separately()
        row_mask = (jnp.arange(size)[:, None] < length[None]).astype(float)
        return _build_bordered_matrix(covariance, sums, row_mask, loading)

    def reduce_matrix(size: int, *larger_sizes: int) -> Array:
        """A larger matrix is eliminated down to `size`, so all sizes share the later stages."""
        if not larger_sizes:
            return build_matrix(size)
        return jax.lax.cond(
            length.max() <= size,
            lambda: build_matrix(size),
            lambda: _eliminate(reduce_matrix(*larger_sizes), larger_sizes[0] - size),
        )

    sizes = _list_sizes(max(channel_counts))
    corner = _eliminate(reduce_matrix(*sizes), sizes[0])
    output = jax.lax.complex(corner[0, 1] + corner[1, 0], corner[0, 1] - corner[1, 0])
    return output / (2 * corner[0, 0] * jnp.maximum(subarray_count, 1))


def _list_sizes(max_size: int) -> list[int]:
    """Return the sizes of R in ascending order, whole stages apart."""
    fractions = NARROW_FRACTIONS if max_size >= MIN_NARROWED_SIZE else ()
    stage_counts = {round((1 - f) * max_size / PIVOTS_PER_STAGE) for f in (1, *fractions)}
    return sorted(max_size - PIVOTS_PER_STAGE * count for count in stage_counts)


def _build_bordered_matrix(
    covariance: Packed, x: Planar, row_mask: Float[Array, "row pixel"], loading: float
) -> Array:
    """Loads R, blanks the rows beyond each pixel's sub-array, and appends a and x."""
    size = len(row_mask)
    diagonal = covariance[jnp.arange(size), jnp.arange(size)]
    mean_diagonal = jnp.sum(diagonal * row_mask, axis=0) / row_mask.sum(axis=0)
    # The output does not depend on R's scale, but its gradient would overflow at a dark pixel.
    scale = jax.lax.stop_gradient(1 / (jnp.abs(mean_diagonal) + MIN_LOAD))
    load = (loading * mean_diagonal + MIN_LOAD) * scale
    loaded = (
        covariance * (scale[None] * row_mask)[:, None] * row_mask[None]
        + jnp.eye(size)[..., None] * load[None, None]
    )
    columns = jnp.stack([row_mask, (x.real + x.imag) * row_mask], axis=1)
    rows = jnp.pad(jnp.stack([row_mask, (x.real - x.imag) * row_mask]), ((0, 0), (0, 2), (0, 0)))
    return jnp.concatenate([jnp.concatenate([loaded, columns], axis=1), rows])


def _eliminate(matrix: Packed, pivot_count: int) -> Float[Array, "rest rest pixel"]:
    """The Schur complement that is left after the first `pivot_count` rows and columns."""

    def eliminate_pivots(pivots_per_step: int, step: Array, matrix: Array) -> Array:
        """Two pivots in one pass halve the matrix's loads and stores."""
        updates: list[tuple[Array, ...]] = []
        for offset in range(pivots_per_step):
            index = pivots_per_step * step + offset
            plus, minus = matrix[:, index], matrix[index]
            for real, imag, last_plus, last_minus in updates:
                plus -= real * last_minus[index][None] + imag * last_plus[index][None]
                minus -= real[index][None] * last_minus + imag[index][None] * last_plus
            plus, minus = materialize((plus, minus))
            scale = materialize(0.5 / plus[index][None])
            updates.append(
                materialize(((plus + minus) * scale, (plus - minus) * scale, plus, minus))
            )
        for update in updates:
            matrix = apply_outer_product(jnp.subtract, matrix, update)
        return matrix

    for eliminated_count in range(0, pivot_count, PIVOTS_PER_STAGE):
        count = min(PIVOTS_PER_STAGE, pivot_count - eliminated_count)
        pivots_per_step = 2 - count % 2
        step = functools.partial(eliminate_pivots, pivots_per_step)
        matrix = jax.lax.fori_loop(0, count // pivots_per_step, step, matrix)
        remainder = flatten_rows(matrix)[count:, count * matrix.shape[-1] :]
        matrix = materialize(remainder).reshape(matrix[count:, count:].shape)
    return matrix
