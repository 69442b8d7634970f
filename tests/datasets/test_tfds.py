"""TFDS's readers, and Apache Beam."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_datasets as tfds

import deepformer_jax as df
import deepformer_jax.tfds
from deepformer_jax.datasets import shards
from tests.support import run_command
from tests.training.processes import TINY_CONFIG


@pytest.mark.needs_extra
def test_beam_build_matches_local_build(tmp_path, monkeypatch):
    pytest.importorskip("apache_beam")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    beam_options = ("--beam", f"profile_cpu,profile_location={tmp_path}/beam")
    run_command(
        "build-dataset",
        "--config",
        TINY_CONFIG,
        *beam_options,
        "--set",
        f"data.cache_dir={tmp_path}",
    )
    assert any(b"shards.py" in profile.read_bytes() for profile in tmp_path.glob("beam/*/*"))
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"

    expected = df.build_dataset(df.load_config(TINY_CONFIG))
    monkeypatch.setattr(shards, "write_shard", None)
    actual = df.build_dataset(df.load_config(TINY_CONFIG, [f"data.cache_dir={tmp_path}"]))
    name = f"deepformer_channel_data/{actual.manifest.fingerprint}"
    for split, frames in expected.splits.items():
        by_name = tfds.data_source(name, split=split, data_dir=tmp_path, download=False)
        by_directory = tfds.builder_from_directory(actual.directory).as_data_source(split)
        assert len(by_name) == len(by_directory) == len(frames)
        for index, frame in enumerate(frames):
            assert by_name[index]["subject"].decode() == frame.subject
            np.testing.assert_array_equal(
                by_name[index]["raw"][..., 0], expected.read_example(split, index).raw
            )
            np.testing.assert_array_equal(
                by_directory[index]["target"], expected.read_target(split, index)
            )


@pytest.mark.slow
def test_imports_of_a_beam_worker_do_not_initialize_a_device():
    """JAX reads XLA_PYTHON_CLIENT_PREALLOCATE once, and a worker sets it after its imports."""
    command = [sys.executable, "-c", "import deepformer_jax.workflows.dataset_building"]
    subprocess.run(command, env={**os.environ, "JAX_PLATFORMS": "unavailable"}, check=True)


def test_concurrent_build_waits_for_lock(tmp_path):
    config = df.load_config(TINY_CONFIG, [f"data.cache_dir={tmp_path}"])
    build_started, completed_counts = threading.Event(), []

    def record_progress(job, completed, total, status):
        build_started.set()
        completed_counts.append(completed)

    with ThreadPoolExecutor(1) as pool:
        first_build = pool.submit(df.build_dataset, config, record_progress)
        assert build_started.wait(200)
        assert df.build_dataset(config, record_progress).directory == first_build.result().directory
    assert completed_counts == [1, 2, 3, 4, 5]
