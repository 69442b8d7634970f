"""Retrospective DAS: focusing on every pixel on transmit as well as on receive.

With s the echo of a transmit and a its field at the pixel, the image is Σ conj(a) · s / Σ |a|².
Splitting the aperture into sub-apertures, on both sides, splits that sum into a small matrix.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.beamformers.channel_sums import sum_terms
from deepformer_jax.core.beamformers.line_blocks import map_line_groups
from deepformer_jax.core.delays.delayed_channels import EchoReader
from deepformer_jax.core.delays.focusing import Focusing, count_neighbours, plan_focusing
from deepformer_jax.core.delays.geometry import Geometry, Rays, take_along_first_axis
from deepformer_jax.core.delays.subapertures import ReceiveAperture, sum_subapertures
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.primitives import (
    compute_power,
    materialize,
    scale_complex,
    sum_leading_axis,
)
from deepformer_jax.core.signal.channel_data import ChannelData

F_NUMBER = 1.0
"""The default, at which the cosine window is about as wide as a rectangular one at F/1.5."""


class SubapertureMatrix(NamedTuple):
    """Each pixel's echo between every two sub-apertures. Their sum is retrospective DAS."""

    values: Complex[Array, "transmit_sub receive_sub line depth"]
    transmit_fractions: Float[Array, "transmit_sub line depth"]
    """What each row of `values` gives for a unit point on the pixel."""
    transmit_power: Float[Array, "line depth"]
    """The sum of the powers that the transmits contribute one by one."""
    channel_power: Float[Array, "line depth"]
    """The same for every channel of every transmit: the image's power if they were all noise."""
    aperture_edges: Float[Array, "2 line depth"]
    """The first and last receiving element's offset within the window, from −1 to 1."""


def beamform_retrospectively(
    data: ChannelData, geometry: Geometry, executor: Executor
) -> Complex[Array, "depth line"]:
    """Return retrospective DAS with a cosine window on both sides."""
    return map_pixels(Partial(_sum_block), data, geometry, executor, subaperture_count=1).T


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
        table_size=count_neighbours(geometry) * (4 * subaperture_count + 1),
    )


def focus_block(
    data: ChannelData, geometry: Geometry, rays: Rays, focusing: Focusing, sample_gain: Any = 1.0
) -> SubapertureMatrix:
    """Focus on the pixels of `rays`.

    `sample_gain` multiplies the echoes before they are squared, to keep powers within float32.
    """
    reader, subaperture_count = EchoReader(data, geometry, rays), len(focusing.transmit_fractions)
    aperture = ReceiveAperture.from_rays(geometry, rays, reader.elements)
    position = aperture.locate_in_subapertures(aperture.offset, subaperture_count)
    window = materialize(aperture.window * sample_gain)

    def read_transmit(transmit: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        values = materialize(scale_complex(reader.read_at_time(*transmit)[0], window))
        echoes = sum_subapertures(values, position, subaperture_count)
        return (echoes.real, echoes.imag), sum_terms(compute_power, values)

    def weight_transmit(
        weight_components: Any, echo_components: Any, power: Array
    ) -> tuple[Array, ...]:
        weights, echoes = jax.lax.complex(*weight_components), jax.lax.complex(*echo_components)
        weight_power = compute_power(sum_leading_axis(weights))
        return (
            weights[:, None] * echoes[None],
            weight_power * compute_power(sum_leading_axis(echoes)),
            weight_power * power,
        )

    echoes, powers = jax.lax.map(read_transmit, (focusing.transmit_index, focusing.time_s))
    values, transmit_power, channel_power = sum_terms(
        weight_transmit, focusing.weights, echoes, powers
    )
    return SubapertureMatrix(
        scale_complex(values, focusing.scale[None, None]),
        focusing.transmit_fractions,
        transmit_power * focusing.scale**2,
        channel_power * focusing.scale**2,
        aperture.edges,
    )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _FocusingStage:
    subaperture_count: int

    def __call__(self, data: ChannelData, geometry: Geometry, rays: Rays) -> Focusing:
        return plan_focusing(data, geometry, rays, self.subaperture_count)


def _sum_block(*block: Any) -> Complex[Array, "line depth"]:
    return focus_block(*block).values[0, 0]


@jax.jit
def _merge_rays(line_groups: tuple[Rays, ...]) -> Rays:
    groups = [dataclasses.replace(rays, is_skipped=True) for rays in line_groups]
    rays = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *groups)
    return take_along_first_axis(rays, jnp.argsort(rays.line_index))
