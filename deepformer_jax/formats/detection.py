"""Which reader a file gets, from its suffix, its contents and its sidecar."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.formats import common, containers, picmus, supra, uff, verasonics, zea
from deepformer_jax.formats.common import translate_read_errors
from deepformer_jax.formats.iq.conversion import IqKeys
from deepformer_jax.formats.parts import Part

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".dcm", ".mp4", ".avi")
OUTPUT_ARRAYS = {
    *("envelope", "bmode", "iq", "level_change_db", "x_m", "z_m", "center_frequency_hz"),
    *("sound_speed_m_s", "method", "model", "strength", "options", "version"),
}
DOPPLER_ARRAYS = {"velocity_m_s", "power", "coherence", "prf_hz", "nyquist_velocity_m_s"}
HDF5_FORMATS = (zea, picmus, uff)

Reader = Callable[[Path], list[Part]]


class Contents(NamedTuple):
    """What a container holds."""

    format_module: Any
    """The module that reads a self-describing format, or None."""
    has_only_images: bool
    is_recording: bool
    """Whether it is self-describing, and not just a scanner's settings."""


def detect_contents(path: Path) -> Contents:
    if path.suffix.lower() in containers.HDF5_SUFFIXES:
        with h5py.File(path, "r") as file:
            module = next((module for module in HDF5_FORMATS if module.matches_format(file)), None)
            return Contents(module, module is uff and uff.has_only_images(file), bool(module))
    with containers.open_tree(path) as tree:
        members = set(tree.members)
        if verasonics.matches_format(tree):
            return Contents(verasonics, False, "RcvData" in members)
    has_images = {"envelope", "bmode"} <= members or members >= DOPPLER_ARRAYS
    is_map = members == set(SoundSpeedMap._fields)  # an estimate, and not a map from elsewhere
    return Contents(
        None, is_map or (has_images and members <= OUTPUT_ARRAYS | DOPPLER_ARRAYS), False
    )


def lacks_sidecar(path: Path) -> bool:
    """Return whether `path` contains bare arrays and has no sidecar."""
    with translate_read_errors(path):
        return select_reader(path) is None


def select_reader(path: Path) -> Reader | None:
    """Select a reader. Precedence is `scan.h5.yaml`, embedded metadata, then `scan.yaml`."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return _select_directory_reader(path)
    if not path.is_file():
        raise InputError("no such file")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    if suffix in supra.SUFFIXES:
        return supra.read
    if suffix in IMAGE_SUFFIXES:
        raise InputError(common.IMAGE_MESSAGE)
    if suffix in containers.YAML_SUFFIXES:
        raise InputError("the file is a YAML sidecar; pass the sample file that it describes")
    if suffix not in containers.SUFFIXES:
        supported_suffixes = ", ".join(containers.SUFFIXES + supra.SUFFIXES)
        raise InputError(
            f"unsupported file suffix {suffix!r}; expected one of {supported_suffixes}"
        )
    sidecar = containers.find_sidecar(path)
    if sidecar and sidecar.stem == path.name:
        return functools.partial(_read_with_sidecar, sidecar_file=sidecar)
    module, has_only_images, _ = detect_contents(path)
    if has_only_images:
        raise InputError(common.IMAGE_MESSAGE)
    if module is verasonics:
        return verasonics.read
    if module:
        return functools.partial(_read_hdf5, module, IqKeys())
    return functools.partial(_read_bare, sidecar_file=sidecar) if sidecar else None


def _select_directory_reader(directory: Path) -> Reader | None:
    """Return None if the directory has only bare arrays, and no sidecar."""
    if sidecar := containers.find_sidecar(directory):
        return functools.partial(_read_bare, sidecar_file=sidecar)
    files = (
        file for file in directory.rglob("[!.]*") if file.suffix.lower() in containers.SUFFIXES
    )
    if (file := next(files, None)) is None or not lacks_sidecar(file):
        raise InputError("expected one recording, but this is a directory; pass one of its files")
    return None


def _read_bare(path: Path, sidecar_file: Path) -> list[Part]:
    from deepformer_jax.formats import bare  # pydantic is slow to import

    return [Part("", bare.read(path, sidecar_file))]


def _read_hdf5(module: Any, keys: IqKeys, path: Path) -> list[Part]:
    with h5py.File(path, "r") as file:
        return module.read(path, file, keys)


def _read_with_sidecar(path: Path, sidecar_file: Path) -> list[Part]:
    """Read a file whose sidecar either replaces its metadata or corrects its IQ convention."""
    from deepformer_jax.formats.bare import sidecar

    with add_error_context(sidecar_file.name):
        keys = sidecar.load_iq_keys(sidecar_file)
    if keys is None or (module := detect_contents(path).format_module) not in HDF5_FORMATS:
        return _read_bare(path, sidecar_file)

    def add_sidecar(content: Recording | InputError) -> Recording | InputError:
        if isinstance(content, InputError):
            return content
        if keys.modulation_frequency_hz and not content.acquisition.is_iq:
            return InputError(
                f"{sidecar_file.name}: modulation_frequency_hz must be zero for real samples, "
                f"and is {keys.modulation_frequency_hz:g}"
            )
        return dataclasses.replace(content, files=(sidecar_file, *content.files))

    return [Part(name, add_sidecar(content)) for name, content in _read_hdf5(module, keys, path)]
