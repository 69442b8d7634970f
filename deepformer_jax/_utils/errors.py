"""The exception for invalid input, and checks that raise it."""

import contextlib
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The message says why, in one line."""


class UnsupportedError(InputError):
    """A model does not support a recording. `mismatches` says how, without the recording's name."""

    def __init__(self, message: str, mismatches: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.mismatches = mismatches


@contextlib.contextmanager
def add_error_context(subject: object) -> Generator[None]:
    """Prefix any `InputError` with the name of the file or setting that caused it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


def require_type(name: str, value: object, *types: Any, optional: bool = False) -> None:
    """Raise `InputError` unless the argument called `name` is one of `types`."""
    if not (isinstance(value, types) or (optional and value is None)):
        expected = " or ".join(kind.__name__ for kind in types)
        raise InputError(f"{name} has type {type(value).__name__}; expected {expected}")


def require_between(name: str, value: Any, low: float, high: float, unit: str) -> None:
    """Raise `InputError` unless `value` is a number from `low` to `high`."""
    if not low <= (number := convert_to_array(name, value, ndim=0).item()) <= high:
        hint = "; units must be SI" if unit in ("m", "s", "Hz", "m/s") else ""
        raise InputError(
            f"the {name} is {number:g} {unit}, outside {low:g} to {high:g} {unit}{hint}"
        )


def require_range_in_metres(name: str, start_m: float, stop_m: float) -> None:
    """No image reaches 1 m, so a limit beyond that was typed in millimetres."""
    if max(abs(start_m), abs(stop_m)) >= 1:
        raise InputError(
            f"the {name}, {start_m:g} to {stop_m:g}, seems to be in millimetres; "
            f"give it in metres, as {start_m / 1e3:g} {stop_m / 1e3:g}"
        )


def convert_to_array(name: str, value: Any, *, ndim: int, dtype: type = float) -> np.ndarray:
    """Return `value` as an array of `dtype`, `float` or `int`, or raise `InputError`."""
    expected = f"{name} must be {f'a {ndim}-D array of ' if ndim else ''}{dtype.__name__}"
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{expected}; got rows that differ in length") from error
    except TypeError as error:  # JAX refuses to convert a tracer
        raise InputError(f"{expected}; got a value that is not a constant") from error
    if array.ndim != ndim or array.dtype.kind not in ("iuf" if dtype is float else "iu"):
        raise InputError(f"{expected}; got shape {array.shape} and type {array.dtype}")
    return array.astype(dtype, copy=False)
