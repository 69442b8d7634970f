"""A pipeline with state: the reference level, cached geometry and the log of faults."""

import functools
import logging
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax.acquisition import AnyFrame, Recording
from deepformer_jax.core.execution import execute_on_any_platform
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.imaging.batches import choose_batch_size, find_most_common, read_batches
from deepformer_jax.imaging.executors import CachingExecutor
from deepformer_jax.imaging.fault_log import FaultLog
from deepformer_jax.imaging.image import Image
from deepformer_jax.imaging.options import Keywords, Options, expand_options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.imaging.reference_level import (
    NON_FINITE_MESSAGE,
    Levels,
    LevelTracker,
)

logger = logging.getLogger(__name__)


class Reconstructor:
    """Turns frames like those of a recording into images. The first call compiles.

    Args:
        recording: Gives the acquisition. The first call reads it for the reference level.
        method: `das` (the default), `rdas`, `dmas`, `mv`, `cf`, `slsc`, a function of
            `DelayedChannels`, or anything that `model` takes.
        model: A result or an argument of `load_model`, in place of `method`.
        recipe: The f-number, MV's settings and the grid's. With a model, only its values that are
            not the default apply, and only its grid and dynamic range may differ from the model's.
        grid: The pixels, in place of the recipe's. A model that does not support them runs on
            the scan's own, and its image is interpolated.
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

    @expand_options()
    def __init__(self, recording: Recording, **options: Unpack[Keywords]) -> None:
        settings = Options(**options)
        require_type("recording", recording, Recording)
        if recording.n_frames < 1:
            raise InputError(
                f"{recording.name}: n_frames is {recording.n_frames}; expected 1 or more"
            )
        if (settings.keep_every or 1) > 1 and len(recording.acquisition.transmits) == 1:
            logger.warning("%s has one transmit, so keep_every skips none", recording.name)
        with add_error_context(recording.name):
            pipeline = create_pipeline(recording.acquisition, settings)
            pipeline = replace(pipeline, selects_traces=pipeline.method.is_plain_das)
            self.pipeline = pipeline if settings.interpolate else pipeline.refine_lines()
            plan = self.pipeline.plan
        self.pipeline.method.check_support(self.pipeline.method_plan, recording)
        self.grid, self.acquisition, self._recording = plan.grid, recording.acquisition, recording
        self._fault_log, self._executor = FaultLog(recording.name), CachingExecutor()

    def __call__(self, frame: AnyFrame) -> Image:
        """Return the image of `frame`, a (transmit, channel, sample) NumPy or JAX array."""
        return self._form_image(frame, None)

    @property
    def levels(self) -> Levels:
        """The current reference levels."""
        return self._tracker.levels

    def form_traced_image(self, frame: AnyFrame, levels: Levels) -> Image:
        """Return the image of `frame` at fixed `levels`, as a pure function that JAX can trace."""
        data = self.pipeline.prepare_frame(frame, execute_on_any_platform)
        return self.pipeline.form_image(data, levels, execute_on_any_platform)

    def iterate_images(self, channel_table: Array | None = None) -> Iterator[Image]:
        """Yield the image of each of the recording's frames, from batches where that is faster.

        Args:
            channel_table: The channels to use in every frame. Default: each frame's without faults.
        """
        if len(self._recording) == 1:
            data = self._prepare_frame(self._recording[0], channel_table)
            yield self._fetch_result(
                self.pipeline.form_single_frame_image(data, self._executor), data
            )
            return
        _ = self.levels  # before another thread starts to read
        batch_size = choose_batch_size(self.pipeline, len(self._recording))
        for frames, frame_count in read_batches(self._recording, batch_size):
            if batch_size == 1:
                yield self._form_image(frames[0], channel_table)
            else:
                yield from self._form_batch(frames, frame_count, channel_table)

    def _form_image(self, frame: AnyFrame, channel_table: Array | None) -> Image:
        # An accelerator works on the frame while the host measures its amplitude.
        data = self._prepare_frame(frame, channel_table)
        levels = self._tracker.update(frame, self._measure_levels)
        return self._fetch_result(self.pipeline.form_image(data, levels, self._executor), data)

    def _form_batch(
        self, frames: np.ndarray, frame_count: int, channel_table: Array | None
    ) -> Iterator[Image]:
        batch = self.pipeline.prepare_batch(frames)
        tables = np.asarray(batch.channel_table)
        common = find_most_common(tables[:frame_count])
        table = jnp.asarray(tables[common] if channel_table is None else channel_table)
        batch = replace(batch, channel_table=table, element_faults=batch.element_faults[common])
        images = self._fetch_result(
            self.pipeline.form_image(batch, self.levels, self._executor), batch
        )
        del batch
        for index, (frame, frame_table) in enumerate(
            zip(frames[:frame_count], tables, strict=False)
        ):
            # A frame with other faulty channels has other taps.
            is_valid = channel_table is not None or np.array_equal(frame_table, tables[common])
            yield jax.tree.map(operator.itemgetter(index), images) if is_valid else self(frame)

    def _prepare_frame(self, frame: AnyFrame, channel_table: Array | None) -> ChannelData:
        data = self.pipeline.prepare_frame(frame)
        return data if channel_table is None else replace(data, channel_table=channel_table)

    def _fetch_result[Result](self, result: Result, data: ChannelData) -> Result:
        """Copy `result` to the host, and in the same transfer check the frame that it is from."""
        element_order = self.pipeline.plan.geometry.element_order
        result, is_finite, *faults = jax.device_get(
            (result, data.is_finite, element_order, data.element_faults)
        )
        if not is_finite.all():
            raise InputError(NON_FINITE_MESSAGE)
        self._fault_log.report(*faults)
        return result

    @functools.cached_property
    def _tracker(self) -> LevelTracker:
        return LevelTracker(self._recording, self._measure_levels)

    def _measure_levels(self, frame: AnyFrame) -> Levels:
        data = self.pipeline.prepare_frame(frame)
        return self._fetch_result(self.pipeline.measure_levels(data), data)
