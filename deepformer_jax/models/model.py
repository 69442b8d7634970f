"""A trained network, with all that is needed to run it on a recording, or to refuse to."""

import functools
import math
import shlex
from dataclasses import dataclass

from jaxtyping import Array, Float, Inexact

from deepformer_jax._utils.errors import InputError, UnsupportedError
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.beamformers.classical import METHODS
from deepformer_jax.core.beamformers.method import FunctionMethod, Method
from deepformer_jax.core.beamformers.traits import Traits
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.display import Level
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.recipe import F_NUMBER, Recipe, ResolvedRecipe
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.models.architecture import (
    Architecture,
    Features,
    NetworkInput,
    Variables,
    predict_bmode,
)
from deepformer_jax.models.coverage import summarize_scan
from deepformer_jax.models.spec import ModelSpec

DISPLAY_KEYS = {"grid", "dynamic_range_db"}
"""The keys of a recipe that can change without changing what a model has learnt."""


@dataclass(frozen=True, eq=False)
class Model(Method):
    """The result of `load_model`.

    Args:
        architecture: The kind of network.
        spec: Its settings, and what it was trained for.
        variables: Its Flax variables.
        name: The shipped model's name, or the last component of the path that it was loaded from.
    """

    architecture: Architecture
    spec: ModelSpec
    variables: Variables
    name: str = ""

    excluded_options = ("apodization", "interpolate")
    is_learned = True

    @functools.cached_property
    def traits(self) -> Traits:
        """Its points are as narrow as its target's."""
        name = {"mv": "mv", "rdas": "rdas", "clean": "rdas"}.get(self.spec.recipe.target, "das")
        return METHODS[name].traits

    @functools.cached_property
    def values_per_pixel(self) -> int:
        return self.architecture.count_batch_values(self.spec) or 1

    @functools.cached_property
    def max_batch_size(self) -> int:
        is_batched = self.architecture.count_batch_values(self.spec) is not None
        return FunctionMethod.max_batch_size if is_batched else 1

    def form_image(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> Inexact[Array, "depth line *frame"]:
        """Return the IQ or the envelope of `data`, at unit gain. `reference` is shown as white."""
        frame = NetworkInput(plan, data, reference, executor)
        return self.architecture.form_image(self.spec, self.variables, frame)

    def form_arrays(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> tuple[Array, dict[str, Array]]:
        frame = NetworkInput(plan, data, reference, executor)
        return self.architecture.form_arrays(self.spec, self.variables, frame)

    def predict_bmode(self, features: Features, line_count: int) -> Float[Array, "depth line"]:
        """Return the unclipped B-mode of a frame's `features`, which span `line_count` lines."""
        whole = features.crop(slice(None), range(line_count))
        return predict_bmode(self.architecture, self.spec, self.variables, whole)

    def resolve_recipe(self, recipe: Recipe) -> ResolvedRecipe:
        """Return the model's recipe, with the values in which `recipe` is not the default."""
        own, stated = self.spec.recipe, Recipe(**dict(recipe)).model_dump(exclude_defaults=True)
        for key in sorted(stated.keys() - DISPLAY_KEYS):
            if stated[key] != getattr(own, key):
                raise InputError(
                    f"recipe.{key} is {stated[key]}, but the model was trained with "
                    f"{getattr(own, key)}; only recipe.grid and dynamic_range_db can change"
                )
        grid = own.grid.model_copy(update=stated.get("grid"))
        return own.model_copy(update={**stated, "grid": grid})

    def get_level_f_number(self, recipe: Recipe) -> float:
        """White is as for classical methods, unless the network needs its training's level."""
        return F_NUMBER if self.architecture.is_scale_equivariant else self.spec.recipe.f_number

    def describe_model(self) -> dict[str, str | float]:
        strength = getattr(self.architecture, "strength", math.nan)
        return {"method": self.spec.config.network, "model": self.name, "strength": strength}

    def get_trained_subsampling(self) -> Subsampling:
        return self.spec.subsampling

    def find_mismatches(self, plan: Plan) -> list[str]:
        """Return how `plan` differs from the acquisitions that the network supports."""
        return self.architecture.find_mismatches(self.spec, plan)

    def check_support(self, plan: Plan, recording: Recording) -> None:
        """Raise `InputError`, with an alternative for `recording`, if `plan` is unsupported."""
        if not (mismatches := self.find_mismatches(plan)):
            return
        message = f"{recording.name} is unlike the model's training data ({'; '.join(mismatches)})."
        if not (preset := self.architecture.adaptation_preset):
            raise UnsupportedError(f"{message} --method rdas has no such limits", mismatches)
        data = shlex.quote(recording.name) if recording.files else "PATH"
        kept = {"keep_every": 1, **plan.subsampling.model_dump(exclude_defaults=True)}
        changes = [f"data.adjust.{key}={value}" for key, value in recording.adjustments]
        if (lines := summarize_scan(plan).subsampling.keep_every // kept["keep_every"]) > 1:
            changes.append(f"recipe.grid.lines_per_transmit={lines}")
        changes += [f"subsampling.{key}={value}" for key, value in kept.items()]
        raise UnsupportedError(
            f"{message} To train one for it: deepformer train --config {preset} "
            f"--data {data} --workdir NEW_RUN --set {shlex.join(changes)}",
            mismatches,
        )
