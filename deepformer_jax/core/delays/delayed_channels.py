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
from deepformer_jax.core.delays.aperture import Aperture
from deepformer_jax.core.delays.geometry import STATIC, Geometry, Rays
from deepformer_jax.core.delays.paths import compute_receive_paths, compute_wavefront_paths
from deepformer_jax.core.delays.taps import apply_taps, compute_taps, measure_margin, store_taps
from deepformer_jax.core.delays.wavefronts import locate_pixels, select_transmits
from deepformer_jax.core.primitives import materialize, scale_complex, select_larger
from deepformer_jax.core.recipe import LOADING, SUBARRAY_FRACTION
from deepformer_jax.core.signal.channel_data import ChannelData, demodulate_transmits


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

    values: Complex[Array, "*frame channel depth line"]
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
    transmit_values: Complex[Array, "neighbour ..."]
    """The pooled echoes of each neighbouring focused transmit. Unfocused ones are compounded."""


def delay_block(
    data: ChannelData,
    geometry: Geometry,
    rays: Rays,
    pool: Callable[[Array], Array] = lambda values: values,
) -> DelayedBlock:
    """Delay the channels onto the pixels of `rays`, and sum the transmits.

    `pool` is applied to the (channel, line, depth) echoes that make up `transmit_values`. A
    batch's `channels.values`, and each transmit's pooled echoes, start with a frame axis.
    """
    aperture = Aperture.from_rays(geometry, rays)
    receive = compute_receive_paths(geometry, rays, aperture.ranks)

    def add_transmit(totals: tuple[Array, Array], transmit: tuple[Array, ...]) -> tuple[Any, Any]:
        index, weight, fraction = transmit
        baseband = demodulate_transmits(data, geometry, index[:, 0])
        paths = compute_wavefront_paths(geometry, rays, index[None])
        is_recorded = measure_margin(data, paths, receive) >= 0
        taps = compute_taps(baseband, paths, receive, jnp.where(is_recorded, 1.0, 0.0))
        values = apply_taps(baseband, store_taps(data, taps))[:, 0]
        total = totals[0] + scale_complex(values, data.add_frame_axis(weight[None]))
        coverage = totals[1] + jnp.where(is_recorded[:, 0], fraction[None], 0)
        return (total, coverage), None if geometry.is_compounded else pool_frames(values)

    def move_frames_first(values: Array) -> Array:
        return jnp.moveaxis(values, -1, 0) if data.frame_shape else values

    def pool_frames(values: Array) -> Array:
        return jax.lax.map(pool, move_frames_first(values)) if data.frame_shape else pool(values)

    zeros = jnp.zeros(receive.time.shape + data.frame_shape) + 0j, jnp.zeros(receive.time.shape)
    (total, coverage), transmit_values = jax.lax.scan(
        add_transmit, zeros, materialize(select_transmits(geometry, rays))
    )
    gain = restore_gain(geometry, coverage)
    values = scale_complex(total, data.add_frame_axis(gain))
    # The aperture is a mask and leaves `values`, since zeros would mislead minimum variance.
    window = aperture.apply_window(geometry.apodization)
    mask, weights = materialize((aperture.mask & (gain > 0), jnp.where(gain > 0, window, 0)))
    x_m, z_m = locate_pixels(rays)
    channels = DelayedChannels(
        values=materialize(move_frames_first(values)).mT,
        mask=mask.mT,
        weights=weights.mT,
        offset_m=aperture.offset_m.mT,
        x_m=x_m.T,
        z_m=z_m.T,
        wavelength_m=jnp.asarray(geometry.wavelength_m),
        depth_half_width=geometry.depth_half_width,
        subarray_fraction=geometry.subarray_fraction,
        loading=geometry.loading,
    )
    pooled = pool_frames(values)[None] if geometry.is_compounded else transmit_values
    return DelayedBlock(channels, pooled)


def restore_gain(geometry: Geometry, coverage: Array) -> Array:
    """Return the gain of channels that the fraction `coverage` of the transmits recorded.

    It keeps their full amplitude, or is zero if too few transmits recorded them.
    """
    minimum = geometry.min_coverage
    return jnp.where(coverage > minimum, 1 / select_larger(coverage, minimum), 0)
