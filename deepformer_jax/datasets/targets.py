"""Training targets, computed from all transmits of a frame or from its clean twin."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError, require_type
from deepformer_jax._utils.plugins import CUSTOM, load_plugin
from deepformer_jax.acquisition import Acquisition, Frame, Recording
from deepformer_jax.acquisition.default_grid import GridConfig
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core.beamformers.retrospective import F_NUMBER
from deepformer_jax.core.delays.focusing import compute_reference_amplitude
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.imaging.autofocus.focus_quality import scale_grid
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline

Envelope = Float[np.ndarray, "depth line"]
Target = Callable[[Frame, Acquisition, Grid], Any]
"""Returns the (depth, line) IQ or envelope, at unit gain."""

CLEAN = "clean"
BUILT_IN_TARGETS = ("mv", "das", "rdas", CLEAN)
COSINE_WINDOW_SPREAD = 0.218
"""The RMS offset under a cosine window, as a fraction of its width."""


def resolve_target(recipe: Recipe, target: Target | None = None) -> "Target | CleanTarget":
    """Return the function that `recipe.target` names, which for `CUSTOM` is the user's `target`."""
    require_type("target", target, Callable, optional=True)
    if recipe.target == CLEAN:
        return CleanTarget(recipe)
    if recipe.target in BUILT_IN_TARGETS:
        return functools.partial(_beamform_all_transmits, recipe)
    if recipe.target == CUSTOM and target is not None:
        return target
    return load_plugin("target", recipe.target, BUILT_IN_TARGETS)


@dataclasses.dataclass(frozen=True)
class CleanTarget:
    """The simulated phantom without degradation, focused on every pixel both ways."""

    recipe: Recipe

    def __call__(self, recording: Recording, index: int, grid: Grid) -> Any:
        """Return the image with the positions and speckle level of retrospective DAS."""
        if (clean := recording.clean) is None:
            raise InputError(
                "recipe.target is clean, which only simulated recordings have; "
                "omit data.path, or set recipe.target to mv, das or rdas"
            )
        acquisition = recording.acquisition
        # At a wrong sound speed, each line refracts at the probe and its depths are scaled.
        ratio = clean.acquisition.sound_speed_m_s / acquisition.sound_speed_m_s
        true_grid = scale_grid(grid, acquisition.probe, ratio)
        is_sector = grid.scan == "sector" and not acquisition.probe.is_convex
        recipe = Recipe(grid=GridConfig(sector_deg=90 if is_sector else 0))
        options = Options(method="rdas", recipe=recipe, grid=true_grid, mask_faulty_channels=False)
        pipeline = create_pipeline(clean.acquisition, options)
        image = pipeline.beamform(pipeline.prepare_frame(clean[index]))
        geometry = create_pipeline(
            acquisition, Options(recipe=self.recipe, grid=grid)
        ).plan.geometry
        gain = compute_reference_amplitude(geometry, grid.depth_m)
        gain /= compute_reference_amplitude(pipeline.plan.geometry, true_grid.depth_m)
        return image * (gain * _compute_speckle_gain(acquisition, grid.depth_m))[:, None]


def _compute_speckle_gain(acquisition: Acquisition, depth_m: np.ndarray) -> np.ndarray:
    """Return the amplitude of speckle under `acquisition`, over that under a full matrix.

    At unit gain for a point, speckle's power is in proportion to the beam's width. That is the
    inverse RMS of the lateral wavenumber, whose variances on transmit and on receive add.
    """
    transmits, depth_m = acquisition.transmits, np.maximum(depth_m, acquisition.wavelength_m)
    receive_spread = np.minimum(
        COSINE_WINDOW_SPREAD / F_NUMBER, np.std(acquisition.probe.element_x_m) / depth_m
    )
    if transmits.are_scan_lines:
        transmit_spread = np.median(transmits.aperture_m / transmits.focus_m) / np.sqrt(12)
    elif np.isinf(transmits.focus_m).all():
        transmit_spread = np.std(transmits.angle_rad)
    else:
        source_x_m = transmits.origin_x_m + transmits.focus_m * np.sin(transmits.angle_rad)
        transmit_spread = np.std(source_x_m) / (depth_m - np.median(transmits.focus_m))
    return (2 / (1 + np.minimum(transmit_spread / receive_spread, 1) ** 2)) ** 0.25


def compute_target(
    target: Target | CleanTarget, recording: Recording, index: int, frame: Frame, grid: Grid
) -> Envelope:
    """Return the target's envelope for `frame`, which is `recording[index]`."""
    if isinstance(target, CleanTarget):
        image = np.asarray(target(recording, index, grid))
    else:
        image = np.asarray(target(frame, recording.acquisition, grid))
    if image.shape != grid.shape or image.dtype.kind not in "iufc" or not np.isfinite(image).all():
        raise InputError(
            f"target returned shape {image.shape} and type {image.dtype}; "
            f"expected finite numbers of the grid's shape, {grid.shape}"
        )
    return np.abs(image).astype(np.float32)


def _beamform_all_transmits(
    recipe: Recipe, frame: Frame, acquisition: Acquisition, grid: Grid
) -> Any:
    options = Options(method=recipe.target, recipe=recipe.resolve(), grid=grid)
    pipeline = create_pipeline(acquisition, options)
    return pipeline.beamform(pipeline.prepare_frame(frame))
