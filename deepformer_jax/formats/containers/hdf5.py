"""HDF5 access that rejects links and external storage."""

from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, which zea compresses with)
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats.containers.tree import (
    Array,
    Group,
    Index,
    LinkError,
    check_metadata_shape,
    convert_to_number,
)


def has_member(group: h5py.Group, name: str) -> bool:
    """Return `name in group` without following links into other files."""
    parent, _, leaf_name = name.strip("/").rpartition("/")
    object_id = _find_object(group, parent) if parent else group.id
    return isinstance(object_id, h5py.h5g.GroupID) and object_id.links.exists(leaf_name.encode())


def get_member(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    """Return `group[name]`, rejecting links and storage that can refer to other files."""
    object_id = _find_object(group, name)
    if isinstance(object_id, h5py.h5d.DatasetID):
        return require_readable(h5py.Dataset(object_id, readonly=True), name)
    if not isinstance(object_id, h5py.h5g.GroupID):
        raise InputError(f"{str(group.name or '').rstrip('/')}/{name.strip('/')} is missing")
    return h5py.Group(object_id)


def get_group(parent: h5py.Group, name: str) -> h5py.Group:
    """Return the member `name`, which must be a group."""
    group = get_member(parent, name)
    if not isinstance(group, h5py.Group):
        raise InputError(f"{name} is a dataset; expected a group")
    return group


def list_members(group: h5py.Group, *, strict: bool = False) -> list[str]:
    """Return the member names. One that is not UTF-8 is skipped, or is an error if `strict`."""
    names = list(group)
    invalid_names = [name for name in names if isinstance(name, bytes)]
    if strict and invalid_names:
        raise InputError(f"the member name {invalid_names[0]!r} in {group.name} is not UTF-8")
    return [name for name in names if isinstance(name, str)]


def read_text_attribute(item: h5py.HLObject, name: str) -> str:
    """Return an attribute as text, or "" if it is missing."""
    try:
        characters = np.ravel(item.attrs.get(name, "")).astype(str)
    except TypeError as error:  # The HDF5 data type has no NumPy equivalent, or is compound.
        raise InputError(f"the attribute {name} of {item.name} is not text ({error})") from error
    return "".join(characters)


def read_text(group: h5py.Group, name: str) -> str:
    """Return a scalar string field, or "" if there is none."""
    item = get_member(group, name) if has_member(group, name) else None
    if isinstance(item, h5py.Dataset) and h5py.check_string_dtype(item.dtype) and item.shape == ():
        return item.asstr(errors="replace")[()]
    return ""


def _find_object(group: h5py.Group, name: str) -> Any:
    """Return the object identifier, or None. The low-level API is faster on UFF's many scalars."""
    object_id = group.id
    for link_name in name.strip("/").encode().split(b"/"):
        if not isinstance(object_id, h5py.h5g.GroupID) or not object_id.links.exists(link_name):
            return None
        if object_id.links.get_info(link_name).type != h5py.h5l.TYPE_HARD:
            raise LinkError(f"{name} is a link; the data must be stored in this file")
        object_id = h5py.h5o.open(object_id, link_name)
    return object_id


def require_readable(item: h5py.HLObject, name: str) -> h5py.HLObject:
    """Return `item`, or raise if it is stored externally or has no NumPy data type."""
    if not isinstance(item, h5py.Dataset):
        return item
    if item.is_virtual or item.external:
        raise LinkError(f"{name} is stored in another file")
    try:
        _ = item.dtype
    except TypeError as error:
        raise InputError(f"{name} has a damaged or unsupported data type ({error})") from error
    return item


def read_array(group: h5py.Group, name: str) -> np.ndarray:
    """Read a numeric metadata field as float64."""
    dataset = get_sample_dataset(group, name, "biuf")
    check_metadata_shape(name, dataset.shape)
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values.astype(np.float64)


def read_number(group: h5py.Group, name: str, default: float | None = None) -> float:
    """Read a scalar field, which MATLAB stores as 1×1."""
    if default is not None and not has_member(group, name):
        return default
    return convert_to_number(name, read_array(group, name))


def get_sample_dataset(group: h5py.Group, name: str, kinds: str = "iuf") -> h5py.Dataset:
    """Return the dataset `name`, which must contain real numbers of NumPy's `kinds`."""
    dataset = get_member(group, name)
    if not _is_numeric(dataset, kinds):
        is_group = isinstance(dataset, h5py.Group)
        actual = "a group" if is_group else f"{dataset.dtype} of shape {dataset.shape}"
        raise InputError(f"{name} is {actual}; expected real numbers")
    return dataset


def create_tree(item: h5py.HLObject) -> Any:
    """Wrap `item` as a `Group` or `Array`. Return None for other data types."""
    if isinstance(item, h5py.Group):
        return Group(list_members(item), lambda name: create_tree(get_member(item, name)))
    if _is_numeric(item, "biufc"):
        return Array(item.shape, lambda index: np.asarray(item[index]))
    if _is_complex_compound(item):

        def read_complex(index: Index) -> np.ndarray:
            values = item[index]
            return np.asarray(values["real"] + np.complex64(1j) * values["imag"])

        return Array(item.shape, read_complex)
    return None


def _is_numeric(item: h5py.HLObject, kinds: str) -> bool:
    return isinstance(item, h5py.Dataset) and item.shape is not None and item.dtype.kind in kinds


def _is_complex_compound(item: h5py.HLObject) -> bool:
    if not (isinstance(item, h5py.Dataset) and item.shape and item.dtype.names == ("real", "imag")):
        return False
    return all(item.dtype[field].kind in "biufc" for field in item.dtype.names)
