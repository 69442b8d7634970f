"""The `das` method: the image of `delay_and_sum`, with no delayed channel stored."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Complex

from deepformer_jax.core.beamformers.das import delay_and_sum
from deepformer_jax.core.beamformers.das_rows import sum_rows
from deepformer_jax.core.beamformers.line_blocks import beamform, map_line_groups
from deepformer_jax.core.delays.aperture import Aperture, sum_over_aperture
from deepformer_jax.core.delays.apodization import is_built_in
from deepformer_jax.core.delays.delayed_channels import restore_gain
from deepformer_jax.core.delays.geometry import Geometry, Rays, RepeatedLines, take_along_first_axis
from deepformer_jax.core.delays.paths import Paths, compute_wavefront_paths
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.delays.taps import TAPS_PER_STEP, compute_taps, measure_margin, sum_taps
from deepformer_jax.core.delays.wavefronts import select_transmits
from deepformer_jax.core.execution import (
    ACCELERATOR_BLOCK_VALUES,
    Executor,
    Job,
    execute_on_any_platform,
)
from deepformer_jax.core.primitives import materialize, scale_complex, sum_leading_axis
from deepformer_jax.core.safe_math import divide_or_zero
from deepformer_jax.core.signal.channel_data import ChannelData, demodulate_transmits

MAX_GROUP_VALUES = 2**24
"""The baseband samples that a thread holds of a frame that is too large to demodulate at once."""

Group = tuple[Array, Array]
"""The transmits to sum, and whether each is more than padding."""


def form_das_image(
    data: ChannelData, plan: Plan, executor: Executor
) -> Complex[Array, "depth line *frame"]:
    """Return the image of a frame or a batch, as one sum of taps for each pixel."""
    geometry = plan.geometry
    if not is_built_in(geometry.apodization):
        return beamform(Partial(delay_and_sum), data, geometry, executor)
    repeated = None if data.frame_shape else plan.repeated_lines
    if data.is_demodulated:
        return _sum_transmits(data, geometry, repeated, None, executor)
    # The sum is split by transmits, so that each is demodulated once, and few are held.
    transmit_count, channel_count, sample_count = data.samples.shape
    value_count = channel_count * geometry.demodulation.count_samples(sample_count)
    group_count = 2 * math.ceil(transmit_count * value_count / MAX_GROUP_VALUES / 2)  # for threads
    slots = np.arange(transmit_count + -transmit_count % group_count).reshape(group_count, -1)
    groups = slots % transmit_count, slots < transmit_count
    function = Partial(_sum_transmit_groups, data, geometry, repeated, groups)
    return executor(Job(function, group_count, ACCELERATOR_BLOCK_VALUES)).sum(axis=0)


def _sum_transmits(
    data: ChannelData,
    geometry: Geometry,
    repeated: RepeatedLines | None,
    group: Group | None,
    executor: Executor,
) -> Array:
    count = jnp.size(geometry.transmit_order) if geometry.is_compounded else 1
    if repeated:
        transmits = group or (np.arange(count), np.ones(count, bool))
        return sum_rows(data, geometry, repeated, transmits, executor)
    stage, groups = Partial(_sum_block, group), geometry.line_groups
    lines = map_line_groups(stage, data, geometry, groups, executor, transmit_count=count)
    return lines.swapaxes(0, 1)


def _sum_transmit_groups(
    data: ChannelData,
    geometry: Geometry,
    repeated: RepeatedLines | None,
    groups: Group,
    indices: Array,
) -> Array:
    def sum_group(group: Group) -> Array:
        baseband = demodulate_transmits(data, geometry, group[0])
        return _sum_transmits(baseband, geometry, repeated, group, execute_on_any_platform)

    return jax.lax.map(sum_group, take_along_first_axis(groups, indices))


def _sum_block(
    group: Group | None, data: ChannelData, geometry: Geometry, rays: Rays
) -> Complex[Array, "line depth *frame"]:
    indices, weights, fractions = select_transmits(geometry, rays)
    transmit = compute_wavefront_paths(geometry, rays, indices)
    summed = transmit._replace(weight=scale_complex(transmit.weight, weights))
    selection = jnp.argsort(indices.ravel())[group[0]] if group else slice(None)
    if group:
        summed = take_along_first_axis(summed, selection)
        summed = summed._replace(weight=summed.weight * group[1][:, None, None])

    def sum_group(aperture: Aperture, receive: Paths, pixel_values: Any) -> tuple[Array, Array]:
        transmit, summed, fractions = pixel_values
        window = aperture.apply_window(geometry.apodization)
        is_recorded = measure_margin(data, transmit, receive) >= 0
        coverage = sum_leading_axis(jnp.where(is_recorded, fractions[None], 0).swapaxes(0, 1))
        gain = materialize(restore_gain(geometry, coverage))
        weight = materialize(scale_complex(receive.weight, window * gain))
        is_read = jnp.where(is_recorded[:, selection], 1.0, 0.0)
        taps = compute_taps(data, summed, receive._replace(weight=weight), is_read)
        total_weight = sum_leading_axis(jnp.where(gain > 0, window, 0))
        return sum_taps(data, taps), data.add_frame_axis(total_weight)

    total, total_weight = sum_over_aperture(
        sum_group,
        geometry,
        rays,
        (transmit, summed, fractions),
        group_size=TAPS_PER_STEP,
        has_rows=bool(data.frame_shape),
    )
    return divide_or_zero(total, total_weight)
