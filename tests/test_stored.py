"""Backward compatibility of stored runs and datasets. Add to tests/stored; never regenerate it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.training.run import Run
from deepformer_jax.workflows.config import Config
from tests.support import relative_error

STORED = Path(__file__).parent / "stored/format_1"
pytestmark = pytest.mark.xdist_group("one tiny training")


@pytest.fixture(scope="module")
def dataset():
    return Dataset(*STORED.glob("datasets/*/*/1.0.0"))


@pytest.fixture(scope="module")
def recording(dataset):
    raw, acquisition, *_ = dataset.read_example("test", 0)
    return df.Recording("stored", acquisition, 1, lambda _: raw, raw.dtype)


def test_stored_dataset_opens_and_target_matches_current_mv(dataset, recording):
    assert {name: len(frames) for name, frames in dataset.splits.items()} == {
        "train": 3,
        "validation": 1,
        "test": 1,
    }
    assert all(dataset.read_target("train", index).any() for index in range(3))
    actual = df.reconstruct(
        recording, method="mv", recipe=dataset.manifest.recipe, lines_per_transmit=1
    ).envelope[0]
    assert relative_error(actual, dataset.read_target("test", 0)) < 1e-3


@pytest.mark.parametrize(
    "name", ["format_1/quicknat", "format_1/beamspace", "weights_1/beamspace.safetensors"]
)
def test_stored_model_reproduces_stored_image(recording, name):
    path = STORED.parent / name
    images = df.reconstruct(
        recording, model=df.load_model(path), keep_every=2, lines_per_transmit=1
    )
    assert relative_error(images.envelope[0], np.load(STORED / f"{path.stem}.npy")) < 1e-3


@pytest.mark.parametrize("network", ["quicknat", "beamspace"])
def test_stored_run_can_be_extended(tmp_path, network):
    root = shutil.copytree(STORED, tmp_path / "stored")
    initial_history, stored_config = (
        Run(root / network).read_history(),
        Run(root / network).read_description().config,
    )
    stored_config["data"]["cache_dir"], stored_config["train"]["steps"] = root / "datasets", 40
    stored_config["model"].pop("features", None)  # a config of that release lacks these keys
    stored_config["train"].pop("frozen_fraction", None)
    extended_history = df.train_model(Config(**stored_config), root / network).read_history()
    assert (extended_history[0], extended_history[-1].step) == (*initial_history, 40)
    assert len(list(root.glob("datasets/*/*/1.0.0"))) == 1
    if network == "quicknat":
        assert Run(root / network).read_description().config["train"]["frozen_fraction"] == 0


def test_corrupt_dataset_raises_input_error(tmp_path, dataset):
    directory = shutil.copytree(dataset.directory, tmp_path / "1.0.0")
    (shard,) = directory.glob("*test.array_record*")
    shard.write_bytes(
        bytes(byte ^ (offset == 2000) for offset, byte in enumerate(shard.read_bytes()))
    )
    with pytest.raises(df.InputError, match="the dataset is corrupt"):
        Dataset(directory).read_example("test", 0)
