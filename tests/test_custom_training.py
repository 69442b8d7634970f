"""Training with a user's network, loss, optimiser and target."""

import signal
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import deepformer_jax as df
from tests.support import create_recording, relative_error
from tests.training.plugin.small_network import Network
from tests.training.processes import TINY_CONFIG

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one tiny training")]


def compute_squared_error(prediction, target):
    return jnp.mean((prediction - target) ** 2)


def form_hann_image(frame, acquisition, grid):
    return df.form_image(frame, acquisition, grid=grid, apodization="hann")


OBJECTS = {
    "network": Network(),
    "loss": compute_squared_error,
    "optimizer": optax.adam(1e-2),
    "target": form_hann_image,
}
CONFIG = df.load_config(TINY_CONFIG, ["train.steps=6", "train.validate_every=3"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return df.train_model(CONFIG, tmp_path_factory.mktemp("custom"), **OBJECTS)


def test_interrupted_run_resumes_bit_for_bit(run, tmp_path):
    def interrupt_at_step_4(job, done, total, remark):
        if (job, done) == ("Training", 4):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        df.train_model(CONFIG, tmp_path, interrupt_at_step_4, **OBJECTS)
    with pytest.raises(df.InputError, match=r"model\.network"):
        df.train_model(CONFIG, tmp_path)
    df.train_model(CONFIG, tmp_path, **OBJECTS)
    assert (tmp_path / "history.json").read_text() == (Path(run) / "history.json").read_text()
    actual, expected = df.load_model(tmp_path, network=Network()), df.load_model(run)
    jax.tree.map(np.testing.assert_array_equal, actual.variables, expected.variables)


def test_form_image_uses_the_subsampling_that_the_model_was_trained_for(run):
    frame, acquisition, *_ = df.build_dataset(CONFIG).read_example("test", 0)
    recording, model = create_recording(acquisition, [frame]), df.load_model(run)
    expected = df.reconstruct(recording, model=model, lines_per_transmit=1).envelope[0]
    assert relative_error(df.form_image(frame, acquisition, method=model), expected) < 1e-4


def test_directory_needs_the_network_again(run):
    with pytest.raises(df.InputError, match="pass that again as network="):
        df.load_model(str(Path(run)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("loss", lambda prediction, target: prediction, "expected a scalar"),
        ("network", nn.Dense(2), r"expected \(batch, depth, line\)"),
        ("target", lambda frame, acquisition, grid: frame, "the grid's shape"),
    ],
)
def test_bad_object_raises_input_error(tmp_path, name, value, message):
    with pytest.raises(df.InputError, match=message):
        df.train_model(CONFIG, tmp_path, **{**OBJECTS, name: value})


def test_das_target_compounds_all_plane_waves(tmp_path):
    waves = [
        "data.cohort.scanner.wave=plane-wave",
        "data.cohort.scanner.waves=5",
        "data.cohort.scanner.channels=16",
    ]
    config = df.load_config(
        TINY_CONFIG, [*waves, "train.steps=1", "recipe.target=das", "subsampling.keep_every=5"]
    )
    dataset = df.build_dataset(config)
    frame, acquisition, *_ = dataset.read_example("test", 0)
    assert len(frame) == 5
    expected = np.abs(df.form_image(frame, acquisition, recipe=config.recipe))
    np.testing.assert_allclose(dataset.read_target("test", 0), expected, atol=1e-3 * expected.max())
    model = df.load_model(df.train_model(config, tmp_path))
    recording = df.Recording("waves", acquisition, 1, lambda _: frame, frame.dtype)
    outer_waves_zeroed = frame * (np.arange(5) == 2)[:, None, None].astype(frame.dtype)
    reconstructor = df.Reconstructor(recording, model=model)
    np.testing.assert_array_equal(
        reconstructor(outer_waves_zeroed).bmode, reconstructor(frame).bmode
    )
