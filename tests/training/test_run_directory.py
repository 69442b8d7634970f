"""Loading from a run directory, and refusing to train in another program's directory."""

import json
import shutil

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax._utils import files
from deepformer_jax.models.storage import checkpoints
from deepformer_jax.training.run import Run
from tests.training.processes import TINY_CONFIG, restore_latest_state

pytestmark = pytest.mark.xdist_group("one tiny training")


@pytest.fixture
def run(uninterrupted_run, tmp_path):
    return Run(shutil.copytree(uninterrupted_run.directory, tmp_path / "run"))


@pytest.mark.parametrize(
    "name", ["run.json", "history.json", "checkpoints/5/weights.pt", "aligned_frames/0.npy"]
)
def test_training_rejects_workdir_with_foreign_files(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"epoch": 5}')
    with pytest.raises(df.InputError, match=f"{name.partition('/')[0]}.*choose a new --workdir"):
        df.train_model(df.load_config(TINY_CONFIG), tmp_path)
    assert (files.list_files(tmp_path), path.read_text()) == ([path], '{"epoch": 5}')


def test_config_names_a_network_from_an_entry_point(run):
    assert "BatchNorm_0" in df.load_model(run.directory).variables["batch_stats"]


def test_workdir_may_hold_unrelated_files_and_empty_directories(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "checkpoints").mkdir()
    with Run(tmp_path).acquire_lock():
        assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize(
    ("module", "function_name", "expected_step"),
    [
        (files, "compute_checksum", 60),
        (shutil, "copyfile", 60),
        (checkpoints, "_create_checkpointer", 41),
    ],
    ids=["verifying", "copying", "restoring"],
)
def test_loading_survives_deletion_of_every_listed_checkpoint(
    run, monkeypatch, module, function_name, expected_step
):
    state, original_function = restore_latest_state(run), getattr(module, function_name)

    def save_new_best(step):
        history = (checkpoints.Validation(step=step, loss=0.0, ssim=1.0, psnr=0.0),)
        run.checkpoints.save(state, checkpoints.Record(step=step, history=history))

    def save_then_call(*arguments, **keywords):
        monkeypatch.undo()
        save_new_best(50)
        save_new_best(60)
        return original_function(*arguments, **keywords)

    save_new_best(41)
    monkeypatch.setattr(module, function_name, save_then_call)
    model, step = run.load_model()
    assert (step, run.checkpoints.list_steps()) == (expected_step, [50, 60])
    jax.tree.map(np.testing.assert_array_equal, model.variables, state.variables)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": 4}, r"has shape \(.*\), not \("),
        ({"config": {"network": "beamspace"}}, "structures"),
    ],
)
def test_checkpoint_of_another_model_raises_one_error(run, capfd, change, message):
    description = json.loads((run.directory / "run.json").read_text())
    description["model"] |= change
    (run.directory / "run.json").write_text(json.dumps(description))
    with pytest.raises(df.InputError, match=rf"do not match the model in run.json.*{message}.*\)$"):
        df.load_model(run.directory)
    assert "Traceback" not in capfd.readouterr().err
