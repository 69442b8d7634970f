"""Container files of named arrays, and the lookup of their YAML sidecars."""

import contextlib
import functools
import zipfile
from collections.abc import Generator
from pathlib import Path

import h5py
import numpy as np

from deepformer_jax.formats.containers import directory, hdf5, matlab, matlab_v5, numpy_files
from deepformer_jax.formats.containers.tree import Array, Group

HDF5_SUFFIXES = (".uff", ".hdf5", ".h5")
SUFFIXES = (*HDF5_SUFFIXES, ".mat", ".npy", ".npz")
YAML_SUFFIXES = (".yaml", ".yml", ".YAML", ".YML")
DIRECTORY_SIDECAR_STEM = "directory"


@contextlib.contextmanager
def open_tree(path: Path, cache_size: int = 1) -> Generator[Group]:
    """Open a container. `cache_size` is the number of arrays that one frame spans."""
    suffix = path.suffix.lower()
    if path.is_dir():
        open_file = functools.partial(open_tree, cache_size=cache_size)
        yield directory.create_tree(path, SUFFIXES, open_file)
    elif suffix == ".npy":
        yield numpy_files.open_npy_tree(path)
    elif suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            yield numpy_files.open_npz_tree(path, archive, cache_size)
    elif is_matlab_v7(path):
        yield matlab_v5.open_tree(path, cache_size)
    else:
        with h5py.File(path, "r") as file:
            yield matlab.open_v73_tree(file) if suffix == ".mat" else hdf5.create_tree(file)


def read_numeric_attributes(path: Path, array_name: str) -> dict[str, Array]:
    """Return the real attributes of an HDF5 array and its parent groups, keyed by `path@name`."""
    if path.suffix.lower() not in HDF5_SUFFIXES or path.is_dir():
        return {}
    attributes = {}
    with h5py.File(path, "r") as file:
        item = hdf5.get_member(file, array_name)
        for _ in range(array_name.count("/") + 2):
            for name in item.attrs:
                with contextlib.suppress(TypeError, OSError):  # Its type has no NumPy equivalent.
                    if (values := np.asarray(item.attrs[name])).dtype.kind in "iuf":
                        attributes[f"{item.name}@{name}"] = Array(values.shape, values.__getitem__)
            item = item.parent
    return attributes


def is_matlab_v7(path: Path) -> bool:
    return path.suffix.lower() == ".mat" and not h5py.is_hdf5(path)


def get_sidecar_path(path: Path) -> Path:
    """Return the usual path of the sidecar: beside a file, or inside a directory."""
    return path / f"{DIRECTORY_SIDECAR_STEM}.yaml" if path.is_dir() else path.with_suffix(".yaml")


def find_sidecar(path: Path) -> Path | None:
    """Return `scan.mat.yaml`, else `scan.yaml`, or a directory's `directory.yaml`, else None.

    Empty files are ignored, because `inspect scan.mat > scan.yaml` creates one before the lookup.
    """
    path = path / DIRECTORY_SIDECAR_STEM if path.is_dir() else path
    names = [prefix + suffix for prefix in (path.name, path.stem) for suffix in YAML_SUFFIXES]
    files = map(path.with_name, names)
    return next((file for file in files if file.is_file() and file.stat().st_size), None)
