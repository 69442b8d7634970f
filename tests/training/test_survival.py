"""Recovery from SIGKILL, other signals, corrupt checkpoints and full disks."""

import functools
import json
import re
import resource
import shutil
import signal

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax._utils import files
from deepformer_jax.training import loop
from deepformer_jax.training.run import Run
from tests.training.processes import (
    TINY_CONFIG,
    assert_final_states_equal,
    restore_latest_state,
    start_training,
    wait_for_exit,
    wait_for_path,
)

pytestmark = pytest.mark.xdist_group("one tiny training")


def run_training(directory, *overrides, callbacks=None):
    """Train in this process, calling `callbacks[step]` after each listed step."""

    def invoke_callback(job, completed, total, status):
        if job == "Training" and completed in (callbacks or {}):
            callbacks[completed]()

    return df.train_model(df.load_config(TINY_CONFIG, overrides), directory, invoke_callback)


@pytest.fixture
def copied_run(uninterrupted_run, tmp_path):
    return Run(shutil.copytree(uninterrupted_run.directory, tmp_path / "moved"))


@pytest.mark.slow
def test_run_is_reproduced_after_sigkill_sigterm_and_write_failure(uninterrupted_run, tmp_path):
    run, data = Run(tmp_path / "run"), f"data.cache_dir={tmp_path / 'data'}"
    for pattern, signal_number, exit_code in (
        ("data/*/*/finished_shards/*train*", signal.SIGKILL, -9),
        ("run/checkpoints/10", signal.SIGKILL, -9),
        ("run/checkpoints/20", signal.SIGTERM, 143),
    ):
        process = start_training(run.directory, "--set", data)
        wait_for_path(process, tmp_path, pattern)
        process.send_signal(signal_number)
        output = wait_for_exit(process, exit_code)
    assert f"Saved step {run.read_latest_record().step};" in output
    limit_file_size = functools.partial(
        resource.prlimit, 0, resource.RLIMIT_FSIZE, (20_000, 20_000)
    )
    output = wait_for_exit(
        start_training(run.directory, "--set", data, preexec_fn=limit_file_size), 1
    )
    assert re.search(r"checkpoints/\d+ could not be written \(File too large\).*\n$", output)
    assert "Traceback" not in output
    assert_final_states_equal(run_training(run.directory, data), uninterrupted_run)


def test_sigint_saves_current_step(uninterrupted_run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path, callbacks={13: lambda: signal.raise_signal(signal.SIGINT)})
    assert Run(tmp_path).read_latest_record().step == 13
    assert Run(tmp_path).load_model()[1] == 10
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    # Spilling the frame cache to disk must not change the result.
    assert_final_states_equal(run_training(tmp_path, "train.cache_gb=1e-9"), uninterrupted_run)


def test_run_retains_best_and_two_latest_checkpoints(uninterrupted_run):
    best_step = max(uninterrupted_run.read_history(), key=lambda entry: entry.ssim).step
    assert uninterrupted_run.checkpoints.list_steps() == sorted({best_step, 30, 40})
    assert uninterrupted_run.load_model()[1] == best_step


def test_best_checkpoint_is_retained_after_later_saves(copied_run):
    state = restore_latest_state(copied_run)
    record = copied_run.read_latest_record()
    for step, ssim in ((50, 2.0), (60, 0.1), (70, 0.3), (80, 0.2)):
        entry = record.history[-1].model_copy(update={"step": step, "ssim": ssim})
        copied_run.checkpoints.save(
            state, record.model_copy(update={"step": step, "history": (entry,)})
        )
    assert (copied_run.checkpoints.list_steps(), copied_run.load_model()[1]) == (
        [50, 70, 80],
        50,
    )


CORRUPTIONS = {
    "bit flip": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "truncated to half": lambda data: data[: len(data) // 2],
    "truncated to first line": lambda data: data[: data.find(b"\n") + 1],
}


@pytest.mark.parametrize("corrupt_bytes", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corruption_of_any_checkpoint_file_is_detected(copied_run, corrupt_bytes):
    (copied_run.checkpoints.directory / "40/.DS_Store").write_text("unlisted file")
    assert copied_run.read_latest_record().step == 40
    for path in files.list_files(copied_run.checkpoints.directory / "40")[1:]:
        if (original := path.read_bytes()) and corrupt_bytes(original) != original:
            path.write_bytes(corrupt_bytes(original))
            assert copied_run.read_latest_record().step == 30, path
            path.write_bytes(original)


def test_resume_skips_corrupt_checkpoint_and_logs_warning(copied_run, uninterrupted_run, log):
    paths = files.list_files(copied_run.checkpoints.directory / "40/variables")
    max(paths, key=lambda path: path.stat().st_size).unlink()
    assert_final_states_equal(run_training(copied_run.directory), uninterrupted_run)
    assert "checkpoints/40 fails its checksums" in log.text
    assert len(list(copied_run.directory.glob("checkpoints/damaged-40-*/SHA256SUMS"))) == 1


def test_run_without_valid_checkpoint_is_not_modified(copied_run):
    for record in copied_run.directory.glob("checkpoints/*/record.json"):
        record.write_text("{}")
    expected_files = files.list_files(copied_run.checkpoints.directory)
    with pytest.raises(df.InputError, match="all checkpoints are corrupt"):
        run_training(copied_run.directory)
    assert files.list_files(copied_run.checkpoints.directory) == expected_files


def test_tensorboard_write_error_stops_training(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError, match=r"tensorboard could not be written \(File too large\);"):
            run_training(
                tmp_path,
                callbacks={15: lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))},
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["10"]


@pytest.mark.parametrize("non_finite_value", ["loss", "optimiser"])
def test_non_finite_state_is_not_saved(tmp_path, monkeypatch, non_finite_value):
    def train_step(*arguments):
        state, loss = original_train_step(*arguments)
        if (non_finite_value, state.step) == ("optimiser", 20):
            state = state._replace(optimiser=jax.tree.map(lambda x: x * np.inf, state.optimiser))
        return state, loss * np.nan if (non_finite_value, state.step) == ("loss", 12) else loss

    original_train_step = loop.train_step
    monkeypatch.setattr(loop, "train_step", train_step)
    with pytest.raises(df.InputError, match="diverged by step 20"):
        run_training(tmp_path)
    assert Run(tmp_path).checkpoints.list_steps() == [10]


def test_concurrent_training_of_same_run_is_rejected(copied_run):
    with (
        copied_run.acquire_lock(),
        pytest.raises(df.InputError, match="another process is training"),
    ):
        run_training(copied_run.directory)


def test_newer_run_format_is_rejected(copied_run):
    (copied_run.directory / "run.json").write_text(json.dumps({"format_version": 3}))
    for checksums in copied_run.directory.glob("checkpoints/*/SHA256SUMS"):
        checksums.unlink()
    for open_run in (df.load_model, run_training):
        with pytest.raises(df.InputError, match="needs a newer deepformer-jax"):
            open_run(copied_run.directory)
