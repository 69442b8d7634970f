"""The declutter network, which corrects retrospective DAS for aberration and clutter."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex

from deepformer_jax._utils.errors import InputError, convert_to_array
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.primitives import compute_power
from deepformer_jax.core.safe_math import rsqrt_or_zero
from deepformer_jax.models import coverage
from deepformer_jax.models.architecture import Architecture, NetworkInput, TrainingStep, Variables
from deepformer_jax.models.declutter.augmentation import augment_features
from deepformer_jax.models.declutter.features import (
    FEATURE_COUNT,
    SUBAPERTURE_COUNT,
    Features,
    compute_features,
    compute_line_features,
)
from deepformer_jax.models.declutter.local_window import LocalWindow
from deepformer_jax.models.declutter.mirroring import apply_symmetrically
from deepformer_jax.models.declutter.network import DeclutterNetwork
from deepformer_jax.models.declutter.power_floor import PowerFloor
from deepformer_jax.models.spec import ModelConfig, ModelSpec

CHECKED_INVARIANTS = (
    "keep_every_channel",
    "the pitch in wavelengths",
    "the depth step in wavelengths",
    "the gap between transmits in beam widths",
)
"""The features describe the rest of the geometry, whatever the transmits are."""
CHANGE_WINDOW_RADIUS = 4.0
"""In standard deviations. A shorter window would overstate the change beside bright tissue."""

Blender = Callable[[float], tuple[Array, dict[str, Array]]]


@dataclasses.dataclass(frozen=True)
class DeclutterArchitecture(Architecture):
    strength: float = 1.0

    adaptation_preset = None  # recordings have no clean target
    is_scale_equivariant = True

    def build_module(self, spec: ModelSpec) -> DeclutterNetwork:
        return DeclutterNetwork(spec.config.filters, spec.recipe.dynamic_range_db)

    def check_config(self, config: ModelConfig) -> None:
        if config.precision != "float32":
            raise InputError(f"model.precision is {config.precision}; declutter needs float32")

    def with_strength(self, strength: float) -> "DeclutterArchitecture":
        if not 0 <= convert_to_array("strength", strength, ndim=0) <= 1:
            raise InputError(f"strength is {strength}; expected 0 to 1")
        return DeclutterArchitecture(float(strength))

    def create_blank_features(self, spec: ModelSpec) -> Any:
        return np.zeros((16, FEATURE_COUNT, 8))

    def extract_features(self, spec: ModelSpec, frame: NetworkInput) -> Features:
        return Features(np.ascontiguousarray(compute_features(frame), np.float16))

    def get_crop_period(self, spec: ModelSpec) -> int:
        return 1

    def apply_module_in_training(
        self, spec: ModelSpec, variables: Variables, features: Any, step: TrainingStep, key: Array
    ) -> tuple[Array, Variables]:
        features, is_mirrored = augment_features(features, key)
        bmode, collections = super().apply_module_in_training(spec, variables, features, step, key)
        return jnp.where(is_mirrored, bmode[..., ::-1], bmode), collections

    def count_batch_values(self, spec: ModelSpec) -> int:
        return FEATURE_COUNT // 2

    def form_image(
        self, spec: ModelSpec, variables: Variables, frame: NetworkInput
    ) -> Complex[Array, "depth line *frame"]:
        return self.form_arrays(spec, variables, frame)[0]

    def form_arrays(
        self, spec: ModelSpec, variables: Variables, frame: NetworkInput
    ) -> tuple[Array, dict[str, Array]]:
        frame = _detach_reference(frame)
        return frame.map_frames(
            lambda features: self._run_on_features(spec, variables, frame, features.T)(
                self.strength
            ),
            compute_line_features(frame),
            axis=1,
        )

    def run_network(self, spec: ModelSpec, variables: Variables, frame: NetworkInput) -> Blender:
        """Return a cheap function from a strength to the result of `form_arrays`, for one frame."""
        frame = _detach_reference(frame)
        return self._run_on_features(spec, variables, frame, compute_features(frame))

    def _run_on_features(
        self, spec: ModelSpec, variables: Variables, frame: NetworkInput, features: Array
    ) -> Blender:
        module, floor = self.build_module(spec), PowerFloor.from_plan(frame.plan)
        window = LocalWindow.from_plan(frame.plan, CHANGE_WINDOW_RADIUS)
        images = _apply_network(module, variables, features, frame.plan.geometry.is_compounded)
        return functools.partial(_blend_images, *images, features, floor, window, frame.reference)

    def find_mismatches(self, spec: ModelSpec, plan: Plan) -> list[str]:
        scan = coverage.summarize_scan(plan)
        mismatches = coverage.compare_invariants(scan, spec.geometries, CHECKED_INVARIANTS)
        # A monostatic scan has fewer, and its matrices are diagonal.
        if scan.channels < SUBAPERTURE_COUNT:
            mismatches.append(
                f"channels per transmit is {scan.channels}, not {SUBAPERTURE_COUNT} or more"
            )
        return mismatches


def _detach_reference(frame: NetworkInput) -> NetworkInput:
    """The image does not depend on the reference, whose derivative overflows if it is tiny."""
    return frame._replace(reference=jax.lax.stop_gradient(frame.reference))


@functools.partial(jit_with_cache, static_argnames=("module", "is_compounded"))
def _apply_network(
    module: DeclutterNetwork, variables: Variables, features: Array, is_compounded: bool
) -> Any:
    """Return the network's image, and that of retrospective DAS."""
    return apply_symmetrically(
        lambda half: module.apply(variables, half, method="form_image"), features, is_compounded
    )


@jit_with_cache
def _blend_images(
    full: Array,
    plain: Array,
    features: Array,
    floor: PowerFloor,
    window: LocalWindow,
    reference: Any,
    strength: Any,
) -> tuple[Array, dict[str, Array]]:
    """Blend the two images' levels in decibels, and their phases linearly. Then apply `floor`."""
    blend = plain + strength * (full - plain)
    log_full, log_plain = (jnp.log(compute_power(image) + 1e-18) for image in (full, plain))
    amplitude = jnp.exp((log_plain + strength * (log_full - log_plain)) / 2)
    blend *= rsqrt_or_zero(compute_power(blend)) * amplitude
    image = floor.apply(blend, plain, features)
    return image * reference, {"level_change_db": window.compute_change_db(image, plain)}
