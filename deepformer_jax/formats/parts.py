"""The recordings of one file: its buffers, tracks, UFF objects and groups of transmits."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Recording

Indices = Int[np.ndarray, " index"]


class Part(NamedTuple):
    name: str
    """Empty if its file has no other part."""
    content: Recording | InputError
    """The recording, or why it cannot be read."""


def collect_parts[Item](
    items: Sequence[tuple[str, Item]], read: Callable[[Item], list[Part]]
) -> list[Part]:
    """Read the parts of each named item. An error in one item leaves the others readable."""
    totals, parts = collections.Counter(name for name, _ in items), []
    counts = collections.Counter[str]()
    for name, item in items:
        counts[name] += 1
        prefix = "" if len(items) == 1 else name + f"-{counts[name]}" * (totals[name] > 1)
        try:
            item_parts = read(item)
        except InputError as error:
            item_parts = [Part("", error)]
        parts += [
            part._replace(name="-".join(filter(None, (prefix, part.name)))) for part in item_parts
        ]
    return parts


def group_indices[Key: Hashable](keys: Iterable[Key]) -> dict[Key, Indices]:
    """Return the indices of each distinct key, in order of first appearance."""
    groups = collections.defaultdict[Key, list[int]](list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return {key: np.array(indices) for key, indices in groups.items()}


def find_part(parts: Sequence[Part], selection: int | str | None) -> Part:
    """Return the part with that name or index. The default is the first that can be read."""
    if selection is None:
        return next((part for part in parts if isinstance(part.content, Recording)), parts[0])
    by_key = {str(index): part for index, part in enumerate(parts)}
    by_key |= {part.name: part for part in parts if part.name}
    if str(selection) not in by_key:
        raise InputError(f"there is no part {selection!r}; the parts are {format_part_list(parts)}")
    return by_key[str(selection)]


def format_part_list(parts: Sequence[Part]) -> str:
    return ", ".join(
        f"{index} ({part.name})".removesuffix(" ()") for index, part in enumerate(parts)
    )
