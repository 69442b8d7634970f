"""The transmits' delays and weights in retrospective DAS, which do not depend on the samples."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.beamformers.channel_sums import sum_terms
from deepformer_jax.core.delays.aperture import Aperture
from deepformer_jax.core.delays.geometry import Geometry, Rays
from deepformer_jax.core.delays.paths import compute_pulse_paths, compute_receive_paths
from deepformer_jax.core.delays.subapertures import (
    compute_cosine_window,
    fade_at_trace_ends,
    find_edges,
    locate_in_subapertures,
    sum_subapertures,
)
from deepformer_jax.core.delays.taps import measure_margin
from deepformer_jax.core.delays.transmit_field import compute_transmit_field
from deepformer_jax.core.delays.wavefronts import compute_offset_m, locate_in_beams, locate_pixels
from deepformer_jax.core.primitives import (
    compute_phasor,
    compute_power,
    materialize,
    scale_complex,
    sum_leading_axis,
)
from deepformer_jax.core.safe_math import divide_or_zero
from deepformer_jax.core.signal.channel_data import ChannelData

TRANSMIT_PEDESTAL = 0.005
"""The transmit window's floor, so that a wave from outside the aperture still gives an image."""
MIN_FIELD_POWER = 0.15
"""Of a typical transmit's. Where all transmits together give less, the gain is not restored."""
MIN_RECEIVE_FRACTION = 0.25
"""Of the aperture. Unit gain from fewer channels would make their side lobes as high as a peak."""
MIN_EDGE_GAIN = 0.5
"""For pixels beyond the probe's ends, whose aperture vanishes."""
FOCAL_GAIN_FRACTION = 0.7
"""DAS shows speckle at 0.8 of the focal gain's level at the focus, and 0.5 far from it."""
BEAM_ENERGY = 0.8
"""The fraction of a focused aperture's energy that is in the beam's main and first side lobes."""


class Focusing(NamedTuple):
    """All that `focus_block` needs and that does not depend on the samples."""

    transmit_index: Int[Array, "neighbour #line #depth"]
    time_s: Float[Array, "neighbour line depth"]
    weights: tuple[Float[Array, "neighbour transmit_sub line depth"], ...]
    """The real and imaginary components of each transmit's weight."""
    scale: Float[Array, "line depth"]
    transmit_fractions: Float[Array, "transmit_sub line depth"]


def plan_focusing(
    data: ChannelData, geometry: Geometry, rays: Rays, subaperture_count: int
) -> Focusing:
    """Weight the transmits for `rays`, with `subaperture_count` sub-apertures on each side."""
    x_m, z_m = materialize(locate_pixels(rays))
    aperture = Aperture.from_rays(geometry, rays)
    receive, edges = compute_receive_paths(geometry, rays, aperture.ranks), find_edges(aperture)
    window = materialize(aperture.apply_window(compute_cosine_window))
    channel_fraction = min(jnp.shape(geometry.element_ranks)[1] / geometry.channel_count, 1)
    min_receive_gain = MIN_RECEIVE_FRACTION * channel_fraction * window.sum(axis=0)

    def add_transmit(totals: Any, transmit: tuple[Array, Array]) -> tuple[Any, Any]:
        index, taper = transmit
        field = compute_transmit_field(geometry, geometry.propagation, index, x_m, z_m)
        contributions = materialize(field.contributions)
        offset_m = compute_offset_m(rays, field.element_x_m, field.element_z_m)
        offset = aperture._replace(offset_m=offset_m).offset
        windowed = scale_complex(contributions, compute_cosine_window(offset) + TRANSMIT_PEDESTAL)
        amplitude = sum_terms(lambda contribution: contribution, contributions)
        position = locate_in_subapertures(offset, edges, subaperture_count)
        weights = taper[None] * jnp.conj(sum_subapertures(windowed, position, subaperture_count))
        paths = compute_pulse_paths(geometry, rays, index[None], field.time_s[None])
        fade = fade_at_trace_ends(measure_margin(data, paths, receive))
        receive_gain = (fade[:, 0] * window).sum(axis=0)
        presence = jnp.minimum(10 * receive_gain, 1)  # continuous where the last trace ends
        field_power = compute_power(amplitude)
        terms = (
            (weights * amplitude[None]).real * receive_gain[None],
            jnp.sqrt(compute_power(sum_leading_axis(weights)) * field_power + 1e-30)
            * jnp.maximum(receive_gain, presence * min_receive_gain),
            taper * field_power * presence,
        )
        return jax.tree.map(jnp.add, totals, terms), (field.time_s, (weights.real, weights.imag))

    zero, zeros = jnp.zeros_like(x_m), jnp.zeros((subaperture_count, *x_m.shape), x_m.dtype)
    indices, tapers = _select_neighbours(geometry, rays)
    (fractions, gain, field_power), (time_s, weights) = jax.lax.scan(
        add_transmit, (zeros, zero, zero), (indices, tapers)
    )
    reference = compute_reference_amplitude(geometry, rays.depth_m)
    shadow = jnp.minimum(field_power / (MIN_FIELD_POWER * jnp.minimum(reference, 1) ** 2), 1)
    scale = divide_or_zero(shadow * reference, gain * (gain > 1e-12))
    if not geometry.is_compounded and geometry.zone_size > 1:
        scale *= _compute_speckle_equalization(geometry, rays, field_power)
    fractions *= (scale / reference)[None]
    is_recorded = (data.channel_table[indices[:, None], aperture.ranks[None]] != UNUSED).any(0)
    scale *= _compute_edge_gain(geometry, rays, aperture.offset, is_recorded)
    return Focusing(indices, time_s, weights, scale, fractions)


def compute_reference_amplitude(geometry: Geometry, depth_m: Any) -> Array:
    """Return the transmit amplitude that the image is scaled to, so that it has the level of DAS.

    That is 1 for a plane wave, and the mean of spreading waves at `depth_m`. For focused waves it
    is in proportion to the amplitude at the focus, which keeps speckle uniform with depth.
    """
    (elements, waves, *_), wavelength_m = geometry.nominal, geometry.wavelength_m
    focus_m = jnp.median(jnp.where(jnp.isinf(waves.focus_m), 0, waves.focus_m))
    aperture_m = geometry.pitch_m * jnp.median(jnp.abs(geometry.firing.weight).sum(axis=1))
    depth_m = jnp.maximum(depth_m, wavelength_m)
    # Far beyond the focus, the probe's width limits how narrow a synthesised beam can be.
    f_number = jnp.maximum(jnp.abs(focus_m) / aperture_m, depth_m / jnp.ptp(elements.x_m))
    focused = FOCAL_GAIN_FRACTION * jnp.sqrt(aperture_m / (wavelength_m * f_number))
    # An element is a virtual source so close that its aperture has a focal gain of 1.
    source_m = jnp.where(focus_m < 0, -focus_m, aperture_m**2 / wavelength_m)
    obliquity = depth_m / jnp.sqrt(depth_m**2 + 3 * jnp.var(waves.origin_x_m))
    spreading = obliquity * jnp.sqrt(source_m / (source_m + depth_m))
    return jnp.where(jnp.isinf(waves.focus_m).all(), 1, jnp.where(focus_m > 0, focused, spreading))


def _uses_all_transmits(geometry: Geometry) -> bool:
    transmit_count = jnp.size(geometry.transmit_order)
    return (
        geometry.is_compounded or geometry.neighbour_count >= transmit_count == geometry.zone_size
    )


def count_neighbours(geometry: Geometry) -> int:
    is_all = _uses_all_transmits(geometry)
    return jnp.size(geometry.transmit_order) if is_all else geometry.neighbour_count


def _select_neighbours(geometry: Geometry, rays: Rays) -> tuple[Array, Array]:
    """Return each pixel's (neighbour, line, depth) transmits, and a taper for the outermost."""
    order, count = jnp.asarray(geometry.transmit_order), geometry.neighbour_count
    if _uses_all_transmits(geometry):
        return order[:, None, None], jnp.ones((len(order), 1, 1))
    position = rays.scan_position[None]
    ranks = jnp.floor(position).astype(int) + jnp.arange(1, count + 1)[:, None, None] - count // 2
    taper = jnp.clip(count / 2 - jnp.abs(ranks - position), 0, 1)
    is_in_zone = ranks // geometry.zone_size == position.astype(int) // geometry.zone_size
    return order[jnp.clip(ranks, 0, len(order) - 1)], taper * is_in_zone


def _compute_edge_gain(geometry: Geometry, rays: Rays, offset: Array, is_recorded: Array) -> Array:
    """Return the gain that keeps speckle uniform where the probe's end truncates the aperture.

    At unit gain for a point, speckle's power is in proportion to the beam's width, and so to the
    inverse of the aperture's. The transmits' range of angles is truncated in about the same ratio.
    The gain is 1 where the channels at `offset` are centred on the ray.
    """
    margin = geometry.pitch_m / (2 * jnp.abs(rays.half_aperture_m))
    left = jnp.where(is_recorded, offset, offset[-1:]).min(axis=0) - margin
    right = jnp.where(is_recorded, offset, offset[:1]).max(axis=0) + margin
    half_span = (offset[-1] - offset[0]) / 2 + margin
    actual, centered = map(_compute_effective_width, (left, -half_span), (right, half_span))
    return jnp.sqrt(jnp.clip(divide_or_zero(actual, centered), MIN_EDGE_GAIN**2, 1))


def _compute_effective_width(left: Array, right: Array) -> Array:
    """Return (∫ w)² / ∫ w² for the cosine window w, between the offsets `left` and `right`."""
    limits = jnp.clip(jnp.stack([left, right]), -1, 1)
    phasor = compute_phasor(limits / 4)
    integrals = jnp.stack([phasor.imag, limits * (jnp.pi / 2) + phasor.imag * phasor.real], axis=1)
    amplitude, power = integrals[1] - integrals[0]
    return amplitude**2 / jnp.maximum(power, 1e-4)


def _compute_speckle_equalization(geometry: Geometry, rays: Rays, field_power: Array) -> Array:
    """Return the gain that keeps speckle uniform where beams are too far apart to overlap.

    There, unit gain for a point between two beams would amplify their speckle into a stripe. The
    gain is the root of `field_power` over its lateral mean, and fades to 1 as the beams overlap.
    """
    order = jnp.asarray(geometry.transmit_order)
    previous = jnp.floor(rays.scan_position).astype(int)
    previous -= (previous + 1) % geometry.zone_size == 0  # the last transmit of its focal zone
    indices = order[jnp.stack([previous, previous + 1])]
    beams = locate_in_beams(geometry, rays, indices)
    gap_m, gap_in_radii = (
        jnp.abs(offsets[0] - offsets[1])
        for offsets in (beams.lateral * beams.waist_m, beams.relative_offset)
    )
    aperture_m = geometry.pitch_m * jnp.sum(geometry.firing.weight**2, axis=1)[indices].mean(axis=0)
    ratio = jnp.clip(field_power * gap_m / (BEAM_ENERGY * aperture_m), 0.05, 4)
    return ratio ** (jnp.clip((gap_in_radii - 1) / 0.5, 0, 1) / 2)
