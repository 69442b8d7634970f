"""Reconstructing a directory of recordings into a directory of images."""

import collections
from pathlib import Path

from deepformer_jax import formats
from deepformer_jax._utils.errors import InputError


def derive_output_paths(directory: Path, out: Path, suffix: str) -> dict[Path, Path]:
    """Map each recording to its relative path under `out`. Equal stems keep their suffix."""
    if out.is_file():
        raise InputError(
            f"{out}: the output for a directory must be a directory, and this is a file"
        )
    output_paths = {
        path: out / path.relative_to(directory) for path in formats.find_recordings(directory)
    }
    names = collections.Counter(
        str(path.with_suffix("")).casefold() for path in output_paths.values()
    )
    for source, path in output_paths.items():
        is_shared = names[str(path.with_suffix("")).casefold()] > 1
        output_paths[source] = path.with_name((path.name if is_shared else path.stem) + suffix)
    return output_paths
