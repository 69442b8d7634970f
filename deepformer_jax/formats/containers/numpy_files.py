"""NumPy's .npy and .npz files as trees. Arrays of objects, which are pickles, are never loaded."""

import math
import struct
import zipfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats.containers.cache import read_cached
from deepformer_jax.formats.containers.tree import Array, Group, Quota

NPY_ARRAY_NAME = "array"
"""The member name of the single array in a .npy file."""
ZIP_HEADER = struct.Struct("<26x2H")
"""A zip local file header, which ends with the lengths of the name and extra fields."""
NUMERIC_KINDS = "biufc"


class _Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype
    byte_count: int


def open_npy_tree(path: Path) -> Group:
    with path.open("rb") as stream:
        header = _read_header(NPY_ARRAY_NAME, stream, path.stat().st_size)
    if header.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"the array has dtype {header.dtype}; pickles and text are never loaded")
    return Group([NPY_ARRAY_NAME], lambda _: _map_array(path, header, offset=0))


def open_npz_tree(path: Path, archive: zipfile.ZipFile, cache_size: int) -> Group:
    quota = Quota()

    def load_member(name: str) -> Array | None:
        entry = archive.getinfo(f"{name}.npy")
        with archive.open(entry) as stream:
            header = _read_header(name, stream, entry.file_size)
        if header.dtype.kind not in NUMERIC_KINDS:
            return None
        if entry.compress_type == zipfile.ZIP_STORED:
            return _map_array(path, header, _find_data_offset(path, entry))

        def decompress_array() -> np.ndarray:
            quota.reserve_bytes(name, entry.file_size)
            with archive.open(entry) as stream:
                return npy.read_array(stream, allow_pickle=False)

        return Array(
            header.shape,
            lambda index: np.array(
                read_cached(path, name, decompress_array, entry.file_size, cache_size)[index]
            ),
        )

    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return Group(names, load_member)


def _read_header(name: str, stream: Any, size: int) -> _Header:
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read_header(stream)
    except TypeError as error:  # The header has unhashable or non-string keys.
        raise InputError(f"the header of {name} is damaged ({error})") from error
    if any(isinstance(length, bool) for length in shape):
        raise InputError(f"the header of {name} is damaged (shape {shape})")
    header_bytes, n_bytes = stream.tell(), math.prod(shape) * dtype.itemsize
    if dtype.kind in NUMERIC_KINDS and not 0 <= n_bytes <= size - header_bytes:
        raise InputError(
            f"{name} is truncated: the shape {shape} takes {n_bytes} bytes, "
            f"and there are {size - header_bytes}"
        )
    return _Header(shape, "F" if is_fortran else "C", dtype, header_bytes)


def _map_array(path: Path, header: _Header, offset: int) -> Array:
    """Return the uncompressed array whose header starts at `offset`."""
    shape, order, dtype, header_bytes = header
    return Array(
        shape,
        lambda index: np.array(
            np.memmap(path, dtype, "r", offset + header_bytes, shape, order)[index]
        ),
    )


def _find_data_offset(path: Path, entry: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        return (
            entry.header_offset
            + ZIP_HEADER.size
            + sum(ZIP_HEADER.unpack(file.read(ZIP_HEADER.size)))
        )
