"""The beamspace network, which is told its geometry and so supports a range of acquisitions."""

from typing import Any

from jaxtyping import Array, Complex

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.models import coverage
from deepformer_jax.models.architecture import Architecture, NetworkInput, Variables
from deepformer_jax.models.beamspace import features
from deepformer_jax.models.beamspace.network import LINE_FEATURE_COUNT, BeamspaceNetwork
from deepformer_jax.models.spec import ModelConfig, ModelSpec


class BeamspaceArchitecture(Architecture):
    adaptation_preset = "adapt"

    def build_module(self, spec: ModelSpec) -> BeamspaceNetwork:
        recipe = spec.recipe
        return BeamspaceNetwork(
            spec.config.filters, recipe.subarray_fraction, recipe.loading, recipe.dynamic_range_db
        )

    def check_config(self, config: ModelConfig) -> None:
        if config.precision != "float32":
            raise InputError(f"model.precision is {config.precision}; beamspace needs float32")

    def create_blank_features(self, spec: ModelSpec) -> Any:
        return features.create_blank_crop(spec.recipe.subarray_fraction)

    def extract_features(self, spec: ModelSpec, frame: NetworkInput) -> features.Crop:
        return features.extract_frame(frame, spec.recipe.subarray_fraction, spec.depth_half_width)

    def get_crop_period(self, spec: ModelSpec) -> int:
        return 1

    def count_batch_values(self, spec: ModelSpec) -> int:
        return 1 + LINE_FEATURE_COUNT // 2

    def form_image(
        self, spec: ModelSpec, variables: Variables, frame: NetworkInput
    ) -> Complex[Array, "depth line *frame"]:
        return features.apply_network(self.build_module(spec), variables, frame)

    def find_mismatches(self, spec: ModelSpec, plan: Plan) -> list[str]:
        return coverage.compare_with_range(coverage.summarize_scan(plan), spec.geometries)
