"""The dataset cache: its permissions, its fingerprints, and when it is rebuilt."""

import os
import stat
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import deepformer_jax as df
from deepformer_jax.datasets import batches, shards
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import ARCHITECTURES
from deepformer_jax.workflows import training
from deepformer_jax.workflows.dataset_building import create_builder
from tests.datasets.data_directories import create_data_directory, write_recording

STORED = Path(__file__).parents[1] / "stored/format_1"


@pytest.fixture
def config(tmp_path):
    """A config for three recordings, with the umask set to 0."""
    umask = os.umask(0)
    (tmp_path / "cache").mkdir()
    yield create_data_directory(tmp_path, "train/a", "val/b", "test/c")
    os.umask(umask)


def get_modes(directory):
    return {stat.filemode(path.stat().st_mode) for path in [directory, *directory.rglob("*")]}


def test_cache_is_private_when_interrupted_finished_and_reused(config):
    def interrupt_second_shard(job, completed, total, status):
        if completed == 3:
            raise KeyboardInterrupt

    directory = config.data.cache_dir / "deepformer_channel_data"
    with pytest.raises(KeyboardInterrupt):
        df.build_dataset(config, interrupt_second_shard)
    assert len(list(directory.rglob("*.array_record*"))) == 1
    assert get_modes(directory) == {"drwx------", "-rw-------"}
    df.build_dataset(config)
    assert get_modes(directory) == {"drwx------", "-rw-------"}
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o755)
    df.build_dataset(config)
    assert get_modes(directory) == {"drwx------", "-rw-------"}
    assert stat.S_IMODE(config.data.cache_dir.stat().st_mode) == 0o777


def test_spilled_frames_are_private(config, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "RESERVED_DISK_BYTES", 0)
    dataset = df.build_dataset(config)
    spec = training._create_spec(config, dataset)
    pairs = batches.Pairs(
        dataset, "train", ARCHITECTURES[spec.config.network], spec, config.subsamplings
    )
    pairs.enable_cache(0.0, tmp_path / "spill")
    pairs[0]
    assert get_modes(tmp_path / "spill") == {"drwx------", "-rw-------"}


def test_build_needs_neither_hard_links_nor_chmod(config, monkeypatch):
    def raise_permission_error(*arguments, **options):
        raise PermissionError("Operation not permitted")

    monkeypatch.setattr(os, "link", raise_permission_error)
    monkeypatch.setattr(Path, "chmod", raise_permission_error)
    assert df.build_dataset(config).read_target("test", 1).any()


@pytest.mark.parametrize("mode", tfds.download.GenerateMode)
def test_download_mode_decides_whether_shards_are_rewritten(config, monkeypatch, mode):
    df.build_dataset(config)
    write_calls, write_shard = [], shards.write_shard
    monkeypatch.setattr(
        shards, "write_shard", lambda *arguments: write_calls.append(write_shard(*arguments))
    )
    builder = create_builder(config)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(download_mode=mode))
    assert len(write_calls) == (
        3 if mode.name in ("FORCE_REDOWNLOAD", "REUSE_CACHE_IF_EXISTS") else 0
    )
    assert len(builder.as_data_source("test")) == 2
    assert Dataset(Path(builder.data_dir)).read_target("test", 1).any()


def test_fingerprint_ignores_new_field_at_its_default():
    class NewRecipe(df.Recipe):
        window: str = "boxcar"

    class NewManifest(Manifest):
        recipe: NewRecipe
        revision: int = 0

    dataset = Dataset(*STORED.glob("datasets/*/*/1.0.0"))
    stored = dataset.manifest.model_dump()
    assert NewManifest(**stored).fingerprint == dataset.directory.parent.name
    stored["recipe"]["window"] = "hann"
    assert NewManifest(**stored).fingerprint != dataset.directory.parent.name


def test_missing_samples_digests_are_computed_from_dataset(config):
    dataset = df.build_dataset(config)
    expected = dataset.splits["train"]
    stored = [frame.model_copy(update={"samples_digest": ""}) for frame in expected]
    assert dataset.add_samples_digests(stored) == expected != stored


@pytest.mark.parametrize(("start_from", "accepts_test"), [("builtin", True), (None, False)])
def test_model_accepts_validated_and_adapted_recordings(config, start_from, accepts_test):
    write_recording(config.data.path / "val/b/scan_1.npy", pitch_m=0.00035)
    write_recording(config.data.path / "test/c/scan_2.npy", pitch_m=0.0005)
    train = config.train.model_copy(update={"start_from": start_from})
    dataset = df.build_dataset(config)
    spec = training._create_spec(config.model_copy(update={"train": train}), dataset)
    model = Model(ARCHITECTURES[spec.config.network], spec, {})
    is_accepted = [
        not model.find_mismatches(dataset.get_plan(split, 0, config.subsampling))
        for split in ("train", "validation", "test")
    ]
    assert is_accepted == [True, True, accepts_test]
