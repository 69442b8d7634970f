"""Detecting faulty receive channels, which minimum variance would use to cancel the echo.

Anatomy and probe contact change an element's level too. So a fault must be local: a noisy element
differs from its neighbours at most depths, and a dead one from the elements on both sides.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.primitives import materialize
from deepformer_jax.core.signal.demodulation import Baseband
from deepformer_jax.core.signal.offset import RING_DOWN_FRACTION

NOISY_RATIO = 3.0
"""A noisy element's amplitude over both its neighbours' median and the probe's 85th percentile."""
NEIGHBOUR_COUNT = 3
"""On each side. This is also the longest run of noisy elements that is detected."""
DEAD_RATIO = 1 / 4
"""A dead run's amplitude over that of the element on each side of it."""
MAX_DEAD_RUN, MAX_DEAD_RUN_AT_END = 32, 2
"""In elements. A longer quiet run at the array's end is the probe lifting off the skin."""
SATURATED_FRACTION = 0.1
"""Of an element's samples at the ADC's limit, beyond three times the probe's median fraction."""
DEPTH_BLOCK_COUNT = 7
SAMPLE_STRIDE = 7


class Fault(enum.IntEnum):
    NONE = 0
    FLAT = 1
    DEAD = 2
    NOISY = 3
    SATURATED = 4


class ChannelStatistics(NamedTuple):
    root_amplitude: Float[Array, "transmit channel block"]
    """The mean square root of the amplitude, which a few bright echoes cannot dominate."""
    is_flat: Bool[Array, "transmit channel"]
    peak_fraction: Float[Array, "transmit channel"]
    """The fraction of the samples whose magnitude equals the trace's largest."""
    swing: Float[Array, "transmit channel"]
    """The largest sample minus the smallest."""


@jax.jit
def compute_channel_statistics(
    frame: Num[Array, "transmit channel sample"], iq: Baseband
) -> ChannelStatistics:
    """Summarise each trace of `frame`, whose demodulated samples are `iq`."""
    roots = jnp.sqrt(jnp.abs(iq[..., ::3].real) + jnp.abs(iq[..., ::3].imag))
    echoes = roots[..., int(RING_DOWN_FRACTION * roots.shape[-1]) :]
    block_count = min(DEPTH_BLOCK_COUNT, echoes.shape[-1])
    blocks = echoes[..., echoes.shape[-1] % block_count :].reshape(*iq.shape[:2], block_count, -1)
    samples = frame[..., int(RING_DOWN_FRACTION * frame.shape[-1]) :: SAMPLE_STRIDE]
    samples = materialize(samples.real.astype(jnp.float32))
    low, high = samples.min(axis=-1), samples.max(axis=-1)
    peak_fraction = jnp.mean(jnp.abs(samples) == jnp.maximum(high, -low)[..., None], axis=-1)
    return ChannelStatistics(blocks.mean(-1), roots.max(-1) == 0, peak_fraction, high - low)


@jax.jit(static_argnames="element_count")
def detect_faults(
    statistics: ChannelStatistics, ranks: Int[Array, "transmit channel"], element_count: int
) -> tuple[Bool[Array, "transmit channel"], Int[Array, " element"]]:
    """Return the mask of usable traces, and each element's `Fault`, from left to right."""
    is_active = ~statistics.is_flat & (ranks != UNUSED)

    def average_by_element(values: Array) -> Array:
        """NaN where all of an element's traces are flat."""
        zeros = jnp.zeros((element_count, values.shape[-1]), values.dtype)
        weights = is_active[..., None].astype(values.dtype)
        return zeros.at[ranks].add(weights * values) / zeros.at[ranks].add(weights)

    root_amplitude = average_by_element(statistics.root_amplitude)
    peak_fraction, swing = average_by_element(
        jnp.stack([statistics.peak_fraction, statistics.swing], axis=-1)
    ).T
    is_flat = jnp.isnan(swing)
    # Noise of a few ADC steps often repeats its extreme too, but far from the ADC's limit.
    is_saturated = (peak_fraction > SATURATED_FRACTION + 3 * jnp.nanmedian(peak_fraction)) & (
        swing >= jnp.nanmax(swing) / 2
    )
    is_noisy = _find_noisy_elements(root_amplitude**2)
    amplitude = root_amplitude.mean(axis=-1) ** 2
    is_dead = _find_dead_elements(jnp.where(is_flat | is_saturated | is_noisy, 0, amplitude))
    faults = jnp.select(
        [is_flat, is_saturated, is_noisy, is_dead],
        [Fault.FLAT.value, Fault.SATURATED.value, Fault.NOISY.value, Fault.DEAD.value],
    )
    return is_active & (faults == Fault.NONE.value)[ranks], faults


def _find_noisy_elements(amplitude: Float[Array, "element block"]) -> Bool[Array, " element"]:
    index = np.pad(np.arange(len(amplitude)), NEIGHBOUR_COUNT, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(index, 2 * NEIGHBOUR_COUNT + 1)
    expected = jnp.maximum(
        jnp.nanmedian(amplitude[windows], axis=1),
        jnp.nanquantile(amplitude, 0.85, axis=0, keepdims=True),
    )
    # The floor keeps rounding errors in noise-free samples from counting as noise.
    is_excessive = amplitude > NOISY_RATIO * expected + 1e-3 * jnp.nanmax(amplitude)
    return is_excessive.mean(axis=-1) > 0.5


def _find_dead_elements(amplitude: Float[Array, " element"]) -> Bool[Array, " element"]:
    index = np.arange(len(amplitude))

    def find_drops(amplitude: Array) -> Array:
        """Whether a run that ends at each element is far below the element before that run."""
        previous = jnp.pad(amplitude, (MAX_DEAD_RUN, 0))[
            index[:, None] + np.arange(MAX_DEAD_RUN, -1, -1)
        ]
        run_peak = jax.lax.cummax(previous, axis=1)[:, :-1]
        return (run_peak < DEAD_RATIO * previous[:, 1:]).any(axis=1)

    from_left, from_right = find_drops(amplitude), find_drops(amplitude[::-1])[::-1]
    # A short run at the array's end has an element on one side only.
    at_left, at_right = index < MAX_DEAD_RUN_AT_END, index[::-1] < MAX_DEAD_RUN_AT_END
    end_size = MAX_DEAD_RUN_AT_END + 1
    left_end = ~from_right[:end_size].all() & at_left
    right_end = ~from_left[-end_size:].all() & at_right
    return (from_left | left_end) & (from_right | right_end) & (from_left | from_right)
