"""Timing methods side by side."""

import importlib.metadata
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.fft

Row = dict[str, Any]
TORCH_DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


class Timing(NamedTuple):
    seconds: float
    first_call_seconds: float
    """Includes compilation."""
    result: Any


def time_methods(methods: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, Timing]:
    """Return median times. Calls are interleaved, so that machine load affects all methods."""
    first = {name: _time_call(call) for name, call in methods.items()}
    times = [{name: _time_call(call)[0] for name, call in methods.items()} for _ in range(rounds)]
    return {name: Timing(statistics.median(t[name] for t in times), *first[name]) for name in first}


def create_row(
    name: str,
    work: str,
    peer: str,
    own: Timing,
    reference: Timing,
    limits: dict[str, float],
    **more: Any,
) -> Row:
    """`limits` are those of `roofline.compute_limit_seconds`."""
    device = jax.local_devices()[0].device_kind
    return {
        "name": name,
        "peer": peer,
        "ratio": reference.seconds / own.seconds,
        "seconds": own.seconds,
        "peer_seconds": reference.seconds,
        "first_call_seconds": own.first_call_seconds,
        "peer_first_call_seconds": reference.first_call_seconds,
        "limit_seconds": limits,
        "share_of_limit": max(limits.values(), default=0) / own.seconds,
        "work": work,
        "device": device,
        "peer_device": "cpu" if peer in ("ustb", "ultraspy", "pymust") else device,
        "versions": {package: importlib.metadata.version(package) for package in ("jax", peer)},
        **more,
    }


def require_agreement(actual: Any, expected: Any, tolerance: float) -> float:
    """Return the relative error. A ratio is valid only if both methods compute the same result."""
    error = float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))
    if not error < tolerance:
        raise RuntimeError(f"the results differ by {error:.2g}, which is over {tolerance:g}")
    return error


def _time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def pad_for_fft(rf: np.ndarray) -> np.ndarray:
    """The traces' own length is a prime, which would slow the peers' Hilbert transform."""
    padding = scipy.fft.next_fast_len(rf.shape[-1], real=True) - rf.shape[-1]
    return np.pad(rf, [(0, 0)] * (rf.ndim - 1) + [(0, padding)])
