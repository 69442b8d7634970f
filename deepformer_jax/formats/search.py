"""Finding the recordings in a directory."""

import logging
from pathlib import Path

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats import containers, supra
from deepformer_jax.formats.common import translate_read_errors
from deepformer_jax.formats.detection import Contents, detect_contents

logger = logging.getLogger(__name__)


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
    return not _detect_unless_damaged(path).has_only_images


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
    if path.suffix.lower() not in containers.SUFFIXES:
        return supra.is_metadata(path)
    if (contents := _detect_unless_damaged(path)).has_only_images:
        return False
    if contents.is_recording or containers.find_sidecar(path):
        return True
    logger.warning("Skipping %s: no YAML sidecar describes it as channel data", path)
    return False


def _detect_unless_damaged(path: Path) -> Contents:
    """An unreadable file counts as a recording, so that opening it reports the error."""
    try:
        with translate_read_errors(path):
            return detect_contents(path)
    except InputError:
        return Contents(None, has_only_images=False, is_recording=True)
