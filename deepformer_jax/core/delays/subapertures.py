"""The windows of retrospective DAS, and their division into overlapping sub-apertures."""

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.beamformers.channel_sums import sum_terms, sum_under_hats
from deepformer_jax.core.delays.aperture import Aperture
from deepformer_jax.core.primitives import (
    materialize,
    select_larger,
    select_smaller,
)

EDGE_FADE = 0.25
"""In samples. Retrospective DAS weights by what was recorded, so a step would amplify rounding."""


def fade_at_trace_ends(margin: Array) -> Array:
    """Return a gain from 0 to 1, for a result of `measure_margin`."""
    return select_smaller(select_larger(margin * (1 / EDGE_FADE), 0), 1)


def find_edges(aperture: Aperture) -> Float[Array, "2 line depth"]:
    """Return the first and last channel's offset within the window, from −1 to 1."""
    ends = aperture._replace(offset_m=jnp.stack([aperture.offset_m[0], aperture.offset_m[-1]]))
    return materialize(jnp.clip(ends.offset, -1, 1))


def locate_in_subapertures(offset: Array, edges: Array, subaperture_count: int) -> Array:
    """Return the fractional index of `offset` among sub-apertures that evenly span `edges`."""
    first, last = edges[:1], edges[1:]
    scale = materialize(subaperture_count / jnp.maximum(last - first, 1e-3))
    position = (offset - first) * scale - 0.5
    return materialize(select_smaller(select_larger(position, 0), subaperture_count - 1))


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
