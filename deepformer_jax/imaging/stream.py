"""From a whole recording to its images: as a stream, or all at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex, Float

from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.recording import cache_single_frame
from deepformer_jax.core.beamformers import Beamformer
from deepformer_jax.core.delays.apodization import Window
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.imaging.reconstructor import Image
from deepformer_jax.imaging.recording_reconstructor import RecordingReconstructor

if TYPE_CHECKING:
    from deepformer_jax.models.model import Model


class Stream:
    """A recording's images, each computed when iteration reaches it or its batch.

    Args:
        recording: The frames.
        progress: Called with a job's name, the frames done, their total and a remark.
        method, model, recipe, grid, apodization, keep_every, interpolate, lines_per_transmit,
        depth_range_m, depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As `Reconstructor`.
    """

    def __init__(
        self,
        recording: Recording,
        *,
        progress: Progress = ignore_progress,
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
        arguments = {
            k: v for k, v in locals().items() if k not in ("self", "recording", "progress")
        }
        require_type("recording", recording, Recording)
        require_type("progress", progress, Callable)
        recording = cache_single_frame(recording)
        self._recording, self._progress = recording, progress
        self._reconstructor = RecordingReconstructor(recording, **arguments)
        self.grid, self.acquisition = self._reconstructor.grid, recording.acquisition
        self.sources = recording.files

    def __len__(self) -> int:
        return len(self._recording)

    def __iter__(self) -> Iterator[Image]:
        self._progress("Reconstructing", 0, len(self), "measuring the reference level")
        for done_count, image in enumerate(self._reconstructor.iterate_images(), 1):
            yield image
            self._progress("Reconstructing", done_count, len(self), "")


@dataclass(frozen=True, eq=False)
class Images:
    """Every frame's `Image`, in memory.

    Attributes:
        envelope, bmode, iq: As in `Image`, with frames on a new first axis.
        grid: The pixels, whose positions are also `x_m` and `z_m`.
        acquisition: The recording's.
        sources: The recording's files, which saving never replaces.
    """

    envelope: Float[np.ndarray, "frame depth line"]
    bmode: Float[np.ndarray, "frame depth line"]
    iq: Complex[np.ndarray, "frame depth line"] | None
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
        return len(self.envelope)

    def __iter__(self) -> Iterator[Image]:
        return map(
            Image, self.envelope, self.bmode, [None] * len(self) if self.iq is None else self.iq
        )


def reconstruct(
    recording: Recording,
    *,
    progress: Progress = ignore_progress,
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
) -> Images:
    """Beamform every frame.

    Args:
        recording: The frames.
        progress: Called with a job's name, the frames done, their total and a remark.
        method, model, recipe, grid, apodization, keep_every, interpolate, lines_per_transmit,
        depth_range_m, depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As `Reconstructor`.
    """
    stream = Stream(**locals())
    envelope, bmode, iq = zip(*stream, strict=True)
    return Images(
        np.stack(envelope),
        np.stack(bmode),
        None if iq[0] is None else np.stack(iq),
        stream.grid,
        stream.acquisition,
        stream.sources,
    )
