"""The beamspace network. Its output is a weighted sum of the measured echoes.

1. On a skipped line, it chooses how each beam of each neighbouring transmit contributes.
2. Minimum variance on a virtual array sums the result.
3. With the lines on either side in view, it sets each pixel's gain.

All that it bases a choice on is a ratio of products like x·ȳ, and so invariant to gain and phase.
Features come first and depth last in every array, so that element-wise loops vectorise.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.primitives import (
    add_along_axis,
    compute_power,
    materialize,
    scale_complex,
    sum_leading_axis,
)
from deepformer_jax.models.beamspace import geometry_features
from deepformer_jax.models.beamspace.virtual_array import (
    EPSILON,
    Aperture,
    CaponResult,
    Pixels,
    Window,
    average_over_depth,
    solve_capon,
)

SIDE_BEAM_COUNT = 2
"""On each side of the line, of the beams that the choice of transmits is based on."""
LATENT_COUNT = 4
"""Features that the first stage passes to the last."""
CONTEXT_DEPTHS = 41
"""Noise and aberration change slowly, and are judged over this many depths."""
LINE_FEATURE_COUNT = 4 + LATENT_COUNT
GAIN_LAYER_COUNT = 4
GAIN_HALF_WIDTH = 3
"""The lines on either side that a pixel's gain depends on."""

Features = Float[Array, "feature batch line depth"]


class Echoes(NamedTuple):
    """What the network is given. A line's own transmit may be the only neighbour."""

    elements: Complex[Array, "element neighbour batch line depth"]
    """In units of the reference level."""
    channels: Pixels
    geometry: Features


class Lines(NamedTuple):
    """Each line, beamformed by itself."""

    iq: Complex[Array, "batch line depth"]
    features: Float[Array, "line_feature batch line depth"]
    geometry: Features


class BeamspaceNetwork(nn.Module):
    width: int
    subarray_fraction: float
    loading: float
    dynamic_range_db: float

    def setup(self) -> None:
        self.blend, self.gain = Blend(self.width), Gain(self.width // 4 * 2)

    def __call__(self, crops: Any) -> Float[Array, "batch depth line"]:
        """The B-mode of a batch of `Crop`s. Training and inference do not differ."""
        lines = self.beamform_lines(crops.decode_batch(), crops.window)
        iq = self.apply_gain(lines, crops.window)
        return (
            1 + 10 * jnp.log10(compute_power(iq) + EPSILON).swapaxes(1, 2) / self.dynamic_range_db
        )

    def beamform_lines(self, echoes: Echoes, window: Window) -> Lines:
        aperture = Aperture.from_channel_count(echoes.channels, self.subarray_fraction)
        parity = (aperture.elements - 2 * aperture.subarray) / 2
        geometry_values = jnp.concatenate(
            [echoes.geometry, jnp.stack([2 / jnp.sqrt(aperture.channels), parity])]
        )
        if echoes.elements.shape[1] == 1:
            blended, latents = echoes.elements[:, 0], jnp.zeros((1 + LATENT_COUNT, *parity.shape))
        else:
            blended, latents = self.blend(echoes.elements, aperture, geometry_values, window)
        result = solve_capon(
            blended, aperture, window, self.loading * jnp.exp(4 * jnp.tanh(latents[0] / 2))
        )
        features = jnp.concatenate([_compute_coherence_features(result, window), latents[1:]])
        return Lines(result.output, features, geometry_values)

    def apply_gain(self, lines: Lines, window: Window) -> Complex[Array, "batch line depth"]:
        return lines.iq * self.gain(lines, window)


class Blend(nn.Module):
    """Corrects multi-line beamforming's fixed weights, for each beam and by the echoes."""

    width: int

    @nn.compact
    def __call__(
        self,
        elements: Complex[Array, "element neighbour batch line depth"],
        aperture: Aperture,
        geometry_values: Features,
        window: Window,
    ) -> tuple[Complex[Array, "element batch line depth"], Float[Array, "hint batch line depth"]]:
        size, neighbor_count, *pixels = elements.shape
        weights = geometry_values[None, geometry_features.WEIGHT_FEATURES]
        fixed = materialize(add_along_axis(scale_complex(elements, weights), 1))
        triangle = materialize(aperture.create_triangle(size))
        centred = np.arange(size) - size // 2
        steering = np.exp(-2j * np.pi * np.outer(centred, centred + 1) / size)

        central_beams = _multiply_complex(
            steering[size // 2 - SIDE_BEAM_COUNT : size // 2 + SIDE_BEAM_COUNT + 1],
            scale_complex(elements, triangle[:, None]),
        )
        centre = materialize(sum_leading_axis(scale_complex(fixed, triangle)))
        pixel_products = _stack_features(
            central_beams * centre.conj()[None, None], compute_power(central_beams)
        )
        neighborhood = _stack_features(
            central_beams[:, :-1] * central_beams[:, 1:].conj(),
            compute_power(central_beams),
            sum_leading_axis(compute_power(elements)) / (4 * size),
        )
        nearest_power = add_along_axis(compute_power(central_beams[:, 1:3]), 1)
        level = average_over_depth(sum_leading_axis(nearest_power), window) / 15 + EPSILON
        observations = (
            jnp.concatenate([pixel_products, average_over_depth(neighborhood, window)])
            / level[None]
        )
        x = jnp.concatenate(
            [geometry_values, observations * jax.lax.rsqrt(1 + observations**2 / 4)]
        )
        x = nn.relu(Dense(self.width)(x))
        long_window = jnp.full((len(window), CONTEXT_DEPTHS), 1 / CONTEXT_DEPTHS)
        context = average_over_depth(x[: self.width * 3 // 8], long_window)
        x = nn.relu(Dense(self.width)(jnp.concatenate([x, context])))

        out = (
            Dense(2 * size * neighbor_count + 1 + LATENT_COUNT, is_last=True)(x)
            * geometry_values[None, geometry_features.SKIPPED_FEATURE]
        )
        real, imag = out[1 + LATENT_COUNT :].reshape(2, size, neighbor_count, *pixels)
        beams = add_along_axis(
            _multiply_complex(steering, elements) * jax.lax.complex(real, imag), axis=1
        )
        element_mask = jnp.arange(size)[:, None, None, None] < aperture.elements[None]
        blended = fixed + _multiply_complex(0.4 / size * steering.conj().T, materialize(beams))
        return materialize(jnp.where(element_mask, blended, 0)), out[: 1 + LATENT_COUNT]


class Gain(nn.Module):
    """A factor of at most e either way, after a floor that fills in nulls which may be false."""

    width: int

    @nn.compact
    def __call__(self, lines: Lines, window: Window) -> Pixels:
        pixel_power = compute_power(lines.iq)
        local = average_over_depth(pixel_power, window) + EPSILON
        floored = pixel_power + 1e-3 * local
        level, local_level = jnp.log(floored) / 2, jnp.log(local) / 2
        unit = lines.iq * jax.lax.rsqrt(floored)

        def compare_with_neighbor(values: Array, step: int, axis: int) -> Array:
            change = jnp.clip(_shift_axis(values, step, axis) - local_level, -4, 4)
            return change * _shift_axis(jnp.ones_like(values), step, axis)

        observations = [
            level - local_level,
            *(
                compare_with_neighbor(level, step, axis)
                for axis in (-1, -2)
                for step in (-2, -1, 1, 2)
            ),
            *(compare_with_neighbor(local_level, step, -2) for step in (-1, 1)),
            *(_shift_axis(unit, step, -2) * unit.conj() for step in (-1, 1)),
        ]
        # The whole image does not fit the cache, so each line has its own matrix product.
        feature_groups = _stack_features(*observations), lines.features, lines.geometry
        x = jnp.concatenate([jnp.moveaxis(group, 0, -2) for group in feature_groups], axis=-2)
        x = nn.relu(Dense(self.width, is_per_line=True)(x))
        for layer in range(GAIN_LAYER_COUNT - 1):
            step, axis = 2 ** (layer // 2), -1 - 2 * (layer % 2)
            half = x[..., : self.width // 2, :]
            neighborhood = jnp.concatenate(
                [x, _shift_axis(half, step, axis), _shift_axis(half, -step, axis)], axis=-2
            )
            x += nn.relu(Dense(self.width, is_per_line=True)(neighborhood))
        gain, floor = jnp.unstack(Dense(2, is_last=True, is_per_line=True)(x), axis=-2)
        floor_power = 2 * local * nn.sigmoid(4 * floor - 5.7)
        return jnp.exp(jnp.tanh(gain / 2)) * jnp.sqrt(
            1 + floor_power / (pixel_power + 1e-6 * local)
        )


class Dense(nn.Module):
    """A last layer starts at zero, so that an untrained network is multi-line MV."""

    features: int
    is_last: bool = False
    is_per_line: bool = False
    """Whether the axes are (batch, line, feature, depth). By default, features are first."""

    @nn.compact
    def __call__(self, x: Float[Array, "_ _ _ depth"]) -> Float[Array, "_ _ _ depth"]:
        start = nn.initializers.zeros if self.is_last else nn.initializers.lecun_normal(1, 0)
        kernel = self.param("kernel", start, (self.features, x.shape[2 if self.is_per_line else 0]))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.is_per_line:
            kernels = jnp.broadcast_to(kernel, (*x.shape[:2], *kernel.shape))
            return kernels @ x + bias[None, None, :, None]
        return (kernel @ x.reshape(len(x), -1) + bias[:, None]).reshape(-1, *x.shape[1:])


def _compute_coherence_features(result: CaponResult, window: Window) -> Features:
    local = average_over_depth(compute_power(result.output), window) + EPSILON
    ratios = [
        compute_power(result.uniform) / local + 1e-3,
        result.element_power / local,
        jnp.maximum(result.uniform_fraction, 0) + 1e-4,
        jnp.maximum(result.output_fraction, 0) + 1e-4,
    ]
    return jnp.log(jnp.stack(ratios)) / 2


def _multiply_complex(matrix: np.ndarray, values: Array) -> Array:
    """A complex matrix times the first axis, as one real product, which a CPU does far faster."""
    real = np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]).astype(np.float32)
    components = jnp.concatenate([values.real, values.imag]).reshape(2 * len(values), -1)
    mixed = jnp.matmul(real, components, precision="highest").reshape(2, -1, *values.shape[1:])
    return jax.lax.complex(*mixed)


def _stack_features(*arrays: Array) -> Features:
    """One real feature for each image in the arrays, and two for a complex one."""
    components = [c for a in arrays for c in ((a.real, a.imag) if jnp.iscomplexobj(a) else (a,))]
    return jnp.concatenate([array.reshape(-1, *array.shape[-3:]) for array in components])


def _shift_axis(values: Array, step: int, axis: int) -> Array:
    """Moves values along an axis, and zeros in behind them."""
    padding = [(0, 0, 0)] * values.ndim
    padding[axis] = (step, -step, 0)
    return jax.lax.pad(values, jnp.zeros((), values.dtype), padding)
