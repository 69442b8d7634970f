"""Lines as the innermost axis, for plane waves on a flat array, whose delays repeat along it.

From one element to the next, a steered wave adds the same delay to every path. Each trace is
shifted by the whole samples of that delay, so one tap reads a row of elements for a row of lines.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.delays.geometry import Elements, Geometry, Rays, RepeatedLines
from deepformer_jax.core.delays.paths import Paths, compute_carrier
from deepformer_jax.core.delays.taps import Taps, compute_taps
from deepformer_jax.core.primitives import materialize, pad_last_axis
from deepformer_jax.core.signal.channel_data import ChannelData

MIN_CELLS = 24
"""A shorter row does not repay shifting the traces."""
CELL_DEPTHS = 8
"""In a band. Its sums for all cells fit the cache."""
POSITION_TOLERANCE = 2e-5
"""In wavelengths, from an even spacing. It bounds the phase error at about 10⁻⁴ rad."""
SHIFT_MULTIPLE = 64
"""So that similar angles share a compiled program."""


def plan_repeated_lines(geometry: Geometry) -> RepeatedLines | None:
    """Return None unless `geometry`, which is NumPy's, repeats from element to element."""
    rays, (elements, waves, speed_m_s, _) = geometry.line_groups[0], geometry.nominal
    x_m, line_x_m = elements.x_m[geometry.element_order], rays.origin_x_m[:, 0]
    has_plane_waves = geometry.has_ideal_waves and (waves.focus_m == np.inf).all()
    has_plane_waves &= not geometry.has_signed_weights
    is_cartesian = rays.angle_rad.shape[1] == 1 and not (rays.angle_rad.any() or elements.z_m.any())
    is_cartesian &= not np.ptp(rays.depth_m, axis=0).any()
    if geometry.actual or not (has_plane_waves and is_cartesian and np.ptp(line_x_m)):
        return None
    spacing_m = np.ptp(x_m) / (len(x_m) - 1)
    cell_size = max(round(spacing_m * (len(line_x_m) - 1) / np.ptp(line_x_m)), 1)
    error_m = max(
        np.ptp(positions_m - step_m * np.arange(len(positions_m)))
        for positions_m, step_m in ((x_m, spacing_m), (line_x_m, spacing_m / cell_size))
    )
    cell_count, center = -(-len(line_x_m) // cell_size), (line_x_m[0] - x_m[0]) / spacing_m
    half_width = rays.half_aperture_m.max() / spacing_m + 1
    first, stop = (
        max(int(center - half_width), 1 - cell_count),
        min(int(center + half_width) + 1, len(x_m)),
    )
    ranks = np.arange(first, stop)
    is_even = error_m < POSITION_TOLERANCE * geometry.wavelength_m
    if not (is_even and cell_count >= MIN_CELLS and len(ranks)):
        return None
    step = np.sin(waves.angle_rad) * spacing_m / speed_m_s * geometry.sampling_frequency_hz
    delay = step[:, None] * np.arange(len(x_m))
    zeros = np.zeros(len(ranks))
    return RepeatedLines(
        rays=_split_into_bands(rays, cell_size),
        elements=Elements(x_m[0] + spacing_m * ranks, zeros, zeros),
        ranks=ranks,
        step=step,
        shift=np.floor(delay).astype(int),
        fraction=delay - np.floor(delay),
        cell_size=cell_size,
        cell_count=cell_count,
        shift_count=SHIFT_MULTIPLE * math.ceil((np.abs(delay).max() + 2) / SHIFT_MULTIPLE),
    )


def _split_into_bands(rays: Rays, cell_size: int) -> Rays:
    """Return the first cell's lines as short ones, in an order that balances any shards."""
    depth_count = rays.depth_m.shape[1]
    count = cell_size * -(-depth_count // CELL_DEPTHS)
    order = np.argsort(np.arange(count) // cell_size * (5**0.5 / 2) % 1, stable=True)
    band, line = np.divmod(order[:, None], cell_size)
    depth = np.minimum(band * CELL_DEPTHS + np.arange(CELL_DEPTHS), depth_count - 1)
    zeros = np.zeros_like(line)
    return Rays(
        line_index=order,
        origin_x_m=rays.origin_x_m[line, 0],
        origin_z_m=rays.origin_z_m[line, 0],
        angle_rad=1.0 * zeros,
        depth_m=rays.depth_m[line, depth],
        half_aperture_m=rays.half_aperture_m[line, depth],
        first_element=zeros,
        scan_position=1.0 * zeros,
        is_skipped=False,
    )


def create_cell_geometry(geometry: Geometry, repeated: RepeatedLines) -> Geometry:
    """Return the geometry of the first cell, on an array without ends."""
    return dataclasses.replace(
        geometry,
        nominal=geometry.nominal._replace(elements=repeated.elements),
        element_order=jnp.arange(len(repeated.ranks)),
        channel_count=len(repeated.ranks),
    )


def join_bands(
    bands: Complex[Array, "band band_depth cell"], repeated: RepeatedLines, shape: tuple[int, ...]
) -> Complex[Array, "depth line"]:
    """Return the image of that (line, depth) `shape`, from the results for `repeated.rays`."""
    bands = jnp.zeros_like(bands).at[repeated.rays.line_index].set(bands, unique_indices=True)
    image = jnp.moveaxis(bands.reshape(-1, repeated.cell_size, *bands.shape[1:]), 1, -1)
    return image.reshape(-1, repeated.cell_count * repeated.cell_size)[: shape[1], : shape[0]]


def arrange_in_rows(
    data: ChannelData, geometry: Geometry, repeated: RepeatedLines, transmits: Int[Array, " n"]
) -> Float[Array, "n row 2 element"]:
    """Return the shifted traces of `transmits`, each with the carrier of its element's delay."""
    padding = repeated.shift_count + _count_margin_rows(repeated)
    row_count = data.sample_count + padding + _count_margin_rows(repeated) + 2

    def arrange_transmit(index: Array) -> Array:
        table, shift = data.channel_table[index], repeated.shift[index]
        traces = data.samples.reshape(-1, data.sample_count)[jnp.maximum(table, 0)]
        traces = jax.vmap(
            lambda trace, start: jax.lax.dynamic_slice_in_dim(trace, start, row_count)
        )(
            materialize(pad_last_axis(traces, padding, row_count - data.sample_count)),
            padding + shift - _find_row_origin(repeated)[index],
        )
        carrier = compute_carrier(geometry, shift + repeated.fraction[index])
        traces *= materialize(jnp.where(table == UNUSED, 0, carrier))[:, None]
        return jnp.stack([traces.real.T, traces.imag.T], axis=1)

    return jax.lax.map(arrange_transmit, transmits)


def spread_over_cells(
    values: Float[Array, "n element"], repeated: RepeatedLines
) -> Float[Array, "n channel_plus_cell"]:
    """Return the value of each cell's channels, at the sum of their indices. Zero off the array."""
    ranks = repeated.ranks[0] + jnp.arange(len(repeated.ranks) + repeated.cell_count)
    return values.at[:, ranks].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def compute_cell_taps(
    rows: ChannelData, geometry: Geometry, repeated: RepeatedLines, transmit: Paths, receive: Paths
) -> Taps:
    """Return the first cell's (transmit, channel, line, depth) taps into `arrange_in_rows`."""
    count, row_count = rows.samples.shape[:2]
    table = jnp.broadcast_to(jnp.arange(count)[:, None], (count, len(repeated.ranks)))
    rows = dataclasses.replace(rows, channel_table=table, sample_count=row_count)
    # The traces already have their elements' delays, of which this is the first cell's.
    lead = repeated.ranks[receive.source][:, None] * repeated.step[transmit.source][None]
    delay = _find_row_origin(repeated)[transmit.source][None] - lead
    transmit = transmit._replace(source=jnp.arange(count)[:, None, None])
    taps = compute_taps(rows, transmit, receive, jnp.ones((1, 1, 1, 1)), delay)
    weight = taps.weight * compute_carrier(geometry, -lead)
    return jax.tree.map(lambda array: array.swapaxes(0, 1), taps._replace(weight=weight))


def _find_row_origin(repeated: RepeatedLines) -> Int[Array, " transmit"]:
    """Return the row of an unshifted trace's first sample."""
    return repeated.shift.max(axis=1) + _count_margin_rows(repeated)


def _count_margin_rows(repeated: RepeatedLines) -> int:
    """A row of cells overhangs the array's ends, into the rows before and after it."""
    return 2 + repeated.cell_count // repeated.shift.shape[1]
