"""File readers, each of which converts one format to a `Recording`."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax.acquisition import Recording
from deepformer_jax.formats import common, containers, picmus, supra, uff, verasonics, zea
from deepformer_jax.formats.common import translate_read_errors
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.iq.conversion import IqKeys
from deepformer_jax.formats.parts import Part, find_part, format_part_list
from deepformer_jax.formats.recording import Recording as PublicRecording

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".dcm",
    ".mp4",
    ".avi",
)
OUTPUT_ARRAYS = {"envelope", "bmode", "iq", "x_m", "z_m", "center_frequency_hz", "sound_speed_m_s"}
DOPPLER_ARRAYS = {"velocity_m_s", "power", "coherence", "prf_hz", "nyquist_velocity_m_s"}
MAX_SAMPLES_PER_BYTE = 1000
"""Far above the compression ratio of RF. Applies only to recordings of over 2³⁰ samples."""

HDF5_FORMATS = (zea, picmus, uff)

Reader = Callable[[Path], Recording | list[Part]]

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
        reader = _select_reader(path)
        if reader is None:
            raise InputError(
                "the format is not self-describing, and the sidecar "
                f"{containers.get_sidecar_path(path).name} is missing; "
                "`deepformer inspect` prints a template"
            )
        parts = [_check_part(path, part) for part in _convert_to_parts(reader(path))]
    select_part(path, parts, None)
    return parts


def select_part(path: Path, parts: list[Part], selection: int | str | None) -> Recording:
    with translate_read_errors(path):
        name, content = find_part(parts, selection)
        if isinstance(content, InputError):
            raise InputError(f"part {name}: {content}" if name else str(content)) from content
    return content


def _convert_to_parts(result: Recording | list[Part]) -> list[Part]:
    return [Part("", result)] if isinstance(result, Recording) else result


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


def is_collection(path: Path) -> bool:
    """Return whether `path` is a directory of recordings, rather than one recording."""
    return path.is_dir() and containers.find_sidecar(path) is None


def find_recordings(directory: Path) -> list[Path]:
    """Return the recordings under `directory`, sorted by name, including unreadable files."""
    if not (paths := _walk_directory(directory, frozenset())):
        raise InputError(
            f"{directory}: the directory holds no recordings; if its files are the transmits or "
            "frames of one, `deepformer inspect` drafts its sidecar"
        )
    return paths


def may_hold_samples(path: Path) -> bool:
    """Return whether `path` may be part of a recording, and is not `reconstruct` output."""
    if path.suffix.lower() not in containers.SUFFIXES:
        return path.suffix.lower() in (*supra.SUFFIXES, *containers.YAML_SUFFIXES)
    try:
        with translate_read_errors(path):
            is_output, _ = _classify_container(path)
            return not is_output
    except InputError:
        return True


def _walk_directory(directory: Path, parents: frozenset[Path]) -> list[Path]:
    """Search recursively, following symbolic links except those that form a cycle."""
    if directory.resolve() in parents:
        return []
    if containers.find_sidecar(directory):
        return [directory]
    paths = []
    for entry in sorted(directory.glob("[!.]*")):
        if entry.is_dir():
            paths += _walk_directory(entry, parents | {directory.resolve()})
        elif _is_recording(entry):
            paths.append(entry)
    return paths


def _is_recording(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in containers.SUFFIXES:
        return supra.is_metadata(path)
    try:
        with translate_read_errors(path):
            is_output, is_self_describing = _classify_container(path)
    except InputError:
        return True
    if is_output:
        return False
    if is_self_describing or containers.find_sidecar(path):
        return True
    logger.warning("Skipping %s: no YAML sidecar describes it as channel data", path)
    return False


def _classify_container(path: Path) -> tuple[bool, bool]:
    """Return whether the file has only images, and whether it is a self-describing recording."""
    suffix = path.suffix.lower()
    if suffix in containers.HDF5_SUFFIXES:
        with hdf5.open_file(path) as file:
            return uff.has_only_images(file), any(
                module.matches_format(file) for module in HDF5_FORMATS
            )
    with containers.open_tree(path) as tree:
        is_workspace = suffix == ".mat" and verasonics.matches_format(tree)
        return _is_output(tree), is_workspace and "RcvData" in tree.members


def lacks_sidecar(path: Path) -> bool:
    """Return whether `path` contains bare arrays and has no sidecar."""
    with translate_read_errors(path):
        return _select_reader(path) is None


def _select_reader(path: Path) -> Reader | None:
    """Select a reader. Precedence is `scan.h5.yaml`, embedded metadata, then `scan.yaml`."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return _select_directory_reader(path)
    if not path.is_file():
        raise InputError("no such file")
    if path.stat().st_size == 0:
        raise InputError("it is empty")
    if suffix in supra.SUFFIXES:
        return supra.read
    if suffix in IMAGE_SUFFIXES:
        raise InputError(common.IMAGE_MESSAGE)
    if suffix in containers.YAML_SUFFIXES:
        raise InputError("it is a YAML sidecar; pass the sample file that it describes")
    if suffix not in containers.SUFFIXES:
        supported_suffixes = ", ".join(containers.SUFFIXES + supra.SUFFIXES)
        raise InputError(
            f"unsupported file suffix {suffix!r}; expected one of {supported_suffixes}"
        )
    sidecar = containers.find_sidecar(path)
    if sidecar and sidecar.stem == path.name:
        return functools.partial(_read_with_sidecar, sidecar_file=sidecar)
    if reader := _find_format_reader(path):
        return reader
    if sidecar is None:
        return None
    from deepformer_jax.formats import bare  # pydantic is slow to import

    return functools.partial(bare.read, sidecar_file=sidecar)


def _select_directory_reader(directory: Path) -> Reader | None:
    """Return None if the directory has only bare arrays, and no sidecar."""
    from deepformer_jax.formats import bare

    if sidecar := containers.find_sidecar(directory):
        return functools.partial(bare.read, sidecar_file=sidecar)
    files = (
        file for file in directory.rglob("[!.]*") if file.suffix.lower() in containers.SUFFIXES
    )
    if (file := next(files, None)) is None or not lacks_sidecar(file):
        raise InputError("expected one recording, but this is a directory; pass one of its files")
    return None


def _read_with_sidecar(path: Path, sidecar_file: Path) -> Recording | list[Part]:
    """Read a file whose sidecar either replaces its metadata or corrects its IQ convention."""
    from deepformer_jax.formats import bare
    from deepformer_jax.formats.bare import sidecar

    with add_error_context(sidecar_file.name):
        keys = sidecar.load_iq_keys(sidecar_file)
    if keys is None or (reader := _find_hdf5_reader(path, keys)) is None:
        return bare.read(path, sidecar_file)

    def add_sidecar(content: Recording | InputError) -> Recording | InputError:
        if isinstance(content, InputError):
            return content
        if keys.modulation_frequency_hz and not content.acquisition.is_iq:
            return InputError(
                f"{sidecar_file.name}: modulation_frequency_hz must be zero for real samples"
            )
        return dataclasses.replace(content, files=(sidecar_file, *content.files))

    return [Part(name, add_sidecar(content)) for name, content in _convert_to_parts(reader(path))]


def _find_hdf5_reader(path: Path, keys: IqKeys) -> Reader | None:
    if path.suffix.lower() not in containers.HDF5_SUFFIXES:
        return None
    with hdf5.open_file(path) as file:
        module = next((module for module in HDF5_FORMATS if module.matches_format(file)), None)
    return functools.partial(_read_hdf5, module.read, keys) if module else None


def _find_format_reader(path: Path) -> Reader | None:
    """Return the reader of a self-describing format, or None."""
    if path.suffix.lower() in containers.HDF5_SUFFIXES:
        return _find_hdf5_reader(path, IqKeys())
    with containers.open_tree(path) as tree:
        if _is_output(tree):
            raise InputError(common.IMAGE_MESSAGE)
        return _read_workspace if verasonics.matches_format(tree) else None


def _read_hdf5(
    read: Callable[..., Recording | list[Part]], keys: IqKeys, path: Path
) -> Recording | list[Part]:
    with hdf5.open_file(path) as file:
        return read(path, file, keys)


def _read_workspace(path: Path) -> list[Part]:
    with containers.open_tree(path) as workspace:
        return verasonics.read(path, workspace)


def _is_output(file: Group) -> bool:
    """Return whether `file` has the arrays that `reconstruct` or `doppler` writes."""
    members = set(file.members)
    has_images = {"envelope", "bmode"} <= members or members >= DOPPLER_ARRAYS
    return has_images and members <= OUTPUT_ARRAYS | DOPPLER_ARRAYS


def _check_declared_size(recording: Recording) -> None:
    n_samples = recording.n_frames * math.prod(recording.acquisition.shape)
    n_bytes = sum(file.stat().st_size for file in recording.files)
    if n_samples > max(2**30, MAX_SAMPLES_PER_BYTE * n_bytes):
        raise InputError(f"it declares {n_samples:.3g} samples, too many for its {n_bytes} bytes")
