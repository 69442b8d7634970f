"""File readers, each of which converts one format to a `Recording`."""

import dataclasses
import logging
import math
import os
from pathlib import Path

import numpy as np

from deepformer_jax._utils.errors import InputError, require_type
from deepformer_jax.acquisition import Recording
from deepformer_jax.formats import common, containers
from deepformer_jax.formats.common import translate_read_errors
from deepformer_jax.formats.detection import lacks_sidecar, select_reader
from deepformer_jax.formats.parts import Part, find_part, format_part_list
from deepformer_jax.formats.recording import Recording as PublicRecording
from deepformer_jax.formats.search import find_recordings, is_collection, may_hold_samples

__all__ = ["find_recordings", "is_collection", "lacks_sidecar", "may_hold_samples"]
__all__ += ["open_parts", "open_recording", "select_part"]

MAX_SAMPLES_PER_BYTE = 1000
"""Far above the compression ratio of RF. Applies only to recordings of over 2³⁰ samples."""


logger = logging.getLogger(__name__)


def open_recording(path: str | os.PathLike[str], part: int | str | None = None) -> PublicRecording:
    """Open a UFF, zea, SUPRA, Verasonics, PICMUS or bare-array file. Frames are read lazily.

    Args:
        path: The sample file. A bare array needs a YAML sidecar in the same directory. Or a
            directory with a file for each transmit or frame, described by its `directory.yaml`.
        part: Of a file with several recordings, an index from 0 or a name, as `inspect` lists
            them. Default: the first that can be read, with a warning that names the others.
    """
    require_type("part", part, int, np.integer, str, optional=True)
    parts = open_parts(path)
    recording = select_part(Path(path), parts, part)
    if part is None and len(parts) > 1:
        logger.warning(
            "%s has the parts %s; reading %s, and --part selects another",
            *(path, format_part_list(parts), recording.part),
        )
    return PublicRecording(**vars(recording))


def open_parts(path: str | os.PathLike[str]) -> list[Part]:
    """Open every recording of a file. Raise `InputError` if none can be read."""
    require_type("path", path, str, os.PathLike)
    path = Path(path)
    with translate_read_errors(path):
        reader = select_reader(path)
        if reader is None:
            raise InputError(
                "the format is not self-describing, and the sidecar "
                f"{containers.get_sidecar_path(path).name} is missing; "
                "`deepformer inspect` prints a template"
            )
        parts = [_check_part(path, part) for part in reader(path)]
    select_part(path, parts, None)
    return parts


def select_part(path: Path, parts: list[Part], selection: int | str | None) -> Recording:
    with translate_read_errors(path):
        name, content = find_part(parts, selection)
        if isinstance(content, InputError):
            raise InputError(f"part {name}: {content}" if name else str(content)) from content
    return content


def _check_part(path: Path, part: Part) -> Part:
    """Validate a part, and make the errors of reading its frames name `path`."""
    name, recording = part
    if isinstance(recording, InputError):
        return part
    try:
        common.check_recording(recording)
        _check_declared_size(recording)
    except InputError as error:
        return Part(name, error)

    def read_frame(index: int) -> np.ndarray:
        with translate_read_errors(path):
            return recording.read_frame(index)

    return Part(name, dataclasses.replace(recording, read_frame=read_frame, part=name))


def _check_declared_size(recording: Recording) -> None:
    n_samples = recording.n_frames * math.prod(recording.acquisition.shape)
    n_bytes = sum(file.stat().st_size for file in recording.files)
    if n_samples > max(2**30, MAX_SAMPLES_PER_BYTE * n_bytes):
        raise InputError(
            f"the file declares {n_samples:.3g} samples, too many for its {n_bytes} bytes"
        )
