"""The declutter network. It predicts weights for the measured echoes, never pixels.

Aberration is undone by a complex weight on each transmit and each receive sub-aperture, which
varies slowly over the image. Clutter is then removed by adding weighted beams, and by a smooth
gain. All features are ratios of products of echoes, so no weight depends on the data's scale or
phase.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.primitives import add_along_axis, compute_power, materialize, scale_complex
from deepformer_jax.models.declutter.coherence import Coherence, measure_coherence
from deepformer_jax.models.declutter.features import SUBAPERTURE_COUNT, WHITE, split_planes
from deepformer_jax.models.declutter.layers import (
    CELL,
    ContextBlock,
    Convolution,
    ResidualBlock,
    pool,
    smooth,
    upsample,
)

ITERATIONS = 2
BEAM_COUNT = 16
MAX_LOG_WEIGHT = 1.0
"""A sub-aperture's weight is at most e to this power, and at least its inverse."""
MAX_LOG_GAIN = 0.5
TINY_POWER = 1e-9
"""150 dB below white."""

Matrix = Complex[Array, "transmit_sub receive_sub batch depth line"]
Image = Complex[Array, "batch depth line"]


class Output(NamedTuple):
    """Relative to the reference level."""

    image: Image
    retrospective: Image


class DeclutterNetwork(nn.Module):
    filters: int
    dynamic_range_db: float

    def __call__(
        self, features: Float[Array, "batch depth feature line"], *, train: bool
    ) -> Float[Array, "batch depth line"]:
        """Return the unclipped B-mode."""
        power = compute_power(self.form_image(features, train=train).image)
        floor = 10 ** (-(self.dynamic_range_db + 10) / 10)
        return 1 + 10 * jnp.log10(power + floor) / self.dynamic_range_db

    @nn.compact
    def form_image(self, features: Array, *, train: bool = False) -> Output:
        _, depth_count, _, line_count = features.shape
        padding = (0, 0), (0, -depth_count % CELL[0]), (0, 0), (0, -line_count % CELL[1])
        matrix, incoherent, *geometry = split_planes(jnp.pad(features, padding, "reflect"))
        retrospective = _sum_all(matrix)
        # Training treats each stage's input as a constant, which halves its cost.
        detach = jax.lax.stop_gradient if train else lambda values: values

        power = compute_power(retrospective) + 2 * compute_power(matrix).sum(axis=(0, 1))
        power = upsample(pool(power, (4, 2)), (4, 2))
        scale = jax.lax.rsqrt(power + TINY_POWER)
        matrix = scale_complex(matrix, scale[None, None])
        levels = _take_logarithm((incoherent * scale[None]) ** 2)
        log_power = pool(jnp.log(power + TINY_POWER), CELL)[..., None]
        contrasts = [(log_power - smooth(log_power, cells)) / 2 for cells in (1.0, 3.0, 8.0)]
        context = jnp.concatenate([*map(_pool_planes, [levels, *geometry]), *contrasts], -1)

        state, corrected = nn.Dense(2 * self.filters)(context), matrix
        log_weights = jnp.zeros(())
        for _ in range(ITERATIONS):
            state += nn.Dense(state.shape[-1])(_correlate_subapertures(detach(corrected)))
            for _ in range(2):
                state = ContextBlock()(state)
            log_weights += 0.3 * _create_output_layer(4 * SUBAPERTURE_COUNT)(state)
            corrected = _weight_subapertures(matrix, log_weights)

        state += nn.Dense(state.shape[-1])(_correlate_subapertures(detach(corrected)))
        total, beams = _sum_all(corrected), self._form_beams(corrected)
        pixel_features = detach(_describe_beams(total, beams, levels, jnp.log(scale)))
        coherence = measure_coherence(detach(corrected), detach(total), jnp.log(scale))
        weights, log_gain = _UNet(self.filters)(pixel_features, state, coherence)
        image = total + _sum_beams(beams, weights)
        gain = jnp.exp(MAX_LOG_GAIN - nn.softplus(log_gain + np.log(np.expm1(MAX_LOG_GAIN))))
        images = image * (gain / scale), retrospective
        return Output(*(image[:, :depth_count, :line_count] / WHITE for image in images))

    def _form_beams(self, matrix: Matrix) -> Float[Array, "2 beam batch depth line"]:
        """Return the real and imaginary components of learnt linear combinations of the matrix."""
        real, imag = jnp.unstack(self.param("beams", lambda _: _create_steering_vectors()))
        basis = jnp.block([[real, imag], [-imag, real]]).T
        components = jnp.stack([matrix.real, matrix.imag]).reshape(2 * SUBAPERTURE_COUNT**2, -1)
        return (basis @ components).reshape(2, BEAM_COUNT, *matrix.shape[2:])


class _UNet(nn.Module):
    filters: int

    @nn.compact
    def __call__(
        self, features: Array, context: Array, coherence: Coherence
    ) -> tuple[Array, Array]:
        """Return each pixel's beam weights, and the logit of an attenuation that is smoother."""
        width = 3 * self.filters // 4
        fine = nn.Dense(width)(features) + nn.Dense(width, name="pixel_coherence")(coherence.pixels)
        fine = ResidualBlock()(fine)
        middle = ResidualBlock()(nn.Dense(self.filters)(pool(nn.relu(fine), (2, 2))))
        coarse = context + nn.Dense(context.shape[-1])(pool(nn.relu(middle), (4, 2)))
        coarse += nn.Dense(context.shape[-1], name="cell_coherence")(coherence.cells)
        coarse = ContextBlock()(ContextBlock()(coarse))
        shortcut = nn.Dense(self.filters, name="coherence_shortcut")(coherence.cells)
        middle += upsample(nn.Dense(self.filters)(coarse) / 3 + shortcut, (4, 2))
        middle = nn.relu(ResidualBlock()(ResidualBlock()(middle)))
        fine += upsample(nn.Dense(width)(middle), (2, 2))
        fine = nn.relu(fine + Convolution(width)(nn.relu(fine)))
        log_gain = upsample(_create_output_layer(1)(middle), (2, 2))[..., 0]
        return 0.1 * _create_output_layer(2 * BEAM_COUNT)(fine), log_gain


def _create_output_layer(features: int) -> nn.Dense:
    """It starts at zero, so that an untrained network gives retrospective DAS."""
    return nn.Dense(features, kernel_init=nn.initializers.zeros)


def _correlate_subapertures(matrix: Matrix) -> Float[Array, "batch row column feature"]:
    """Return each cell's correlations, whose phases are the aberration and its differences."""
    transmit, receive = materialize((add_along_axis(matrix, 1), add_along_axis(matrix, 0)))
    total = materialize(add_along_axis(receive, 0)[None])
    # Pairs with a common midpoint see the same speckle, so they differ by aberration and clutter.
    midpoint = materialize(25 * matrix[1:, :-1] * jnp.conj(matrix[:-1, 1:]))
    products = [add_along_axis(midpoint, 0), add_along_axis(midpoint, 1)]
    for sums in (transmit, receive):
        products += [8 * sums * jnp.conj(total - sums), 16 * sums[1:] * jnp.conj(sums[:-1])]
    planes = [plane for product in products for plane in (product.real, product.imag)]
    planes += [compute_power(sums) for sums in (3 * transmit, 3 * receive, total)]
    return jnp.concatenate([_pool_planes(group) for group in materialize(planes)], axis=-1)


def _weight_subapertures(matrix: Matrix, log_weights: Array) -> Matrix:
    magnitude, phase = jnp.split(jnp.moveaxis(log_weights, -1, 0), 2)
    magnitude = jnp.exp(MAX_LOG_WEIGHT * jnp.tanh(magnitude / 2))
    components = (upsample(magnitude * f(phase), CELL, axis=2) for f in (jnp.cos, jnp.sin))
    transmit, receive = jnp.split(jax.lax.complex(*components), 2)
    return matrix * transmit[:, None] * receive[None]


def _describe_beams(total: Image, beams: Array, levels: Array, log_scale: Array) -> Array:
    (real, imag), total = beams, total[None]
    inverse = 2 * jax.lax.rsqrt(compute_power(total) + 0.1)
    planes = [
        (real * total.real + imag * total.imag) * inverse,
        (imag * total.real - real * total.imag) * inverse,
        _take_logarithm(real**2 + imag**2),
        _take_logarithm(compute_power(total)),
        levels,
        (log_scale - upsample(pool(log_scale, CELL), CELL))[None],
    ]
    return jnp.moveaxis(materialize(jnp.concatenate(materialize(planes))), 0, -1)


def _sum_beams(beams: Array, weights: Array) -> Image:
    (real, imag), (weight_real, weight_imag) = beams, jnp.split(jnp.moveaxis(weights, -1, 0), 2)
    return jax.lax.complex(
        (real * weight_real - imag * weight_imag).sum(axis=0),
        (real * weight_imag + imag * weight_real).sum(axis=0),
    )


def _sum_all(matrix: Matrix) -> Image:
    components = (plane.reshape(-1, *plane.shape[2:]) for plane in (matrix.real, matrix.imag))
    return jax.lax.complex(*(plane.sum(axis=0) for plane in components))


def _create_steering_vectors() -> Float[Array, "2 pair beam"]:
    """Return beams that are steered on receive, on transmit, and on both."""
    receive = [(0, step) for step in (0, -0.5, 0.5, -1, 1, -2, 2, 3.5)]
    transmit = [(step, 0) for step in (-0.8, 0.8, -1.8, 1.8)]
    both = [(-0.5, -0.5), (0.5, 0.5), (-0.7, 0.7), (0.7, -0.7)]
    position = (np.arange(SUBAPERTURE_COUNT) - (SUBAPERTURE_COUNT - 1) / 2) / SUBAPERTURE_COUNT
    pairs = np.stack(np.meshgrid(position, position, indexing="ij"), -1).reshape(-1, 2)
    phase = 2 * np.pi * pairs @ np.transpose([*receive, *transmit, *both])
    return jnp.asarray([np.cos(phase), np.sin(phase)], jnp.float32)


def _pool_planes(planes: Array) -> Array:
    return jnp.moveaxis(pool(planes, CELL, axis=2), 0, -1)


def _take_logarithm(relative_power: Array) -> Array:
    return 1 + jnp.log(relative_power + 1e-3) / 2
