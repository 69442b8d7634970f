"""Measuring how far each receiving element's phase is from focusing on each patch of an image.

The error is the phase of the element's correlation with the image, which is also the derivative
of the image's local power. The transmit side is not differentiated: a narrow beam would gain power
from any delays that steer more of the aperture into it, and bias the speed upwards.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition, Frame, Values, project_onto_ray
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core.delays.geometry import Propagation, Rays
from deepformer_jax.core.delays.plan import compute_half_aperture_m
from deepformer_jax.imaging.autofocus.element_pairs import focus_pairs, recover_pairs
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline

MIN_TRANSMIT_COUNT = 3
F_NUMBER = 0.45
"""Layers show only in the wavefronts' curvature, which needs a wide aperture."""
MIN_DEPTH = 8.0
PIXEL_STEPS = np.array([1.0, 0.8])
"""These two are in wavelengths. Pairs of sizes are along a line, and across."""
MAX_PIXEL_COUNT = 20_000
"""A larger image gets larger steps."""
TILE_SIZE = 8
PATCH_STEPS = (6, 5)
POWER_SMOOTHING = (10, 12)
"""These three are in pixels."""
MIN_COHERENT_GAIN = 10.0
"""Where the image's power is less than this many times the incoherent one, errors count less."""
HELD_OUT = slice(4, None, 8)
"""Of the receiving elements."""

PerRay = Float[np.ndarray, "patch element"]


class PhaseErrors(NamedTuple):
    errors: PerRay
    """The phase by which each path is too short, times its weight."""
    patch_weights: Float[np.ndarray, " patch"]
    """Coherent area, in square wavelengths."""
    scores: Float[np.ndarray, " tile"]
    """The correlation of the held-out elements with the others' image."""
    powers: Float[np.ndarray, " tile"]
    look_count: float
    """The image's typical power over the channels' sum. It is 1 for speckle under one wave."""

    @property
    def score(self) -> float:
        return float(self.scores.mean())


class PhaseMeter:
    """One frame, ready to be focused through any medium. Elements run from left to right."""

    def __init__(self, acquisition: Acquisition, frame: Frame, keep_every: int | None) -> None:
        pipeline = create_pipeline(acquisition, Options(keep_every=keep_every))
        self.acquisition, probe = acquisition, acquisition.probe
        self.has_enough_transmits = len(pipeline.plan.acquisition.transmits) >= MIN_TRANSMIT_COUNT
        self._grid, self.scale = _create_pixels(acquisition, pipeline.plan.get_line_grid())
        self._pairs = recover_pairs(pipeline.prepare_frame(frame), pipeline.plan)
        self._tiles = _create_tiles(acquisition, self._grid)
        self.propagation = self._pairs.geometry.propagation
        self._pooling = [*map(_create_hats, self._grid.shape, PATCH_STEPS)]

        grid, (rows, columns) = self._grid, (h / h.sum(1, keepdims=True) for h in self._pooling)
        patches = _resample_grid(grid, lambda values: columns @ values, rows @ grid.depth_m)
        self.positions_m = probe.element_positions_m[np.argsort(probe.element_x_m)]
        self.offset_x_m = patches.x_m.reshape(-1, 1) - self.positions_m[:, 0]
        self.offset_z_m = patches.z_m.reshape(-1, 1) - self.positions_m[:, 1]
        angle_rad = np.tile(patches.angle_rad, len(rows))[:, None]
        along_m, across_m = project_onto_ray(self.offset_x_m, self.offset_z_m, angle_rad)
        self.angle_rad = np.arctan2(across_m, along_m)
        """Of each ray to its patch's line."""
        half_width_m = compute_half_aperture_m(probe, patches.depth_m, F_NUMBER).repeat(
            len(columns)
        )
        offset = across_m / np.maximum(half_width_m, 2 * probe.pitch_m)[:, None]
        window = np.where(np.abs(offset) < 1, np.cos(np.pi / 2 * offset) ** 2, 0)
        self.ray_weights = window / (window.sum(axis=1, keepdims=True) + 1e-30)

    def measure(self, propagation: Propagation, *, holds_out: bool = True) -> PhaseErrors:
        """Return the errors that `propagation` leaves."""
        geometry = dataclasses.replace(self._pairs.geometry, nominal=propagation, actual=None)
        sums = focus_pairs(self._pairs._replace(geometry=geometry), self._tiles)
        echoes = np.array(sums.echoes)
        held_out = echoes[:, HELD_OUT].copy()
        echoes[:, HELD_OUT] *= not holds_out
        image = echoes.sum(axis=1)
        power = np.abs(image) ** 2
        scores = (image.conj() * held_out.sum(axis=1)).real.sum(axis=1)
        scores /= np.sqrt(power.sum(axis=1) * np.sum(np.abs(held_out) ** 2, axis=(1, 2))) + 1e-20

        coherent, incoherent = (
            scipy.ndimage.gaussian_filter(
                self._join_tiles(values)[..., 0], POWER_SMOOTHING, mode="nearest"
            )
            for values in (power, np.asarray(sums.power))
        )
        # Bright regions count no more than others. Dark ones, which show clutter, count less.
        reference = coherent + MIN_COHERENT_GAIN * incoherent
        reference += np.median(reference, axis=1, keepdims=True) + 1e-20
        phase_terms = self._join_tiles((echoes * image.conj()[:, None]).imag)
        errors = -self._pool(phase_terms / reference[..., None]) * (self.ray_weights > 0)
        weights = self._pool((np.maximum(coherent - incoherent, 0) / reference)[..., None])
        look_counts = power.sum(axis=1) / (np.sum(np.abs(echoes) ** 2, axis=(1, 2)) + 1e-20)
        return PhaseErrors(
            errors,
            weights[:, 0],
            scores,
            power.sum(axis=1),
            float(np.median(look_counts[look_counts > 0])) if look_counts.any() else 0.0,
        )

    def _join_tiles(self, values: np.ndarray) -> Float[np.ndarray, "depth line value"]:
        depth_count, line_count = self._grid.shape
        tiles = values.reshape(
            depth_count // TILE_SIZE, line_count // TILE_SIZE, -1, TILE_SIZE, TILE_SIZE
        )
        return tiles.transpose(0, 4, 1, 3, 2).reshape(depth_count, line_count, -1)

    def _pool(self, values: np.ndarray) -> Float[np.ndarray, "patch value"]:
        sums = self._pooling[1] @ np.tensordot(self._pooling[0], values, 1)
        return sums.reshape(-1, values.shape[-1]) * PIXEL_STEPS.prod()


def _create_pixels(acquisition: Acquisition, scan: Grid) -> tuple[Grid, float]:
    """Return about one pixel for each resolution cell of `scan`, and the factor on their steps."""
    wavelength_m, middle = acquisition.wavelength_m, len(scan.depth_m) // 2
    first_m, last_m = max(scan.depth_m[0], MIN_DEPTH * wavelength_m), scan.depth_m[-1]
    if not last_m - first_m > TILE_SIZE * wavelength_m:
        raise InputError(
            f"the samples reach a depth of {last_m:.3g} m; autofocus needs "
            f"{first_m + TILE_SIZE * wavelength_m:.3g} m"
        )
    width_m = np.hypot(np.diff(scan.x_m[middle]), np.diff(scan.z_m[middle])).sum()
    f_number = max(1, scan.depth_m[middle] / acquisition.probe.width_m)
    counts = np.array([last_m - first_m, width_m / f_number]) / (wavelength_m * PIXEL_STEPS)
    scale = max(1, math.sqrt(counts.prod() / MAX_PIXEL_COUNT))
    depth_count, line_count = TILE_SIZE * np.ceil(counts / scale / TILE_SIZE).clip(1).astype(int)
    indices, depth_m = np.arange(scan.shape[1]), np.linspace(first_m, last_m, depth_count)
    positions = np.linspace(0, indices[-1], line_count)
    return _resample_grid(
        scan, lambda values: np.interp(positions, indices, values), depth_m
    ), scale


def _resample_grid(grid: Grid, resample: Callable[[Values], Values], depth_m: Values) -> Grid:
    return Grid(
        resample(grid.origin_x_m), resample(grid.origin_z_m), resample(grid.angle_rad), depth_m
    )


def _create_tiles(acquisition: Acquisition, grid: Grid) -> Rays:
    def split_into_tiles(values: np.ndarray) -> np.ndarray:
        shape = grid.shape[0] // TILE_SIZE, TILE_SIZE, -1, TILE_SIZE
        tiles = np.broadcast_to(values, grid.shape).reshape(shape).transpose(0, 2, 3, 1)
        return tiles.reshape(-1, TILE_SIZE**2)

    depth_m = grid.depth_m[:, None]
    half_width_m = compute_half_aperture_m(acquisition.probe, depth_m, F_NUMBER)
    half_width_m = np.maximum(half_width_m, 2 * acquisition.probe.pitch_m)
    zeros = np.zeros((math.prod(grid.shape) // TILE_SIZE**2, 1), int)
    tiles = Rays(
        line_index=zeros[:, 0],
        origin_x_m=split_into_tiles(grid.origin_x_m),
        origin_z_m=split_into_tiles(grid.origin_z_m),
        angle_rad=split_into_tiles(grid.angle_rad),
        depth_m=split_into_tiles(depth_m),
        half_aperture_m=split_into_tiles(half_width_m),
        first_element=zeros,
        scan_position=1.0 * zeros,
        is_skipped=False,
    )
    return jax.device_put(tiles)


def _create_hats(count: int, step: int) -> Float[np.ndarray, "patch pixel"]:
    """Return triangular windows that add up to 1."""
    centers, spacing = np.linspace(0, count - 1, round(count / step) + 1, retstep=True)
    return np.maximum(1 - np.abs(np.arange(count) - centers[:, None]) / spacing, 0).astype(
        np.float32
    )
