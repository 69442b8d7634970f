"""Multi-device and multi-process training must match single-device training."""

import json
import os
import signal
import socket

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.training.run import Run
from tests.support import capture_error, relative_error
from tests.training.processes import (
    TINY_CONFIG,
    copy_stored_run,
    restore_latest_state,
    start_training,
    wait_for_exit,
    wait_for_path,
)


def create_environment(device_count):
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(device_count)}
    return {**os.environ, **devices, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def assert_final_states_close(run, uninterrupted_run):
    """Assert equality up to the rounding error of a different summation order."""
    actual_state, expected_state = (
        {"momentum": state.optimiser, **state.variables}
        for state in map(restore_latest_state, (run, uninterrupted_run))
    )
    for kind, tolerance in (("params", 1e-5), ("batch_stats", 1e-4), ("momentum", 1e-2)):
        actual, expected = (
            np.concatenate([x.ravel() for x in jax.tree.leaves(state[kind]) if x.ndim])
            for state in (actual_state, expected_state)
        )
        assert relative_error(actual, expected) < tolerance, kind
    assert [entry.loss for entry in run.read_history()] == pytest.approx(
        [entry.loss for entry in uninterrupted_run.read_history()], rel=1e-4
    )


@pytest.mark.slow
def test_stored_quicknat_resumes_on_four_devices_as_on_one(tmp_path):
    runs = [copy_stored_run("format_2/quicknat", tmp_path / name) for name in ("one", "four")]
    (expected, config), (actual, _) = runs
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    process = start_training(
        actual.directory, config=tmp_path / "config.yaml", env=create_environment(4)
    )
    assert "4 × cpu" in wait_for_exit(process)
    df.train_model(df.load_config(tmp_path / "config.yaml"), expected.directory)
    assert actual.read_latest_record().step == 20
    assert_final_states_close(actual, expected)


@pytest.mark.slow
def test_sigterm_stops_both_processes_and_single_process_resumes(
    uninterrupted_run, tmp_path, tmp_path_factory
):
    cache_directory = tmp_path_factory.mktemp("compiled")
    environment = create_environment(2) | {"JAX_COMPILATION_CACHE_DIR": str(cache_directory)}
    with socket.create_server(("127.0.0.1", 0)) as server:
        distributed_options = (
            "--coordinator",
            f"127.0.0.1:{server.getsockname()[1]}",
            "--processes",
            2,
        )
    processes = [
        start_training(tmp_path, *distributed_options, "--process", index, env=environment)
        for index in range(2)
    ]
    try:
        wait_for_path(processes[0], tmp_path, "checkpoints/10")
        processes[1].send_signal(signal.SIGTERM)
        assert ["4 × cpu" in wait_for_exit(process, 143) for process in processes] == [True, False]
    finally:
        for process in processes:
            process.kill()
    # With entries that only its host has, process 0 would not join the others' GPU autotuning.
    assert not list(cache_directory.iterdir())
    assert Run(tmp_path).read_latest_record().step in range(10, 40)
    assert_final_states_close(
        df.train_model(df.load_config(TINY_CONFIG), tmp_path), uninterrupted_run
    )


def test_incomplete_distributed_options_are_rejected(capsys):
    assert "all of --coordinator" in capture_error(
        capsys, "train", "--config", "quick", "--process", 1
    )
