"""The protocol that classical beamformers, users' functions and models share."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

from jaxtyping import Array

from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.beamformers.line_blocks import (
    beamform,
    call_beamformer,
    convert_beamformer,
    create_uniform_channels,
)
from deepformer_jax.core.beamformers.traits import Traits, measure_traits
from deepformer_jax.core.delays.delayed_channels import DelayedChannels
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.display import Level
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.recipe import Recipe, ResolvedRecipe
from deepformer_jax.core.signal.channel_data import ChannelData

Beamformer = Callable[[DelayedChannels], Array]


class Method(abc.ABC):
    """A way from prepared channel data to an image. The defaults are a classical method's."""

    excluded_options: ClassVar[tuple[str, ...]] = ()
    """Those that it would ignore, and that a pipeline therefore refuses."""
    max_batch_size: int = 1
    """Above 1, `form_image` takes a batch too, and then returns (depth, line, frame) images."""
    values_per_pixel: int = 1
    """The complex values that it holds for each frame of a batch."""
    is_plain_das: ClassVar[bool] = False
    """If so, its image gives the reference level, and it reads no trace outside the apertures."""
    is_learned: ClassVar[bool] = False
    """If so, its input is scaled by the reference level, and it depends on the line spacing."""
    traits: Traits
    """As declared."""

    @abc.abstractmethod
    def form_image(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> Array:
        """Return the (depth, line) image of `data` at unit gain. `reference` is shown as white."""

    def form_arrays(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> tuple[Array, dict[str, Array]]:
        """Return the image, and any further fields of `Image` by name, each of its shape."""
        return self.form_image(plan, data, reference, executor), {}

    def complete_traits(self, plan: Plan) -> Traits:
        """Return `traits`, with none left open."""
        return self.traits

    def resolve_recipe(self, recipe: Recipe) -> ResolvedRecipe:
        """Return `recipe`, with this method's value for each open setting."""
        return recipe.resolve(self.traits.f_number)

    def get_level_f_number(self, recipe: Recipe) -> float:
        """Return the f-number of the DAS image that gives the reference level."""
        return recipe.resolve().f_number

    def describe_model(self) -> dict[str, str | float]:
        """Return a model's `method`, `model` and any `strength`, which array files record."""
        return {}

    def get_trained_subsampling(self) -> Subsampling | None:
        """Return the sub-sampling to fall back to if the requested one is not supported."""
        return None

    def find_mismatches(self, plan: Plan) -> list[str]:
        """Return how `plan` differs from the acquisitions that the method supports."""
        return []

    def check_support(self, plan: Plan, recording: Recording) -> None:  # noqa: B027
        """Raise `InputError`, with an alternative for `recording`, if `plan` is unsupported."""


class FunctionMethod(Method):
    """A function of `DelayedChannels`, with its own `traits` attribute if it has one."""

    max_batch_size = 16  # a line's delayed channels are stored for all frames

    def __init__(self, beamformer: Beamformer, traits: Traits | None = None) -> None:
        self._beamformer = beamformer
        self.traits = traits or getattr(beamformer, "traits", Traits())

    def form_image(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> Array:
        return beamform(self._beamformer, data, plan.geometry, executor)

    def complete_traits(self, plan: Plan) -> Traits:
        if self.traits.output and self.traits.keeps_phase is not None:
            return self.traits
        channels = create_uniform_channels(plan.geometry)
        beamformer = convert_beamformer(self._beamformer, plan.geometry)
        return measure_traits(
            self.traits,
            lambda values: call_beamformer(
                beamformer, dataclasses.replace(channels, values=values)
            ),
            channels.values.shape,
        )
