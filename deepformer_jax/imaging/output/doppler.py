"""Saving flow images: as arrays, or in colour over the B-mode."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.settings import Settings
from deepformer_jax.imaging.doppler import DopplerImage, DopplerImages, DopplerStream
from deepformer_jax.imaging.doppler.detection import mask_power_image
from deepformer_jax.imaging.output import arrays, check_destination, check_playback_rate, pictures
from deepformer_jax.imaging.output.scan_conversion import ScanConverter

SUFFIXES = (*pictures.CODECS, ".npz", ".mat")
REFERENCE_PERCENTILE = 99.9
"""Of an ensemble's power, so that a few pixels of clutter do not set the scale."""


class Display(Settings):
    mode: Literal["velocity", "power"]
    power_range_db: float = Field(gt=0, le=200)
    min_coherence: float = Field(ge=0, le=1)
    max_velocity_m_s: float | None = Field(gt=0, le=1e4)


def save_doppler(
    images: DopplerImages | DopplerStream,
    path: str | Path,
    *,
    mode: Literal["velocity", "power"] = "velocity",
    power_range_db: float = 15.0,
    min_coherence: float = 0.5,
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
    nyquist_m_s = images.nyquist_velocity_m_s
    is_velocity, limit_m_s = display.mode == "velocity", display.max_velocity_m_s or nyquist_m_s
    limits = (-limit_m_s, limit_m_s) if is_velocity else (-display.power_range_db, 0)
    overlay = Overlay(convert.extent_mm, display.mode, limits)

    def iterate_images() -> Iterator[DopplerImage]:
        """A mapping for each image, so that the pages that were read do not stay resident."""
        paths = [npy_paths[0].with_name(f"{name}.npy") for name in DopplerImage._fields]
        for index in range(len(images)):
            yield DopplerImage(*(np.array(np.load(npy, mmap_mode="r")[index]) for npy in paths))

    def draw_image(image: DopplerImage) -> np.ndarray:
        power_db = 10 * np.log10(np.maximum(convert(image.power / reference), 1e-30))
        values, mask = power_db, power_db >= -display.power_range_db
        if is_velocity:  # as a phasor, so that an aliased edge does not pass through zero
            phase = image.velocity_m_s * np.float32(np.pi / nyquist_m_s)
            values = (
                nyquist_m_s / np.pi * np.arctan2(convert(np.sin(phase)), convert(np.cos(phase)))
            )
            mask &= convert(image.coherence) >= display.min_coherence
        else:
            mask &= convert(1.0 * mask_power_image(image.power, image.coherence)) >= 0.5
        return overlay.draw(convert(image.bmode), values, mask)

    with arrays.write_npy_files(images, path.parent) as npy_paths:
        peaks = (np.percentile(image.power, REFERENCE_PERCENTILE) for image in iterate_images())
        reference = float(max(peaks)) or 1.0
        rendered = map(draw_image, iterate_images())
        pictures.encode_pictures(rendered, path, frames_per_s, overlay.create_palette())
