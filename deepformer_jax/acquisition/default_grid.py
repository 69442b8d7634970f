"""The pixels that an acquisition is imaged on, unless the user gives a grid."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from deepformer_jax._utils.errors import InputError, require_range_in_metres
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import UNUSED, Acquisition, Transmits, compute_scan_position_m
from deepformer_jax.acquisition.grid import ROUNDING, Grid, PerLine, check_pixel_count

DEPTHS_PER_WAVELENGTH = 4
MAX_DEPTHS = 2**15
MAX_SECTOR_RAD = np.radians(120)
MIN_SECTOR_HALF_ANGLE_RAD = np.radians(20)
"""Plane waves that are steered further soon leave the strip under the probe."""
LINE_MARGIN = 4
"""In elements, from the outermost one that receives to the last line of unfocused waves."""


class GridConfig(Settings):
    start_m: float | None = Field(None, ge=0, lt=1, description="Default: the first sample's depth")
    stop_m: float | None = Field(None, gt=0, lt=1, description="Default: the last sample's depth")
    depths: int | None = Field(None, ge=2, description="Default: four a wavelength")
    lines_per_transmit: int | None = Field(None, ge=1, le=64, description="Or per element")
    sector_deg: float | None = Field(
        None, ge=0, le=170, description="The field of view of unfocused waves from a flat probe"
    )


def create_default_grid(acquisition: Acquisition, config: GridConfig | None = None) -> Grid:
    """Return a line for each focused transmit, or else for each element, or else a fan."""
    config = config or GridConfig()
    transmits, probe = acquisition.transmits, acquisition.probe
    depth_m = _choose_depths_m(acquisition, config)
    if transmits.are_scan_lines:
        x_m, angle_rad = _sort_scan_lines(transmits)
    elif "focused" in transmits.kind:
        raise InputError(f"a mix of {transmits.kind} transmits makes no one image; select one kind")
    elif width_rad := choose_sector_rad(acquisition, config):
        count = _count_sector_lines(acquisition, width_rad)
        x_m, angle_rad = np.zeros(count), np.linspace(-width_rad / 2, width_rad / 2, count)
    elif width_rad := choose_trapezoid_rad(acquisition, config):
        origins_m = select_line_origins_m(acquisition)
        count = max(_count_sector_lines(acquisition, width_rad), len(origins_m))
        x_m = np.linspace(origins_m[0], origins_m[-1], count)
        angle_rad = np.linspace(-width_rad / 2, width_rad / 2, count)
    else:
        x_m = select_line_origins_m(acquisition)
        angle_rad = probe.compute_normal_rad(x_m)

    arc_m = probe.compute_arc_m(x_m)
    steps = (config.lines_per_transmit or 1) * _count_line_steps(
        np.diff(compute_scan_position_m(arc_m, angle_rad))
    )
    line_indices = np.append(0, np.cumsum(steps))
    check_pixel_count((len(depth_m), int(line_indices[-1]) + 1))
    arc_m, angle_rad = (
        np.interp(np.arange(line_indices[-1] + 1), line_indices, v) for v in (arc_m, angle_rad)
    )
    x_m = probe.compute_x_m(arc_m)
    return Grid(x_m, probe.compute_z_m(x_m), angle_rad, depth_m)


def select_depth_range(grid: Grid, acquisition: Acquisition, start_m: float, stop_m: float) -> Grid:
    """Crop or extend evenly spaced depths to that range, as far as it was recorded."""
    require_range_in_metres("depth range", start_m, stop_m)
    first_m, last_m = acquisition.depth_range_m
    limits_m = np.array([max(start_m, first_m, 0), min(stop_m, last_m)])
    start, stop = (limits_m - grid.depth_m[0]) / grid.depth_step_m
    first_index, last_index = np.ceil(start - 1e-6), np.floor(stop + 1e-6)
    if last_index <= first_index:
        raise InputError(
            f"the depth range, {start_m:g} to {stop_m:g} m, must increase and overlap "
            f"the recorded {max(first_m, 0):.3g} to {last_m:.3g} m"
        )
    check_pixel_count((int(last_index - first_index) + 1, grid.shape[1]))
    offsets_m = grid.depth_step_m * np.arange(first_index, last_index + 1)
    return dataclasses.replace(grid, depth_m=np.maximum(grid.depth_m[0] + offsets_m, 0))


def select_line_origins_m(acquisition: Acquisition) -> PerLine:
    """Return the x of the elements that get a line under unfocused waves, from left to right.

    A line far beside the receive aperture has too few channels to focus, and shows false points.
    """
    x_m, elements = acquisition.probe.element_x_m, acquisition.channel_element
    ranks = np.argsort(np.argsort(x_m))[elements[elements != UNUSED]]
    return np.sort(x_m)[max(ranks.min() - LINE_MARGIN, 0) : ranks.max() + LINE_MARGIN + 1]


def _choose_depths_m(acquisition: Acquisition, config: GridConfig) -> Float[np.ndarray, " depth"]:
    first_m, last_m = acquisition.depth_range_m
    start_m = max(first_m, config.start_m or 0.0)
    stop_m = min(last_m, config.stop_m or np.inf)
    if stop_m <= start_m:
        raise InputError(
            f"the samples reach from {first_m * 1e3:.1f} to {last_m * 1e3:.1f} mm deep, "
            "which leaves nothing to image between grid.start_m and grid.stop_m"
        )
    wavelengths = (stop_m - start_m) / acquisition.wavelength_m
    depths = config.depths or 2 + int(wavelengths * DEPTHS_PER_WAVELENGTH)
    if depths > MAX_DEPTHS:
        raise InputError(f"the image would have {depths} depths; the limit is {MAX_DEPTHS}")
    return np.linspace(start_m, stop_m, depths)


def _sort_scan_lines(transmits: Transmits) -> tuple[PerLine, PerLine]:
    zones = transmits.arrange_in_zones()
    if zones.shape[1] < 2:
        raise InputError("an image needs focused transmits on two or more lines, and there is one")
    if (np.diff(transmits.focus_m[zones], axis=0)[zones[1:] != zones[:-1]] < ROUNDING).any():
        raise InputError("several transmits on one line have the same focus; select one of each")
    if transmits.have_crossing_lines:
        raise InputError("the lines of its focused transmits cross; select one steering angle")
    ordered = transmits[zones[0]]
    return ordered.origin_x_m, ordered.angle_rad


def choose_sector_rad(acquisition: Acquisition, config: GridConfig) -> float:
    """Return the insonified angle if the waves spread far beyond a small flat probe, else zero."""
    transmits, probe = acquisition.transmits, acquisition.probe
    if probe.is_convex:
        return 0.0
    if config.sector_deg is not None:
        return float(np.radians(config.sector_deg))
    half_angle_rad, min_depth_m = np.abs(transmits.angle_rad).max(), 2 * probe.width_m
    if transmits.kind == "diverging":
        source_x_m = transmits.origin_x_m + transmits.focus_m * np.sin(transmits.angle_rad)
        behind_m = -transmits.focus_m * np.cos(transmits.angle_rad)
        to_far_end_m = probe.width_m / 2 + np.abs(source_x_m)
        half_angle_rad = np.arctan2(to_far_end_m, behind_m).max()
        if transmits.aperture_m.min() > 0.9 * probe.width_m:  # fired to widen the field of view
            min_depth_m = probe.width_m
    is_small = acquisition.depth_range_m[1] > min_depth_m
    return (
        float(min(2 * half_angle_rad, MAX_SECTOR_RAD))
        if is_small and half_angle_rad > MIN_SECTOR_HALF_ANGLE_RAD
        else 0.0
    )


def choose_trapezoid_rad(acquisition: Acquisition, config: GridConfig) -> float:
    """Return the angle between the outermost lines of a fan from the whole probe, or else zero.

    This serves steered waves that leave the strip under a small flat probe, but whose sector would
    be narrower than that strip near the probe.
    """
    transmits, probe = acquisition.transmits, acquisition.probe
    depth_m, angles_rad = acquisition.depth_range_m[1], np.unique(transmits.angle_rad.round(3))
    if (
        probe.is_convex
        or config.sector_deg is not None
        or transmits.are_scan_lines
        or depth_m <= 2 * probe.width_m
        or choose_sector_rad(acquisition, config)
    ):
        return 0.0
    half_angle_rad = np.abs(angles_rad).max()
    # Origins that move with the angle are beams from a virtual apex. Each serves a wedge.
    origin_steps_m = np.diff(transmits.origin_x_m[np.argsort(transmits.angle_rad)])
    if len(angles_rad) == len(transmits) > 1 and (origin_steps_m > ROUNDING).all():
        return float(2 * half_angle_rad + np.diff(angles_rad).min())
    return float(2 * half_angle_rad) * bool(depth_m * np.tan(half_angle_rad) > probe.width_m)


def _count_sector_lines(acquisition: Acquisition, width_rad: float) -> int:
    """Four lines to a beam's width keep a point within half a wavelength of one."""
    return 2 * int(2 * width_rad * acquisition.probe.width_m / acquisition.wavelength_m) + 3


def _count_line_steps(gaps: Float[np.ndarray, " gap"]) -> Int[np.ndarray, " gap"]:
    """Return each gap over the smallest if all are integers, as when an even scan lacks lines."""
    ratios = gaps / gaps.min()
    are_whole = np.abs(ratios - np.rint(ratios)).max() < 0.1
    return np.rint(ratios).astype(int) if are_whole else np.ones(len(gaps), int)
