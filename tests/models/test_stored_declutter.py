"""Declutter's stored run and model file of 0.2.0, and how their images have changed since.

The module and its weights compute what they did. Around them, four things differ:
1. The echoes are multiplied by the edge gain of retrospective DAS.
2. A transmit's arrival time is mirror-symmetric, which changes the features by under 1%, except
   within two wavelengths of the probe.
3. The module also runs on mirrored features.
4. The power floor is applied.

weights_1/declutter holds the shipped weights, and weights_1/declutter_small those of the run.
"""

from pathlib import Path

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.models.architecture import NetworkInput
from deepformer_jax.models.declutter.features import FEATURE_COUNT, compute_features
from deepformer_jax.training.run import Run
from deepformer_jax.workflows.config import Config
from deepformer_jax.workflows.dataset_building import create_builder
from tests.support import relative_error

STORED = Path(__file__).parents[1] / "stored"
DATASET = "datasets/deepformer_channel_data/a0fb5588da1af97d1e3d/1.0.0"
ECHO_FEATURE_COUNT = 130
"""The matrix and the two incoherent amplitudes."""


@pytest.fixture(scope="module")
def model():
    return df.load_model(STORED / "weights_1/declutter.safetensors")


@jax.jit(static_argnames="module")
def apply_module(module, variables, features):
    return module.apply(variables, features, method="form_image").image


def compute_edge_gain(depth_m):
    """Return the (depth, line) gain for 8 channels of 16 elements at 0.3 mm, by quadrature."""
    line = np.arange(16)
    half_aperture = np.maximum(depth_m / 0.6e-3, 1.01)[:, None, None]

    def compute_effective_width(first_element):
        offset = (first_element[:, None] + np.linspace(-0.5, 7.5, 801)) / half_aperture
        window = np.cos(np.pi / 2 * offset.clip(-1, 1))
        return window.sum(axis=-1) ** 2 / (window**2).sum(axis=-1)

    actual = compute_effective_width(np.clip(line - 4, 0, 8) - line)
    return np.sqrt(actual / compute_effective_width(np.array([-3.5])))


@pytest.mark.slow
def test_stored_model_reproduces_its_module_output(model):
    features = np.random.RandomState(0).uniform(0.05, 1, (1, 16, FEATURE_COUNT, 8)).astype("f4")
    actual = apply_module(model.architecture.build_module(model.spec), model.variables, features)
    assert relative_error(actual, np.load(STORED / "weights_1/declutter_module_output.npy")) < 1e-4


@pytest.mark.parametrize(
    ("source", "image"),
    [
        ("weights_1/declutter.safetensors", "declutter"),
        ("weights_1/declutter_small.safetensors", "declutter_small"),
        ("format_2/declutter", "declutter_small"),
    ],
)
@pytest.mark.slow
def test_stored_image_is_reproduced_without_the_corrections(source, image):
    """This undoes the first change, omits the last two, and tolerates the second."""
    model = df.load_model(STORED / source)
    frame, acquisition, *_ = Dataset(STORED / "format_2" / DATASET).read_example("test", 0)
    options = Options(model=model, keep_every=2, lines_per_transmit=1)
    pipeline = create_pipeline(acquisition, options)
    reference = float(np.abs(frame).max())
    data = pipeline.prepare_frame(frame)
    features = np.array(
        compute_features(NetworkInput(pipeline.plan, data, reference, execute_eagerly))
    )
    features[:, :ECHO_FEATURE_COUNT] /= compute_edge_gain(pipeline.grid.depth_m)[:, None]
    module = model.architecture.build_module(model.spec)
    actual = reference * np.abs(apply_module(module, model.variables, features[None])[0])
    rows = pipeline.grid.depth_m > 2 * acquisition.wavelength_m
    assert relative_error(actual[rows], np.load(STORED / f"weights_1/{image}.npy")[rows]) < 0.01


def test_only_the_stored_run_reuses_its_targets_from_before_the_edge_gain():
    description = Run(STORED / "format_2/declutter").read_description()
    config, fingerprint = Config(**description.config), description.dataset_fingerprint
    assert create_builder(config, fingerprint).manifest.fingerprint == fingerprint
    assert create_builder(config).manifest.fingerprint != fingerprint
