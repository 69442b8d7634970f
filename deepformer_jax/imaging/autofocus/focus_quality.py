"""Measures of focus, and the search range, for estimating the sound speed and the aberration."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from deepformer_jax.acquisition import Acquisition, Frame, Probe
from deepformer_jax.acquisition.default_grid import GridConfig, create_default_grid
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.refraction import change_sound_speed
from deepformer_jax.core.beamformers.das import delay_and_sum, sum_channels
from deepformer_jax.core.delays.delayed_channels import DelayedChannels
from deepformer_jax.core.delays.plan import compute_half_aperture_m
from deepformer_jax.core.primitives import compute_power
from deepformer_jax.core.recipe import F_NUMBER, Recipe
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline

SPEED_RATIOS = np.linspace(0.88, 1.12, 13)
"""The coarse search, as multiples of the stated speed."""
RING_DOWN_FRACTION = 1 / 8
"""This fraction of the depth range, next to the probe, is not used."""


class Powers(NamedTuple):
    """The coherence factor is `coherent / total`."""

    coherent: np.ndarray
    """The power of the channels' mean."""
    total: np.ndarray
    """The mean of the channels' powers."""
    channel_count: np.ndarray


def compute_powers(channels: DelayedChannels) -> Float[Array, "depth line 3"]:
    """Return the fields of `Powers`."""
    powers = dataclasses.replace(channels, values=compute_power(channels.values) + 0j)
    coherent, total = compute_power(delay_and_sum(channels)), delay_and_sum(powers).real
    return jnp.stack([coherent, total, sum_channels(channels.weights)], axis=-1)


def create_search_grid(acquisition: Acquisition, depth_count: int) -> Grid:
    """Return the default lines, at `depth_count` depths below the ring-down."""
    total_count = round(depth_count / (1 - RING_DOWN_FRACTION))
    grid = create_default_grid(acquisition, GridConfig(depths=total_count))
    return dataclasses.replace(grid, depth_m=grid.depth_m[-depth_count:])


def normalize_frame(frame: Frame) -> Frame:
    """Scale to a peak of 1, so that powers stay in the range of float32."""
    return frame / np.float32(max(np.abs(frame).max(), 1e-30))


def scale_grid(grid: Grid, probe: Probe, ratio: float) -> Grid:
    """Return where the echoes on `grid` appear at `ratio` times the sound speed."""
    normal_rad = probe.compute_normal_rad(grid.origin_x_m)
    sine = np.clip(ratio * np.sin(grid.angle_rad - normal_rad), -1, 1)
    angle_rad = normal_rad + np.arcsin(sine)
    return dataclasses.replace(grid, angle_rad=angle_rad, depth_m=ratio * grid.depth_m)


def refine_speed_ratio(compute_score: Callable[[float], float], best_index: int) -> float:
    """Return the ratio that maximises the score, between the neighbours of a coarse maximum."""
    return scipy.optimize.minimize_scalar(
        lambda ratio: -compute_score(ratio),
        bounds=SPEED_RATIOS[[best_index - 1, best_index + 1]],
        options={"xatol": 1e-3},
    ).x


class SpeedSweep:
    """Beamforms one frame at multiples of its stated sound speed.

    Depths scale with the speed and apertures do not, so that the same samples are compared.
    """

    def __init__(self, acquisition: Acquisition, frame: Frame) -> None:
        self.acquisition = acquisition
        pipeline = create_pipeline(acquisition, Options(grid=create_search_grid(acquisition, 7)))
        self._data = pipeline.prepare_frame(normalize_frame(frame))

    def measure_lines(self, ratio: float, grid: Grid) -> Powers:
        """Return the powers of the echoes that the stated speed puts on `grid`."""
        probe = self.acquisition.probe
        half_aperture_m = compute_half_aperture_m(probe, grid.depth_m, F_NUMBER)
        method = Partial(_compute_aperture_powers, np.maximum(half_aperture_m, probe.pitch_m))
        return self._beamform(method, ratio, scale_grid(grid, probe, ratio), f_number=0.01)

    def measure_pixels(self, ratio: float, grid: PixelGrid) -> Powers:
        """Return the powers on `grid`, whose depths the caller has scaled by `ratio`."""
        return self._beamform(Partial(compute_powers), ratio, grid, f_number=ratio * F_NUMBER)

    def _beamform(
        self, method: Any, ratio: float, grid: Grid | PixelGrid, f_number: float
    ) -> Powers:
        changed = change_sound_speed(self.acquisition, ratio * self.acquisition.sound_speed_m_s)
        recipe = Recipe(f_number=f_number, depth_averaging_wavelengths=0)
        pipeline = create_pipeline(changed, Options(method=method, recipe=recipe, grid=grid))
        powers = np.asarray(pipeline.beamform(self._data), float)
        return Powers(*np.moveaxis(powers, -1, 0))


def _compute_aperture_powers(
    half_aperture_m: Float[ArrayLike, " depth"], channels: DelayedChannels
) -> Float[Array, "depth line 3"]:
    mask = channels.mask & (jnp.abs(channels.offset_m) <= jnp.reshape(half_aperture_m, (1, -1, 1)))
    return compute_powers(dataclasses.replace(channels, mask=mask, weights=1.0 * mask))
