"""MATLAB v7.3 (HDF5) files as trees. Shapes follow MATLAB's `size`."""

import functools
import math
from typing import Any

import h5py
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.containers.tree import (
    Array,
    Group,
    Quota,
    create_numbered_group,
)

MAX_EAGER_VALUES = 1024
"""A struct field with at most this many floats is read when it is first accessed."""


def open_v73_tree(file: h5py.File) -> Group:
    names = [name for name in hdf5.list_members(file) if not name.startswith("#")]
    quota = Quota()
    return Group(names, lambda name: _load_node(file, quota, hdf5.get_member(file, name)))


def _load_node(file: h5py.File, quota: Quota, item: h5py.HLObject) -> Any:
    if isinstance(item, h5py.Group):
        return _load_struct(file, quota, item)
    if not isinstance(item, h5py.Dataset) or item.shape is None or "MATLAB_empty" in item.attrs:
        return None
    if item.dtype == object:
        cells = _read_references(item, quota)
        return create_numbered_group(
            len(cells), lambda index: _load_reference(file, quota, cells[index])
        )
    if item.dtype == np.uint16 and hdf5.read_text_attribute(item, "MATLAB_class") == "char":
        quota.reserve_elements(item.size)
        return "".join(map(chr, item[()].T.ravel()))
    # MATLAB is column-major, so its axis order is the reverse of HDF5's.
    array = hdf5.create_tree(item)
    return array and Array(array.shape[::-1], lambda index: array.read(index[::-1]).T)


def _load_struct(file: h5py.File, quota: Quota, group: h5py.Group) -> Group:
    """Load a struct. Each field of a struct array has one reference per element, and no class."""
    fields = hdf5.list_members(group, strict=True)
    first_field = hdf5.get_member(group, fields[0]) if fields else None
    if not (isinstance(first_field, h5py.Dataset) and first_field.dtype == object) or (
        "MATLAB_class" in first_field.attrs
    ):
        return Group(fields, lambda field: _load_node(file, quota, hdf5.get_member(group, field)))
    read_field_references = functools.cache(
        lambda field: _read_references(hdf5.get_member(group, field), quota)
    )
    return create_numbered_group(
        len(read_field_references(fields[0])),
        lambda index: Group(
            fields, lambda field: _load_reference(file, quota, read_field_references(field)[index])
        ),
    )


def _read_references(dataset: h5py.HLObject, quota: Quota) -> np.ndarray:
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        raise InputError(f"the struct field {dataset.name} is not an array of references")
    if h5py.check_ref_dtype(dataset.dtype) is None:
        return np.empty(0, object)
    quota.reserve_elements(dataset.size)
    return np.ravel(dataset[()])


def _load_reference(file: h5py.File, quota: Quota, reference: h5py.Reference) -> Any:
    # A workspace has thousands of references, and `file[reference]` is several times slower.
    object_id = h5py.h5r.dereference(reference, file.id)
    is_dataset = isinstance(object_id, h5py.h5d.DatasetID)
    if is_dataset and (values := _read_small_floats(object_id)) is not None:
        return Array(values.shape, lambda index: np.asarray(values[index]))
    item = h5py.Dataset(object_id, readonly=True) if is_dataset else file[reference]
    return _load_node(file, quota, hdf5.require_readable(item, "a cell or struct element"))


def _read_small_floats(dataset: h5py.h5d.DatasetID) -> np.ndarray | None:
    """Return None for any other dataset, and for one with external storage."""
    shape, properties = dataset.shape, dataset.get_create_plist()
    if (
        not shape
        or not 0 < math.prod(shape) <= MAX_EAGER_VALUES
        or dataset.get_type().get_class() != h5py.h5t.FLOAT
        or properties.get_layout() == h5py.h5d.VIRTUAL
        or properties.get_external_count()
    ):
        return None
    values = np.empty(shape)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values, h5py.h5t.NATIVE_DOUBLE)
    return values.T
