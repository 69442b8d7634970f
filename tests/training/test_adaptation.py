"""The model of `train.start_from` is a candidate for the best checkpoint."""

import functools
import json
import shutil
import signal

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.training import loop
from deepformer_jax.training.run import Run
from tests.training.processes import TINY_CONFIG, assert_final_states_equal

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one tiny training")]


@jax.jit
def corrupt_state(state, bmode):
    """A stub train step that scales every parameter by the batch's mean B-mode value."""
    parameters = jax.tree.map(lambda x: x * bmode.mean(), state.variables["params"])
    variables = {**state.variables, "params": parameters}
    return state._replace(step=state.step + 1, variables=variables), bmode.mean()


@pytest.fixture(scope="module")
def run_adaptation(uninterrupted_run):
    config = df.load_config(
        TINY_CONFIG, [f"train.start_from={uninterrupted_run.directory}", "train.validate_every=20"]
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            loop, "train_step", lambda setup, state, features, bmode: corrupt_state(state, bmode)
        )
        yield functools.partial(df.train_model, config)


@pytest.fixture(scope="module")
def adapted_run(run_adaptation, tmp_path_factory):
    return run_adaptation(tmp_path_factory.mktemp("adapted"))


def test_harmful_adaptation_returns_initial_weights(uninterrupted_run, adapted_run):
    (actual, step), (expected, _) = (
        adapted_run.load_model(),
        uninterrupted_run.load_model(),
    )
    assert (step, adapted_run.checkpoints.list_steps()) == (0, [0, 20, 40])
    jax.tree.map(np.testing.assert_array_equal, actual.variables, expected.variables)
    history = json.loads((adapted_run.directory / "history.json").read_text())
    assert [entry["step"] for entry in history] == [0, 20, 40]
    assert history[0]["ssim"] == max(entry.ssim for entry in uninterrupted_run.read_history())
    assert np.isfinite(history[0]["loss"])


def test_adaptation_resumes_from_step_0_bit_for_bit(run_adaptation, adapted_run, tmp_path):
    def interrupt_at_step_3(job, completed, total, status):
        if (job, completed) == ("Training", 3):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        run_adaptation(tmp_path, interrupt_at_step_3)
    assert Run(tmp_path).checkpoints.list_steps() == [0, 3]
    shutil.rmtree(tmp_path / "checkpoints/3")
    assert_final_states_equal(run_adaptation(tmp_path), adapted_run)
