"""Turning frames into B-mode images, one at a time."""

import functools
import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax.acquisition import AnyFrame, Recording
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.core.beamformers import Beamformer, resolve_method
from deepformer_jax.core.delays.apodization import Window
from deepformer_jax.core.delays.plan import create_plan
from deepformer_jax.core.display import to_bmode
from deepformer_jax.core.execution import Executor, execute_on_any_platform
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.core.signal.channel_data import ChannelData, prepare_channel_data
from deepformer_jax.imaging.executors import CachingExecutor, execute_eagerly
from deepformer_jax.imaging.fault_log import FaultLog
from deepformer_jax.imaging.interpolation import beamform_and_interpolate
from deepformer_jax.imaging.layout import LayoutSelector
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.reference_level import (
    NON_FINITE_MESSAGE,
    Levels,
    LevelTracker,
    measure_peaks,
)

if TYPE_CHECKING:
    from deepformer_jax.models.model import Model

logger = logging.getLogger(__name__)


class Image(NamedTuple):
    """One frame's image.

    Attributes:
        envelope: Linear, in the units of the samples. For `slsc`, the coherence.
        bmode: From 0 to 1, on one scale for all frames.
        iq: Complex baseband, from the methods that keep the echo's phase; else None.
    """

    envelope: Float[ArrayLike, "depth line"]
    bmode: Float[ArrayLike, "depth line"]
    iq: Complex[ArrayLike, "depth line"] | None


class Reconstructor:
    """Turns frames like those of a recording into images. The first call compiles.

    Args:
        recording: Gives the acquisition. The first call reads it for the reference level.
        method: `das` (the default), `rdas`, `dmas`, `mv`, `cf`, `slsc`, or a function of
            `DelayedChannels`.
        model: A trained network, in place of `method`.
        recipe: The f-number, MV's settings and the grid's. With a model, only the keys that it
            states apply, and only its grid and dynamic range may differ from the model's.
        grid: The pixels, in place of the recipe's.
        apodization: `rectangular`, `hann`, `tukey`, or a function from an element's offset within
            the receive aperture, −1 to 1, to its weight.
        keep_every: Use one transmit in this many. Default: all, unless the model needs fewer.
        interpolate: Fill skipped lines in the image, in place of multi-line beamforming.
        lines_per_transmit: Or, for unfocused waves, per element. Default: what the method needs.
        depth_range_m: The first and last depth.
        depth_gain_db_cm: Brightens the B-mode with depth.
        dynamic_range_db: From white to black. Default: the recipe's.
        mask_faulty_channels: Whether to leave out dead, noisy and saturated channels.
    """

    def __init__(
        self,
        recording: Recording,
        *,
        method: str | Beamformer | None = None,
        model: "Model | None" = None,
        recipe: Recipe | None = None,
        grid: Grid | PixelGrid | None = None,
        apodization: str | Window = "rectangular",
        keep_every: int | None = None,
        interpolate: bool = False,
        lines_per_transmit: int | None = None,
        depth_range_m: tuple[float, float] | None = None,
        depth_gain_db_cm: float = 0.0,
        dynamic_range_db: float | None = None,
        mask_faulty_channels: bool = True,
    ) -> None:
        arguments = locals()
        options = yaml_settings.validate(
            Options, {key: arguments[key] for key in Options.model_fields}
        )
        require_type("recording", recording, Recording)
        if recording.n_frames < 1:
            raise InputError(
                f"{recording.name}: n_frames is {recording.n_frames}; expected 1 or more"
            )
        _check_choices(options, method, model, recipe, grid, apodization)
        if (options.keep_every or 1) > 1 and len(recording.acquisition.transmits) == 1:
            logger.warning("%s has one transmit, so keep_every skips none", recording.name)
        stated_line_count = options.lines_per_transmit
        if recipe and "lines_per_transmit" in recipe.grid.model_fields_set:
            stated_line_count = stated_line_count or recipe.grid.lines_per_transmit
        recipe = model.merge_recipe(recipe) if model else recipe or Recipe()
        if model:  # its points are as narrow as its target's
            method = {"mv": "mv", "rdas": "rdas", "clean": "rdas"}.get(recipe.target)
        self._method = resolve_method("das" if method is None else method, recipe)
        self._method.check_options(apodization, interpolate=options.interpolate)
        # White is the same as for classical methods, unless a network needs its training's level.
        has_default_level = model and model.architecture.is_scale_equivariant
        level_recipe = Recipe(grid=recipe.grid) if has_default_level else recipe
        if not model:
            recipe = self._method.adapt_recipe(recipe)
        self._recording, self._model, self._options = recording, model, options
        self._fault_log, self._executor = FaultLog(recording.name), CachingExecutor()
        self._dynamic_range_db = options.dynamic_range_db or recipe.dynamic_range_db
        self.acquisition = recording.acquisition

        with add_error_context(recording.name):
            selector = LayoutSelector(self.acquisition, recipe, options, model)
            subsampling, line_count = selector.select_subsampling(stated_line_count)
            if not (stated_line_count or grid or options.interpolate):
                line_count = selector.refine_lines(subsampling, line_count, self._method.line_step)
            self.grid = grid or selector.create_grid(line_count)
            # The level is measured on the same lines for every method.
            transmits = self.acquisition.transmits
            has_default_grid = len(transmits) > 1 or not transmits.are_scan_lines
            level_grid = (
                selector.create_grid(recipe.grid.lines_per_transmit) if has_default_grid else grid
            )
            self._plan, self._level_plan = (
                create_plan(
                    self.acquisition,
                    plan_recipe,
                    subsampling,
                    pixels,
                    apodization=apodization,
                    mask_faulty_channels=options.mask_faulty_channels,
                )
                for plan_recipe, pixels in ((recipe, self.grid), (level_recipe, level_grid))
            )
        if model:
            model.check_support(self._plan, recording)

    def __call__(self, frame: AnyFrame) -> Image:
        """Return the image of `frame`, a (transmit, channel, sample) NumPy or JAX array."""
        self.acquisition.check_frame(frame)
        # An accelerator works on the frame while the host measures its amplitude.
        data = self._prepare(frame)
        levels = self._tracker.update(frame, self._measure_levels)
        return self._fetch_result(self._form_image(data, levels, self._executor), data)

    @property
    def levels(self) -> Levels:
        """The current reference levels."""
        return self._tracker.levels

    def form_traced_image(self, frame: AnyFrame, levels: Levels) -> Image:
        """Return the image of `frame` at fixed `levels`, as a pure function that JAX can trace."""
        plan, executor = self._plan, execute_on_any_platform
        data = prepare_channel_data(plan.subsample_frame(frame), plan.geometry, executor)
        return self._form_image(data, levels, executor)

    def _prepare(self, frame: AnyFrame) -> ChannelData:
        plan = self._plan
        return prepare_channel_data(plan.subsample_frame(frame), plan.geometry, execute_eagerly)

    def _fetch_result[Result](self, result: Result, data: ChannelData) -> Result:
        """Copy `result` to the host, and in the same transfer check the frame that it is from."""
        result, is_finite, *faults = jax.device_get(
            (result, data.is_finite, self._plan.geometry.element_order, data.element_faults)
        )
        if not is_finite.all():
            raise InputError(NON_FINITE_MESSAGE)
        self._fault_log.report(*faults)
        return result

    def _form_image(self, data: ChannelData, levels: Levels, executor: Executor) -> Image:
        plan, method = self._plan, self._method
        if self._model:
            image = self._model.form_image(plan, data, levels.reference or 1.0, executor)
        elif self._options.interpolate:
            image = beamform_and_interpolate(method, data, plan, executor)
        else:
            image = method.form_image(data, plan.geometry, executor)
        if image.ndim != 2:
            raise InputError(f"method returned shape {image.shape}; expected (depth, line)")
        return self._compress_image(image, levels)

    def _compress_image(self, image: Any, levels: Levels) -> Image:
        """Return the `Image` of a beamformed (..., depth, line) array."""
        if self._method.is_coherence:
            return Image(image, jnp.clip(image, 0, 1), None)
        white = levels.white or 1.0  # a blank recording has no level, and is black at any
        envelope, bmode = _compress(image, self._depth_gains[0], white, self._dynamic_range_db)
        has_phase = jnp.iscomplexobj(image) and self._method.keeps_phase
        return Image(envelope, bmode, image if has_phase else None)

    @functools.cached_property
    def _depth_gains(self) -> list[np.ndarray]:
        """For the pixels of the image, and for those that the level is measured on."""
        depths_m = self._plan.depth_m, self._level_plan.depth_m[:, :1]
        gains_db = [100 * self._options.depth_gain_db_cm * depth_m for depth_m in depths_m]
        return [
            (10 ** ((gain_db - gains_db[0].max()) / 20)).astype(np.float32) for gain_db in gains_db
        ]

    @functools.cached_property
    def _tracker(self) -> LevelTracker:
        return LevelTracker(self._recording, self._measure_levels)

    def _measure_levels(self, frame: AnyFrame) -> Levels:
        self.acquisition.check_frame(frame)
        data = self._prepare(frame)
        peaks = self._fetch_result(measure_peaks(self._level_plan, data, execute_eagerly), data)
        return Levels(float(peaks.max()), float((peaks * self._depth_gains[1]).max()))


@jax.jit
def _compress(
    image: Array, gain: Array, white: Array, dynamic_range_db: Array
) -> tuple[Array, Array]:
    envelope, gain = jnp.abs(image), jnp.broadcast_to(gain, image.shape)
    return envelope, to_bmode(envelope * gain, white, dynamic_range_db)


def _check_choices(
    options: Options, method: Any, model: Any, recipe: Any, grid: Any, apodization: Any
) -> None:
    require_type("recipe", recipe, Recipe, optional=True)
    require_type("grid", grid, Grid, PixelGrid, optional=True)
    if grid and (options.lines_per_transmit or options.depth_range_m or options.interpolate):
        raise InputError("grid rules out lines_per_transmit, depth_range_m and interpolate")
    if model is None:
        return
    from deepformer_jax.models.model import Model  # Flax is slow to import

    require_type("model", model, Model)
    if method or grid or options.interpolate or apodization != "rectangular":
        raise InputError("model rules out method, grid, apodization and interpolate")
