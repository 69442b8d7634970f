"""Backward compatibility of stored runs and datasets. Add to tests/stored; never regenerate it."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.training import loop
from deepformer_jax.training.step import train_step
from deepformer_jax.workflows.config import Config
from tests.support import create_recording, relative_error
from tests.training.processes import copy_stored_run

STORED = Path(__file__).parent / "stored"
pytestmark = pytest.mark.xdist_group("stored runs")


def open_dataset(format_name):
    return Dataset(
        STORED / format_name / "datasets/deepformer_channel_data/50426de9630e77f51290/1.0.0"
    )


def open_test_recording(format_name):
    raw, acquisition, *_ = open_dataset(format_name).read_example("test", 0)
    return create_recording(acquisition, [raw])


@pytest.mark.parametrize("format_name", ["format_1", "format_2"])
def test_stored_dataset_opens_and_target_matches_current_mv(format_name):
    dataset, recording = open_dataset(format_name), open_test_recording(format_name)
    frame_counts = {name: len(frames) for name, frames in dataset.splits.items()}
    assert frame_counts == {"train": 3, "validation": 1, "test": 1}
    assert all(dataset.read_target("train", index).any() for index in range(3))
    actual = df.reconstruct(
        recording, method="mv", recipe=dataset.manifest.recipe, lines_per_transmit=1
    ).envelope[0]
    assert relative_error(actual, dataset.read_target("test", 0)) < 1e-3


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        ("format_1/quicknat", "format_1"),
        ("format_1/beamspace", "format_1"),
        ("weights_1/beamspace.safetensors", "format_1"),
        ("format_2/quicknat", "format_2"),
        ("format_2/beamspace", "format_2"),
    ],
)
@pytest.mark.slow
def test_stored_model_reproduces_stored_image(name, format_name):
    model, recording = df.load_model(STORED / name), open_test_recording(format_name)
    images = df.reconstruct(recording, model=model, keep_every=2, lines_per_transmit=1)
    expected = np.load(STORED / format_name / f"{Path(name).stem}.npy")
    assert relative_error(images.envelope[0], expected) < 1e-3


def trace_train_step(setup, state, *batch):
    """Check that the step accepts the restored state and the batch, without compiling it."""
    updated_state, _ = train_step.eval_shape(setup, state, *batch)
    assert jax.tree.map(np.shape, updated_state) == jax.tree.map(np.shape, state)
    return state._replace(step=state.step + 1), jnp.float32(1)


@pytest.mark.parametrize(
    "name", [f"format_{n}/{network}" for n in (1, 2) for network in ("quicknat", "beamspace")]
)
@pytest.mark.slow
def test_stored_run_can_be_extended(tmp_path, monkeypatch, name):
    """test_parallel.py compiles QuickNAT's step, and test_beamspace.py that of beamspace."""
    monkeypatch.setattr(loop, "train_step", trace_train_step)
    run = extend_stored_run(name, tmp_path)
    if name == "format_1/quicknat":
        assert run.read_description().config["train"]["frozen_fraction"] == 0


@pytest.mark.slow
def test_stored_declutter_run_improves_when_extended(tmp_path):
    before, after = extend_stored_run("format_2/declutter", tmp_path).read_history()
    assert after.psnr > before.psnr


def extend_stored_run(name, directory):
    """Train to step 20, which must keep the run's history and reuse its dataset."""
    run, config = copy_stored_run(name, directory)
    initial_history, builds = run.read_history(), set(directory.glob("datasets/*/*"))
    *history, last_entry = df.train_model(Config(**config), run.directory).read_history()
    assert (history, last_entry.step) == (initial_history, 20)
    assert set(directory.glob("datasets/*/*")) == builds
    return run


def test_corrupt_dataset_raises_input_error(tmp_path):
    directory = shutil.copytree(open_dataset("format_1").directory, tmp_path / "1.0.0")
    (shard,) = directory.glob("*test.array_record*")
    shard.write_bytes(
        bytes(byte ^ (offset == 2000) for offset, byte in enumerate(shard.read_bytes()))
    )
    with pytest.raises(df.InputError, match="the dataset is corrupt"):
        Dataset(directory).read_example("test", 0)
