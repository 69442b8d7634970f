"""From a recording to colour and power Doppler: as a stream, or all at once."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import jax
import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.core.delays.geometry import STATIC
from deepformer_jax.core.doppler import compute_nyquist_velocity_m_s, convert_autocorrelation
from deepformer_jax.core.recipe import DYNAMIC_RANGE_DB
from deepformer_jax.imaging.doppler import ensembles
from deepformer_jax.imaging.doppler.detection import detect_flow
from deepformer_jax.imaging.doppler.dropouts import DropoutDetector
from deepformer_jax.imaging.doppler.input_frames import (
    PHASE_MESSAGE,
    find_common_channel_table,
    find_echo_frequency_hz,
)
from deepformer_jax.imaging.image import ImageStack, SingleImage
from deepformer_jax.imaging.options import Keywords
from deepformer_jax.imaging.provenance import Provenance, describe_provenance
from deepformer_jax.imaging.reconstructor import Reconstructor

MAX_BUFFER_BYTES = 2**27
"""A larger ensemble is kept in a temporary file."""
FRAMES_PER_BLANK = 12
"""With more blank frames than one in this many, the gaps bias the velocity by over 6%."""

logger = logging.getLogger(__name__)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class DopplerImage(SingleImage):
    """One ensemble's flow image. It unpacks as its four arrays.

    Attributes:
        velocity_m_s: Along the beam, positive toward the probe. It is not masked.
        power: The mean of |IQ|² after the clutter filter, in squared units of the samples. It is
            float64, which holds the square of any sample.
        coherence: Up to 1 for steady flow, and 0 where the signal is not significantly unlike
            noise.
        bmode: Of the ensemble's middle frame, from 0 to 1.
        grid, dynamic_range_db: As in `Image`.
        nyquist_velocity_m_s: Faster flow aliases.
    """

    velocity_m_s: Float[np.ndarray, "depth line"]
    power: Float[np.ndarray, "depth line"]
    coherence: Float[np.ndarray, "depth line"]
    bmode: Float[np.ndarray, "depth line"]
    _: KW_ONLY
    grid: Grid | PixelGrid | None = field(default=None, metadata=STATIC)
    dynamic_range_db: float = field(default=DYNAMIC_RANGE_DB, metadata=STATIC)
    nyquist_velocity_m_s: float | None = field(default=None, metadata=STATIC)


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
                    "the recording states no constant pulse repetition frequency; give the rate "
                    "of its frames as --prf-hz, or in Python as prf_hz"
                )
        self._options, self._progress, self._recording = options, progress, recording
        self._dropouts = DropoutDetector(recording)
        self._reconstructor = Reconstructor(self._dropouts.recording, **imaging_options)
        self._pipeline = self._reconstructor.pipeline
        if self._pipeline.options.interpolate or not self._pipeline.traits.keeps_phase:
            raise InputError(PHASE_MESSAGE)
        self.grid, self.acquisition = self._reconstructor.grid, recording.acquisition
        self.sources, self.prf_hz = recording.files, frame_rate_hz
        applied = {"ensemble_size": self.ensemble_size, "clutter_order": self._clutter_order}
        self.provenance = describe_provenance(self._pipeline, recording, **dict(options) | applied)
        self.nyquist_velocity_m_s: float = compute_nyquist_velocity_m_s(
            self.prf_hz, find_echo_frequency_hz(recording), self.acquisition.sound_speed_m_s
        )

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[DopplerImage]:
        size, frame_count = self.ensemble_size, self._starts[-1] + self.ensemble_size
        starts, has_estimate = set(self._starts), False
        self._progress("Doppler", 0, frame_count, "measuring the reference level")
        channel_table = find_common_channel_table(self._pipeline, self._recording)
        images = self._reconstructor.iterate_images(channel_table)
        with tempfile.SpooledTemporaryFile(MAX_BUFFER_BYTES) as file:
            buffer = ensembles.EnsembleBuffer(file, size, self.grid.shape)
            for index, image in zip(range(frame_count), images, strict=False):
                if image.iq is None:
                    raise InputError(PHASE_MESSAGE)
                buffer.append(np.asarray(image.iq))
                if (start := index + 1 - size) in starts:
                    is_required = index + 1 == frame_count and not has_estimate
                    frame_mask = self._select_frames(start, is_required)
                    has_estimate |= bool(frame_mask.any())
                    yield self._estimate_flow(buffer, frame_mask)
                self._progress("Doppler", index + 1, frame_count, "")

    def _select_frames(self, start: int, is_required: bool) -> ensembles.FrameMask:
        """Return the ensemble's frames without a blank transmit, or none if they are too few."""
        mask = self._dropouts.find_complete_frames(start, start + self.ensemble_size)
        if mask.all():
            return mask
        subject = (
            f"{self._recording.name}: frame {start + mask.argmin()} is blank in one or more "
            f"transmits, so the ensemble from frame {start} has {mask.sum()} of {len(mask)} frames"
        )
        needed_count = max(
            len(mask) - len(mask) // FRAMES_PER_BLANK,
            ensembles.count_needed_frames(self._options.clutter_filter, self._clutter_order),
        )
        if mask.sum() >= needed_count:
            logger.warning("%s", subject)
            return mask
        subject += f"; an unbiased estimate needs {needed_count}"
        if is_required:
            raise InputError(f"{subject}, and every ensemble has too few; change --ensemble-size")
        logger.warning("%s, so it is set to zero", subject)
        return np.zeros_like(mask)

    def _estimate_flow(
        self, buffer: ensembles.EnsembleBuffer, frame_mask: ensembles.FrameMask
    ) -> DopplerImage:
        white, options = self._reconstructor.levels.white or 1.0, self._options
        middle = self._pipeline.compress(buffer.read_frame(self.ensemble_size // 2), white)
        bmode = np.asarray(middle.bmode)
        blank = DopplerImage(
            *(0 * bmode, np.zeros(bmode.shape), 0 * bmode, bmode),
            grid=self.grid,
            dynamic_range_db=self._pipeline.dynamic_range_db,
            nyquist_velocity_m_s=self.nyquist_velocity_m_s,
        )
        if not frame_mask.any():
            return blank
        ensemble = buffer.filter_clutter(options.clutter_filter, self._clutter_order, frame_mask)
        wavelength_pixels = _convert_to_pixels(self.acquisition.wavelength_m, self.grid)
        half_window = tuple((options.averaging_wavelengths * wavelength_pixels).tolist())
        velocity_m_s, power, coherence = jax.device_get(
            convert_autocorrelation(
                ensemble.lag_zero, ensemble.lag_one, self.nyquist_velocity_m_s, half_window
            )
        )
        is_flow = detect_flow(ensemble, wavelength_pixels, options.averaging_wavelengths)
        if speeds := self.acquisition.sound_speed_map:  # a phase is a distance at the local speed
            local_m_s = speeds.interpolate(self.grid.x_m, self.grid.z_m)
            velocity_m_s = velocity_m_s * np.float32(local_m_s / self.acquisition.sound_speed_m_s)
        power = power.astype(float) * ensemble.scale**2
        return replace(blank, velocity_m_s=velocity_m_s, power=power, coherence=coherence * is_flow)


@dataclass(frozen=True, eq=False, repr=False)
class DopplerImages(ImageStack[DopplerImage]):
    """Every ensemble's `DopplerImage`, in memory. It is indexed and sliced like `Images`.

    Attributes:
        velocity_m_s, power, coherence, bmode: As in `DopplerImage`, stacked on a new first axis.
        prf_hz: The frame rate that was used.
        nyquist_velocity_m_s: Faster flow aliases.
        grid: The pixels, whose positions are also `x_m` and `z_m`.
        acquisition: The recording's.
        sources: The recording's files, which saving never replaces.
        dynamic_range_db, provenance: As in `Images`.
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
    _: KW_ONLY
    dynamic_range_db: float = DYNAMIC_RANGE_DB
    provenance: Provenance | None = None

    item_type = DopplerImage


def doppler(recording: Recording, **options: Any) -> DopplerImages:
    """Estimate the flow in every ensemble of a recording.

    Args:
        recording: The frames, in slow time.
        options: As `DopplerStream`, such as `prf_hz`, `ensemble_size`, `clutter_filter` and
            `method`.
    """
    return DopplerImages._collect(DopplerStream(recording, **options))


def _convert_to_pixels(distance_m: float, grid: Grid | PixelGrid) -> np.ndarray:
    """Return `distance_m` in median depth steps and line steps."""
    steps_m = (np.hypot(*np.diff([grid.x_m, grid.z_m], axis=axis)) for axis in (1, 2))
    return np.array([distance_m / np.median(s[s > 0]) if s.any() else 0.0 for s in steps_m])
