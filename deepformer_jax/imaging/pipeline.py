"""The one path from a frame to its image, with acquisition, method and options resolved once."""

import dataclasses
import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from deepformer_jax._utils.errors import InputError, require_type
from deepformer_jax.acquisition import Acquisition, AnyFrame
from deepformer_jax.acquisition.default_grid import create_default_grid, select_depth_range
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.beamformers.classical import METHODS
from deepformer_jax.core.beamformers.das_image import form_das_image
from deepformer_jax.core.beamformers.method import FunctionMethod, Method
from deepformer_jax.core.beamformers.traits import Traits
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.geometry import Propagation
from deepformer_jax.core.delays.plan import Plan, create_plan
from deepformer_jax.core.delays.used_traces import select_used_traces
from deepformer_jax.core.display import Level, to_bmode
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.recipe import Recipe, ResolvedRecipe
from deepformer_jax.core.signal.channel_data import (
    ChannelData,
    UsedTraces,
    prepare_batch,
    prepare_channel_data,
)
from deepformer_jax.imaging import resampling
from deepformer_jax.imaging.executors import execute_eagerly, move_frames_first
from deepformer_jax.imaging.image import Image
from deepformer_jax.imaging.options import Options, refuse_options
from deepformer_jax.imaging.reference_level import Levels, find_levels
from deepformer_jax.models import SHIPPED_NAMES

MAX_LINES_PER_TRANSMIT = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """`prepare_frame`, `measure_levels`, `beamform` and `compress`, in that order.

    It holds nothing of any frame. With `execute_on_any_platform`, JAX can trace each step.
    """

    acquisition: Acquisition
    method: Method
    options: Options
    recipe: ResolvedRecipe
    subsampling: Subsampling
    lines_per_transmit: int
    stored_grid: Grid | None = None
    """A dataset's, in place of the one that the recipe gives."""
    propagation: Propagation | None = None
    """What the delays are computed from, if that is not the acquisition."""
    selects_traces: bool = False
    """Whether prepared frames serve DAS alone, and so may lack the traces that it never reads."""

    def prepare_frame(self, frame: AnyFrame, executor: Executor = execute_eagerly) -> ChannelData:
        """Sub-sample and demodulate `frame`, and find its faulty channels."""
        self.acquisition.check_frame(frame)
        frame = self.plan.subsample_frame(frame)
        if not frame.dtype.isnative:
            frame = frame.astype(frame.dtype.newbyteorder())
        return prepare_channel_data(frame, self.plan.geometry, executor, self._used_traces)

    def prepare_batch(self, frames: np.ndarray) -> ChannelData:
        """`prepare_frame` for an array of checked frames. Each has a channel table of its own."""
        if self.plan.subsample_frame(first := frames[0]) is not first:
            frames = np.stack([self.plan.subsample_frame(frame) for frame in frames])
        return prepare_batch(frames, self.plan.geometry, execute_eagerly, self._used_traces)

    def measure_levels(self, data: ChannelData, executor: Executor = execute_eagerly) -> Levels:
        """Return the levels of one frame. They are the same for every method."""
        return self._find_levels(form_das_image(data, self._level_plan.keep_own_lines(), executor))

    def beamform(
        self, data: ChannelData, reference: Level = 1.0, executor: Executor = execute_eagerly
    ) -> Array:
        """Return the (depth, line) image. Only a learned method reads `reference`."""
        return self._form_arrays(data, reference, executor)[0]

    def compress(self, image: Any, white: Level) -> Image:
        """Return the `Image` of a beamformed (..., depth, line) array."""
        if self.traits.output == "coherence":
            return Image(image, jnp.clip(image, 0, 1), None, grid=self.grid, dynamic_range_db=None)
        envelope, bmode = _compress(image, self._depth_gain, white, self.dynamic_range_db)
        iq = image if jnp.iscomplexobj(image) and self.traits.keeps_phase else None
        return Image(envelope, bmode, iq, grid=self.grid, dynamic_range_db=self.dynamic_range_db)

    def form_image(self, data: ChannelData, levels: Levels, executor: Executor) -> Image:
        """Beamform and compress. A blank recording has no level, and is black at any."""
        image, arrays = self._form_arrays(data, levels.reference or 1.0, executor)
        if len(shape := image.shape[:2] + image.shape[2 + len(data.frame_shape) :]) != 2:
            raise InputError(f"method returned shape {shape}; expected (depth, line)")
        if data.frame_shape:
            image, arrays = jax.tree.map(move_frames_first, (image, arrays))
        return dataclasses.replace(self.compress(image, levels.white or 1.0), **arrays)

    def form_single_frame_image(self, data: ChannelData, executor: Executor) -> Image:
        """`form_image` at the frame's own levels, which DAS reads from the image itself."""
        columns = self._find_level_columns()
        if columns is None:
            return self.form_image(data, Levels(*map(float, self.measure_levels(data))), executor)
        image = self.beamform(data, executor=executor)
        white = self._find_levels(np.asarray(image)[:, columns]).white
        return self.compress(image, float(white) or 1.0)

    def refine_lines(self, max_line_step: float = math.inf) -> "Pipeline":
        """Return the pipeline with as many lines as the method needs and supports.

        `max_line_step` is in beam widths. Lines that the user chose are kept.
        """
        if _get_stated_line_count(self.options) or self.options.grid:
            return self
        line_step = min(self.method.traits.compute_line_step(self.recipe), max_line_step)
        acquisition, grid = self.acquisition, self._create_grid(1)
        aperture_m = acquisition.shape[1] * acquisition.probe.pitch_m
        f_number = np.maximum(self.recipe.f_number, grid.depth_m / aperture_m)
        beam_widths = np.max(grid.line_step_m / (acquisition.wavelength_m * f_number))
        needed_count = min(math.ceil(beam_widths / line_step - 1e-6), MAX_LINES_PER_TRANSMIT)
        candidates = (
            dataclasses.replace(self, lines_per_transmit=count)
            for count in range(needed_count, self.lines_per_transmit, -1)
        )
        return next((other for other in candidates if not other.find_mismatches()), self)

    def replace_options(self, **changes: Any) -> "Pipeline":
        """Return the pipeline for the same transmits and stored grid, with other options."""
        options = Options(**dict(self.options) | changes)
        return create_pipeline(self.acquisition, options, self.subsampling, self.stored_grid)

    def find_mismatches(self) -> list[str]:
        return self.method.find_mismatches(self.method_plan)

    @property
    def method_plan(self) -> Plan:
        """`plan`, unless a model runs on the scan's own pixels and is resampled to the user's."""
        return (self._scan_pipeline or self).plan

    @functools.cached_property
    def grid(self) -> Grid | PixelGrid:
        return self.options.grid or self._create_grid(self.lines_per_transmit)

    @functools.cached_property
    def plan(self) -> Plan:
        return self._create_plan(self.recipe, self.grid)

    @functools.cached_property
    def traits(self) -> Traits:
        return self.method.complete_traits(self.plan)

    @property
    def dynamic_range_db(self) -> float:
        return self.options.dynamic_range_db or self.recipe.dynamic_range_db

    @functools.cached_property
    def _scan_pipeline(self) -> "Pipeline | None":
        if not (self.options.grid and self.method.is_learned):
            return None
        if resampling.is_regular(self.grid) and not self.method.find_mismatches(self.plan):
            return None
        depth_m = self.plan.depth_m.clip(*self.acquisition.depth_range_m)
        margin_m = resampling.CONTEXT_WAVELENGTHS * self.acquisition.wavelength_m
        range_m = max(depth_m.min() - margin_m, 0), min(depth_m.max() + margin_m, 0.999)
        options = self.options.model_copy(update={"grid": None, "depth_range_m": range_m})
        return dataclasses.replace(self, options=options).refine_lines(resampling.LINE_STEP)

    @functools.cached_property
    def _resampler(self) -> resampling.Resampler:
        source = self.method_plan.get_line_grid()
        return resampling.Resampler(source, self.grid, self.acquisition.wavelength_m)

    @functools.cached_property
    def _used_traces(self) -> UsedTraces:
        """A user's grid may need fewer traces than the reference level does."""
        can_select = self.selects_traces and not self.options.grid
        return select_used_traces(self.plan.host_geometry) if can_select else None

    @functools.cached_property
    def _level_plan(self) -> Plan:
        """The recipe's own lines, whatever pixels the image has."""
        f_number = self.method.get_level_f_number(self.options.recipe or Recipe())
        recipe = self.recipe.model_copy(update={"f_number": f_number})
        line_count, transmits = recipe.grid.lines_per_transmit or 1, self.acquisition.transmits
        has_default_grid = len(transmits) > 1 or not transmits.are_scan_lines
        if has_default_grid and (self.options.grid or line_count != self.lines_per_transmit):
            return self._create_plan(recipe, self._create_grid(line_count))
        return self.plan if recipe == self.recipe else self._create_plan(recipe, self.grid)

    @functools.cached_property
    def _depth_gain(self) -> np.ndarray:
        return self._compute_depth_gain(self.plan.depth_m)

    def _form_arrays(
        self, data: ChannelData, reference: Level, executor: Executor
    ) -> tuple[Array, dict[str, Any]]:
        if not self.options.interpolate:
            arrays = self.method.form_arrays(self.method_plan, data, reference, executor)
            return jax.tree.map(self._resampler, arrays) if self._scan_pipeline else arrays
        own = self.method.form_image(self.plan.keep_own_lines(), data, reference, executor)
        envelope = jnp.abs(own) if jnp.iscomplexobj(own) else own
        return _interpolate_skipped_lines(envelope, self.plan), {}

    def _find_levels(self, image: ArrayLike) -> Levels:
        plan = self._level_plan
        return find_levels(plan, image, self._compute_depth_gain(plan.depth_m[:, :1]))

    def _find_level_columns(self) -> np.ndarray | None:
        """Return the image's columns that are the DAS image of `measure_levels`, if it has them."""
        if not self.method.is_plain_das or self.options.grid or self.options.interpolate:
            return None
        step, remainder = divmod(self.grid.shape[1] - 1, self._level_plan.grid.shape[1] - 1 or 1)
        return None if remainder else step * self._level_plan.own_lines

    def _compute_depth_gain(self, depth_m: np.ndarray) -> np.ndarray:
        """Return the gain relative to the image's largest."""
        slope_db_m = 100 * self.options.depth_gain_db_cm
        gain_db = slope_db_m * depth_m - (slope_db_m * self.plan.depth_m).max()
        return (10 ** (gain_db / 20)).astype(np.float32)

    def _create_grid(self, lines_per_transmit: int) -> Grid:
        if self.stored_grid:
            return self.stored_grid
        config = self.recipe.grid.model_copy(update={"lines_per_transmit": lines_per_transmit})
        grid, range_m = create_default_grid(self.acquisition, config), self.options.depth_range_m
        return select_depth_range(grid, self.acquisition, *range_m) if range_m else grid

    def _create_plan(self, recipe: Recipe, grid: Grid | PixelGrid) -> Plan:
        return create_plan(
            self.acquisition,
            recipe,
            self.subsampling,
            grid,
            apodization=self.options.apodization,
            mask_faulty_channels=self.options.mask_faulty_channels,
            actual=self.propagation,
        )


def create_pipeline(
    acquisition: Acquisition,
    options: Options,
    subsampling: Subsampling | None = None,
    stored_grid: Grid | None = None,
) -> Pipeline:
    """Resolve the method, the recipe and the transmits. The lines are the fewest that will do.

    Args:
        acquisition: Before sub-sampling.
        options: The user's.
        subsampling: A dataset's, in place of `options.keep_every`.
        stored_grid: A dataset's.
    """
    require_type("acquisition", acquisition, Acquisition)
    require_type("recipe", options.recipe, Recipe, optional=True)
    require_type("grid", options.grid, Grid, PixelGrid, optional=True)
    method = resolve_method(options.method, options.model)
    if options.grid:
        refuse_options("grid", options, ("lines_per_transmit", "depth_range_m", "interpolate"))
    refuse_options(
        "model" if method.is_learned else str(options.method), options, method.excluded_options
    )
    recipe = method.resolve_recipe(options.recipe or Recipe())
    line_count = _get_stated_line_count(options) or recipe.grid.lines_per_transmit or 1
    layouts = [(subsampling or Subsampling(keep_every=options.keep_every or 1), line_count)]
    if not subsampling and (trained := method.get_trained_subsampling()):
        layouts = _list_model_layouts(acquisition, options, trained, *layouts[0])
    candidates = [
        Pipeline(acquisition, method, options, recipe, *layout, stored_grid) for layout in layouts
    ]
    if len(candidates) == 1 or not candidates[0].find_mismatches():
        return candidates[0]
    return min(candidates, key=lambda candidate: len(candidate.find_mismatches()))


def resolve_method(method: Any, model: Any = None) -> Method:
    """Return the method of a name, a function, a model or a model's path. Default: DAS."""
    if model is None:
        if method is None or (isinstance(method, str) and method in METHODS):
            return METHODS[method or "das"]
        if callable(method):
            return FunctionMethod(method)
        if isinstance(method, Method):
            return method
        is_path = isinstance(method, str | os.PathLike)
        if not (is_path and (method in SHIPPED_NAMES or os.path.lexists(method))):
            given = f"is {method!r}" if is_path else f"has type {type(method).__name__}"
            names = ", ".join([*METHODS, *SHIPPED_NAMES])
            raise InputError(
                f"method {given}; expected {names}, a function, or a model or its path"
            )
    elif method is not None:
        raise InputError(f"model rules out method, which is {method!r}")
    from deepformer_jax.models.storage.loading import resolve_model  # Flax is slow to import

    return resolve_model(method if model is None else model)


def _get_stated_line_count(options: Options) -> int | None:
    return options.lines_per_transmit or (options.recipe or Recipe()).grid.lines_per_transmit


def _list_model_layouts(
    acquisition: Acquisition,
    options: Options,
    trained: Subsampling,
    requested: Subsampling,
    line_count: int,
) -> list[tuple[Subsampling, int]]:
    """Return the sub-samplings and lines per transmit that may suit a model, best first."""
    trained = trained.model_copy(update={"keep_every": options.keep_every or trained.keep_every})
    layouts = [(requested, line_count), (trained, line_count)]
    if trained.pattern == "leftmost":
        layouts.reverse()
    transmits, probe = acquisition.transmits, acquisition.probe
    if transmits.are_scan_lines and len(transmits) > 1 and not _get_stated_line_count(options):
        # Transmits several elements apart were sub-sampled by the scanner.
        gaps_m = np.diff(np.sort(probe.compute_arc_m(transmits.origin_x_m)))
        element_step = max(round(gaps_m.min() / probe.pitch_m), 1)
        layouts.insert(0 if element_step > 1 else 2, (requested, element_step))
        layouts.append((requested, trained.keep_every))
    return list(dict.fromkeys(layouts))


def _interpolate_skipped_lines(own: Array, plan: Plan) -> Array:
    """Interpolate linearly between the transmits' own lines, which is the paper's baseline."""
    if not len(plan.own_lines):
        raise InputError("no line of the grid has a transmit of its own to interpolate from")
    lines_m = plan.get_line_grid().position_m
    position = np.interp(lines_m, lines_m[plan.own_lines], np.arange(own.shape[1]))
    left, right = (own[:, side(position).astype(int)] for side in (np.floor, np.ceil))
    return left + (right - left) * (position % 1)[None]


@jit_with_cache
def _compress(
    image: Array, gain: Array, white: Array, dynamic_range_db: Array
) -> tuple[Array, Array]:
    envelope, gain = jnp.abs(image), jnp.broadcast_to(gain, image.shape)
    return envelope, to_bmode(envelope * gain, white, dynamic_range_db)
