"""Retrospective DAS: focusing on every pixel on transmit as well as on receive.

With s the echo of a transmit and a its field at the pixel, the image is Σ conj(a) · s / Σ |a|².
Splitting the aperture into sub-apertures, on both sides, splits that sum into a small matrix.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.beamformers.channel_sums import CPU_UNROLL, compute_hats, sum_terms
from deepformer_jax.core.beamformers.line_blocks import map_line_groups
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.aperture import Aperture, sum_over_aperture
from deepformer_jax.core.delays.focusing import Focusing, count_neighbours, plan_focusing
from deepformer_jax.core.delays.geometry import Geometry, Rays, take_along_first_axis
from deepformer_jax.core.delays.paths import Paths, compute_pulse_paths
from deepformer_jax.core.delays.subapertures import (
    compute_cosine_window,
    fade_at_trace_ends,
    find_edges,
    locate_in_subapertures,
)
from deepformer_jax.core.delays.taps import (
    TAPS_PER_STEP,
    Taps,
    compute_taps,
    measure_margin,
    read_echoes,
    sum_taps,
)
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.primitives import (
    add_along_axis,
    materialize,
    scale_complex,
    sum_leading_axis,
)
from deepformer_jax.core.signal.channel_data import ChannelData, demodulate_transmits

F_NUMBER = 1.0
"""The default, at which the cosine window is about as wide as a rectangular one at F/1.5."""


class SubapertureMatrix(NamedTuple):
    """Each pixel's echo between every two sub-apertures. Their sum is retrospective DAS."""

    real: Float[Array, "transmit_sub receive_sub line depth *frame"]
    imag: Float[Array, "transmit_sub receive_sub line depth *frame"]
    transmit_fractions: Float[Array, "transmit_sub line depth"]
    """What each row of the matrix gives for a unit point on the pixel."""
    transmit_power: Float[Array, "line depth *frame"]
    """The sum of the powers that the transmits contribute one by one."""
    channel_power: Float[Array, "line depth *frame"]
    """The same for every channel of every transmit: the image's power if they were all noise."""
    aperture_edges: Float[Array, "2 line depth"]
    """The first and last receiving element's offset within the window, from −1 to 1."""


def beamform_retrospectively(
    data: ChannelData, geometry: Geometry, executor: Executor
) -> Complex[Array, "depth line *frame"]:
    """Return retrospective DAS with a cosine window on both sides."""
    lines = map_pixels(Partial(_sum_block), data, geometry, executor, subaperture_count=1)
    return lines.swapaxes(0, 1)


def map_pixels(
    stage: Any, data: ChannelData, geometry: Geometry, executor: Executor, subaperture_count: int
) -> Any:
    """Apply `stage(ChannelData, Geometry, Rays, Focusing)` to all lines, skipped or not."""
    return map_line_groups(
        stage,
        data,
        geometry,
        [_merge_rays(geometry.line_groups)],
        executor,
        precompute=_FocusingStage(subaperture_count),
        extra_size=count_neighbours(geometry) * (4 * subaperture_count + 1),
        values_per_frame=count_neighbours(geometry) * 2 * (subaperture_count - 1),
        transmit_count=count_neighbours(geometry) if subaperture_count == 1 else 1,
    )


def focus_block(
    data: ChannelData, geometry: Geometry, rays: Rays, focusing: Focusing, sample_gain: Any = 1.0
) -> SubapertureMatrix:
    """Focus on the pixels of `rays`.

    `sample_gain` multiplies the echoes before they are squared, to keep powers within float32.
    """
    edges, count = find_edges(Aperture.from_rays(geometry, rays)), len(focusing.transmit_fractions)

    def sum_subapertures(data: ChannelData, transmit: Paths) -> Any:
        def sum_channels(aperture: Aperture, receive: Paths, pixel_values: Any) -> Any:
            transmit, edges = pixel_values
            echoes = read_echoes(data, _compute_windowed_taps(data, aperture, transmit, receive))
            hats = compute_hats(locate_in_subapertures(aperture.offset, edges, count), count)
            terms = data.add_frame_axis(hats), echoes.real, echoes.imag
            return sum_terms(_weight_channel, *materialize(terms))

        pixel_values, has_rows = (transmit, edges), bool(data.frame_shape)
        return sum_over_aperture(
            sum_channels, geometry, rays, pixel_values, group_size=CPU_UNROLL, has_rows=has_rows
        )

    transmit = compute_pulse_paths(geometry, rays, focusing.transmit_index, focusing.time_s)
    transmit = transmit._replace(
        weight=scale_complex(transmit.weight, sample_gain * focusing.scale[None])
    )
    *echoes, power = _map_transmits(sum_subapertures, data, geometry, transmit)
    weights = [data.add_frame_axis(component) for component in focusing.weights]
    weight_power, echo_power = (
        sum(add_along_axis(component, 1) ** 2 for component in components)
        for components in (weights, echoes)
    )
    real, imag = materialize(sum_terms(_multiply_outer, *weights, *echoes, unroll=2))
    return SubapertureMatrix(
        real,
        imag,
        focusing.transmit_fractions,
        sum_leading_axis(materialize(weight_power * echo_power)),
        sum_leading_axis(materialize(weight_power * power)),
        edges,
    )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _FocusingStage:
    subaperture_count: int

    def __call__(self, data: ChannelData, geometry: Geometry, rays: Rays) -> Focusing:
        return plan_focusing(data, geometry, rays, self.subaperture_count)


def _sum_block(
    data: ChannelData, geometry: Geometry, rays: Rays, focusing: Focusing
) -> Complex[Array, "line depth *frame"]:
    def sum_echoes(data: ChannelData, transmit: Paths) -> Array:
        def sum_channels(aperture: Aperture, receive: Paths, transmit: Paths) -> Array:
            return sum_taps(data, _compute_windowed_taps(data, aperture, transmit, receive))

        has_rows = bool(data.frame_shape)
        return sum_over_aperture(
            sum_channels, geometry, rays, transmit, group_size=TAPS_PER_STEP, has_rows=has_rows
        )[None]

    transmit = compute_pulse_paths(geometry, rays, focusing.transmit_index, focusing.time_s)
    weights = scale_complex(jax.lax.complex(*focusing.weights)[:, 0], focusing.scale[None])
    transmit = transmit._replace(weight=transmit.weight * weights)
    return sum_leading_axis(_map_transmits(sum_echoes, data, geometry, transmit))


def _compute_windowed_taps(
    data: ChannelData, aperture: Aperture, transmit: Paths, receive: Paths
) -> Taps:
    weight = materialize(
        scale_complex(receive.weight, aperture.apply_window(compute_cosine_window))
    )
    fade = fade_at_trace_ends(measure_margin(data, transmit, receive))
    return compute_taps(data, transmit, receive._replace(weight=weight), fade)


def _weight_channel(hats: Array, real: Array, imag: Array) -> tuple[Array, Array, Array]:
    """Return a channel's (transmit, sub-aperture, line, depth) I and Q, and their powers."""
    return real[:, None] * hats[None], imag[:, None] * hats[None], real**2 + imag**2


def _multiply_outer(weight_real: Array, weight_imag: Array, real: Array, imag: Array) -> Any:
    """With the components apart, because XLA does not vectorise the complex product."""
    weight_real, weight_imag, real, imag = (
        weight_real[:, None],
        weight_imag[:, None],
        real[None],
        imag[None],
    )
    return weight_real * real - weight_imag * imag, weight_real * imag + weight_imag * real


def _map_transmits(
    function: Callable[[ChannelData, Paths], Any],
    data: ChannelData,
    geometry: Geometry,
    transmit: Paths,
) -> Any:
    """Return `function(data, transmit)`, or join its results for one transmit at a time."""
    if data.is_demodulated:
        return function(data, transmit)

    def apply_to_one(paths: Paths) -> Any:
        baseband = demodulate_transmits(data, geometry, paths.source[0])
        results = function(baseband, jax.tree.map(lambda array: array[None], paths))
        return jax.tree.map(lambda array: array[0], results)

    return jax.lax.map(apply_to_one, transmit)


@jit_with_cache
def _merge_rays(line_groups: tuple[Rays, ...]) -> Rays:
    groups = [dataclasses.replace(rays, is_skipped=True) for rays in line_groups]
    rays = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *groups)
    return take_along_first_axis(rays, jnp.argsort(rays.line_index))
