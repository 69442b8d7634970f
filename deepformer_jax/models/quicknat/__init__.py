"""The paper's network."""

from typing import Any

import jax.numpy as jnp

from deepformer_jax.models import channel_features
from deepformer_jax.models.architecture import Architecture, TrainingStep
from deepformer_jax.models.quicknat.network import QuickNAT
from deepformer_jax.models.spec import ModelSpec


class QuickNATArchitecture(Architecture):
    # Frozen statistics no longer undo growth in a kernel's scale, which then compounds over 27
    # convolutions. One large gradient is enough to make unclipped SGD diverge.
    max_frozen_gradient_norm = 2.0

    def build_module(self, spec: ModelSpec) -> QuickNAT:
        return QuickNAT(spec.config.filters, spec.config.dropout, spec.config.precision)

    def count_batch_values(self, spec: ModelSpec) -> int:
        return channel_features.count_values(spec)

    def get_training_arguments(self, step: TrainingStep) -> dict[str, Any]:
        """Average the statistics over ever more steps, to 100, and then freeze them.

        A batch's own statistics remove its mean brightness, which the network then cannot learn.
        """
        momentum = jnp.minimum(step.number / (step.number + 10), 0.99)
        return {"momentum": jnp.where(step.is_frozen, 1, momentum)}
