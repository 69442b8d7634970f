"""NumPy's .npy and .npz files as trees. Arrays of objects, which are pickles, are never loaded."""

import functools
import math
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats import common
from deepformer_jax.formats.containers.tree import Array, Group, check_decompressed_size

NPY_ARRAY_NAME = "array"
"""The member name of the single array in a .npy file."""
ZIP_HEADER = struct.Struct("<26x2H")
"""A zip local file header, which ends with the lengths of the name and extra fields."""


def open_npy_tree(path: Path) -> Group:
    with path.open("rb") as stream:
        array = _open_array(path, NPY_ARRAY_NAME, stream, path.stat().st_size, offset=0)
    if array is None:
        raise InputError("the array has an object or text dtype; pickles are never loaded")
    return Group([NPY_ARRAY_NAME], lambda _: array)


def open_npz_tree(path: Path, archive: zipfile.ZipFile) -> Group:
    def load_member(name: str) -> Array | None:
        entry = archive.getinfo(f"{name}.npy")
        is_compressed = entry.compress_type != zipfile.ZIP_STORED
        with archive.open(entry) as stream:
            offset = None if is_compressed else _find_data_offset(path, entry)
            return _open_array(path, name, stream, entry.file_size, offset)

    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return Group(names, load_member)


def _open_array(path: Path, name: str, stream: Any, size: int, offset: int | None) -> Array | None:
    """Memory-map the array at `offset`, or decompress it in full if `offset` is None."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read_header(stream)
    except TypeError as error:  # The header has unhashable or non-string keys.
        raise InputError(f"the header of {name} is damaged ({error})") from error
    if any(isinstance(length, bool) for length in shape):
        raise InputError(f"the header of {name} is damaged (shape {shape})")
    if dtype.kind not in "biufc":
        return None
    header_bytes, n_bytes = stream.tell(), math.prod(shape) * dtype.itemsize
    if not 0 <= n_bytes <= size - header_bytes:
        raise InputError(
            f"it is truncated: the shape {shape} takes {n_bytes} bytes, "
            f"and there are {size - header_bytes}"
        )

    def load_values() -> np.ndarray:
        if offset is None:
            check_decompressed_size(name, n_bytes)
            return _decompress_array(path, common.get_file_signature(path), name)
        order = "F" if is_fortran else "C"
        return np.memmap(path, dtype, "r", offset + header_bytes, shape, order)  # type: ignore[call-overload]

    return Array(shape, lambda index: np.array(load_values()[index]))


def _find_data_offset(path: Path, entry: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        return (
            entry.header_offset
            + ZIP_HEADER.size
            + sum(ZIP_HEADER.unpack(file.read(ZIP_HEADER.size)))
        )


@functools.lru_cache(maxsize=1)
def _decompress_array(path: Path, file_signature: object, name: str) -> np.ndarray:
    with np.load(path, allow_pickle=False) as archive:
        return archive[name]
