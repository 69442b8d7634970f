"""A lazily loaded tree interface to every container of named arrays."""

import collections
import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError

MAX_METADATA_VALUES = 2**26
MAX_ELEMENTS = 2**23
"""The limit for a MATLAB file's cells, struct fields and characters, in total."""
MAX_DECOMPRESSED_BYTES = 2**33
"""The limit for the total of a file's compressed arrays that are read, each in full."""
MAX_NUMBERED_MEMBERS = 32
"""A search visits this many members of a group whose names differ only in their numbers."""

Index = tuple[int | slice, ...]


class Array(NamedTuple):
    """A numeric array. `read` takes one index per axis."""

    shape: tuple[int, ...]
    read: Callable[[Index], np.ndarray]

    def read_all(self) -> np.ndarray:
        return self.read((slice(None),) * len(self.shape))


class Group:
    """Named members. `load` returns an `Array`, a `Group`, a string, or None for other types.

    The elements of a MATLAB cell or struct array are members named 1, 2 and so on.
    """

    def __init__(self, members: Iterable[str], load: Callable[[str], Any]) -> None:
        # A `Set` is kept, so that it can list its members lazily.
        self.members: Collection[str] = (
            members if isinstance(members, Set) else dict.fromkeys(members)
        )
        self.load = functools.cache(load)

    def get(self, name: str) -> Any:
        """Return the member at a path such as "Receive/3/Apod", or None if missing or empty."""
        node: Any = self
        for member in name.strip("/").split("/"):
            if isinstance(node, Group) and member in node.members:
                node = node.load(member)
            elif member != "1":  # As in MATLAB, index 1 of a scalar is the scalar.
                return None
        return None if isinstance(node, Array) and 0 in node.shape else node

    def count_elements(self, name: str) -> int:
        """Return the number of elements of a MATLAB cell or struct array."""
        node = self.get(name)
        if isinstance(node, Group) and "1" in node.members:
            return len(node.members)
        return int(node is not None)

    def get_array(self, name: str) -> Array:
        node = self.get(name)
        if not isinstance(node, Array):
            raise InputError(f"{name} is missing, or is not a numeric array")
        return node

    def read_numbers(self, name: str) -> np.ndarray:
        """Read a real metadata array as float64."""
        array = self.get_array(name)
        check_metadata_shape(name, array.shape)
        if np.iscomplexobj(values := array.read_all()):
            raise InputError(f"{name} has dtype {values.dtype}; expected real numbers")
        return np.asarray(values, np.float64)

    def read_number(self, name: str, default: float | None = None) -> float:
        if default is not None and self.get(name) is None:
            return default
        return convert_to_number(name, self.read_numbers(name))

    def read_integer(self, name: str, default: int | None = None) -> int:
        if not (value := float(self.read_number(name, default))).is_integer():
            raise InputError(f"{name} is {value:g}; expected an integer")
        return int(value)

    def find_arrays(self, limit: int) -> dict[str, Array]:
        """Return the arrays among the first `limit` nodes, in breadth-first order."""
        nodes = itertools.islice(self._iterate_breadth_first(), limit)
        return {name: node for name, node in nodes if isinstance(node, Array) and all(node.shape)}

    def _iterate_breadth_first(self) -> Iterator[tuple[str, Any]]:
        groups: list[tuple[str, Group]] = [("", self)]
        for prefix, group in groups:
            counts: collections.Counter[str] = collections.Counter()
            limit = MAX_NUMBERED_MEMBERS if isinstance(group.members, _Numbers) else None
            for member in itertools.islice(group.members, limit):
                counts[stem := re.sub("[0-9]+", "0", member)] += 1
                if counts[stem] > MAX_NUMBERED_MEMBERS:
                    continue
                try:
                    node = group.load(member)
                except LinkError:
                    continue
                yield prefix + member, node
                if isinstance(node, Group):
                    groups.append((f"{prefix}{member}/", node))


class LinkError(InputError):
    """A member is a link or has external storage, neither of which is followed."""


class _Numbers(Set[str]):
    """The names "1" to `count`, in constant memory."""

    def __init__(self, count: int) -> None:
        self._numbers = range(1, count + 1)

    def __contains__(self, name: object) -> bool:
        return bool(re.fullmatch("[1-9][0-9]*", str(name))) and int(str(name)) in self._numbers

    def __iter__(self) -> Iterator[str]:
        return map(str, self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


def create_numbered_group(count: int, load: Callable[[int], Any]) -> Group:
    """Return a group with the members "1" to `count`. `load` takes a zero-based index."""
    return Group(_Numbers(count), lambda member: load(int(member) - 1))


def check_metadata_shape(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_METADATA_VALUES:
        raise InputError(f"{name} has shape {shape}; the limit is {MAX_METADATA_VALUES} numbers")


def convert_to_number(name: str, values: np.ndarray) -> float:
    if values.size != 1:
        raise InputError(f"{name} holds {values.size} numbers, not one")
    return values.item()


class Quota:
    """Enforces the limits on the total that is loaded from one open file."""

    def __init__(self) -> None:
        self._element_count = 0
        self._byte_counts: dict[str, int] = {}

    def reserve_elements(self, count: int) -> None:
        self._element_count += count
        if self._element_count > MAX_ELEMENTS:
            raise InputError(
                f"the file has {self._element_count} or more cells, struct fields and characters; "
                f"the limit is {MAX_ELEMENTS}"
            )

    def reserve_bytes(self, name: str, byte_count: int) -> None:
        """Count the decompressed size of the array `name`, once however often it is read."""
        self._byte_counts[name] = byte_count
        if (total := sum(self._byte_counts.values())) > MAX_DECOMPRESSED_BYTES:
            raise InputError(
                f"with {name}, the compressed arrays would decompress to {total / 2**30:.3g} GiB; "
                f"the limit is {MAX_DECOMPRESSED_BYTES / 2**30:.3g} GiB"
            )
