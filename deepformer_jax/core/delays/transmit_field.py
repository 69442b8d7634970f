"""The arrival time and amplitude of any transmit at a pixel, as a sum over its elements."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.delays.geometry import Geometry, Propagation, take_along_first_axis
from deepformer_jax.core.delays.travel_times import look_up_excess_s
from deepformer_jax.core.delays.wavefronts import TINY_M2, compute_lens_path_m
from deepformer_jax.core.primitives import compute_phasor, materialize

PULSE_HALF_LENGTH = 2.0
"""In periods, to the ends of the envelope. Its FWHM is that of a 50% bandwidth."""
DIRECTIVITY_CURVATURE = 0.7
"""(1 − this · (pitch · sin θ / λ)²)² approximates the main lobe of an element 0.9 pitches wide."""


class TransmitField(NamedTuple):
    time_s: Float[Array, "line depth"]
    """When the pulse's peak passes each pixel, on the transmit's clock."""
    contributions: Complex[Array, "firing_element line depth"]
    """Each element's baseband field at that time. For an infinite plane wave they sum to 1."""
    element_x_m: Float[Array, "firing_element #line #depth"]
    element_z_m: Float[Array, "firing_element #line #depth"]


def compute_transmit_field(
    geometry: Geometry, propagation: Propagation, index: Array, x_m: Array, z_m: Array
) -> TransmitField:
    """Return the field of the transmits at `index` on the (line, depth) pixels `x_m`, `z_m`."""
    firing = jax.tree.map(
        lambda values: jnp.moveaxis(values, -1, 0), take_along_first_axis(geometry.firing, index)
    )
    frequency_hz = geometry.center_frequency_hz
    wavelength_m = propagation.sound_speed_m_s / frequency_hz
    elements = take_along_first_axis(propagation.elements, firing.element)
    normal_rad = jnp.asarray(geometry.element_normal_rad)[firing.element]
    elements, delay_s, weight, normal_x, normal_z = materialize(
        (elements, firing.delay_s, firing.weight, jnp.sin(normal_rad), jnp.cos(normal_rad))
    )
    offset_x_m, offset_z_m = x_m[None] - elements.x_m, z_m[None] - elements.z_m
    distance_m = jnp.sqrt(offset_x_m**2 + offset_z_m**2 + TINY_M2)
    cycles = (delay_s + elements.delay_s) * frequency_hz + distance_m / wavelength_m
    inverse_m = 1 / distance_m
    cosine = jnp.maximum((offset_x_m * normal_x + offset_z_m * normal_z) * inverse_m, 0)
    if geometry.lens:
        lens_m = compute_lens_path_m(geometry.lens, propagation.sound_speed_m_s, cosine)
        cycles += lens_m / wavelength_m
    sine = (offset_x_m * normal_z - offset_z_m * normal_x) * inverse_m
    pitch = geometry.pitch_m / wavelength_m
    directivity = cosine * jnp.maximum(1 - DIRECTIVITY_CURVATURE * (pitch * sine) ** 2, 0) ** 2
    # The distance between elements, in radii of the first Fresnel zone. Within a wavelength of an
    # element, its field does not diverge.
    spacing = pitch * jnp.sqrt(jnp.minimum(wavelength_m * inverse_m, 1))
    cycles, spacing, amplitude = materialize((cycles, spacing, weight * directivity * spacing))
    # A map's fine structure would give false stationary points, so it only moves the arrival.
    uniform_cycles = cycles
    if propagation.excess:
        cycles += frequency_hz * look_up_excess_s(
            propagation.excess, firing.element, distance_m, sine
        )
    arrival = _find_stationary_phase(cycles, uniform_cycles, spacing, weight)
    lag = arrival[None] - cycles
    envelope = jnp.maximum(1 - (lag / PULSE_HALF_LENGTH) ** 2, 0) ** 3
    contributions = amplitude * envelope * compute_phasor(lag + 1 / 8)
    return TransmitField(arrival / frequency_hz, contributions, elements.x_m, elements.z_m)


def _find_stationary_phase(cycles: Array, uniform: Array, spacing: Array, weight: Array) -> Array:
    """Return the mean of the elements' arrival `cycles`, weighted to where `uniform` is flat.

    Neighbouring elements' pulses add up there. Without such a point, the result tends to the
    wave from the nearer edge of the aperture.
    """
    if len(cycles) == 1:
        return cycles[0]
    slope = 2 * jnp.diff(uniform, axis=0) / (spacing[:-1] + spacing[1:])
    left, right = jnp.abs(weight[:-1]), jnp.abs(weight[1:])
    # An element without a firing neighbour counts only if no two neighbours fire.
    stationarity = left * right / (1 + (2 * slope) ** 2) ** 3
    left, right = (stationarity + 1e-15 * side for side in (left, right))
    total = jnp.sum(left * cycles[:-1] + right * cycles[1:], axis=0)
    return materialize(total / (jnp.sum(left + right, axis=0) + 1e-18))
