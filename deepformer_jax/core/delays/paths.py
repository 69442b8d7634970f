"""The two halves of an echo's travel time: from a transmit to a pixel, and on to an element."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from deepformer_jax.core.delays.geometry import (
    AnyArray,
    Geometry,
    Propagation,
    Rays,
    take_along_first_axis,
)
from deepformer_jax.core.delays.transmit_field import compute_transmit_field
from deepformer_jax.core.delays.travel_times import look_up_excess_s
from deepformer_jax.core.delays.wavefronts import (
    TINY_M2,
    compute_lens_path_m,
    compute_transmit_path_m,
    locate_pixels,
)
from deepformer_jax.core.primitives import compute_phasor, compute_power, materialize
from deepformer_jax.core.safe_math import rsqrt_or_zero

Index = Int[Array, "path #line #depth"]


class Paths(NamedTuple):
    """A few transmits' or a few channels' paths to each pixel. Times are in baseband samples."""

    source: Index
    """The transmit, or the channel's index into `Geometry.element_order`."""
    time: Float[Array, "path line depth"]
    nominal_time: Float[Array, "path line depth"] | None
    """It decides what was recorded, if `time` comes from `Geometry.actual`."""
    weight: Complex[Array, "path line depth"]
    """The carrier's phase over the path, times any gain."""


def compute_receive_paths(geometry: Geometry, rays: Rays, ranks: Index) -> Paths:
    """Return the paths from the pixels to the elements at `ranks`."""
    elements = jnp.asarray(geometry.element_order)[ranks]
    pixel_x_m, pixel_z_m = materialize(locate_pixels(rays))

    def compute_time(propagation: Propagation) -> Array:
        speed_m_s = propagation.sound_speed_m_s
        x_m, z_m, delay_s = materialize(take_along_first_axis(propagation.elements, elements))
        offset_x_m, offset_z_m = pixel_x_m[None] - x_m, pixel_z_m[None] - z_m
        path_m = jnp.sqrt(offset_x_m**2 + offset_z_m**2 + TINY_M2)
        normal_rad = jnp.asarray(geometry.element_normal_rad)[elements]
        if geometry.lens or propagation.excess:
            normal_x, normal_z = materialize((jnp.sin(normal_rad), jnp.cos(normal_rad)))
            cosine = (offset_x_m * normal_x + offset_z_m * normal_z) / path_m
            sine = (offset_x_m * normal_z - offset_z_m * normal_x) / path_m
            if propagation.excess:
                delay_s += look_up_excess_s(propagation.excess, elements, path_m, sine)
            if geometry.lens:
                path_m += compute_lens_path_m(geometry.lens, speed_m_s, cosine)
        return _convert_to_samples(geometry, path_m, speed_m_s, delay_s)

    time = compute_time(geometry.propagation)
    nominal_time = compute_time(geometry.nominal) if geometry.actual else None
    return Paths(ranks, time, nominal_time, compute_carrier(geometry, time))


def compute_wavefront_paths(geometry: Geometry, rays: Rays, transmits: Index) -> Paths:
    """Return the paths of the wavefronts of `transmits`."""
    time = _time_wavefronts(geometry, geometry.propagation, rays, transmits)
    paths = _create_transmit_paths(geometry, rays, transmits, time)
    if not geometry.has_signed_weights:
        return paths

    def compute_phase(index: Array) -> Array:
        field = compute_transmit_field(geometry, geometry.propagation, index, *locate_pixels(rays))
        amplitude = field.contributions.sum(axis=0)
        return amplitude * rsqrt_or_zero(compute_power(amplitude))

    # This undoes the phase that the signs give the field.
    return paths._replace(weight=paths.weight * jax.lax.map(compute_phase, transmits).conj())


def compute_pulse_paths(
    geometry: Geometry, rays: Rays, transmits: Index, time_s: Float[Array, "path line depth"]
) -> Paths:
    """Return the paths of pulses from `transmits` that pass the pixels at `time_s`."""
    first_sample_s = jnp.asarray(geometry.nominal.waves.first_sample_s)[transmits]
    time = materialize((time_s - first_sample_s) * geometry.sampling_frequency_hz)
    return _create_transmit_paths(geometry, rays, transmits, time)


def _create_transmit_paths(geometry: Geometry, rays: Rays, transmits: Index, time: Array) -> Paths:
    """The image omits the carrier of the path along the line and back."""
    nominal = geometry.nominal
    nominal_time = _time_wavefronts(geometry, nominal, rays, transmits) if geometry.actual else None
    wavelength_m = geometry.propagation.sound_speed_m_s / geometry.center_frequency_hz
    carrier = compute_carrier(geometry, time, 2 * rays.depth_m[None] / wavelength_m)
    return Paths(transmits, time, nominal_time, carrier)


def _time_wavefronts(
    geometry: Geometry, propagation: Propagation, rays: Rays, transmits: Index
) -> Array:
    x_m, z_m = materialize(locate_pixels(rays))
    waves = take_along_first_axis(propagation.waves, transmits)
    speed_m_s = propagation.sound_speed_m_s
    if geometry.has_ideal_waves and not propagation.excess:
        wavelength_m = speed_m_s / geometry.center_frequency_hz
        path_m = compute_transmit_path_m(waves, x_m[None], z_m[None], wavelength_m)
        return _convert_to_samples(geometry, path_m, speed_m_s, -waves.first_sample_s)
    time_s = jax.lax.map(
        lambda index: compute_transmit_field(geometry, propagation, index, x_m, z_m).time_s,
        transmits,
    )
    return materialize((time_s - waves.first_sample_s) * geometry.sampling_frequency_hz)


def _convert_to_samples(
    geometry: Geometry, path_m: Array, speed_m_s: Array | float, delay_s: AnyArray
) -> Array:
    rate_hz = geometry.sampling_frequency_hz
    return materialize(path_m * (rate_hz / speed_m_s) + delay_s * rate_hz)


def compute_carrier(
    geometry: Geometry, time: Array, omitted_cycles: AnyArray | float = 0.0
) -> Array:
    """Return the carrier's phasor after `time` samples, less `omitted_cycles`."""
    cycles_per_sample = geometry.modulation_frequency_hz / geometry.sampling_frequency_hz
    return materialize(compute_phasor(time * cycles_per_sample - omitted_cycles))
