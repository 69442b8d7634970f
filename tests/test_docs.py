"""The documentation's examples run, and its links resolve."""

import csv
import dataclasses
import json
import re
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
import yaml
from PIL import Image

import deepformer_jax as df
from deepformer_jax.cli import app
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.formats.uff.writer import write_uff
from tests.documentation import (
    EXAMPLES,
    PAGES,
    ROOT,
    execute_example,
    execute_shell_line,
    find_code_blocks,
    find_example_blocks,
    split_shell_lines,
)
from tests.support import relative_error
from tests.training.processes import TINY_CONFIG


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def disk_file():
    """A rotating disk in the layout of PyMUST's file, at 1 MHz so that the image is small."""
    rng, element_x_m = np.random.default_rng(0), (np.arange(32) - 15.5) * 1.2e-3
    offset_m = 8e-3 * np.sqrt(rng.uniform(size=100)) * np.exp(2j * np.pi * rng.uniform(size=100))
    point_m = 22e-3j + offset_m[:, None, None] * np.exp(0.02j * np.arange(18))  # x + iz
    arrival_s = (point_m.imag + abs(point_m - element_x_m[:, None])) / 1480
    lag = np.arange(192)[:, None, None, None] / 4 - 1e6 * arrival_s  # in periods
    rf = (np.exp(-((lag / 1.5) ** 2)) * np.cos(2 * np.pi * lag)).sum(axis=1)
    rf = (1000 * rf + rng.normal(0, 30, rf.shape)).astype(np.int16)
    parameters = {"fs": 4e6, "fc": 1e6, "c": 1480.0, "pitch": 1.2e-3, "PRF": 1e4, "Nelements": 32}
    scipy.io.savemat("PWI_disk.mat", {"RF": rf, "param": parameters})


@pytest.fixture
def scan_file(disk_file):
    """Two frames of the disk, so that the examples share their compiled programs."""
    execute_shell_line(["deepformer", "inspect", "PWI_disk.mat", ">", "PWI_disk.yaml"])
    recording = dataclasses.replace(df.open_recording("PWI_disk.mat"), n_frames=2)
    write_uff(recording, Path("scan.uff"))


@pytest.mark.slow
@pytest.mark.usefixtures("disk_file")
def test_readme_goes_from_a_bare_array_to_figure_doppler_loop_and_export():
    recording = execute_example("tour", r"PWI_disk\.mat")["recording"]
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    rows = csv.DictReader(Path("figure.csv").read_text().splitlines())
    contrast_db = {row["method"]: float(row["contrast_db"]) for row in rows if row["background"]}
    assert list(contrast_db) == ["das", "mv", "declutter"]
    assert min(contrast_db.values()) > 10  # the background has no scatterers
    with Image.open("flow.gif") as loop:
        assert loop.n_frames == (len(recording) - 16) // 2 + 1 == 2
    expected = df.reconstruct(recording)
    for name in ("bmode", "envelope", "iq"):
        assert relative_error(np.load("iree.npz")[name], getattr(expected, name)[0]) < 1e-3


@pytest.mark.xdist_group("one disk")
@pytest.mark.usefixtures("scan_file")
@pytest.mark.slow
def test_reconstruction_examples_run():
    Path("recordings").mkdir()
    shutil.copy("scan.uff", "recordings")
    execute_example("inspection", r"scan\.uff")
    namespace = execute_example("reconstruction", "reconstruct")
    assert namespace["bmode"].shape == namespace["images"].bmode.shape[1:]
    assert Path("loops/scan.gif").exists()


@pytest.mark.xdist_group("one disk")
@pytest.mark.usefixtures("scan_file")
@pytest.mark.slow
def test_deployment_examples_run():
    shutil.copytree(ROOT / "tests/stored/format_1/beamspace", "runs/quick")
    np.save("frame.npy", df.open_recording("scan.uff")[0])
    namespace = execute_example("deployment", r"\.(stablehlo|safetensors)")
    assert namespace["image"].keys() == {"bmode", "envelope", "iq"}
    assert namespace["model"].spec.config.network == "beamspace"


@pytest.mark.xdist_group("one tiny training")
@pytest.mark.slow
def test_library_examples_run():
    config = df.load_config(TINY_CONFIG, ["train.steps=2"])
    Path("quick").write_text(json.dumps(config.model_dump(mode="json")))  # shadows the preset
    namespace = execute_example("library")
    recording, iq = namespace["recording"], namespace["iq"]
    assert relative_error(iq, df.form_image(recording[0], recording.acquisition)) < 1e-4
    assert namespace["subset"].acquisition.shape == (2, 16, 256)
    assert np.isfinite(namespace["slope"])
    assert namespace["loop"].shape == (2, *iq.shape)
    assert namespace["precise_iq"].dtype == np.complex128
    assert namespace["metrics"]["target"] == namespace["model"].spec.config.network == "custom"


@pytest.mark.xdist_group("one tiny training")
def test_dataset_example_reads_the_training_split():
    dataset = df.build_dataset(df.load_config(TINY_CONFIG))
    names = {"directory": dataset.directory, "digest": dataset.manifest.fingerprint}
    example = execute_example("dataset", **names)["examples"][0]
    np.testing.assert_array_equal(example["target"], dataset.read_target("train", 0))


def test_simulation_example_creates_a_recording():
    """No frame is read, because a full-wave frame of that size takes minutes."""
    assert execute_example("simulation")["recording"].acquisition.shape[:2] == (3, 64)


def test_architecture_example_returns_a_bmode():
    architecture = execute_example("architecture")["ConvNetArchitecture"]()
    spec = df.load_model("builtin").spec
    variables = architecture.initialize_variables(spec, jax.random.key(0))
    features = np.zeros((1, 8, 6, 2 * spec.channels), np.float32)
    assert architecture.apply_module(spec, variables, features).shape == (1, 8, 6)


def test_every_python_block_is_in_an_example_that_a_test_runs():
    tested_blocks = {block for name in EXAMPLES for block in find_example_blocks(name)}
    blocks = {block for page in PAGES for block in find_code_blocks(page)}
    assert [code for language, code in blocks - tested_blocks if language == "python"] == []
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert [name for name in EXAMPLES if f'execute_example("{name}"' not in sources] == []


def test_api_reference_matches_the_code():
    expected = runpy.run_path(str(ROOT / "docs/generate_api.py"))["format_page"]()
    assert (ROOT / "docs/api.md").read_text() == expected, "run python docs/generate_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_configs_are_valid(page, tmp_path):
    for language, block in find_code_blocks(page):
        for words in split_shell_lines(block) if language == "sh" else ():
            if words[:1] == ["deepformer"]:
                command = words[1 : words.index(">") if ">" in words else None]
                arguments = app.parse_args(command, exit_on_error=False)[1].arguments
                df.load_config(arguments.get("config"), arguments.get("overrides", ()))
        if language == "yaml" and "regions" in yaml.safe_load(block):
            load_regions(yaml.safe_load(block))
        elif language == "yaml" and "axes" not in yaml.safe_load(block):
            (tmp_path / "config.yaml").write_text(block)
            df.load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r'(?:\]\(|src=")([\w./]*)#?([\w-]*)[)"]', page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors
