"""From a whole recording to its images: as a stream, or all at once."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
from jaxtyping import Complex, Float

from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.core.recipe import DYNAMIC_RANGE_DB
from deepformer_jax.imaging.image import Image, ImageStack
from deepformer_jax.imaging.options import Keywords, expand_options
from deepformer_jax.imaging.provenance import Provenance, describe_provenance
from deepformer_jax.imaging.reconstructor import Reconstructor


class Stream:
    """A recording's images, each computed when iteration reaches it or its batch.

    Args:
        recording: The frames.
        progress: Called with a job's name, the frames done, their total and a remark.
        method, model, recipe, grid, apodization, keep_every, interpolate, lines_per_transmit,
        depth_range_m, depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As `Reconstructor`.
    """

    @expand_options()
    def __init__(
        self,
        recording: Recording,
        *,
        progress: Progress = ignore_progress,
        **options: Unpack[Keywords],
    ) -> None:
        require_type("recording", recording, Recording)
        require_type("progress", progress, Callable)
        self._recording, self._progress = recording, progress
        self._reconstructor = Reconstructor(recording, **options)
        self.grid, self.acquisition = self._reconstructor.grid, recording.acquisition
        self.sources = recording.files
        self.provenance = describe_provenance(self._reconstructor.pipeline, recording)

    def __len__(self) -> int:
        return len(self._recording)

    def __iter__(self) -> Iterator[Image]:
        self._progress("Reconstructing", 0, len(self), "measuring the reference level")
        for done_count, image in enumerate(self._reconstructor.iterate_images(), 1):
            yield image
            self._progress("Reconstructing", done_count, len(self), "")


@dataclass(frozen=True, eq=False, repr=False)
class Images(ImageStack[Image]):
    """Every frame's `Image`, in memory. An index gives one, and a slice gives `Images`.

    Attributes:
        envelope, bmode, iq, level_change_db: As in `Image`, with frames on a new first axis.
        grid: The pixels, whose positions are also `x_m` and `z_m`.
        acquisition: The recording's.
        sources: The recording's files, which saving never replaces.
        dynamic_range_db: As in `Image`.
        provenance: The `method`, `model`, `strength`, `options` and `version` that made them.
    """

    envelope: Float[np.ndarray, "frame depth line"]
    bmode: Float[np.ndarray, "frame depth line"]
    iq: Complex[np.ndarray, "frame depth line"] | None
    grid: Grid | PixelGrid
    acquisition: Acquisition
    sources: tuple[Path, ...]
    _: KW_ONLY
    level_change_db: Float[np.ndarray, "frame depth line"] | None = None
    dynamic_range_db: float | None = DYNAMIC_RANGE_DB
    provenance: Provenance | None = None

    item_type = Image


@expand_options()
def reconstruct(
    recording: Recording, *, progress: Progress = ignore_progress, **options: Unpack[Keywords]
) -> Images:
    """Beamform every frame.

    Args:
        recording: The frames.
        progress: Called with a job's name, the frames done, their total and a remark.
        method, model, recipe, grid, apodization, keep_every, interpolate, lines_per_transmit,
        depth_range_m, depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As `Reconstructor`.
    """
    return Images._collect(Stream(recording, progress=progress, **options))
