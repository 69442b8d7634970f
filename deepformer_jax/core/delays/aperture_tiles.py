"""Covering the receive apertures with tiles, so that DAS skips the channels outside them.

An aperture grows with depth, so about half of all (channel, depth) pairs of a line are masked.
"""

import numpy as np

from deepformer_jax.acquisition import project_onto_ray
from deepformer_jax.core.delays.geometry import ApertureTiles, Elements, Rays

TILE_CHANNELS, TILE_DEPTHS = 8, 64
TILE_COUNT_MULTIPLE = 64
"""So that similar grids share a compiled program."""
MAX_COVERED_FRACTION = 0.8
"""Of all (channel, pixel) pairs. Tiles that cover more do not repay their overhead."""


def plan_aperture_tiles(
    rays: Rays, receivers: Elements, channel_count: int, *, is_compounded: bool
) -> ApertureTiles | None:
    """Return tiles that cover the apertures of `rays` once, or None if they would save little.

    `receivers` are in the order of `Geometry.element_order`.
    """
    line_count, depth_count = rays.depth_m.shape
    if rays.first_element.shape[1] > 1 or channel_count <= TILE_CHANNELS:
        return None
    ranks = rays.first_element + np.arange(channel_count)
    _, offset_m = project_onto_ray(
        receivers.x_m[ranks] - rays.origin_x_m,
        receivers.z_m[ranks] - rays.origin_z_m,
        rays.angle_rad,
    )
    band_starts = np.arange(0, depth_count, TILE_DEPTHS)
    half_aperture_m = np.maximum.reduceat(np.asarray(rays.half_aperture_m), band_starts, axis=1)
    # The margin includes every element that the mask does, which is computed in float32.
    is_inside = np.abs(offset_m[:, None]) <= half_aperture_m[..., None] + 1e-5 * np.ptp(
        receivers.x_m
    )
    first, stop = is_inside.argmax(axis=-1), channel_count - is_inside[..., ::-1].argmax(axis=-1)
    starts = first[..., None] + np.arange(0, channel_count, TILE_CHANNELS)
    is_needed = (starts < stop[..., None]) & is_inside.any(axis=-1, keepdims=True)
    line, band, _ = np.nonzero(is_needed)
    padding = (0, -len(line) % TILE_COUNT_MULTIPLE)
    covered_count = (len(line) + padding[1]) * TILE_CHANNELS * TILE_DEPTHS
    if not 0 < covered_count <= MAX_COVERED_FRACTION * channel_count * line_count * depth_count:
        return None
    first_channel = starts[is_needed]
    # Consecutive tiles should read the same samples, or else the next ones of the same traces.
    keys = (rays.first_element[line, 0] + first_channel, band) if is_compounded else (band, line)
    order = np.lexsort(keys)
    return ApertureTiles(
        np.pad(line[order], padding),
        np.pad(band[order], padding),
        np.pad(first_channel[order], padding, constant_values=channel_count),
    )
