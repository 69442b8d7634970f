"""The windows of retrospective DAS, and their division into overlapping sub-apertures."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.beamformers.channel_sums import sum_terms, sum_under_hats
from deepformer_jax.core.delays.geometry import AnyArray, Geometry, Rays, take_along_first_axis
from deepformer_jax.core.delays.wavefronts import compute_offset_m
from deepformer_jax.core.primitives import (
    materialize,
    select_larger,
    select_smaller,
)


class ReceiveAperture(NamedTuple):
    """The receive aperture. Offsets are relative to its half width."""

    offset: Float[Array, "channel line depth"]
    window: Float[Array, "channel line depth"]
    edges: Float[Array, "2 line depth"]

    @classmethod
    def from_rays(cls, geometry: Geometry, rays: Rays, elements: Array) -> "ReceiveAperture":
        receivers = take_along_first_axis(geometry.nominal.elements, elements)
        offset = compute_relative_offset(rays, receivers.x_m, receivers.z_m)
        window = jnp.where(rays.half_aperture_m[None] > 0, compute_cosine_window(offset), 0)
        edges = jnp.clip(jnp.stack([offset[0], offset[-1]]), -1, 1)
        return cls(offset, *materialize((window, edges)))

    def locate_in_subapertures(self, offset: Array, subaperture_count: int) -> Array:
        """Return the fractional index of `offset` among evenly spaced sub-apertures."""
        first, last = self.edges[:1], self.edges[1:]
        position = (offset - first) * materialize(
            subaperture_count / jnp.maximum(last - first, 1e-3)
        ) - 0.5
        return materialize(select_smaller(select_larger(position, 0), subaperture_count - 1))


def compute_relative_offset(rays: Rays, x_m: AnyArray, z_m: AnyArray) -> Array:
    return compute_offset_m(rays, x_m, z_m) / jnp.abs(rays.half_aperture_m[None])


def compute_cosine_window(offset: Array) -> Array:
    """Return cos(π · offset / 2) to 0.1%, and zero beyond ±1. XLA vectorises only polynomials."""
    squared = select_smaller(offset**2, 1)
    return (1 - squared) * (1 - 0.224 * squared)


def sum_subapertures(
    values: Array, position: Array, subaperture_count: int
) -> Complex[Array, "subaperture line depth"]:
    """Sum under triangular weights, which total 1 for each element."""
    if subaperture_count == 1:
        return sum_terms(lambda value: value[None], values)
    return sum_under_hats(values, position, subaperture_count)
