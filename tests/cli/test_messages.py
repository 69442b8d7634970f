"""What the commands print, apart from their results."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from deepformer_jax.cli.console import show_progress_bars
from deepformer_jax.formats.describe import describe_recording, format_description
from deepformer_jax.formats.uff.writer import write_uff
from tests import support
from tests.support import capture_error, create_acquisition, run_command


def create_recording(scan):
    return support.create_recording(scan, [support.create_noise_frame(scan)])


@pytest.mark.parametrize(
    ("scan", "angles", "foci"),
    [
        (support.STEERED_WAVES, "-5.73, 0, 5.73 deg", None),
        (support.PHASED_SCAN, "-25.78 to 25.78 deg (32 values)", "8 mm"),
        (create_acquisition([0, 1e-3] * 2, focus_m=np.repeat([9e-3, 5e-3], 2)), "0 deg", "5, 9 mm"),
    ],
)
def test_inspect_shows_steering_angles_and_foci(scan, angles, foci):
    description = json.loads(json.dumps(describe_recording(create_recording(scan))))
    table = {line[:20].strip(): line[20:] for line in format_description(description).splitlines()}
    assert (table["steering angles"], table.get("foci")) == (angles, foci)


def test_redirected_progress_is_printed_during_the_job(capsys, monkeypatch):
    with show_progress_bars() as progress:
        for step in range(251):
            progress("Training", step, 1000, "loss 1")
        expected = [f"Training {step}/1000 loss 1" for step in (0, 100, 200)]
        assert capsys.readouterr().err.splitlines() == expected
        monkeypatch.setattr(sys.modules[show_progress_bars.__module__], "LOG_INTERVAL_S", 0)
        progress("Training", 251, 1000, "")
        assert capsys.readouterr().err == "Training 251/1000\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--depth-range 5 12", "seems to be in millimetres; give it in metres, as 0.005 0.012"),
        ("--depth-range 0.05 0.12", "must increase and overlap the recorded 0 to 0.0157 m"),
        ("--grid -3 3 9 0.002 0.009 9", "x range, -3 to 3, seems to be in millimetres"),
        ("--grid -0.003 0.003 9 0.002 0.009 0", "the grid's z count is 0 pixels"),
    ],
)
def test_invalid_range_names_the_cause(tmp_path, capsys, arguments, message):
    write_uff(create_recording(support.PLANE_WAVE), tmp_path / "a.uff")
    command = ("reconstruct", tmp_path / "a.uff", "--out", tmp_path / "a.png")
    assert message in capture_error(capsys, *command, *arguments.split())


@pytest.mark.parametrize("command", ["train", "simulate", "reconstruct"])
def test_help_lists_every_preset(capsys, command):
    run_command(command, "--help")
    text = " ".join(capsys.readouterr().out.replace("│", " ").split())
    names = sorted(path.stem for path in Path(__file__).parents[2].glob("configs/*.yaml"))
    assert f"presets {', '.join(names)}." in text
