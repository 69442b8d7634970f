"""Zero-padded convolution that keeps the image's size, by the fastest means for the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepformer_jax.core.primitives import materialize

Features = Float[Array, "batch depth line feature"]
Kernel = Float[Array, "size size feature output"]
Output = Float[Array, "batch depth line output"]

TILE, TAPS = 4, 5
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""With infinity, the eight points at which Winograd's polynomials are evaluated."""
POINT_COUNT = len(POINTS) + 1


def convolve(x: Features, kernel: Kernel) -> Output:
    if len(kernel) == 1:
        return x @ kernel[0, 0]
    # cuDNN chooses its own algorithm, and TF32 and bfloat16 are too coarse for Winograd's.
    if len(kernel) == TAPS and x.dtype == jnp.float32:
        return jax.lax.platform_dependent(x, kernel, cpu=convolve_winograd, default=convolve_plain)
    return convolve_plain(x, kernel)


def convolve_plain(x: Features, kernel: Kernel) -> Output:
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve_winograd(x: Features, kernel: Kernel) -> Output:
    """A 5×5 convolution with 64 multiplications for each 4×4 tile, in place of 400.

    A tile and the kernel are polynomials. Their product, 8×8, is found by evaluating both,
    multiplying and interpolating, and the products of neighbouring tiles overlap and add.
    """
    batch, depths, lines, feature_count = x.shape
    rows, columns = -(-depths // TILE), -(-lines // TILE)
    x = jnp.pad(x, ((0, 0), (0, rows * TILE - depths), (0, columns * TILE - lines), (0, 0)))
    tiles = x.reshape(batch, rows, TILE, columns, TILE, feature_count).transpose(2, 4, 1, 3, 0, 5)

    tile_values, kernel_values = _evaluate(tiles), _evaluate(kernel[::-1, ::-1])
    values = tile_values.reshape(POINT_COUNT**2, -1, feature_count) @ kernel_values
    products = values.reshape(1, POINT_COUNT, POINT_COUNT, rows, columns, -1)
    products = _interpolate_and_overlap(products, tile_axis=3)[0]
    products = _interpolate_and_overlap(products, tile_axis=3)

    full = products.reshape(TILE, TILE, rows + 1, columns + 1, batch, -1)
    full = full.transpose(4, 2, 0, 3, 1, 5).reshape(batch, (rows + 1) * TILE, -1, kernel.shape[-1])
    return full[:, TAPS // 2 : TAPS // 2 + depths, TAPS // 2 : TAPS // 2 + lines]


def _evaluate(coefficients: Float[Array, "size size *rest"]) -> Float[Array, "point *rest"]:
    matrix = _create_evaluation_matrix(len(coefficients)).astype(np.float32)
    values = np.kron(matrix, matrix) @ coefficients.reshape(len(coefficients) ** 2, -1)
    return values.reshape(-1, *coefficients.shape[2:])


def _interpolate_and_overlap(values: Array, tile_axis: int) -> Array:
    """Turn axis 1 into coefficients, and add their upper half to the next tile's lower half."""
    inverse = np.linalg.inv(_create_evaluation_matrix(POINT_COUNT)).astype(np.float32)
    products = jnp.einsum("ij,ajk->aik", inverse, values.reshape(len(values), POINT_COUNT, -1))
    halves = jnp.split(products.reshape(values.shape), 2, axis=1)
    lower, upper = (
        jnp.pad(half, [padding if axis == tile_axis else (0, 0) for axis in range(half.ndim)])
        for half, padding in zip(halves, ((0, 1), (1, 0)), strict=True)
    )
    return materialize(lower + upper)


def _create_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    at_infinity = np.eye(coefficient_count)[-1]
    return np.vstack([np.vander(POINTS, coefficient_count, increasing=True), at_infinity])
