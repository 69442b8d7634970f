"""Delaying the channels, so that each pixel's echo has the same phase on all of them.

Depth is the last axis here, so that a trace is read in order and sums over channels vectorise.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float

from deepformer_jax._utils.errors import require_type
from deepformer_jax.acquisition import UNUSED, project_onto_ray
from deepformer_jax.core.delays.geometry import (
    STATIC,
    Geometry,
    Propagation,
    Rays,
    take_along_first_axis,
)
from deepformer_jax.core.delays.transmit_field import TransmitField, compute_transmit_field
from deepformer_jax.core.delays.wavefronts import (
    TINY_M2,
    compute_lens_path_m,
    compute_offset_m,
    compute_transmit_path_m,
    locate_pixels,
    select_transmits,
)
from deepformer_jax.core.primitives import (
    compute_phasor,
    compute_power,
    convert_to_index,
    gather_samples,
    materialize,
    scale_complex,
    select_larger,
    select_smaller,
)
from deepformer_jax.core.recipe import LOADING, SUBARRAY_FRACTION
from deepformer_jax.core.safe_math import rsqrt_or_zero
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.core.signal.demodulation import demodulate

EDGE_TOLERANCE = 1e-3
"""In samples, so that rounding does not decide whether a trace's first sample is read."""
EDGE_FADE = 0.25
"""In samples. Retrospective DAS weights by what was recorded, so a step would amplify rounding."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DelayedChannels:
    """A beamformer's input: every depth of a block of lines, focused on each pixel.

    A pixel's channels are consecutive elements, from left to right.

    Attributes:
        values: Complex baseband echoes. Those outside the aperture are not zeroed.
        mask: Whether a channel is in the pixel's aperture, recorded it, and is not faulty.
        weights: The apodisation, which is zero where `mask` is false.
        offset_m: Each channel's element from the pixel's line, positive to the right.
        x_m: Each pixel's lateral position.
        z_m: Each pixel's axial position.
        wavelength_m: At the centre frequency.
        depth_half_width: The depths above and below a pixel that the recipe averages over.
        subarray_fraction: The recipe's, for `minimum_variance`.
        loading: The recipe's, for `minimum_variance`.
    """

    values: Complex[Array, "channel depth line"]
    mask: Bool[Array, "channel depth line"]
    weights: Float[Array, "channel depth line"]
    offset_m: Float[Array, "channel #depth line"]
    x_m: Float[Array, "depth line"]
    z_m: Float[Array, "depth line"]
    wavelength_m: Float[Array, ""]
    depth_half_width: int = field(metadata=STATIC)
    subarray_fraction: float = field(default=SUBARRAY_FRACTION, metadata=STATIC)
    loading: float = field(default=LOADING, metadata=STATIC)


def check_channels(channels: object) -> None:
    require_type("channels", channels, DelayedChannels)


class DelayedBlock(NamedTuple):
    channels: DelayedChannels
    transmit_values: Complex[Array, "neighbour _ line depth"]
    """The pooled echoes of each neighbouring focused transmit. Unfocused ones are compounded."""


def delay_block(
    data: ChannelData,
    geometry: Geometry,
    rays: Rays,
    pool: Callable[[Array], Array] = lambda values: values,
) -> DelayedBlock:
    """Delay the channels onto the pixels of `rays`, and sum the transmits.

    `pool` is applied to the (channel, line, depth) echoes that make up `transmit_values`.
    """
    reader = EchoReader(data, geometry, rays)

    def add_transmit(totals: tuple[Array, Array], transmit: tuple[Array, ...]) -> tuple[Any, Any]:
        index, weight, fraction = transmit
        values, mask = reader.read_at_wavefront(index)
        total = totals[0] + scale_complex(values, weight[None])
        coverage = totals[1] + jnp.where(mask, fraction[None], 0)
        return (total, coverage), None if geometry.is_compounded else pool(values)

    indices, weights = select_transmits(geometry, rays)
    fractions = jnp.abs(weights) / jnp.sum(jnp.abs(weights), axis=0, keepdims=True)
    zero = jnp.zeros((geometry.channel_count, *rays.depth_m.shape))
    (total, coverage), transmit_values = jax.lax.scan(
        add_transmit, (zero + 0j, zero), materialize((indices, weights, fractions))
    )
    # A channel that some transmits missed keeps its full gain.
    is_covered = coverage > geometry.min_coverage
    gain = jnp.where(is_covered, 1 / select_larger(coverage, geometry.min_coverage), 0)
    values = scale_complex(total, gain)
    channels = _apply_aperture(materialize(values), is_covered, geometry, reader.elements, rays)
    return DelayedBlock(channels, pool(values)[None] if geometry.is_compounded else transmit_values)


def _apply_aperture(
    values: Array, is_covered: Array, geometry: Geometry, elements: Array, rays: Rays
) -> DelayedChannels:
    """The aperture is a mask and leaves `values`, since zeros would mislead minimum variance."""
    x_m, z_m, _ = take_along_first_axis(geometry.nominal.elements, elements)
    offset_m, half_aperture_m = compute_offset_m(rays, x_m, z_m), rays.half_aperture_m[None]
    mask = is_covered & (jnp.abs(offset_m) <= half_aperture_m)
    window = geometry.apodization(jnp.clip(offset_m / half_aperture_m, -1, 1))
    mask, weights = materialize((mask, jnp.where(mask, window, 0.0)))
    pixel_x_m, pixel_z_m = locate_pixels(rays)
    return DelayedChannels(
        values=values.mT,
        mask=mask.mT,
        weights=weights.mT,
        offset_m=offset_m.mT,
        x_m=pixel_x_m.T,
        z_m=pixel_z_m.T,
        wavelength_m=jnp.asarray(geometry.wavelength_m),
        depth_half_width=geometry.depth_half_width,
        subarray_fraction=geometry.subarray_fraction,
        loading=geometry.loading,
    )


class EchoReader:
    """Reads one transmit's (channel, line, depth) echoes of a block of pixels, and their mask."""

    def __init__(self, data: ChannelData, geometry: Geometry, rays: Rays) -> None:
        self._data, self._geometry = data, geometry
        self.ranks = rays.first_element[None] + jnp.arange(geometry.channel_count)[:, None, None]
        self.elements = jnp.asarray(geometry.element_order)[self.ranks]
        self._nominal = _TimesOfFlight(geometry.nominal, geometry, self.elements, rays)
        self._actual = self._nominal
        if geometry.actual:
            self._actual = _TimesOfFlight(geometry.actual, geometry, self.elements, rays)

    def read_at_wavefront(self, index: Array) -> tuple[Array, Array]:
        """Read the echoes of the wavefronts of the transmits at `index`."""
        values, mask, _ = self._read_at_sample(index, self._actual.find_transmit_sample(index))
        if self._geometry.has_signed_weights:  # undo the phase that the signs give the field
            amplitude = self._actual.compute_field(index).contributions.sum(axis=0)
            values *= (jnp.conj(amplitude) * rsqrt_or_zero(compute_power(amplitude)))[None]
        return values, mask

    def read_at_time(self, index: Array, time_s: Array) -> tuple[Array, Array]:
        """Read the echoes of pulses that pass the pixels at `time_s`, and their gain, 0 to 1."""
        first_sample_s = jnp.asarray(self._geometry.nominal.waves.first_sample_s)[index]
        sample = (time_s - first_sample_s) * self._geometry.sampling_frequency_hz
        values, mask, margin = self._read_at_sample(index, materialize(sample))
        gain = jnp.where(mask, select_smaller(margin / EDGE_FADE, 1), 0)
        return scale_complex(values, gain), gain

    def _read_at_sample(self, index: Array, transmit_sample: Array) -> tuple[Array, Array, Array]:
        """Return the echoes, their mask, and their distance in samples from the trace's ends."""
        channel = self._data.channel_table[index[None], self.ranks]
        iq, trace = self._data.samples, jnp.maximum(channel, 0)
        if self._data.is_demodulated:
            trace += index[None] * iq.shape[1]
        else:
            iq = demodulate(iq[index[0, 0]][None], self._geometry.demodulation)
        sample = transmit_sample
        if self._geometry.actual:
            sample = self._nominal.find_transmit_sample(index)
        sample = sample[None] + self._nominal.receive_sample
        margin = select_smaller(sample, iq.shape[-1] - 1 - sample) + EDGE_TOLERANCE
        mask = materialize(channel != UNUSED) & (margin >= 0)
        return self._actual.read_echoes(iq, trace, transmit_sample, mask), mask, margin


class _TimesOfFlight:
    """To a block of pixels and back, in baseband samples."""

    def __init__(
        self, propagation: Propagation, geometry: Geometry, elements: Array, rays: Rays
    ) -> None:
        self._propagation, self._geometry = propagation, geometry
        self._is_nominal = propagation is geometry.nominal
        self._sampling_hz = geometry.sampling_frequency_hz
        self._samples_per_m = self._sampling_hz / propagation.sound_speed_m_s
        self._wavelength_m = propagation.sound_speed_m_s / geometry.center_frequency_hz
        self._cycles_per_sample = geometry.modulation_frequency_hz / self._sampling_hz
        self._depth_m = rays.depth_m
        self._x_m, self._z_m = materialize(locate_pixels(rays))

        x_m, z_m, delay_s = materialize(take_along_first_axis(propagation.elements, elements))
        offset_x_m, offset_z_m = self._x_m[None] - x_m, self._z_m[None] - z_m
        path_m = jnp.sqrt(offset_x_m**2 + offset_z_m**2 + TINY_M2)
        if geometry.lens:
            normal_rad = jnp.asarray(geometry.element_normal_rad)[elements]
            cosine = project_onto_ray(offset_x_m, offset_z_m, normal_rad)[0] / path_m
            path_m += compute_lens_path_m(geometry.lens, propagation.sound_speed_m_s, cosine)
        self.receive_sample = materialize(
            path_m * self._samples_per_m + delay_s * self._sampling_hz
        )
        self.receive_carrier = materialize(
            compute_phasor(self.receive_sample * self._cycles_per_sample)
        )

    def compute_field(self, index: Array) -> TransmitField:
        return compute_transmit_field(
            self._geometry, self._propagation, index, self._x_m, self._z_m
        )

    def find_transmit_sample(self, index: Array) -> Float[Array, "line depth"]:
        """Return the sample at which the transmits at `index` pass each pixel."""
        waves = take_along_first_axis(self._propagation.waves, index)
        if not self._geometry.has_ideal_waves:
            time_s = self.compute_field(index).time_s
            return materialize((time_s - waves.first_sample_s) * self._sampling_hz)
        path_m = compute_transmit_path_m(waves, self._x_m, self._z_m, self._wavelength_m)
        return materialize(path_m * self._samples_per_m - waves.first_sample_s * self._sampling_hz)

    def read_echoes(self, iq: Array, trace: Array, transmit_sample: Array, mask: Array) -> Array:
        """Interpolate the baseband, which moves the envelope, and rotate its phase to match."""
        sample = transmit_sample[None] + self.receive_sample
        previous = select_smaller(select_larger(jnp.floor(sample), 0), iq.shape[-1] - 2)
        # The image omits the carrier of the path along the line and back.
        cycles = transmit_sample * self._cycles_per_sample - 2 * self._depth_m / self._wavelength_m
        trace_start = materialize((trace * iq.shape[-1]).astype(jnp.uint32))
        start, transmit_carrier = materialize(
            (trace_start + convert_to_index(previous), compute_phasor(cycles))
        )
        fraction = sample - previous
        weights = [1 - fraction, fraction]
        if not self._is_nominal:  # the mask is nominal, so fade to zero beyond the trace's ends
            weights = [jnp.maximum(1 - jnp.abs(fraction - offset), 0) for offset in (0, 1)]
        earlier, later = (gather_samples(flat, start) for flat in (iq.ravel()[:-1], iq.ravel()[1:]))
        values = scale_complex(earlier, weights[0]) + scale_complex(later, weights[1])
        return jnp.where(mask, values * self.receive_carrier * transmit_carrier[None], 0)
