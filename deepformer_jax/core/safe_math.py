"""Arithmetic whose value and gradient stay finite on masked channels and black pixels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

MIN_DENOMINATOR = 1e-18
"""Its inverse square, which a derivative contains, still fits in float32."""


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """`denominator` is real, and the result is zero where it is negligible."""
    is_valid = jnp.abs(denominator) > MIN_DENOMINATOR
    return numerator * jnp.where(is_valid, 1 / jnp.where(is_valid, denominator, 1), 0)


def rsqrt_or_zero(power: Array) -> Array:
    is_valid = power > MIN_DENOMINATOR
    return jnp.where(is_valid, jax.lax.rsqrt(jnp.where(is_valid, power, 1)), 0)


def normalize_peak(values: Array) -> tuple[Array, Array]:
    """Return complex `values` over their peak, and the peak, so that squares cannot overflow."""
    peak = jax.lax.stop_gradient(jnp.maximum(jnp.abs(values.real), jnp.abs(values.imag)).max())
    inverse = 1 / jnp.where(peak > 0, peak, 1)
    return jax.lax.complex(values.real * inverse, values.imag * inverse), peak
