"""Minimum variance on a dozen virtual elements, which is cheap enough to train through.

MV's weights vary smoothly across the aperture, so little is lost if they are taken to be linear
between a few knots. Then only one weighted mean of the channels around each knot matters: a
virtual element. An aperture that has few channels anyway is left as it is.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact

from deepformer_jax.core.beamformers.capon_kernel import compute_subarray_length
from deepformer_jax.core.beamformers.channel_sums import sum_under_hats
from deepformer_jax.core.primitives import (
    compute_power,
    convolve_last_axis,
    materialize,
    scale_complex,
    sum_leading_axis,
)

MAX_SUBARRAY_LENGTH = 6
"""The most virtual elements in a sub-array."""
EPSILON = 1e-12
"""Added to powers, in units of the reference level's, so that zero input has finite gradients."""

Pixels = Float[Array, "batch line depth"]
Window = Float[Array, "batch tap"]
"""For averaging over depth."""


class Aperture(NamedTuple):
    """The sizes of a pixel's aperture, as whole numbers in floating point."""

    channels: Float[Array, "*pixel"]
    elements: Float[Array, "*pixel"]
    subarray: Float[Array, "*pixel"]

    @classmethod
    def from_channel_count(
        cls, channel_count: Float[Array, "*pixel"], subarray_fraction: float
    ) -> "Aperture":
        channels = jnp.maximum(channel_count, 1)
        length = compute_subarray_length(channels.astype(jnp.int32), subarray_fraction)
        subarray = jnp.minimum(length, MAX_SUBARRAY_LENGTH).astype(float)
        # Sub-array averaging gives a trapezoid. This keeps its corners where they were.
        elements = jnp.round(subarray * (channels + 1) / length) - 1
        return cls(channels, jnp.minimum(elements, count_elements(subarray_fraction)), subarray)

    def create_triangle(self, size: int) -> Float[Array, "element batch line depth"]:
        """An apodisation that sums to 1."""
        window = jnp.maximum(
            jnp.minimum(_create_indices(size) + 1, self.elements[None] - _create_indices(size)), 0
        )
        return window / jnp.floor((self.elements[None] + 1) ** 2 / 4)


class CaponResult(NamedTuple):
    output: Complex[Array, "batch line depth"]
    uniform: Complex[Array, "batch line depth"]
    """The output if the weights were all equal."""
    element_power: Pixels
    uniform_fraction: Pixels
    """The power that equal weights pass, as a fraction of an element's: a coherence."""
    output_fraction: Pixels


def count_elements(subarray_fraction: float) -> int:
    return math.ceil((MAX_SUBARRAY_LENGTH + 1) / subarray_fraction) - 1


class Pooling(NamedTuple):
    """A virtual element is the mean of the valid channels, under a hat between its neighbours."""

    position: Float[Array, "channel line depth"]
    """The fractional index of a virtual element. A masked channel is far from all."""
    scale: Float[Array, "element line depth"]
    aperture: Aperture

    @classmethod
    def from_mask(
        cls, mask: Bool[Array, "channel line depth"], subarray_fraction: float
    ) -> "Pooling":
        zeros = jnp.zeros(mask.shape[1:])
        ranks = jax.lax.platform_dependent(
            cpu=lambda: jax.lax.scan(lambda rank, row: (rank + row,) * 2, zeros, mask)[1],
            default=lambda: jnp.cumsum(mask, axis=0, dtype=zeros.dtype),
        )
        aperture = Aperture.from_channel_count(ranks[-1], subarray_fraction)
        spacing = materialize((aperture.elements + 1) / (aperture.channels + 1))
        position = materialize(jnp.where(mask, ranks * spacing[None] - 1, -2))
        size = count_elements(subarray_fraction)
        weight = _sum_hats(spacing, size)
        is_used = _create_indices(size)[..., 0] < aperture.elements[None]
        return cls(position, jnp.where(is_used, 1 / jnp.maximum(weight, EPSILON), 0), aperture)

    def pool_channels(
        self, values: Inexact[Array, "channel line #depth"]
    ) -> Inexact[Array, "element line depth"]:
        sums = sum_under_hats(values, self.position, len(self.scale))
        return scale_complex(sums, self.scale) if jnp.iscomplexobj(sums) else sums * self.scale


def _sum_hats(spacing: Float[Array, "line depth"], size: int) -> Float[Array, "knot line depth"]:
    """Return the sum of each hat over points at the multiples of `spacing`, less 1.

    Each side of a hat is an arithmetic series.
    """
    left, spacing = _create_indices(size)[..., 0], spacing[None]
    first, middle, last = (jnp.floor((left + offset) / spacing) for offset in range(3))
    rising = (middle - first) * ((first + middle + 1) / 2 * spacing - left)
    return rising + (last - middle) * (left + 2 - (middle + last + 1) / 2 * spacing)


def solve_capon(
    echoes: Complex[Array, "element batch line depth"],
    aperture: Aperture,
    window: Window,
    loading: Float[Array, "#batch #line #depth"],
) -> CaponResult:
    """MV as a sidelobe canceller: the sub-array's mean, less what its differences predict of it.

    Differences of neighbouring elements block an aligned echo, so that echo passes unchanged.
    """
    start_count = max(len(echoes) - MAX_SUBARRAY_LENGTH + 1, 1)
    subarray_count = (aperture.elements - aperture.subarray + 1)[None]
    subarray_weight = (_create_indices(start_count) < subarray_count) / subarray_count
    used = [(aperture.subarray > i)[None] for i in range(MAX_SUBARRAY_LENGTH)]

    def form_beams(component: Array) -> list[Array]:
        x = [component[i : i + start_count] for i in range(MAX_SUBARRAY_LENGTH)]
        mean = sum(jnp.where(u, e, 0) for u, e in zip(used, x, strict=True)) * inverse_length
        return [mean, *(jnp.where(used[i], x[i] - x[i - 1], 0) for i in range(1, len(x)))]

    components, inverse_length = materialize(
        ((echoes.real, echoes.imag), 1 / aperture.subarray[None])
    )
    beam_components = list(zip(*map(form_beams, components), strict=True))
    beam_components, subarray_weight = materialize((beam_components, subarray_weight))

    def average_subarrays(real: Array, imag: Array) -> tuple[Array, ...]:
        return tuple(sum_leading_axis(component * subarray_weight) for component in (real, imag))

    def correlate_beams(i: int, j: int) -> tuple[Array, ...]:
        (real, imag), (other_real, other_imag) = beam_components[i], beam_components[j]
        return average_subarrays(
            real * other_real + imag * other_imag, imag * other_real - real * other_imag
        )

    pairs = [(i, j) for i in range(MAX_SUBARRAY_LENGTH) for j in range(i + 1)]
    products = zip(*(correlate_beams(*pair) for pair in pairs), strict=True)
    pixel_power = sum_leading_axis(compute_power(echoes) * aperture.create_triangle(len(echoes)))
    element_power = average_over_depth(pixel_power, window) + EPSILON
    real, imag = (
        average_over_depth(jnp.stack(component), window) / element_power[None]
        for component in products
    )
    covariance = dict(zip(pairs, jax.lax.complex(real, imag), strict=True))
    uniform_fraction = real[0]

    # Loading is white noise on the channels, of which a virtual element has averaged several.
    noise = loading * (aperture.elements + 1) / (aperture.channels + 1)
    for i in range(1, MAX_SUBARRAY_LENGTH):
        covariance[i, i] += 2 * noise
        if i > 1:
            covariance[i, i - 1] -= noise * used[i][0]

    outputs = [jax.lax.complex(*average_subarrays(*components)) for components in beam_components]
    uniform = outputs[0]
    for last in range(MAX_SUBARRAY_LENGTH - 1, 0, -1):
        inverse = 1 / covariance[last, last].real
        for i in range(last):
            factor = covariance[last, i].conj() * inverse
            outputs[i] -= factor * outputs[last]
            for j in range(i + 1):
                covariance[i, j] -= factor * covariance[last, j]
    return CaponResult(outputs[0], uniform, element_power, uniform_fraction, covariance[0, 0].real)


def average_over_depth(
    values: Float[Array, "*feature batch line depth"], window: Window
) -> Float[Array, "*feature batch line depth"]:
    half_width = window.shape[1] // 2
    return jax.vmap(
        lambda example, taps: convolve_last_axis(example, taps, half_width), (-3, 0), -3
    )(values, window)


def _create_indices(size: int) -> Float[np.ndarray, "index 1 1 1"]:
    return np.arange(size, dtype=np.float32)[:, None, None, None]
