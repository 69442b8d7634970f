"""The scripts in examples/ are short, use public names only, and do what they say."""

import ast
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import deepformer_jax as df
from tests.training.processes import TINY_CONFIG

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    def run_example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run_example


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_is_short_and_uses_public_names_only(path):
    source = path.read_text()
    assert len(source.splitlines()) < 40
    assert source.count("deepformer_jax") == source.count("import deepformer_jax as df") == 1
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "df"} <= set(df.__all__)
    assert not [node.attr for node in attributes if node.attr.startswith("_")]


@pytest.mark.slow
def test_custom_beamformer_suppresses_noise_more_than_das(run_example, capsys, tmp_path):
    run_example("custom_beamformer.py")
    das_db, custom_db = (int(line.split()[4]) for line in capsys.readouterr().out.splitlines())
    # The phase coherence of noise on N ≥ 16 channels is about 1/√N, and the weight is its square.
    assert custom_db - das_db > 20
    assert (tmp_path / "phase_coherence.png").exists()


@pytest.mark.slow
def test_autofocus_finds_the_sound_speed_to_half_a_percent(run_example):
    assert float(run_example("autofocus.py")["speed_m_s"]) == pytest.approx(1475, rel=0.005)


@pytest.mark.slow
def test_vector_flow_recovers_both_components(run_example, tmp_path):
    names = run_example("vector_flow.py")
    names["pyplot"].close()
    vx_m_s, vz_m_s = (np.median(names[key][names["is_flow"]]) for key in ("vx_m_s", "vz_m_s"))
    assert vx_m_s == pytest.approx(0.10, rel=0.2)  # its SD between speckle patterns is 8%
    assert vz_m_s == pytest.approx(0.05, rel=0.05)
    assert (tmp_path / "vector_flow.png").exists()


@pytest.mark.xdist_group("one tiny training")
@pytest.mark.slow
def test_custom_network_is_trained_and_evaluated(run_example, tmp_path):
    train = ("train.steps=20", "train.validate_every=10", "train.crop=[32, 16]")
    data = df.load_config(TINY_CONFIG).data.model_dump_json()
    names = run_example("custom_training.py", "run", *train, f"data={data}")
    history = json.loads((tmp_path / "run/history.json").read_text())
    assert history[-1]["loss"] < history[0]["loss"]
    assert names["metrics"] == json.loads((tmp_path / "run/eval/metrics.json").read_text())
    assert (tmp_path / "run/eval/report.html").exists()
