"""Parser of the level 5 MAT-file format, which MATLAB writes for `-v6` and `-v7`.

`scipy.io.loadmat` does not validate data types and sizes, so a corrupt file can crash the process.
Here every access is bounds-checked by `struct` or NumPy. Nested arrays are parsed on demand.
"""

import array
import functools
import itertools
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats import common
from deepformer_jax.formats.containers.cache import read_cached
from deepformer_jax.formats.containers.tree import (
    Array,
    Group,
    Quota,
    create_numbered_group,
)

HEADER_BYTES, TAG_BYTES, CHUNK_BYTES = 128, 8, 2**16
MATRIX_TYPE, COMPRESSED_TYPE = 14, 15
NUMERIC_DTYPES = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
TEXT_ENCODINGS = {1: "latin1", 2: "latin1", 4: "utf-16", 16: "utf-8", 17: "utf-16", 18: "utf-32"}
CELL_CLASS, STRUCT_CLASS, CHAR_CLASS, NUMERIC_CLASSES = 1, 2, 4, range(6, 16)
SUPPORTED_CLASSES = (CELL_CLASS, STRUCT_CLASS, CHAR_CLASS, *NUMERIC_CLASSES)
COMPLEX_FLAG = 0x800
MAX_AXIS_COUNT = 32


class _Element(NamedTuple):
    data_type: int
    data: memoryview
    end_offset: int = 0
    """Where the next element starts, in the parent's data."""


class _MatrixHeader(NamedTuple):
    name: str
    array_class: int
    is_complex: bool
    shape: tuple[int, ...]
    end_offset: int


class _Extent(NamedTuple):
    """The byte range of a variable's data in the file."""

    offset: int
    byte_count: int
    is_compressed: bool
    decompressed_byte_count: int


def open_tree(path: Path, cache_size: int = 1) -> Group:
    """List the variables. Each is read whole when its values are first accessed."""
    with path.open("rb") as file:
        indicator = file.read(HEADER_BYTES)[HEADER_BYTES - 2 :]
    if (byte_order := {b"IM": "<", b"MI": ">"}.get(indicator)) is None:
        raise InputError(
            "the file is truncated, or not a MATLAB file of version 5 to 7.3: "
            f"its endian indicator is {indicator!r}"
        )
    variables = _list_variables(path, common.get_file_signature(path), byte_order)
    quota = Quota()

    def load_variable(name: str) -> Any:
        header, extent = variables[name]
        byte_count = extent.decompressed_byte_count

        def read_variable() -> memoryview:
            quota.reserve_bytes(name, byte_count if extent.is_compressed else 0)
            return _read_variable(path, extent)

        def parse_variable() -> Any:
            data = read_cached(path, name, read_variable, byte_count, cache_size)
            return _parse_matrix(_Element(MATRIX_TYPE, data), byte_order, quota)

        # An empty array parses to None.
        if header.array_class in NUMERIC_CLASSES and all(header.shape):
            return Array(header.shape, lambda index: parse_variable().read(index))
        return parse_variable()

    return Group(variables.keys(), load_variable)


@functools.lru_cache(maxsize=1)
def _list_variables(
    path: Path, file_signature: object, byte_order: str
) -> dict[str, tuple[_MatrixHeader, _Extent]]:
    """Cached, because a file with a variable for each frame is reopened for each frame."""
    variables = {}
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        file.seek(HEADER_BYTES)
        while tag := file.read(TAG_BYTES):
            data_type, byte_count = struct.unpack(f"{byte_order}2I", tag.ljust(TAG_BYTES))
            extent = _Extent(file.tell(), byte_count, data_type == COMPRESSED_TYPE, byte_count)
            if extent.offset + byte_count > file_size:
                raise InputError(f"the file is truncated: a variable runs past byte {file_size}")
            if data_type not in (MATRIX_TYPE, COMPRESSED_TYPE):
                raise ValueError(f"the variable at byte {extent.offset} has data type {data_type}")
            prefix = file.read(min(byte_count, 4096))
            if extent.is_compressed:
                prefix = zlib.decompressobj().decompress(prefix, 4096)
                _, declared_count = struct.unpack_from(f"{byte_order}2I", prefix)
                extent = extent._replace(decompressed_byte_count=declared_count)
                prefix = prefix[TAG_BYTES:]
            header = _parse_header(_iterate_elements(memoryview(prefix), byte_order), byte_order)
            if header and header.name:
                variables[header.name] = header, extent
            file.seek(extent.offset + byte_count)
    return variables


def _read_variable(path: Path, extent: _Extent) -> memoryview:
    stored = np.fromfile(path, np.uint8, extent.byte_count, offset=extent.offset).data
    if not extent.is_compressed:
        return stored
    expected_size = TAG_BYTES + extent.decompressed_byte_count
    # Chunks bound the memory that a stream longer than `expected_size` can allocate.
    decompressor, output = zlib.decompressobj(), bytearray()
    for offset in range(0, len(stored), CHUNK_BYTES):
        output += decompressor.decompress(stored[offset : offset + CHUNK_BYTES])
        if len(output) > expected_size:
            break
    if len(output) != expected_size:
        raise ValueError(f"a variable does not decompress to its declared {expected_size} bytes")
    return memoryview(output)[TAG_BYTES:]


def _iterate_elements(data: memoryview, byte_order: str) -> Iterator[_Element]:
    """Yield consecutive data elements. Requesting one past the last raises `ValueError`."""
    tag, offset = struct.Struct(f"{byte_order}2I"), 0
    while offset + TAG_BYTES <= len(data):
        data_type, byte_count = tag.unpack_from(data, offset)
        if data_type >> 16:  # The small format packs up to 4 bytes of data into the tag.
            data_type, byte_count = data_type & 0xFFFF, data_type >> 16
            start, offset = offset + 4, offset + TAG_BYTES
        else:
            start = offset + TAG_BYTES
            offset = start + byte_count + -byte_count % 8
        if start + byte_count > min(offset, len(data)):
            raise ValueError(f"a data element of {byte_count} bytes overruns its array")
        yield _Element(data_type, data[start : start + byte_count], offset)
    raise ValueError("an array has fewer data elements than its header declares")


def _parse_header(elements: Iterator[_Element], byte_order: str) -> _MatrixHeader | None:
    """Return None for objects, function handles and sparse matrices."""
    (flags,) = struct.unpack_from(f"{byte_order}I", next(elements).data)
    if flags & 0xFF not in SUPPORTED_CLASSES:
        return None
    dimensions = next(elements).data
    if len(dimensions) > 4 * MAX_AXIS_COUNT:
        raise InputError(f"an array has {len(dimensions) // 4} axes; the limit is {MAX_AXIS_COUNT}")
    shape = struct.unpack(f"{byte_order}{len(dimensions) // 4}I", dimensions)
    name = next(elements)
    return _MatrixHeader(
        str(name.data, "latin1"), flags & 0xFF, bool(flags & COMPLEX_FLAG), shape, name.end_offset
    )


def _parse_matrix(matrix: _Element, byte_order: str, quota: Quota) -> Array | Group | str | None:
    if matrix.data_type != MATRIX_TYPE:
        raise ValueError(f"a cell or field has data type {matrix.data_type}, not {MATRIX_TYPE}")
    elements = _iterate_elements(matrix.data, byte_order)
    header = _parse_header(elements, byte_order) if matrix.data else None
    if header is None or not (count := math.prod(header.shape)):
        return None
    if header.array_class in NUMERIC_CLASSES:
        real = _parse_numbers(next(elements), header.shape, byte_order)
        if not header.is_complex:
            return Array(header.shape, lambda index: np.asarray(real[index]))
        imaginary = _parse_numbers(next(elements), header.shape, byte_order)
        return Array(
            header.shape,
            lambda index: np.asarray(real[index] + np.complex64(1j) * imaginary[index]),
        )
    if header.array_class == CHAR_CLASS:
        text = next(elements)
        quota.reserve_elements(max(count, len(text.data) // 2))
        return _parse_text(text, header.shape[0], byte_order)

    if header.array_class == CELL_CLASS:
        cells = _index_arrays(matrix.data[header.end_offset :], count, byte_order, quota)
        return create_numbered_group(count, cells)
    (name_length,) = struct.unpack(f"{byte_order}I", next(elements).data)
    names = next(elements)
    starts = range(0, len(names.data), name_length or 1)
    quota.reserve_elements(0 if starts else count)
    parse_field = _index_arrays(
        matrix.data[names.end_offset :], count * len(starts), byte_order, quota
    )
    fields = {
        str(names.data[start : start + name_length], "latin1").partition("\0")[0]: index
        for index, start in enumerate(starts)
    }

    def load_record(index: int) -> Group:
        return Group(fields.keys(), lambda name: parse_field(index * len(starts) + fields[name]))

    return load_record(0) if count == 1 else create_numbered_group(count, load_record)


def _index_arrays(
    data: memoryview, count: int, byte_order: str, quota: Quota
) -> Callable[[int], Any]:
    """Return a parser of `count` consecutive arrays by index, which scans only up to that index."""
    quota.reserve_elements(count)
    if count * TAG_BYTES > len(data):
        raise ValueError(f"a cell or struct declares {count} arrays in {len(data)} bytes")
    offsets = array.array("q", [0])

    def parse_array(index: int) -> Any:
        start, missing_count = offsets[-1], max(index + 1 - len(offsets), 0)
        skipped = itertools.islice(_iterate_elements(data[start:], byte_order), missing_count)
        offsets.extend(start + element.end_offset for element in skipped)
        element = next(_iterate_elements(data[offsets[index] :], byte_order))
        return _parse_matrix(element, byte_order, quota)

    return parse_array


def _parse_numbers(element: _Element, shape: tuple[int, ...], byte_order: str) -> np.ndarray:
    if element.data_type not in NUMERIC_DTYPES:
        raise ValueError(f"a numeric array has the unknown data type {element.data_type}")
    dtype = byte_order + NUMERIC_DTYPES[element.data_type]
    return np.frombuffer(element.data, dtype).reshape(shape, order="F")


def _parse_text(element: _Element, row_count: int, byte_order: str) -> str:
    """Concatenate the rows of a character array, which is stored in column-major order."""
    if (encoding := TEXT_ENCODINGS.get(element.data_type)) is None:
        raise ValueError(f"a character array has the unknown data type {element.data_type}")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if byte_order == "<" else "-be"
    text = str(element.data, encoding, "replace")
    return "".join(text[row::row_count] for row in range(row_count))
