"""What training, evaluation and reconstruction need of a kind of network."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.display import Level, to_envelope
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.models import channel_features, coverage
from deepformer_jax.models.channel_features import LineFeatures
from deepformer_jax.models.spec import ModelConfig, ModelSpec

Variables = dict[str, Any]
"""Flax's `params`, and any other collections, such as `batch_stats`."""


class NetworkInput(NamedTuple):
    """One frame, ready to be delayed, or a batch if the architecture has `count_batch_values`."""

    plan: Plan
    data: ChannelData
    reference: Level
    """The envelope that is shown as white."""
    executor: Executor

    def map_frames(self, function: Callable[[Array], Any], features: Array, axis: int) -> Any:
        """Apply `function` to each frame. A batch has them on `axis`, and its results last."""
        if not self.data.frame_shape:
            return function(features)
        frames = (jnp.take(features, index, axis) for index in range(features.shape[axis]))
        return jax.tree.map(lambda *arrays: jnp.stack(arrays, -1), *map(function, frames))


class TrainingStep(NamedTuple):
    number: Array
    """From 0."""
    is_frozen: Array
    """Whether the step is in the final `train.frozen_fraction` of the run."""


@runtime_checkable
class Features(Protocol):
    """A pytree of NumPy arrays that holds a whole frame, with depth as each image's major axis."""

    def crop(self, depths: slice, lines: range) -> Any:
        """Return the module's input for those pixels, without a batch axis."""


@dataclass(frozen=True)
class Architecture:
    """A kind of network. Only `build_module` has no default.

    By default the module maps (batch, depth, line, 2 × channel) delayed I and Q to a (batch, depth,
    line) B-mode, and supports only acquisitions like those that it was trained on.
    """

    adaptation_preset: ClassVar[str | None] = "quick"
    """The config that an error message suggests for an unsupported recording, if any."""
    is_scale_equivariant: ClassVar[bool] = False
    """Whether the image is proportional to the samples, whatever the reference level is."""
    max_frozen_gradient_norm: ClassVar[float | None] = None
    """If set, the gradient's global norm is clipped to it while `TrainingStep.is_frozen`."""

    def build_module(self, spec: ModelSpec) -> nn.Module:
        """Return the Flax module for `spec`."""
        raise InputError(f"{type(self).__name__} does not define build_module")

    def check_config(self, config: ModelConfig) -> None:
        """Raise `InputError` for a `config` that the architecture cannot follow."""

    def with_strength(self, strength: float) -> "Architecture":
        """Return the architecture with only that fraction of its correction applied."""
        raise InputError("strength applies only to declutter models")

    def create_blank_features(self, spec: ModelSpec) -> Any:
        """Return any valid input of the module for `spec`, without a batch axis."""
        return np.zeros((32, 32, 2 * spec.channels))

    def extract_features(self, spec: ModelSpec, frame: NetworkInput) -> Features:
        """Return the features of a whole `frame`, which training holds and crops."""
        return jax.device_get(channel_features.compute_features(spec, *frame))

    def get_crop_period(self, spec: ModelSpec) -> int:
        """Return the number of lines that a training crop starts at a multiple of."""
        return spec.subsampling.keep_every  # so that pooling meets kept lines as in a whole image

    def apply_module(
        self, spec: ModelSpec, variables: Variables, features: Any
    ) -> Float[Array, "batch depth line"]:
        """Return the unclipped B-mode of a batch of `features`."""
        module = self.build_module(spec)
        return module.apply(variables, features, **_get_mode_arguments(module, train=False))  # type: ignore[return-value]

    def apply_module_in_training(
        self, spec: ModelSpec, variables: Variables, features: Any, step: TrainingStep, key: Array
    ) -> tuple[Array, Variables]:
        """Return the B-mode at training `step`, and the updated collections other than `params`."""
        module = self.build_module(spec)
        return module.apply(  # type: ignore[return-value]
            variables,
            features,
            mutable=[name for name in variables if name != "params"],
            rngs={"dropout": key},
            **_get_mode_arguments(module, train=True),
            **self.get_training_arguments(step),
        )

    def get_training_arguments(self, step: TrainingStep) -> dict[str, Any]:
        """Return further keyword arguments for the module at training `step`."""
        return {}

    def initialize_variables(self, spec: ModelSpec, key: Array) -> Variables:
        """Return untrained variables for `spec`, drawn with the random `key`."""
        module, features = self.build_module(spec), add_batch_axis(self.create_blank_features(spec))
        return dict(module.init(key, features, **_get_mode_arguments(module, train=False)))

    def count_batch_values(self, spec: ModelSpec) -> int | None:
        """Return the complex values held for each pixel of a frame. None rules out batches."""
        return None

    def form_image(
        self, spec: ModelSpec, variables: Variables, frame: NetworkInput
    ) -> Inexact[Array, "depth line *frame"]:
        """Return the IQ or the envelope of `frame`, at unit gain. JAX may be tracing it."""
        features, lines = channel_features.compute_features(spec, *frame)

        def predict_frame(values: Array) -> Array:
            whole = LineFeatures(values, lines).crop(slice(None), range(frame.plan.grid.shape[1]))
            return predict_bmode(self, spec, variables, whole)

        bmode = frame.map_frames(predict_frame, features, axis=2)
        return to_envelope(bmode, frame.reference, spec.recipe.dynamic_range_db)

    def form_arrays(
        self, spec: ModelSpec, variables: Variables, frame: NetworkInput
    ) -> tuple[Array, dict[str, Array]]:
        """Return the image of `frame`, and any further fields of `Image`, by name."""
        return self.form_image(spec, variables, frame), {}

    def find_mismatches(self, spec: ModelSpec, plan: Plan) -> list[str]:
        """Return how `plan` differs from what a network trained for `spec` supports."""
        mismatches = coverage.compare_with_nearest(coverage.summarize_scan(plan), spec.geometries)
        if not mismatches and (count := plan.geometry.channel_count) > spec.channels:
            return [f"its deepest aperture has {count} channels, not {spec.channels}"]
        return mismatches


@dataclass(frozen=True)
class ModuleArchitecture(Architecture):
    """A user's Flax module, on the default features."""

    module: nn.Module

    def build_module(self, spec: ModelSpec) -> nn.Module:
        return self.module

    def count_batch_values(self, spec: ModelSpec) -> int:
        return channel_features.count_values(spec)


@jax.jit(static_argnames=("architecture", "spec"))
def predict_bmode(
    architecture: Architecture, spec: ModelSpec, variables: Variables, features: Any
) -> Float[Array, "depth line"]:
    """Return the unclipped B-mode of one crop of `Features`."""
    return architecture.apply_module(spec, variables, add_batch_axis(features))[0]


def compute_variable_shapes(architecture: Architecture, spec: ModelSpec) -> Variables:
    """Return the shapes and types of `initialize_variables`, without computing its values."""
    return jax.eval_shape(lambda: architecture.initialize_variables(spec, jax.random.key(0)))


def add_batch_axis(features: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array, jnp.float32)[None], features)


def _get_mode_arguments(module: nn.Module, *, train: bool) -> dict[str, Any]:
    """A module without dropout or batch statistics need not take `train`."""
    return {"train": train} if "train" in inspect.signature(module.__call__).parameters else {}
