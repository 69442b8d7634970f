"""Beamformers: functions from `DelayedChannels` to a (depth, line) image, at unit gain."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax.tree_util import Partial
from jaxtyping import Array

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.beamformers import coherence, das, retrospective
from deepformer_jax.core.beamformers.line_blocks import beamform
from deepformer_jax.core.beamformers.minimum_variance import minimum_variance
from deepformer_jax.core.beamformers.tiled_das import beamform_in_tiles
from deepformer_jax.core.delays.delayed_channels import DelayedChannels
from deepformer_jax.core.delays.geometry import STATIC
from deepformer_jax.core.recipe import Recipe

Beamformer = Callable[[DelayedChannels], Array]
_FUNCTIONS_BY_NAME = {
    "das": das.delay_and_sum,
    "dmas": das.delay_multiply_and_sum,
    "cf": coherence.weight_by_coherence_factor,
    "slsc": coherence.short_lag_spatial_coherence,
}
"""Passing one of these public functions selects the method with its name."""


class Method(NamedTuple):
    form_image: Callable[..., Array]
    """From `ChannelData`, a `Geometry` and an `Executor` to the (depth, line) image."""
    line_step: float = 1.0
    """In beam widths, at which a point half-way between two lines loses about 4 dB."""
    keeps_phase: bool = True
    is_coherence: bool = False
    """Whether the image is a coherence, which is shown on a linear scale, and not an amplitude."""
    f_number: float | None = None
    """In place of the recipe's default."""
    is_retrospective: bool = False
    """Whether it has its own window and forms every line, which `check_options` enforces."""

    @classmethod
    def from_beamformer(cls, beamformer: Beamformer, **traits: Any) -> "Method":
        return cls(functools.partial(beamform, beamformer), **traits)

    def check_options(self, apodization: object, *, interpolate: bool = False) -> None:
        """Raise `InputError` for an option that this method would ignore."""
        if self.is_retrospective and apodization != "rectangular":
            raise InputError("rdas has its own cosine window, and rules out apodization")
        if self.is_retrospective and interpolate:
            raise InputError("rdas forms every line from the transmits, and rules out interpolate")

    def adapt_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe`, with this method's own f-number if `recipe` states none."""
        if self.f_number and "f_number" not in recipe.model_fields_set:
            return recipe.model_copy(update={"f_number": self.f_number})
        return recipe


def resolve_method(method: str | Beamformer, recipe: Recipe) -> Method:
    """Return the method with that name, or the user's own beamformer as a method."""
    if method is minimum_variance:  # the function has its own defaults
        method, recipe = "mv", Recipe()
    methods = {
        "das": Method(beamform_in_tiles),
        "rdas": Method(
            retrospective.beamform_retrospectively,
            line_step=0.75,
            f_number=retrospective.F_NUMBER,
            is_retrospective=True,
        ),
        "dmas": Method.from_beamformer(
            Partial(das.delay_multiply_and_sum), line_step=0.7, keeps_phase=False
        ),
        # The loading limits how sharply MV nulls an off-axis echo.
        "mv": Method.from_beamformer(
            _MinimumVariance(recipe.subarray_fraction, recipe.loading),
            line_step=min(0.6 * math.sqrt(recipe.loading), 1.0),
        ),
        "cf": Method.from_beamformer(Partial(coherence.weight_by_coherence_factor), line_step=0.55),
        "slsc": Method.from_beamformer(
            Partial(coherence.short_lag_spatial_coherence), is_coherence=True
        ),
    }
    if method is coherence.coherence_factor:
        return Method.from_beamformer(Partial(method), line_step=0.55, is_coherence=True)
    if callable(method):
        matches = (methods[name] for name, known in _FUNCTIONS_BY_NAME.items() if known is method)
        return next(matches, Method.from_beamformer(method))
    if not isinstance(method, str) or method not in methods:
        given = f"is {method!r}" if isinstance(method, str) else f"has type {type(method).__name__}"
        advice = "; pass a model as model=" if hasattr(method, "architecture") else ""
        raise InputError(f"method {given}; expected {', '.join(methods)} or a function{advice}")
    return methods[method]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _MinimumVariance:
    """Unlike a closure, equal instances share a compiled program."""

    subarray_fraction: float = field(metadata=STATIC)
    loading: float = field(metadata=STATIC)

    def __call__(self, channels: DelayedChannels) -> Any:
        return minimum_variance(channels, **vars(self))
