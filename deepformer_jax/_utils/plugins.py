"""Objects that other packages register by name, so that a config never holds an import path."""

import importlib.metadata
from collections.abc import Iterable
from typing import Any

from deepformer_jax._utils.errors import InputError

CUSTOM = "custom"
"""The stored name of an object that was passed in Python, and so must be passed again."""


def load_plugin(kind: str, name: str, built_in_names: Iterable[str]) -> Any:
    """Load the entry point `name` of the group `deepformer_jax.<kind>`."""
    if name == CUSTOM:
        raise InputError(f"the {kind} is {CUSTOM}, a Python object; pass that again as {kind}=")
    installed = importlib.metadata.entry_points(group=f"deepformer_jax.{kind}")
    if name not in installed.names:
        names = ", ".join([*built_in_names, *sorted(installed.names)])
        raise InputError(f"the {kind} is {name}; expected one of {names}")
    return installed[name].load()
