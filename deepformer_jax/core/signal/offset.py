"""Removing an ADC's constant offset from each trace. Leading and trailing zeros are padding."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Num, Real

from deepformer_jax.core.primitives import (
    VECTOR_SIZE,
    compute_power,
    materialize,
    pad_last_axis,
    select_larger,
)

BLOCK_COUNT = 16
MIN_BLOCK_COUNT = 4
MIN_BLOCK_SIZE = 4
SIGNIFICANCE_RANGE = (5.0, 8.0)
"""In standard errors. An IQ offset is kept below the first and removed in full above the second."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def remove_rf_offset(
    rf: Real[Array, "*trace sample"], padding: tuple[int, int] = (0, 0)
) -> Float[Array, "*trace padded_sample"]:
    """Subtract each trace's mean, which a band-pass echo does not contribute to.

    `padding` zeros are added before and after each trace, while it still has the ADC's short type.
    """
    rf = materialize(pad_last_axis(rf, *padding))
    recorded_mask, first_sample, count = _find_recorded_samples(rf)
    rf, first_sample = rf.astype(float), first_sample.astype(float)
    mean = (
        materialize(functools.reduce(jnp.add, _split_last_axis(rf))).sum(axis=-1, keepdims=True)
        / count
    )
    # A constant trace must become exactly zero, despite the mean's rounding error.
    is_first_sample = jnp.abs(mean - first_sample) <= 1e-6 * jnp.abs(first_sample)
    return jnp.where(recorded_mask, rf - jnp.where(is_first_sample, first_sample, mean), 0)


@remove_rf_offset.defjvp
def _differentiate_rf_offset(
    padding: tuple[int, int], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """A perturbed trace has no zeros, so none of its samples is padding."""
    tangent = tangents[0].astype(float)
    tangent -= tangent.mean(axis=-1, keepdims=True)
    return remove_rf_offset(primals[0], padding), pad_last_axis(tangent, *padding)


def remove_iq_offset(iq: Complex[Array, "*trace sample"]) -> Complex[Array, "*trace sample"]:
    """Subtract each trace's offset, if it is significant.

    A baseband echo has a mean of its own, so the mean alone is no evidence. An offset is the same
    in every block of the trace. The result is continuous in `iq`, so noise cannot toggle the
    subtraction between frames, which Doppler processing would see as motion.
    """
    block_size = max(iq.shape[-1] // BLOCK_COUNT, MIN_BLOCK_SIZE)
    block_count = iq.shape[-1] // block_size
    if block_count < MIN_BLOCK_COUNT:
        return iq
    recorded_mask, first_sample, _ = _find_recorded_samples(iq)
    scale = jnp.maximum(jnp.abs(iq.real), jnp.abs(iq.imag)).max(axis=-1, keepdims=True)
    scale = jax.lax.stop_gradient(jnp.where(scale > 1e-30, scale, 1))

    def split_blocks(values: Array) -> Array:
        return values[..., : block_count * block_size].reshape(*iq.shape[:-1], -1, block_size)

    blocks = split_blocks((iq - first_sample) * (1 / scale))
    block_mask = split_blocks(recorded_mask)[..., [0, -1]].all(axis=-1)
    means = blocks.mean(axis=-1)
    variances = compute_power(blocks - means[..., None]).mean(axis=-1) + 1e-12

    # Each block is weighted by its inverse power about the estimate, so the quietest dominate.
    weights = jax.lax.stop_gradient(block_mask / variances)
    for _ in range(3):
        total_weight = weights.sum(axis=-1, keepdims=True) + 1e-6
        estimate = (weights * means).sum(axis=-1, keepdims=True) / total_weight
        weights = jax.lax.stop_gradient(block_mask / (variances + compute_power(means - estimate)))
    offset = first_sample + estimate * scale

    # The best block is left out, because a narrow-band echo can be nearly constant over one.
    precision = weights.sum(axis=-1, keepdims=True) - weights.max(axis=-1, keepdims=True)
    # A block is one observation of a narrow-band echo, and more if its means scatter less.
    used_count = block_mask.sum(axis=-1, keepdims=True)
    scatter = (weights * compute_power(means - estimate)).sum(axis=-1, keepdims=True)
    precision /= jnp.clip(3 * scatter / jnp.maximum(used_count, 1), 2 / block_size, 1)
    low, high = SIGNIFICANCE_RANGE
    fraction = (compute_power(offset * (1 / scale)) * precision - low**2) / (high**2 - low**2)
    fraction = jnp.clip(fraction, 0, 1) * (used_count >= MIN_BLOCK_COUNT)
    return iq - jnp.where(recorded_mask, jax.lax.stop_gradient(fraction) * offset, 0)


def _find_recorded_samples(
    traces: Num[Array, "*trace sample"],
) -> tuple[Bool[Array, "*trace sample"], Num[Array, "*trace 1"], Float[Array, "*trace 1"]]:
    """Return the mask from each trace's first non-zero sample to its last, and that first one."""
    count = traces.shape[-1]
    index = np.arange(count, dtype=np.float32).reshape((1,) * (traces.ndim - 1) + (-1,))
    key_type = np.int16 if traces.dtype == np.int16 and count < 2**15 else np.float32

    def find_largest(keys: np.ndarray) -> Array:
        parts = _split_last_axis(jnp.where(traces != 0, keys.astype(key_type), 0))
        # As floats, because XLA vectorises those reductions on CPU.
        return (
            functools.reduce(select_larger, parts).astype(jnp.float32).max(axis=-1, keepdims=True)
        )

    first, last = count - 1 - find_largest(count - 1 - index), find_largest(index)
    first_sample = jnp.take_along_axis(traces, first.astype(int), axis=-1)
    return (first <= index) & (last >= index), first_sample, jnp.maximum(last - first + 1, 1)


def _split_last_axis(values: Array) -> tuple[Array, ...]:
    """XLA stores a reduction's operand. Combining these parts first makes that operand small."""
    part_count = math.gcd(values.shape[-1], VECTOR_SIZE)
    return jnp.unstack(values.reshape(*values.shape[:-1], part_count, -1), axis=-2)
