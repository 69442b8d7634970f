"""Delay and sum with lines as the innermost axis, where `RepeatedLines` applies."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Complex

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.beamformers.channel_sums import sum_terms
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.aperture import Aperture, sum_over_aperture
from deepformer_jax.core.delays.delayed_channels import restore_gain
from deepformer_jax.core.delays.geometry import Geometry, RepeatedLines, take_along_first_axis
from deepformer_jax.core.delays.paths import Paths, compute_wavefront_paths
from deepformer_jax.core.delays.repeated_lines import (
    CELL_DEPTHS,
    arrange_in_rows,
    compute_cell_taps,
    create_cell_geometry,
    join_bands,
    spread_over_cells,
)
from deepformer_jax.core.delays.taps import (
    TAPS_PER_STEP,
    Taps,
    apply_line_taps,
    compute_margin,
)
from deepformer_jax.core.execution import CPU_BLOCK_VALUES, Executor, Job
from deepformer_jax.core.primitives import (
    gather_rows,
    materialize,
    scale_complex,
    sum_leading_axis,
)
from deepformer_jax.core.safe_math import divide_or_zero
from deepformer_jax.core.signal.channel_data import ChannelData

_join_bands = jit_with_cache(join_bands, ("shape",))


def sum_rows(
    data: ChannelData,
    geometry: Geometry,
    repeated: RepeatedLines,
    group: tuple[Any, Any],
    executor: Executor,
) -> Complex[Array, "depth line"]:
    """Return what `group`, transmits and a gain for each, contributes to the DAS image."""
    pixel_shape, geometry = geometry.line_groups[0].depth_m.shape, geometry.drop_pixels()
    arrange = Partial(arrange_in_rows, data, geometry, repeated)
    rows = executor(Job(arrange, len(group[0]), CPU_BLOCK_VALUES, selection=group[0]))
    function = Partial(_sum_bands, replace(data, samples=rows), geometry, repeated, group)
    size = len(repeated.ranks) * CELL_DEPTHS * repeated.cell_count
    bands = executor(Job(function, len(repeated.rays.line_index), max(size, CPU_BLOCK_VALUES)))
    return _join_bands(bands, repeated, pixel_shape)


def _sum_bands(
    data: ChannelData, geometry: Geometry, repeated: RepeatedLines, group: Any, bands: Array
) -> Complex[Array, "band depth cell"]:
    geometry, (transmits, gains) = create_cell_geometry(geometry, repeated), group
    rays, transmit_count = take_along_first_axis(repeated.rays, bands), len(repeated.step)
    transmit = compute_wavefront_paths(geometry, rays, jnp.arange(transmit_count)[:, None, None])
    summed = take_along_first_axis(transmit, transmits)
    summed = summed._replace(weight=summed.weight * (gains / transmit_count)[:, None, None])
    presence = spread_over_cells((data.channel_table != UNUSED) / transmit_count, repeated)
    fractions = spread_over_cells(repeated.fraction[transmits], repeated)
    cell_delays = repeated.step[:, None] * np.arange(repeated.cell_count)[None]
    last, total_presence = data.sample_count - 1.0, presence.sum(axis=0)

    def sum_channels(aperture: Aperture, receive: Paths, paths: tuple[Paths, Paths]) -> Any:
        channel, (transmit, summed) = receive.source, paths
        times = materialize(transmit.time[:, None] + receive.time[None])

        def mask_unrecorded(values: Array, time: Array, cell_delay: Array) -> Array:
            margin = compute_margin(time[..., None] + cell_delay[None, None, None], last)
            return jnp.where(margin >= 0, values, 0)

        def take_cells(table: Array) -> Array:
            return materialize(gather_rows(table, channel, repeated.cell_count))

        def read_transmit(taps: Taps, fraction: Array, *timing: Array) -> Array:
            echoes = apply_line_taps(
                data, materialize(taps), repeated.ranks[channel], take_cells(fraction)
            )
            return mask_unrecorded(echoes, *materialize(timing))

        def count_transmit(presence: Array, *timing: Array) -> Array:
            return mask_unrecorded(take_cells(presence), *timing)

        coverage = jax.lax.cond(
            (compute_margin(times, last) - jnp.abs(cell_delays[:, -1:, None, None])).min() > 1,
            lambda: jnp.broadcast_to(
                take_cells(total_presence), (*times.shape[1:], repeated.cell_count)
            ),
            lambda: sum_terms(count_transmit, presence, times, cell_delays, unroll=1),
        )
        gain = restore_gain(geometry, coverage)
        window = jnp.where(gain > 0, aperture.apply_window(geometry.apodization)[..., None], 0)
        taps = compute_cell_taps(data, geometry, repeated, summed, receive)
        timing = times[transmits], cell_delays[transmits]
        total = sum_terms(read_transmit, materialize(taps), fractions, *timing, unroll=1)
        total = scale_complex(total, materialize(gain * window))
        return sum_leading_axis(total), sum_leading_axis(window)

    paths = transmit, summed
    sums = sum_over_aperture(
        sum_channels, geometry, rays, paths, group_size=TAPS_PER_STEP, has_rows=True
    )
    return divide_or_zero(*sums)
