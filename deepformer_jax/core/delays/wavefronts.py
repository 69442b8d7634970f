"""When a transmitted wave reaches a pixel, and which transmits contribute to that pixel."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from deepformer_jax.acquisition import project_onto_ray
from deepformer_jax.core.delays.geometry import (
    AnyArray,
    Geometry,
    Lens,
    Rays,
    Scalar,
    Waves,
    take_along_first_axis,
)
from deepformer_jax.core.primitives import materialize

RAYLEIGH_RANGE = 2.0
"""Of the Gaussian beam that models a focused aperture, in wavelengths × f-number²."""
MIN_BEAM_GAIN = 0.5
"""The gain between beams is taken to be at least this, so noise is at most doubled."""
TINY_M2 = 1e-24
"""Added to squared distances, so that a zero distance has a finite gradient."""


class BeamPosition(NamedTuple):
    """Where pixels lie in the Gaussian beams that model focused transmits."""

    lateral: Array
    """From the axis, in radii of the beam's waist."""
    axial: Array
    """From the focus, in Rayleigh ranges."""
    waist_m: Array

    @property
    def relative_offset(self) -> Array:
        """From the axis, in radii of the beam at that depth."""
        return self.lateral / jnp.sqrt(1 + self.axial**2)


class SelectedTransmits(NamedTuple):
    indices: Int[Array, "neighbour #line #depth"]
    weights: Float[Array, "neighbour #line #depth"]
    fractions: Float[Array, "neighbour #line #depth"]
    """The weights' magnitudes, at unit sum."""


def locate_pixels(rays: Rays) -> tuple[Float[Array, "line depth"], Float[Array, "line depth"]]:
    """Return each pixel's x and z."""
    return (
        jnp.sin(rays.angle_rad) * rays.depth_m + rays.origin_x_m,
        jnp.cos(rays.angle_rad) * rays.depth_m + rays.origin_z_m,
    )


def compute_offset_m(
    rays: Rays, x_m: AnyArray, z_m: AnyArray
) -> Float[Array, "element line #depth"]:
    """Return how far to the right of each pixel's ray the elements at `x_m`, `z_m` lie."""
    _, offset_m = project_onto_ray(
        x_m - rays.origin_x_m[None], z_m - rays.origin_z_m[None], rays.angle_rad[None]
    )
    return materialize(offset_m)


def compute_transmit_path_m(waves: Waves, x_m: Array, z_m: Array, wavelength_m: Scalar) -> Array:
    """Return how far each wave has travelled from its origin when it passes (`x_m`, `z_m`).

    The wavefront is an arc about the focus, so a plane wave's is flat. Near a real focus it
    flattens too, as a Gaussian beam's does, which keeps the delay continuous through the focus.
    """
    along_m, across_m = _to_beam_coordinates(waves, x_m, z_m)
    is_plane = jnp.isinf(waves.focus_m)
    focus_m = jnp.where(is_plane, 1, waves.focus_m)
    beyond_m = along_m - focus_m
    rayleigh_m = _compute_rayleigh_range_m(focus_m, waves.aperture_m, wavelength_m)
    is_converging = ~is_plane & (focus_m > 0)
    curvature = jnp.where(is_converging, beyond_m, 0) / jnp.where(
        is_converging, beyond_m**2 + rayleigh_m**2, 1
    )
    sag_m = curvature * across_m**2 / (1 + jnp.sqrt(1 + (curvature * across_m) ** 2))
    from_source_m = jnp.sqrt(beyond_m**2 + across_m**2 + TINY_M2)
    return jnp.where(focus_m > 0, along_m + sag_m, from_source_m + focus_m)


def compute_lens_path_m(lens: Lens, sound_speed_m_s: Scalar, cosine: Array) -> Array:
    """Return the path that a lens adds to a ray, from the `cosine` of its angle to the normal.

    This is exact for a plane wave, and Fermat's principle to first order in thickness / distance.
    """
    index = sound_speed_m_s / lens.sound_speed_m_s
    return lens.thickness_m * (jnp.sqrt(jnp.maximum(index**2 - 1 + cosine**2, 1e-6)) - cosine)


def select_transmits(geometry: Geometry, rays: Rays) -> SelectedTransmits:
    """Return the transmits that contribute to each pixel, and weights that sum them at unit gain.

    Unfocused transmits are all compounded. A transmit's own line comes from it alone, and a line
    between focused transmits from the two nearest on either side (multi-line beamforming).
    """
    order = jnp.asarray(geometry.transmit_order)
    if geometry.is_compounded:
        weights = jnp.full((len(order), 1, 1), 1 / len(order))
        return SelectedTransmits(order[:, None, None], weights, weights)
    indices = order[rank_transmits(geometry, rays)]
    if not rays.is_skipped:
        return SelectedTransmits(indices, jnp.ones((1, 1, 1)), jnp.ones((1, 1, 1)))

    fraction = jnp.mod(rays.scan_position, 1)
    amplitude = jnp.exp(-(locate_in_beams(geometry, rays, indices).relative_offset ** 2))
    # The inner two are interpolated linearly. The outer two sharpen that with the negative lobes
    # of cubic convolution, as far as their beams reach the line.
    kernel = jnp.stack(
        [-fraction * (1 - fraction) ** 2, 1 - fraction, fraction, -(fraction**2) * (1 - fraction)]
    )
    weights = jnp.where(kernel < 0, kernel * jnp.sqrt(amplitude), kernel)
    gain = jnp.sum(weights * amplitude, axis=0, keepdims=True)
    fractions = jnp.abs(weights) / jnp.sum(jnp.abs(weights), axis=0, keepdims=True)
    return SelectedTransmits(indices, weights / jnp.maximum(gain, MIN_BEAM_GAIN), fractions)


def rank_transmits(geometry: Geometry, rays: Rays) -> Int[AnyArray, "neighbour line #depth"]:
    """Return the indices into `transmit_order` of the focused transmits that form `rays`."""
    offsets = np.arange(-1, 3) if rays.is_skipped else np.zeros(1, int)
    own_or_previous = (rays.scan_position + (0 if rays.is_skipped else 0.5)).astype(int)
    return (own_or_previous[None] + offsets[:, None, None]).clip(
        0, geometry.transmit_order.size - 1
    )


def locate_in_beams(
    geometry: Geometry, rays: Rays, indices: Int[Array, "neighbour line #depth"]
) -> BeamPosition:
    """Locate the pixels of `rays` in the beams of the focused transmits at `indices`."""
    waves = take_along_first_axis(geometry.nominal.waves, indices)
    along_m, across_m = _to_beam_coordinates(waves, *(axis[None] for axis in locate_pixels(rays)))
    rayleigh_m = _compute_rayleigh_range_m(waves.focus_m, waves.aperture_m, geometry.wavelength_m)
    waist_m = jnp.sqrt(geometry.wavelength_m / jnp.pi * rayleigh_m)
    return BeamPosition(across_m / waist_m, (along_m - waves.focus_m) / rayleigh_m, waist_m)


def _to_beam_coordinates(waves: Waves, x_m: Array, z_m: Array) -> tuple[Array, Array]:
    return project_onto_ray(x_m - waves.origin_x_m, z_m - waves.origin_z_m, waves.angle_rad)


def _compute_rayleigh_range_m(focus_m: Any, aperture_m: Any, wavelength_m: Scalar) -> Any:
    return RAYLEIGH_RANGE * wavelength_m * (focus_m / aperture_m) ** 2
