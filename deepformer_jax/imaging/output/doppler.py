"""Saving flow images: as arrays, or in colour over the B-mode."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import require_type
from deepformer_jax.imaging.doppler import DopplerImage, DopplerImages, DopplerStream
from deepformer_jax.imaging.output import arrays, check_destination, check_playback_rate, pictures
from deepformer_jax.imaging.output.flow_colors import (
    MIN_COHERENCE,
    POWER_RANGE_DB,
    Display,
    FlowColors,
    measure_peak_power,
)
from deepformer_jax.imaging.output.scan_conversion import ScanConverter

SUFFIXES = (*pictures.CODECS, ".npz", ".mat")


def save_doppler(
    images: DopplerImages | DopplerStream,
    path: str | Path,
    *,
    mode: Literal["velocity", "power"] = "velocity",
    power_range_db: float = POWER_RANGE_DB,
    min_coherence: float = MIN_COHERENCE,
    max_velocity_m_s: float | None = None,
    frames_per_s: float = 20.0,
) -> None:
    """Write flow images to a file, atomically. Arrays hold every quantity, with no threshold.

    Args:
        images: From `doppler`, or a `DopplerStream`, which is written ensemble by ensemble.
        path: Its suffix selects the format: png, gif, mp4, npz or mat.
        mode: What a picture shows in colour: `velocity` or `power`.
        power_range_db: Pixels further than this below the peak power show the B-mode.
        min_coherence: In `velocity` mode, so do pixels with less coherence than this.
        max_velocity_m_s: The end of the colour scale. Default: the Nyquist velocity.
        frames_per_s: How fast a loop plays.
    """
    display = Display(
        mode=mode,
        power_range_db=power_range_db,
        min_coherence=min_coherence,
        max_velocity_m_s=max_velocity_m_s,
    )
    require_type("images", images, DopplerImages, DopplerStream)
    require_type("path", path, str, os.PathLike)
    path = Path(path)
    check_destination(path, images.sources, SUFFIXES)
    check_playback_rate(path, frames_per_s)
    with files.write_atomically(path) as temporary_path:
        if write := arrays.WRITERS.get(path.suffix.lower()):
            nyquist_m_s = images.nyquist_velocity_m_s
            write(images, temporary_path, prf_hz=images.prf_hz, nyquist_velocity_m_s=nyquist_m_s)
        else:
            _write_pictures(images, temporary_path, display, frames_per_s)


def _write_pictures(
    images: DopplerImages | DopplerStream, path: Path, display: Display, frames_per_s: float
) -> None:
    """All ensembles share a power scale, so they are written to disk before the first is drawn."""
    from deepformer_jax.imaging.output.overlay import Overlay  # matplotlib is slow to import

    convert = ScanConverter(images.grid)
    colors = FlowColors(display, images.nyquist_velocity_m_s, convert)
    overlay = Overlay(convert.extent_mm, colors.scale)

    def iterate_images() -> Iterator[DopplerImage]:
        """A mapping for each image, so that the pages that were read do not stay resident."""
        paths = [npy_paths[0].with_name(f"{name}.npy") for name in DopplerImage.__match_args__]
        for index in range(len(images)):
            yield DopplerImage(*(np.array(np.load(npy, mmap_mode="r")[index]) for npy in paths))

    def draw_image(image: DopplerImage) -> np.ndarray:
        return overlay.draw(convert(image.bmode), *colors.compute_values(image, peak_power))

    with arrays.write_npy_files(images, path.parent) as npy_paths:
        peak_power = max(map(measure_peak_power, iterate_images()))
        rendered = map(draw_image, iterate_images())
        pictures.encode_pictures(rendered, path, frames_per_s, overlay.create_palette())
