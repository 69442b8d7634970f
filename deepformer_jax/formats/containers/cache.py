"""The process-wide cache of arrays that can only be read whole, such as compressed ones."""

import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from deepformer_jax.formats import common

MIN_CACHED_BYTES = 2**12
"""Smaller arrays bypass the cache, so that reading a parameter does not evict the samples."""

_lock = threading.Lock()
_values: dict[Hashable, Any] = {}
"""From the least to the most recently used."""


def read_cached[Value](
    path: Path, name: str, read: Callable[[], Value], byte_count: int, cache_size: int
) -> Value:
    """Return `read()`, the array `name` of `path`, and keep the last `cache_size` arrays.

    A reader sets `cache_size` to the number of arrays that one frame spans. Each is then read
    once for all of its frames, and memory does not grow with the number of open recordings.
    """
    if byte_count < MIN_CACHED_BYTES:
        return read()
    key = path, common.get_file_signature(path), name
    with _lock:
        value = _values.pop(key, None)
        while len(_values) >= cache_size:
            del _values[next(iter(_values))]
        _values[key] = read() if value is None else value
        return _values[key]
