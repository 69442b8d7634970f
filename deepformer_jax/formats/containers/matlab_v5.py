"""Parser of the level 5 MAT-file format, which MATLAB writes for `-v6` and `-v7`.

`scipy.io.loadmat` does not validate data types and sizes, so a corrupt file can crash the process.
Here every access is bounds-checked by `struct` or NumPy. Nested arrays are parsed on demand.
"""

import functools
import math
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats import common
from deepformer_jax.formats.containers.tree import (
    Array,
    Group,
    check_element_count,
    create_numbered_group,
)

HEADER_BYTES, TAG_BYTES, CHUNK_BYTES = 128, 8, 2**16
MATRIX_TYPE, COMPRESSED_TYPE = 14, 15
NUMERIC_DTYPES = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
TEXT_ENCODINGS = {1: "latin1", 2: "latin1", 4: "utf-16", 16: "utf-8", 17: "utf-16", 18: "utf-32"}
CELL_CLASS, STRUCT_CLASS, CHAR_CLASS, NUMERIC_CLASSES = 1, 2, 4, range(6, 16)
SUPPORTED_CLASSES = (CELL_CLASS, STRUCT_CLASS, CHAR_CLASS, *NUMERIC_CLASSES)
COMPLEX_FLAG = 0x800


class _Element(NamedTuple):
    data_type: int
    data: memoryview


class _MatrixHeader(NamedTuple):
    name: str
    array_class: int
    is_complex: bool
    shape: tuple[int, ...]


class _Extent(NamedTuple):
    """The byte range of a variable's data in the file."""

    offset: int
    byte_count: int
    is_compressed: bool


def open_tree(path: Path) -> Group:
    """List the variables. Each is read whole when its values are first accessed."""
    with path.open("rb") as file:
        byte_order = {b"IM": "<", b"MI": ">"}.get(file.read(HEADER_BYTES)[HEADER_BYTES - 2 :])
    if byte_order is None:
        raise InputError("it is truncated, or not a MATLAB file of version 5 to 7.3")
    variables = {
        header.name: (header, extent) for header, extent in _list_variables(path, byte_order)
    }

    def load_variable(name: str) -> Any:
        header, extent = variables[name]

        def parse_variable() -> Any:
            data = _read_variable(path, common.get_file_signature(path), extent, byte_order)
            return _parse_matrix(_Element(MATRIX_TYPE, data), byte_order)

        # An empty array parses to None.
        if header.array_class in NUMERIC_CLASSES and all(header.shape):
            return Array(header.shape, lambda index: parse_variable().read(index))
        return parse_variable()

    return Group(variables, load_variable)


def _list_variables(path: Path, byte_order: str) -> Iterator[tuple[_MatrixHeader, _Extent]]:
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        file.seek(HEADER_BYTES)
        while tag := file.read(TAG_BYTES):
            data_type, byte_count = struct.unpack(f"{byte_order}2I", tag.ljust(TAG_BYTES))
            extent = _Extent(file.tell(), byte_count, data_type == COMPRESSED_TYPE)
            if extent.offset + byte_count > file_size:
                raise InputError(f"it is truncated: a variable runs past its {file_size} bytes")
            if data_type not in (MATRIX_TYPE, COMPRESSED_TYPE):
                raise ValueError(f"the variable at byte {extent.offset} has data type {data_type}")
            prefix = file.read(min(byte_count, 4096))
            if extent.is_compressed:
                prefix = zlib.decompressobj().decompress(prefix, 4096)[TAG_BYTES:]
            header = _parse_header(_iterate_elements(memoryview(prefix), byte_order), byte_order)
            if header and header.name:
                yield header, extent
            file.seek(extent.offset + byte_count)


@functools.lru_cache(maxsize=1)
def _read_variable(
    path: Path, file_signature: object, extent: _Extent, byte_order: str
) -> memoryview:
    """Only the last variable is cached, for its other frames, however many files are open."""
    stored = np.fromfile(path, np.uint8, extent.byte_count, offset=extent.offset).data
    if not extent.is_compressed:
        return stored
    tag = zlib.decompressobj().decompress(stored[:4096], TAG_BYTES)
    expected_size = TAG_BYTES + struct.unpack(f"{byte_order}2I", tag)[1]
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
        yield _Element(data_type, data[start : start + byte_count])
    raise ValueError("an array has fewer data elements than its header declares")


def _parse_header(elements: Iterator[_Element], byte_order: str) -> _MatrixHeader | None:
    """Return None for objects, function handles and sparse matrices."""
    (flags,) = struct.unpack_from(f"{byte_order}I", next(elements).data)
    if flags & 0xFF not in SUPPORTED_CLASSES:
        return None
    dimensions = next(elements).data
    shape = struct.unpack(f"{byte_order}{len(dimensions) // 4}I", dimensions)
    name = str(next(elements).data, "latin1")
    return _MatrixHeader(name, flags & 0xFF, bool(flags & COMPLEX_FLAG), shape)


def _parse_matrix(matrix: _Element, byte_order: str) -> Array | Group | str | None:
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
    check_element_count(count)
    if header.array_class == CHAR_CLASS:
        return _parse_text(next(elements), header.shape[0], byte_order)
    if header.array_class == STRUCT_CLASS:
        return _parse_struct(elements, count, byte_order)
    cells = [next(elements) for _ in range(count)]
    return create_numbered_group(count, lambda index: _parse_matrix(cells[index], byte_order))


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


def _parse_struct(elements: Iterator[_Element], count: int, byte_order: str) -> Group:
    (name_length,) = struct.unpack(f"{byte_order}I", next(elements).data)
    names = str(next(elements).data, "latin1")
    fields = [
        names[start : start + name_length].partition("\0")[0]
        for start in range(0, len(names), name_length or 1)
    ]
    values = [next(elements) for _ in range(count * len(fields))]

    def load_record(index: int) -> Group:
        return Group(
            fields,
            lambda name: _parse_matrix(
                values[index * len(fields) + fields.index(name)], byte_order
            ),
        )

    return load_record(0) if count == 1 else create_numbered_group(count, load_record)
