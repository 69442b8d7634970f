"""UFF's objects and attributes, as USTB's `uff.read_object` reads them in MATLAB."""

import h5py
import numpy as np


def write_version(file: h5py.File) -> None:
    """USTB indexes the version as a cell, which `h5readatt` returns for an array of strings."""
    file.attrs["version"] = np.array([b"v1.2.0"])


def write_object(parent: h5py.Group, name: str, kind: str, **fields: object) -> h5py.Group:
    group = parent.create_group(name)
    set_class(group, f"uff.{kind}", array=[0], size=[1, 1])
    for field, value in fields.items():
        mark_numeric(group.create_dataset(field, data=value))
    return group


def write_object_array(parent: h5py.Group, name: str, kind: str, count: int) -> list[str]:
    """Write the group of an array of objects, and return the paths of its elements."""
    if count == 1:  # USTB stores a single object in place of the array
        return [name]
    write_object(parent, name, kind).attrs.update(array=[1], size=[1, count])
    digit_count = max(4, len(str(count)))  # USTB reads the elements in alphabetical order
    return [f"{name}/{name}_{index + 1:0{digit_count}}" for index in range(count)]


def write_point(parent: h5py.Group, name: str, distance_m: float, azimuth_rad: float) -> None:
    write_object(parent, name, "point", distance=distance_m, azimuth=azimuth_rad, elevation=0.0)


def mark_numeric(item: h5py.HLObject, *, is_complex: bool = False) -> None:
    set_class(item, "single", complex=[int(is_complex)], imaginary=[0])


def set_class(item: h5py.HLObject, class_name: str, **attributes: list[int]) -> None:
    """USTB needs `char` values, and older MATLAB releases read variable-length text as a cell."""
    name = item.name.rpartition("/")[2]
    item.attrs.update({"class": np.bytes_(class_name), "name": np.bytes_(name)} | attributes)
