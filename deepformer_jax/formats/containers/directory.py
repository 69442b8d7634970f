"""A directory as a tree whose members are its array files, such as `shot_1.mat/samples`."""

import contextlib
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import Any

import numpy as np

from deepformer_jax.formats import common
from deepformer_jax.formats.containers.numpy_files import NPY_ARRAY_NAME
from deepformer_jax.formats.containers.tree import Array, Group, Index

OpenFile = Callable[[Path], contextlib.AbstractContextManager[Group]]


class _Entries(Set[str]):
    """The subdirectories and array files. Looking up one does not list the directory."""

    def __init__(self, directory: Path, suffixes: tuple[str, ...]) -> None:
        self._directory, self._suffixes = directory, suffixes

    def __contains__(self, name: object) -> bool:
        path = self._directory / str(name)
        if path.name != name or path.name.startswith("."):
            return False
        return path.is_dir() or (path.suffix.lower() in self._suffixes and path.is_file())

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in sorted(self._directory.iterdir()) if path.name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def create_tree(directory: Path, suffixes: tuple[str, ...], open_file: OpenFile) -> Group:
    """Return a tree that opens a file for each access, since there can be thousands of them."""

    def load_entry(name: str) -> Any:
        if (path := directory / name).is_dir():
            return create_tree(path, suffixes, open_file)
        return _load_node(path, NPY_ARRAY_NAME if path.suffix.lower() == ".npy" else "", open_file)

    return Group(_Entries(directory, suffixes), load_entry)


def _load_node(path: Path, name: str, open_file: OpenFile) -> Any:
    with common.translate_read_errors(Path(path.name)), open_file(path) as file:
        node = file.get(name) if name else file

    def read_values(index: Index) -> np.ndarray:
        with common.translate_read_errors(Path(path.name)), open_file(path) as file:
            return file.get_array(name).read(index)

    if isinstance(node, Group):
        return Group(node.members, lambda member: _load_node(path, f"{name}/{member}", open_file))
    return Array(node.shape, read_values) if isinstance(node, Array) else node


def find_file(container: Path, array_name: str) -> Path:
    """Return the file that holds an array: `container` itself, unless that is a directory."""
    path = container / array_name.strip("/")
    return next((file for file in (path, *path.parents) if file.is_file()), container)
