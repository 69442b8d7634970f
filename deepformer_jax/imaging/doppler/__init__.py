"""From a recording to colour and power Doppler: as a stream, or all at once."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.core.doppler import compute_nyquist_velocity_m_s, convert_autocorrelation
from deepformer_jax.imaging.doppler import ensembles
from deepformer_jax.imaging.doppler.input_frames import (
    PHASE_MESSAGE,
    find_common_channel_table,
    find_echo_frequency_hz,
)
from deepformer_jax.imaging.options import Keywords
from deepformer_jax.imaging.reconstructor import Reconstructor

MAX_BUFFER_BYTES = 2**27
"""A larger ensemble is kept in a temporary file."""

logger = logging.getLogger(__name__)


class DopplerImage(NamedTuple):
    """One ensemble's flow image.

    Attributes:
        velocity_m_s: Along the beam, positive toward the probe. It is not masked.
        power: The mean of |IQ|² after the clutter filter, in squared units of the samples.
        coherence: From 0 for noise to 1 for steady flow.
        bmode: Of the ensemble's middle frame, from 0 to 1.
    """

    velocity_m_s: Float[np.ndarray, "depth line"]
    power: Float[np.ndarray, "depth line"]
    coherence: Float[np.ndarray, "depth line"]
    bmode: Float[np.ndarray, "depth line"]


class DopplerStream:
    """A recording's flow images, each computed when iteration reaches it.

    Args:
        recording: The frames, in slow time.
        prf_hz: Their rate. Default: the recording's.
        ensemble_size: The frames in an estimate. Default: a burst, or else up to 32.
        ensemble_step: The frames from one ensemble's start to the next. Default: its size.
        clutter_filter: `polynomial`, `svd` or `none`.
        clutter_order: The polynomial's degree, by default 1, or 0 for under 8 frames. Or the
            singular components to remove, by default a tenth of them.
        averaging_wavelengths: The half width of the Hann window that averages the estimate.
        progress: Called with a job's name, the frames done, their total and a remark.
        imaging_options: Those of `Reconstructor`. The method or model must keep the phase.
    """

    def __init__(
        self,
        recording: Recording,
        *,
        prf_hz: float | None = None,
        ensemble_size: int | None = None,
        ensemble_step: int | None = None,
        clutter_filter: ensembles.ClutterFilter = "polynomial",
        clutter_order: int | None = None,
        averaging_wavelengths: float = 2.0,
        progress: Progress = ignore_progress,
        **imaging_options: Unpack[Keywords],
    ) -> None:
        options = ensembles.DopplerOptions(
            prf_hz=prf_hz,
            ensemble_size=ensemble_size,
            ensemble_step=ensemble_step,
            clutter_filter=clutter_filter,
            clutter_order=clutter_order,
            averaging_wavelengths=averaging_wavelengths,
        )
        require_type("recording", recording, Recording)
        require_type("progress", progress, Callable)
        with add_error_context(recording.name):
            self.ensemble_size, self._starts = ensembles.plan_ensembles(recording, options)
            self._clutter_order = ensembles.choose_clutter_order(options, self.ensemble_size)
            if not (frame_rate_hz := options.prf_hz or recording.prf_hz):
                raise InputError(
                    "it states no constant pulse repetition frequency; give the rate of its "
                    "frames as --prf-hz, or in Python as prf_hz"
                )
        self._options, self._progress, self._recording = options, progress, recording
        self._reconstructor = Reconstructor(recording, **imaging_options)
        self._pipeline = self._reconstructor.pipeline
        if self._pipeline.options.interpolate or not self._pipeline.traits.keeps_phase:
            raise InputError(PHASE_MESSAGE)
        self.grid, self.acquisition = self._reconstructor.grid, recording.acquisition
        self.sources, self.prf_hz = recording.files, frame_rate_hz
        self.nyquist_velocity_m_s: float = compute_nyquist_velocity_m_s(
            self.prf_hz, find_echo_frequency_hz(recording), self.acquisition.sound_speed_m_s
        )

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[DopplerImage]:
        size, frame_count = self.ensemble_size, self._starts[-1] + self.ensemble_size
        starts, last_blank_index, has_estimate = set(self._starts), -1, False
        self._progress("Doppler", 0, frame_count, "measuring the reference level")
        channel_table = find_common_channel_table(self._pipeline, self._recording)
        images = self._reconstructor.iterate_images(channel_table)
        with tempfile.SpooledTemporaryFile(MAX_BUFFER_BYTES) as file:
            buffer = ensembles.EnsembleBuffer(file, size, self.grid.shape)
            for index, image in zip(range(frame_count), images, strict=False):
                if image.iq is None:
                    raise InputError(PHASE_MESSAGE)
                buffer.append(iq := np.asarray(image.iq))
                last_blank_index = last_blank_index if iq.any() else index
                if (start := index + 1 - size) in starts:
                    flow = self._estimate_flow(buffer)
                    if last_blank_index < start:
                        has_estimate = True
                    else:
                        is_fatal = index + 1 == frame_count and not has_estimate
                        flow = self._discard_flow(flow, start, last_blank_index, is_fatal)
                    yield flow
                self._progress("Doppler", index + 1, frame_count, "")

    def _discard_flow(
        self, flow: DopplerImage, start: int, blank_index: int, is_fatal: bool
    ) -> DopplerImage:
        """A blank frame is an impulse in slow time, which passes the clutter filter."""
        subject = f"{self._recording.name}: frame {blank_index} is blank"
        if is_fatal:
            raise InputError(f"{subject}, and every ensemble has one; reduce --ensemble-size")
        logger.warning("%s, so the ensemble from frame %d is set to zero", subject, start)
        zeros = np.zeros_like(flow.power)
        return DopplerImage(zeros, zeros, zeros, flow.bmode)

    def _estimate_flow(self, buffer: ensembles.EnsembleBuffer) -> DopplerImage:
        lags = buffer.compute_autocorrelation(self._options.clutter_filter, self._clutter_order)
        half_width_m = self._options.averaging_wavelengths * self.acquisition.wavelength_m
        half_window = _convert_to_pixels(half_width_m, self.grid)
        estimate = convert_autocorrelation(*lags, self.nyquist_velocity_m_s, half_window)
        white = self._reconstructor.levels.white or 1.0
        middle = self._pipeline.compress(buffer.read_frame(self.ensemble_size // 2), white)
        return DopplerImage(*jax.device_get((*estimate, middle.bmode)))


@dataclass(frozen=True, eq=False)
class DopplerImages:
    """Every ensemble's `DopplerImage`, in memory.

    Attributes:
        velocity_m_s, power, coherence, bmode: As in `DopplerImage`, stacked on a new first axis.
        prf_hz: The frame rate that was used.
        nyquist_velocity_m_s: Faster flow aliases.
        grid: The pixels, whose positions are also `x_m` and `z_m`.
        acquisition: The recording's.
        sources: The recording's files, which saving never replaces.
    """

    velocity_m_s: Float[np.ndarray, "ensemble depth line"]
    power: Float[np.ndarray, "ensemble depth line"]
    coherence: Float[np.ndarray, "ensemble depth line"]
    bmode: Float[np.ndarray, "ensemble depth line"]
    prf_hz: float
    nyquist_velocity_m_s: float
    grid: Grid | PixelGrid
    acquisition: Acquisition
    sources: tuple[Path, ...]

    @property
    def x_m(self) -> Float[np.ndarray, "depth line"]:
        return self.grid.x_m

    @property
    def z_m(self) -> Float[np.ndarray, "depth line"]:
        return self.grid.z_m

    def __len__(self) -> int:
        return len(self.power)

    def __iter__(self) -> Iterator[DopplerImage]:
        return map(DopplerImage, self.velocity_m_s, self.power, self.coherence, self.bmode)


def doppler(recording: Recording, **options: Any) -> DopplerImages:
    """Estimate the flow in every ensemble of a recording.

    Args:
        recording: The frames, in slow time.
        options: As `DopplerStream`, such as `prf_hz`, `ensemble_size`, `clutter_filter` and
            `method`.
    """
    stream = DopplerStream(recording, **options)
    velocity_m_s, power, coherence, bmode = map(np.stack, zip(*stream, strict=True))
    rates = stream.prf_hz, stream.nyquist_velocity_m_s
    return DopplerImages(
        velocity_m_s,
        power,
        coherence,
        bmode,
        *rates,
        stream.grid,
        stream.acquisition,
        stream.sources,
    )


def _convert_to_pixels(distance_m: float, grid: Grid | PixelGrid) -> tuple[float, ...]:
    """Return `distance_m` in median depth steps and line steps."""
    steps_m = (np.hypot(*np.diff([grid.x_m, grid.z_m], axis=axis)) for axis in (1, 2))
    return tuple(distance_m / float(np.median(s[s > 0])) if s.any() else 0.0 for s in steps_m)
