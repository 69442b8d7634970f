"""The covariance R of a block of pixels' sub-arrays, for `capon_kernel`.

One step down a diagonal of R, one sub-array enters the sum and one leaves. So R follows from its
first column and the aperture's two ends.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from deepformer_jax.core.primitives import VECTOR_SIZE, gather_samples, materialize

Packed = Float[Array, "row row pixel"]
"""A Hermitian matrix as Re + Im. Re is symmetric, and Im is antisymmetric."""
Values = Complex[Array, "channel pixel_and_margin"]
Mask = Bool[Array, "channel #pixel"]


class Planar(NamedTuple):
    """Complex numbers as two real arrays."""

    real: Array
    imag: Array


def compute_moments(
    values: Values, mask: Mask, subarray_count: Int[Array, " pixel"], size: int, channel_count: int
) -> tuple[Packed, Planar]:
    """Return R with `size` rows, and the sum of the sub-arrays at each pixel's own depth.

    No pixel has more than `channel_count` valid channels.
    """
    pixel_count = len(subarray_count)
    window_size = values.shape[1] - pixel_count + 1
    order = jnp.broadcast_to(_order_valid_first(mask)[:channel_count], (channel_count, pixel_count))
    aperture = _gather_windows(values, order, window_size)
    # Row i holds the elements that enter and leave on the step from row i − 1. Row 0 has none.
    previous = jnp.arange(-1, size - 1)[:, None]
    entering = jnp.clip(previous + subarray_count[None], 0, channel_count - 1)
    tail_channel = gather_samples(order, entering * pixel_count + jnp.arange(pixel_count)[None])
    tail, head = (
        Planar(*(jnp.where(previous[None] >= 0, array, 0) for array in arrays))
        for arrays in (
            _gather_windows(values, tail_channel, window_size),
            [jnp.concatenate([array[:, :1], array[:, : size - 1]], axis=1) for array in aperture],
        )
    )
    column, first_sum = _compute_first_column(aperture, subarray_count, size)
    sums = (
        first[None] + _accumulate((new - old)[window_size // 2])
        for first, new, old in zip(first_sum, tail, head, strict=True)
    )
    return _follow_diagonals(column, _sum_outer_products(tail, head)), Planar(*sums)


def compute_shared_moments(
    values: Values, mask: Mask, subarray_count: Int[Array, " pixel"], size: int, channel_count: int
) -> tuple[Packed, Planar]:
    """`compute_moments` for pixels with one aperture, which can share each depth's products."""
    pixel_count, margin = mask.shape[1], values.shape[1] - mask.shape[1]
    values = jnp.pad(values, ((0, 0), (0, -values.shape[1] % VECTOR_SIZE)))
    products, sums = compute_moments(
        values,
        mask[:, :1],
        jnp.broadcast_to(subarray_count[:1], values.shape[1:]),
        size,
        channel_count,
    )
    first, *rest = (products[..., near : near + pixel_count] for near in range(margin + 1))
    return sum(rest, first), Planar(*(array[:, margin // 2 :][:, :pixel_count] for array in sums))


def apply_outer_product(
    operation: Callable[[Array, Array], Array], matrix: Packed, factors: tuple[Array, ...]
) -> Packed:
    """Add or subtract x yᴴ. `factors` are Re and Im of x, and their sum and difference for y.

    The terms are applied in turn, so that each is a fused multiply-add.
    """
    real, imag, plus, minus = factors
    return operation(operation(matrix, real[:, None] * minus[None]), imag[:, None] * plus[None])


def flatten_rows(matrix: Packed) -> Float[Array, "row row_and_pixel"]:
    """LLVM unrolls a copy of one entry's pixels into scalar moves, but vectorises a whole row's."""
    return materialize(materialize(matrix).reshape(len(matrix), -1))


def _accumulate(terms: Float[Array, "term pixel"]) -> Float[Array, "term pixel"]:
    """As a matrix product, which is several times faster than XLA's cumulative sum."""
    return jnp.matmul(np.tri(len(terms), dtype=np.float32), terms, precision="highest")


def _order_valid_first(mask: Mask) -> Int[Array, "channel #pixel"]:
    channel_count, pixel_count = mask.shape
    rank = jnp.where(mask, _accumulate(mask * 1.0).astype(jnp.int32) - 1, channel_count)
    order = jnp.zeros(mask.shape, jnp.int32)
    return order.at[rank, jnp.arange(pixel_count)[None]].set(
        jnp.arange(channel_count, dtype=jnp.int32)[:, None], mode="drop"
    )


def _gather_windows(values: Values, channel: Int[Array, "slot pixel"], window_size: int) -> Planar:
    """(near, slot, pixel): each pixel's chosen channels, at each depth near it."""
    first_index = channel * values.shape[1] + jnp.arange(channel.shape[1])[None]
    index = jnp.arange(window_size)[:, None, None] + first_index[None]
    index, real, imag = materialize((index.astype(jnp.uint32), values.real, values.imag))
    return Planar(gather_samples(real, index), gather_samples(imag, index))


def _compute_first_column(
    aperture: Planar, subarray_count: Array, size: int
) -> tuple[Planar, Planar]:
    """R[:, 0], and the sum of the sub-arrays' first elements at the pixel's own depth."""
    window_size, slot_count, pixel_count = aperture.real.shape
    start = jnp.arange(slot_count - size + 1)
    counts = start[:, None, None] < subarray_count[None, None]
    first = Planar(
        *(jnp.where(counts, array[:, : len(start)].swapaxes(0, 1), 0) for array in aperture)
    )

    def add_subarray(column: Planar, step: tuple[Array, Planar]) -> tuple[Planar, None]:
        start, first = step
        x = Planar(*(jax.lax.dynamic_slice_in_dim(array, start, size, 1) for array in aperture))
        real = column.real + x.real * first.real[:, None] + x.imag * first.imag[:, None]
        imag = column.imag + x.imag * first.real[:, None] - x.real * first.imag[:, None]
        return Planar(real, imag), None

    zeros = jnp.zeros((window_size, size, pixel_count))
    column, _ = jax.lax.scan(add_subarray, Planar(zeros, zeros), (start, first), unroll=3)
    return (
        Planar(*(array.sum(axis=0) for array in column)),
        Planar(*(array[:, window_size // 2].sum(axis=0) for array in first)),
    )


def _sum_outer_products(tail: Planar, head: Planar) -> Packed:
    """The sum over depths of tail tailᴴ − head headᴴ."""

    def split_factors(x: Planar) -> tuple[Array, ...]:
        return x.real, x.imag, x.real + x.imag, x.real - x.imag

    def add_depth(total: Packed, step: tuple[tuple[Array, ...], ...]) -> tuple[Packed, None]:
        total = apply_outer_product(jnp.add, total, step[0])
        return apply_outer_product(jnp.subtract, total, step[1]), None

    _, size, pixel_count = tail.real.shape
    zeros = jnp.zeros((size, size, pixel_count))
    return jax.lax.scan(add_depth, zeros, (split_factors(tail), split_factors(head)))[0]


def _follow_diagonals(column: Planar, steps: Packed) -> Packed:
    """Replace `steps` with their cumulative sums along each diagonal, from the first `column`."""
    size, _, pixel_count = steps.shape

    def replace_row(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        sums, matrix = state
        start, length = (size - 1 - row) * pixel_count, size * pixel_count
        values = jax.lax.dynamic_slice_in_dim(sums, start, length) + matrix[row]
        sums = jax.lax.dynamic_update_slice_in_dim(sums, values, start, 0)
        values = jax.lax.dynamic_slice_in_dim(materialize(sums), start, length)
        return sums, jax.lax.dynamic_update_index_in_dim(matrix, values, row, 0)

    sums = jnp.concatenate([(column.real + column.imag)[:0:-1], column.real - column.imag])
    state = sums.ravel(), flatten_rows(steps)
    return jax.lax.fori_loop(0, size, replace_row, state)[1].reshape(steps.shape)
