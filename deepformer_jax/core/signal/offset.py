"""Removing an ADC's constant offset from each trace.

A constant run at either end of a trace is not recorded signal: it is padding, or the output of a
blanked or saturated receiver. It becomes zero, and does not contribute to the offset.
"""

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

RING_DOWN_FRACTION = 1 / 8
"""The start of a trace, in which the transmit pulse may saturate or reach even a dead element."""
MIN_RUN_LENGTH = 4
"""A shorter run of a value other than zero is common in quantised echoes."""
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
    ring_down = rf[..., : math.ceil(RING_DOWN_FRACTION * rf.shape[-1])]
    rf = materialize(pad_last_axis(rf, *padding))
    first, last = _find_recorded_range(rf, padding)
    # A clipped ring-down has a mean of its own.
    stop = padding[0] + ring_down.shape[-1]
    is_excluded = _detect_clipping(ring_down) & (first < stop) & (last > 2 * stop)
    start = materialize(jnp.where(is_excluded, stop, first))
    rf, index = rf.astype(float), _create_index(rf)
    terms = _split_last_axis(jnp.where((start <= index) & (index <= last), rf, 0))
    total = materialize(functools.reduce(jnp.add, terms)).sum(axis=-1, keepdims=True)
    mean = materialize(total / jnp.maximum(last - start + 1, 1))
    return jnp.where((first <= index) & (index <= last), rf - mean, 0)


@remove_rf_offset.defjvp
def _differentiate_rf_offset(
    padding: tuple[int, int], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """A perturbed trace has no constant run, so all of its samples are recorded."""
    tangent = tangents[0].astype(float)
    tangent -= tangent.mean(axis=-1, keepdims=True)
    return remove_rf_offset(primals[0], padding), pad_last_axis(tangent, *padding)


def remove_iq_offset(iq: Complex[Array, "*trace sample"]) -> Complex[Array, "*trace sample"]:
    """Subtract each trace's offset, if it is significant.

    A baseband echo has a mean of its own, so the mean alone is no evidence. An offset is the same
    in every block of the trace. The result is continuous in `iq`, so noise cannot toggle the
    subtraction between frames, which Doppler processing would see as motion.
    """
    first, last = _find_recorded_range(iq)
    recorded_mask = (first <= _create_index(iq)) & (_create_index(iq) <= last)
    last_sample = jnp.take_along_axis(iq, jnp.maximum(last, 0).astype(int), axis=-1)
    offset = materialize(_estimate_iq_offset(iq, recorded_mask, last_sample))
    return iq - jnp.where(recorded_mask, offset, jax.lax.stop_gradient(iq))


def _estimate_iq_offset(iq: Array, recorded_mask: Array, last_sample: Array) -> Array:
    block_size = max(iq.shape[-1] // BLOCK_COUNT, MIN_BLOCK_SIZE)
    block_count = iq.shape[-1] // block_size
    if block_count < MIN_BLOCK_COUNT:
        return jnp.zeros_like(last_sample)
    scale = jnp.maximum(jnp.abs(iq.real), jnp.abs(iq.imag)).max(axis=-1, keepdims=True)
    scale = jax.lax.stop_gradient(jnp.where(scale > 1e-30, scale, 1))

    def split_blocks(values: Array) -> Array:
        return values[..., : block_count * block_size].reshape(*iq.shape[:-1], -1, block_size)

    blocks = split_blocks((iq - last_sample) * (1 / scale))
    block_mask = split_blocks(recorded_mask)[..., [0, -1]].all(axis=-1)
    means = blocks.mean(axis=-1)
    variances = compute_power(blocks - means[..., None]).mean(axis=-1) + 1e-12

    # Each block is weighted by its inverse power about the estimate, so the quietest dominate.
    weights = jax.lax.stop_gradient(block_mask / variances)
    for _ in range(3):
        total_weight = weights.sum(axis=-1, keepdims=True) + 1e-6
        estimate = (weights * means).sum(axis=-1, keepdims=True) / total_weight
        weights = jax.lax.stop_gradient(block_mask / (variances + compute_power(means - estimate)))
    offset = last_sample + estimate * scale

    # The best block is left out, because a narrow-band echo can be nearly constant over one.
    precision = weights.sum(axis=-1, keepdims=True) - weights.max(axis=-1, keepdims=True)
    # A block is one observation of a narrow-band echo, and more if its means scatter less.
    used_count = block_mask.sum(axis=-1, keepdims=True)
    scatter = (weights * compute_power(means - estimate)).sum(axis=-1, keepdims=True)
    precision /= jnp.clip(3 * scatter / jnp.maximum(used_count, 1), 2 / block_size, 1)
    low, high = SIGNIFICANCE_RANGE
    fraction = (compute_power(offset * (1 / scale)) * precision - low**2) / (high**2 - low**2)
    fraction = jnp.clip(fraction, 0, 1) * (used_count >= MIN_BLOCK_COUNT)
    return jax.lax.stop_gradient(fraction) * offset


def _find_recorded_range(
    traces: Num[Array, "*trace padded_sample"], padding: tuple[int, int] = (0, 0)
) -> tuple[Float[Array, "*trace 1"], Float[Array, "*trace 1"]]:
    """Return the first and last index between the constant runs, which exclude `padding`."""
    start, end = padding[0], traces.shape[-1] - padding[1] - 1
    index = _create_index(traces)
    is_short = traces.dtype == np.int16 and traces.shape[-1] < 2**15

    def measure_run(edge: int) -> Array:
        value = materialize(traces[..., edge, None])
        keys = (end - start + 1 - np.abs(index - edge)) * ((start <= index) & (index <= end))
        keys = jnp.where(traces != value, keys.astype(np.int16 if is_short else np.float32), 0)
        # As floats, because XLA vectorises those reductions on CPU.
        keys = functools.reduce(select_larger, _split_last_axis(keys)).astype(jnp.float32)
        length = end - start + 1 - keys.max(axis=-1, keepdims=True)
        return jnp.where((length >= MIN_RUN_LENGTH) | (value == 0), length, 0)

    return materialize((start + measure_run(start), end - measure_run(end)))


def _detect_clipping(rf: Real[Array, "*trace sample"]) -> Bool[Array, "*trace 1"]:
    """Return whether more than `MIN_RUN_LENGTH` samples equal the minimum or the maximum."""
    rf = materialize(rf.astype(jnp.float32))
    is_extreme = (rf == rf.min(axis=-1, keepdims=True)) | (rf == rf.max(axis=-1, keepdims=True))
    return jnp.where(is_extreme, 1.0, 0.0).sum(axis=-1, keepdims=True) > MIN_RUN_LENGTH


def _create_index(traces: Array) -> Float[np.ndarray, "*one sample"]:
    return np.arange(traces.shape[-1], dtype=np.float32).reshape((1,) * (traces.ndim - 1) + (-1,))


def _split_last_axis(values: Array) -> tuple[Array, ...]:
    """XLA stores a reduction's operand. Combining these segments first makes that operand small."""
    segment_count = math.gcd(values.shape[-1], VECTOR_SIZE)
    return jnp.unstack(values.reshape(*values.shape[:-1], segment_count, -1), axis=-2)
