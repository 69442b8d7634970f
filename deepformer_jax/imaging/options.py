"""What a user can choose about a recording's images."""

import inspect
import os
from collections.abc import Callable
from typing import Any, TypedDict

from pydantic import Field

from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.core.beamformers.method import Beamformer, Method
from deepformer_jax.core.delays.apodization import Window
from deepformer_jax.core.recipe import Recipe

ModelSource = Method | str | os.PathLike[str]
"""A model, or an argument of `load_model`."""


class Keywords(TypedDict, total=False):
    """`Options` as type checkers see them. `Reconstructor` documents each."""

    method: Beamformer | ModelSource | None
    model: ModelSource | None
    recipe: Recipe | None
    grid: Grid | PixelGrid | None
    apodization: str | Window
    keep_every: int | None
    interpolate: bool
    lines_per_transmit: int | None
    depth_range_m: tuple[float, float] | None
    depth_gain_db_cm: float
    dynamic_range_db: float | None
    mask_faulty_channels: bool


class Options(Settings):
    """The validated `Keywords`. `create_pipeline` checks those that are objects."""

    method: Any = None
    model: Any = None
    recipe: Any = None
    grid: Any = None
    apodization: Any = "rectangular"
    keep_every: int | None = Field(None, ge=1)
    interpolate: bool = False
    lines_per_transmit: int | None = Field(None, ge=1, le=64)
    depth_range_m: tuple[float, float] | None = None
    depth_gain_db_cm: float = Field(0.0, ge=-20, le=20)
    dynamic_range_db: float | None = Field(None, gt=0, le=200)
    mask_faulty_channels: bool = True


def refuse_options(subject: str, options: Options, names: tuple[str, ...]) -> None:
    """Raise `InputError` if any of `names`, which `subject` would ignore, is not the default."""
    for name in names:
        if (value := getattr(options, name)) != Options.model_fields[name].default:
            raise InputError(f"{subject} rules out {name}, which is {value!r}")


def expand_options[Function: Callable[..., Any]](*omitted: str) -> Callable[[Function], Function]:
    """Return a decorator that makes `help` list each of a function's `**options`."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in Options.model_fields.items()
            if name not in omitted
        ]
        function.__signature__ = signature.replace(parameters=[*named, *keywords])  # type: ignore[attr-defined]
        return function

    return decorate
