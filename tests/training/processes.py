"""Helpers that run training in subprocesses and compare the resulting runs."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

from deepformer_jax.models.registry import resolve_architecture
from deepformer_jax.training.run import Run
from deepformer_jax.training.step import TrainingSetup, create_initial_state
from deepformer_jax.workflows.config import Config

TINY_CONFIG = Path(__file__).with_name("tiny.yaml")
PLUGIN_DIRECTORY = str(Path(__file__).with_name("plugin"))
# Each step sleeps, so that a test's signal arrives before the next checkpoint.
TRAIN_WITHOUT_EXTRAS_SCRIPT = f"""
import runpy, sys, time
from deepformer_jax.training import loop
sys.path.append({PLUGIN_DIRECTORY!r})
loop.train_step = lambda *arguments, step=loop.train_step: time.sleep(0.05) or step(*arguments)
runpy.run_module("deepformer_jax.train", run_name="__main__")
assert "tensorflow" not in sys.modules and "apache_beam" not in sys.modules
"""
sys.path.append(PLUGIN_DIRECTORY)


def copy_stored_run(name, directory):
    """Return a copy of a run of tests/stored, and its release's config, extended to 20 steps."""
    source = Path(__file__).parents[1] / "stored" / name
    shutil.copytree(source.parent / "datasets", directory / "datasets")
    run = Run(shutil.copytree(source, directory / "run"))
    config = json.loads((run.directory / "run.json").read_text())["config"]
    config["data"]["cache_dir"], config["train"]["steps"] = str(directory / "datasets"), 20
    return run, config


def start_training(workdir, *arguments, config=TINY_CONFIG, **options):
    command = [sys.executable, "-c", TRAIN_WITHOUT_EXTRAS_SCRIPT, "--config", config]
    command += ["--workdir", workdir, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def wait_for_exit(process, expected_exit_code=0):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == expected_exit_code, output
    return output


def wait_for_path(process, directory, pattern):
    while not any(directory.glob(pattern)):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def restore_latest_state(run):
    description = run.read_description()
    architecture = resolve_architecture(description.model.config.network)
    setup = TrainingSetup(architecture, description.model, Config(**description.config).train)
    shapes = create_initial_state.eval_shape(setup)
    return run.checkpoints.restore_state(run.read_latest_record().step, shapes)


def assert_final_states_equal(run, uninterrupted_run):
    assert run.read_latest_record() == uninterrupted_run.read_latest_record()
    assert run.load_model()[1] == uninterrupted_run.load_model()[1]
    jax.tree.map(
        np.testing.assert_array_equal,
        restore_latest_state(run),
        restore_latest_state(uninterrupted_run),
    )
    assert {path.name for path in run.directory.iterdir()} - {"train.lock"} == {
        "checkpoints",
        "history.json",
        "run.json",
        "tensorboard",
    }
    assert (run.directory / "history.json").read_text() == (
        uninterrupted_run.directory / "history.json"
    ).read_text()
