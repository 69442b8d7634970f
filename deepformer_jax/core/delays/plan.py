"""Turning an acquisition, a recipe and a grid into the `Geometry` that the compiled program reads.

This chooses indices and array sizes, on the host. It computes no delay.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.core
import numpy as np
from jaxtyping import Bool, Float, Int

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import (
    UNUSED,
    Acquisition,
    Probe,
    Values,
    compute_scan_position_m,
)
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.acquisition.firing import compute_firing, has_ideal_delays
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.rays import trace_rays
from deepformer_jax.acquisition.subsampling import Subsampling, subsample
from deepformer_jax.acquisition.transmits import WAVE_FIELDS
from deepformer_jax.core.delays.apodization import Window, resolve_window
from deepformer_jax.core.delays.geometry import (
    Elements,
    Geometry,
    Lens,
    Propagation,
    Rays,
    RepeatedLines,
    Waves,
)
from deepformer_jax.core.delays.repeated_lines import plan_repeated_lines
from deepformer_jax.core.delays.travel_times import trace_medium
from deepformer_jax.core.recipe import Recipe, ResolvedRecipe
from deepformer_jax.core.signal.demodulation import describe_baseband, plan_demodulation

OWN_LINE_TOLERANCE = 1e-3
"""A line within this many wavelengths of a transmit's axis is that transmit's own."""
MIN_COVERAGE = 0.25
"""Relative to the fraction of the transmits that the most used element receives."""


@dataclass(frozen=True, eq=False)
class Plan:
    """How the frames of one acquisition become images."""

    acquisition: Acquisition
    """After sub-sampling."""
    subsampling: Subsampling
    full_transmit_count: int
    """In one focal zone."""
    subsample_frame: Callable[[Any], Any]
    recipe: ResolvedRecipe
    grid: Grid | PixelGrid
    depth_m: Float[np.ndarray, "depth line"]
    """Each pixel's distance from the probe."""
    own_lines: Int[np.ndarray, " own_line"]
    """The lines that a transmit was fired along. For unfocused waves, all."""
    geometry: Geometry
    host_geometry: Geometry
    """The same as NumPy arrays, from which DAS plans its shortcuts."""

    @functools.cached_property
    def repeated_lines(self) -> RepeatedLines | None:
        repeated = plan_repeated_lines(self.host_geometry)
        with jax.core.eval_context():  # so that no tracer is cached
            return jax.device_put(repeated)

    def get_line_grid(self) -> Grid:
        """Return the grid, for a step that cannot work on arbitrary pixels."""
        if not isinstance(self.grid, Grid):
            raise InputError("this method needs a grid of straight lines, not Grid.from_points")
        return self.grid

    def keep_own_lines(self) -> "Plan":
        """Return the plan whose images have only the columns `own_lines`."""
        if len(self.geometry.line_groups) == 1:
            return self
        geometry = replace(self.geometry, line_groups=self.geometry.line_groups[:1])
        return replace(self, geometry=geometry)


def create_plan(
    full: Acquisition,
    recipe: Recipe,
    subsampling: Subsampling | None = None,
    grid: Grid | PixelGrid | None = None,
    *,
    apodization: str | Window = "rectangular",
    mask_faulty_channels: bool = True,
    actual: Propagation | None = None,
) -> Plan:
    """Plan the imaging of `full` after `subsampling`. The default grid is that of `full`."""
    recipe = recipe.resolve()
    grid = grid or create_default_grid(full, recipe.grid)
    subsampling = (subsampling or Subsampling()).normalize_for(full)
    acquisition, subsample_frame = subsample(full, subsampling)
    transmits, baseband = acquisition.transmits, describe_baseband(acquisition)
    origin_x_m, origin_z_m, angle_rad, depth_m = trace_rays(grid, full, recipe.grid)
    if (nearest_m := np.abs(depth_m).min()) > 2 * (last_m := full.depth_range_m[1]) > 0:
        raise InputError(
            f"the grid starts {nearest_m:g} m from the probe, but the samples end at "
            f"{last_m:.3g} m; units must be SI"
        )

    element_order, element_ranks = _rank_elements(acquisition)
    first_element, half_aperture_m, channel_count = _choose_apertures(
        acquisition, element_order, element_ranks, (origin_x_m, angle_rad, depth_m), recipe.f_number
    )
    scan_position, is_own = _locate_in_scan(acquisition, origin_x_m, angle_rad, depth_m)
    line_groups = tuple(
        Rays(
            line_index=lines,
            origin_x_m=origin_x_m[lines],
            origin_z_m=origin_z_m[lines],
            angle_rad=angle_rad[lines],
            depth_m=depth_m[lines],
            half_aperture_m=half_aperture_m[lines],
            first_element=first_element[lines],
            scan_position=scan_position[lines],
            is_skipped=is_skipped,
        )
        for is_skipped in (False, True)
        if len(lines := np.flatnonzero(is_own != is_skipped))
    )
    averaging_m = recipe.depth_averaging_wavelengths * full.wavelength_m
    firing, probe = compute_firing(acquisition), full.probe
    lens = Lens(float(probe.lens_thickness_m), float(probe.lens_sound_speed_m_s))
    nominal = _describe_propagation(acquisition)
    if full.sound_speed_map and not actual:
        actual = nominal._replace(excess=trace_medium(full, full.sound_speed_map))
    geometry = Geometry(
        nominal=nominal,
        actual=actual,
        line_groups=line_groups,
        element_order=element_order,
        transmit_order=transmits.arrange_in_zones().ravel(),
        element_ranks=element_ranks,
        min_coverage=MIN_COVERAGE * _measure_peak_coverage(acquisition),
        firing=firing,
        lens=lens if lens.thickness_m else None,
        element_normal_rad=probe.compute_normal_rad(probe.element_x_m),
        pitch_m=probe.pitch_m,
        center_frequency_hz=float(full.center_frequency_hz),
        modulation_frequency_hz=float(baseband.modulation_frequency_hz),
        sampling_frequency_hz=float(baseband.sampling_frequency_hz),
        apodization=resolve_window(apodization, (channel_count, 1, grid.shape[0])),
        demodulation=plan_demodulation(acquisition),
        has_ideal_waves=has_ideal_delays(acquisition) and not lens.thickness_m,
        has_signed_weights=bool(firing.weight.min() < -0.25),
        is_compounded=not transmits.are_scan_lines,
        neighbour_count=_count_neighbours(acquisition),
        zone_size=transmits.arrange_in_zones().shape[1],
        channel_count=channel_count,
        depth_half_width=min(round(averaging_m / grid.depth_step_m), grid.shape[0] - 1),
        subarray_fraction=recipe.subarray_fraction,
        loading=recipe.loading,
        mask_faulty_channels=mask_faulty_channels,
    )
    return Plan(
        acquisition=acquisition,
        subsampling=subsampling,
        full_transmit_count=full.transmits.arrange_in_zones().shape[1],
        subsample_frame=subsample_frame,
        recipe=recipe,
        grid=grid,
        depth_m=depth_m.T,
        own_lines=np.flatnonzero(is_own),
        geometry=jax.device_put(geometry),
        host_geometry=geometry,
    )


def _locate_in_scan(
    acquisition: Acquisition, origin_x_m: Values, angle_rad: Values, depth_m: Values
) -> tuple[Float[np.ndarray, "line #depth"], Bool[np.ndarray, " line"]]:
    """Return each pixel's fractional index in `transmit_order`, and the transmits' own lines."""
    zones = acquisition.transmits.arrange_in_zones()
    transmits_m = acquisition.transmits.position_m[zones[0]]
    rays_m = compute_scan_position_m(origin_x_m, angle_rad)
    index = np.interp(rays_m, transmits_m, np.arange(len(transmits_m)))
    distance_m = np.abs(transmits_m[np.rint(index).astype(int)] - rays_m).max(axis=1)
    is_on_axis = distance_m < OWN_LINE_TOLERANCE * acquisition.wavelength_m
    if len(zones) > 1:  # a pixel belongs to the zone with the nearest focus
        foci_m = acquisition.transmits.focus_m[zones][:, np.rint(index).astype(int)]
        index = index + zones.shape[1] * np.abs(foci_m - depth_m).argmin(axis=0)
    return index, is_on_axis | (not acquisition.transmits.are_scan_lines)


def _measure_peak_coverage(acquisition: Acquisition) -> float:
    """Return the largest fraction of a pixel's transmits that any element receives."""
    elements = acquisition.channel_element
    if acquisition.transmits.are_scan_lines:
        return 1.0
    return float(np.bincount(elements[elements != UNUSED]).max() / len(elements))


def _count_neighbours(acquisition: Acquisition) -> int:
    """Return 8, or 16 if the foci are so close that more than 20 span the transmit aperture."""
    transmits = acquisition.transmits[acquisition.transmits.arrange_in_zones()[0]]
    if not transmits.are_scan_lines or len(transmits) == 1:
        return 8
    gaps_m = np.diff(transmits.origin_x_m) + np.diff(transmits.angle_rad) * transmits.focus_m[1:]
    return 16 if np.median(transmits.aperture_m) > 20 * np.median(gaps_m) else 8


def _describe_propagation(acquisition: Acquisition) -> Propagation:
    probe, transmits = acquisition.probe, acquisition.transmits
    x_m, waves = probe.element_x_m, {name: getattr(transmits, name) for name in WAVE_FIELDS}
    return Propagation(
        Elements(x_m, probe.compute_z_m(x_m), np.zeros_like(x_m)),
        Waves(origin_z_m=probe.compute_z_m(transmits.origin_x_m), **waves),
        float(acquisition.sound_speed_m_s),
    )


def _rank_elements(acquisition: Acquisition) -> tuple[np.ndarray, np.ndarray]:
    """Return the elements that ever receive, from left to right, and each channel's rank."""
    x_m, receive_mask = acquisition.probe.element_x_m, acquisition.channel_element != UNUSED
    elements = np.unique(acquisition.channel_element[receive_mask])
    elements = elements[np.argsort(x_m[elements])]
    ranks = np.searchsorted(x_m[elements], x_m[acquisition.channel_element])
    return elements, np.where(receive_mask, ranks, UNUSED)


def _choose_apertures(
    acquisition: Acquisition,
    elements: Int[np.ndarray, " element"],
    ranks: Int[np.ndarray, "transmit channel"],
    rays: tuple[Values, Values, Values],
    f_number: float,
) -> tuple[Int[np.ndarray, "line #depth"], Float[np.ndarray, "line depth"], int]:
    """Return each ray's first element, each pixel's half aperture, and the channel count."""
    probe, (origin_x_m, angle_rad, depth_m) = acquisition.probe, rays
    x_m = probe.element_x_m[elements]
    spacing_m = np.median(np.diff(probe.compute_arc_m(x_m)))
    # However shallow a pixel is, it keeps the elements on either side of it.
    half_aperture_m = np.maximum(
        compute_half_aperture_m(probe, np.maximum(depth_m, 0), f_number), 1.01 * spacing_m
    )
    tilt = max(np.cos(angle_rad - probe.compute_normal_rad(origin_x_m)).min(), 1e-3)
    widest = 2 * int(np.ceil(probe.compute_arc_m(half_aperture_m).max() / tilt / spacing_m))
    count = int(min(_count_spanned_elements(acquisition, x_m, ranks), widest, len(elements)))
    center = np.interp(origin_x_m, x_m, np.arange(len(elements)))
    # With an even count and a line on an element, the extra channel lies to the left.
    first = np.clip(np.floor(center - (count - 1) / 2 + 0.25), 0, len(elements) - count)
    # A pixel behind the probe has no aperture.
    return first.astype(int), np.where(depth_m < 0, -1.0, half_aperture_m), count


def _count_spanned_elements(acquisition: Acquisition, x_m: Values, ranks: np.ndarray) -> int:
    """Return a scan line's channel count, or more if its channels are sparse or off the line."""
    if not acquisition.transmits.are_scan_lines:
        return len(x_m)
    receive_mask = ranks != UNUSED
    count = receive_mask.sum(axis=1).max()
    low, high = np.where(receive_mask, ranks, len(x_m)).min(axis=1), ranks.max(axis=1)
    span = (high - low).max() + 1
    center = np.interp(acquisition.transmits.origin_x_m, x_m, np.arange(len(x_m)))
    first = np.clip(center - (span - 1) / 2, 0, len(x_m) - span)
    span += 2 * np.ceil(max((first - low).max(), (high - first - span + 1).max(), 0))
    # A multiplexer moves its aperture in steps. The few channels that this displaces are dropped.
    return int(span if span > 1.5 * count else count)


def compute_half_aperture_m(probe: Probe, depth_m: Values, f_number: float) -> Values:
    if not probe.is_convex:
        return depth_m / (2 * f_number)
    # The elements face away from the line, so a pixel leaves their acceptance cones sooner.
    cone_rad = np.arctan(1 / (2 * f_number))
    at_pixel_rad = np.arcsin(np.sin(cone_rad) * probe.radius_m / (probe.radius_m + depth_m))
    return probe.radius_m * np.sin(cone_rad - at_pixel_rad)
