"""The network's input: each pixel's sub-aperture matrix, and a few numbers about its geometry."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from deepformer_jax.core.beamformers.retrospective import focus_block, map_pixels
from deepformer_jax.core.delays.focusing import Focusing
from deepformer_jax.core.delays.geometry import Geometry, Rays
from deepformer_jax.core.primitives import materialize
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.models.architecture import NetworkInput

SUBAPERTURE_COUNT = 8
"""Sub-apertures on transmit and on receive."""
WHITE = 1024.0
"""The reference level in the features' units, in which half precision reaches down to −140 dB."""
FRACTION_SCALE = 3
"""Multiplies the transmit fractions, so that they are of order 1."""
GEOMETRY_COUNT = SUBAPERTURE_COUNT + 6
FEATURE_COUNT = 2 * SUBAPERTURE_COUNT**2 + 2 + GEOMETRY_COUNT


class Features(NamedTuple):
    """Real components, imaginary components, two incoherent amplitudes, then the geometry."""

    values: Float[Any, "depth feature line"]

    def crop(self, depths: slice, lines: range) -> Float[Any, "rows feature columns"]:
        return self.values[depths, :, lines.start : lines.stop]


def compute_features(frame: NetworkInput) -> Float[Array, "depth feature line"]:
    return compute_line_features(frame).T


def compute_line_features(frame: NetworkInput) -> Float[Array, "line *frame feature depth"]:
    line_step_m = jnp.asarray(frame.plan.get_line_grid().line_step_m)
    stage = Partial(_compute_block_features, WHITE / frame.reference, line_step_m)
    return map_pixels(stage, frame.data, frame.plan.geometry, frame.executor, SUBAPERTURE_COUNT)


def split_planes(features: Float[Array, "batch depth feature line"]) -> tuple[Array, ...]:
    """Return the matrix, incoherent amplitudes, transmit fractions, aperture edges and scalars.

    Each ends in (batch, depth, line).
    """
    counts = [SUBAPERTURE_COUNT**2, SUBAPERTURE_COUNT**2, 2, SUBAPERTURE_COUNT, 2]
    real, imag, *rest = jnp.split(jnp.moveaxis(features.astype(float), 2, 0), np.cumsum(counts))
    return jax.lax.complex(real, imag).reshape(
        SUBAPERTURE_COUNT, SUBAPERTURE_COUNT, *real.shape[1:]
    ), *rest


def join_planes(matrix: Array, *rest: Array) -> Float[Array, "batch depth feature line"]:
    """Invert `split_planes`."""
    values = matrix.reshape(-1, *matrix.shape[2:])
    return jnp.moveaxis(jnp.concatenate([values.real, values.imag, *rest]), 0, 2)


def _compute_block_features(
    scale: Array,
    line_step_m: Array,
    data: ChannelData,
    geometry: Geometry,
    rays: Rays,
    focusing: Focusing,
) -> Float[Array, "line *frame feature depth"]:
    matrix = focus_block(data, geometry, rays, focusing, scale)
    powers = jnp.stack([matrix.transmit_power, matrix.channel_power])
    left, right = matrix.aperture_edges
    aperture_m = jnp.maximum((right - left) * rays.half_aperture_m, geometry.pitch_m)
    beam_width_m = geometry.wavelength_m * jnp.maximum(rays.depth_m / aperture_m, 1)
    transmit_count = jnp.size(geometry.transmit_order)
    scalars = (
        left,
        right,
        # Each is clipped to its range in training, beyond which it has no further effect.
        jnp.log(jnp.minimum(aperture_m / geometry.pitch_m, 64) / 32),
        jnp.log(jnp.maximum(geometry.pitch_m / geometry.wavelength_m, 0.5)),
        jnp.log(jnp.maximum(line_step_m[None] / beam_width_m, 0.1) / 0.6),
        transmit_count**-0.5 if geometry.is_compounded else -1.0,
    )
    shape = powers.shape[1:]
    shared = FRACTION_SCALE * matrix.transmit_fractions, jnp.stack(jnp.broadcast_arrays(*scalars))
    features = jnp.concatenate(
        [
            matrix.real.reshape(-1, *shape),
            matrix.imag.reshape(-1, *shape),
            jnp.sqrt(powers + 1e-20),
            *(jnp.broadcast_to(data.add_frame_axis(a), (len(a), *shape)) for a in shared),
        ]
    )
    return jnp.moveaxis(materialize(features), (0, 2), (-2, -1))
