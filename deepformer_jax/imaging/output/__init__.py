"""Saving images. A file appears whole or not at all, and never in place of a recording."""

import functools
import numbers
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from deepformer_jax import formats
from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, require_type
from deepformer_jax.imaging.output import arrays, pictures
from deepformer_jax.imaging.stream import Images, Stream

SUFFIXES = (*pictures.CODECS, *arrays.WRITERS)


def save_images(images: Images | Stream, path: str | Path, *, frames_per_s: float = 20.0) -> None:
    """Write images to a file, atomically.

    Args:
        images: From `reconstruct`, or a `Stream`, which is written frame by frame.
        path: Its suffix selects the format: png, gif, mp4, npz, mat or uff.
        frames_per_s: How fast a loop plays.
    """
    require_type("images", images, Images, Stream)
    require_type("path", path, str, os.PathLike)
    path = Path(path)
    check_destination(path, images.sources)
    check_playback_rate(path, frames_per_s)
    write: Callable[[Images | Stream, Path], None] = arrays.WRITERS.get(
        path.suffix.lower(), functools.partial(pictures.write, frames_per_s=frames_per_s)
    )
    with files.write_atomically(path) as temporary_path:
        write(images, temporary_path)


def check_playback_rate(path: Path, frames_per_s: float) -> None:
    require_type("frames_per_s", frames_per_s, numbers.Real)
    max_frames_per_s = 50 if path.suffix.lower() == ".gif" else 1000
    if not 0.1 <= frames_per_s <= max_frames_per_s:
        raise InputError(
            f"{path}: frames_per_s is {frames_per_s}; expected 0.1 to {max_frames_per_s}"
        )


def check_destination(
    path: Path, sources: Iterable[Path] = (), suffixes: tuple[str, ...] = SUFFIXES
) -> None:
    """Of the files that could hold samples, only images are ever replaced."""

    def is_replaceable(path: Path) -> bool:
        is_source = any(source.exists() and path.samefile(source) for source in sources)
        return not (is_source or formats.may_hold_samples(path))

    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(
            f"{path}: the output must be a file whose name ends in {', '.join(suffixes)}"
        )
    files.require_replaceable(path, is_replaceable, "may hold channel data")
