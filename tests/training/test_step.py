import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from deepformer_jax.models.quicknat import QuickNATArchitecture
from deepformer_jax.models.storage.loading import load_model
from deepformer_jax.training.config import TrainConfig
from deepformer_jax.training.step import TrainingSetup, create_initial_state, train_step


class Gain(nn.Module):
    @nn.compact
    def __call__(self, features, momentum=None):
        return self.param("gain", nn.initializers.zeros, ()) * features[..., 0]


class GainArchitecture(QuickNATArchitecture):
    def build_module(self, spec):
        return Gain()


@pytest.mark.parametrize(
    ("step", "gradient", "expected_gradient"), [(0, 50.0, 50.0), (1, 50.0, 2.0), (1, 0.5, 0.5)]
)
def test_quicknat_clips_only_with_frozen_statistics(step, gradient, expected_gradient):
    """The L1 loss's derivative in the gain is minus the features' value. Step 1 of 4 is frozen."""
    config = TrainConfig(steps=4, loss="l1")
    setup = TrainingSetup(GainArchitecture(), load_model("builtin").spec, config)
    state = create_initial_state(setup)._replace(step=jnp.int32(step))
    features, bmode = np.full((1, 2, 2, 1), gradient, "f4"), jnp.full((1, 2, 2), 0.5)
    gain = train_step(setup, state, features, bmode)[0].variables["params"]["gain"]
    assert gain == pytest.approx(config.learning_rate * expected_gradient, rel=1e-5)
