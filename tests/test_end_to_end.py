"""End-to-end tests of the CLI, on a cohort small enough to train in seconds."""

import csv
import dataclasses
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deepformer_jax as api
from deepformer_jax.acquisition.subsampling import subsample
from deepformer_jax.core.delays.plan import create_plan
from deepformer_jax.core.signal.channel_data import prepare_channel_data
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.evaluation.methods import create_baseline_methods
from deepformer_jax.evaluation.report import check_report_directory
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.models.architecture import NetworkInput
from deepformer_jax.training.run import Run
from deepformer_jax.training.step import TrainingSetup, create_initial_state
from tests.support import capture_error, create_recording, relative_error, run_command
from tests.training.processes import TINY_CONFIG

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one tiny training")]

CONFIG = api.load_config(
    TINY_CONFIG,
    [
        "model={filters: 4, dropout: 0.05}",
        "train={steps: 60, validate_every: 20, crop: [32, 16]}",
    ],
)
SCANNER = CONFIG.data.cohort.scanner
IMAGE_DEPTH_M = 165 / 30e6 * 1540 / 2  # of the last sample


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    (workspace / "tiny.yaml").write_text(CONFIG.model_dump_json())
    run_command("train", "--config", workspace / "tiny.yaml", "--workdir", workspace / "run")
    run_command(
        "simulate",
        "--config",
        workspace / "tiny.yaml",
        "--frames",
        4,
        "--out",
        workspace / "loop.uff",
    )
    return workspace


@pytest.fixture(scope="module")
def report_directory(workspace):
    """The baseline keeps the same scan lines as the run, and so needs no further programs."""
    run_command("evaluate", workspace / "run", "--baseline", "keep_every=2,pattern=leftmost")
    return workspace / "run/eval"


@pytest.fixture(scope="module")
def dataset(workspace):
    return Dataset(Run(workspace / "run").read_description().dataset_folder)


@pytest.fixture(scope="module")
def held_out_frames(dataset):
    """Each test frame as a recording, with its target envelope."""
    examples = [dataset.read_example("test", index) for index in range(len(dataset.splits["test"]))]
    recordings = [create_recording(example.acquisition, [example.raw]) for example in examples]
    return [
        (recording, example.target) for recording, example in zip(recordings, examples, strict=True)
    ]


def infer_reference_levels(images):
    """Return the reference level that each unsaturated pixel implies, at a 50 dB range."""
    is_unsaturated = (images.bmode > 0) & (images.bmode < 1)
    return (images.envelope / 10 ** ((images.bmode - 1) * 50 / 20))[is_unsaturated]


def compute_mean_psnr(held_out_frames, keep_every, **options):
    """Compress the image and the target with the reference level of the sub-sampled frame."""
    layout, psnrs = {"keep_every": keep_every, "lines_per_transmit": 1}, []
    for recording, target in held_out_frames:
        level = np.median(infer_reference_levels(api.reconstruct(recording, **layout)))
        expected = np.clip(1 + 20 * np.log10(np.maximum(target / level, 1e-9)) / 50, 0, 1)
        actual = api.reconstruct(recording, **layout, **options).bmode[0]
        psnrs.append(-10 * np.log10(np.mean((actual - expected) ** 2)))
    return np.mean(psnrs)


def test_trained_network_outperforms_its_initial_state(workspace, held_out_frames):
    trained = api.load_model(workspace / "run")
    setup = TrainingSetup(
        trained.architecture, trained.spec, api.load_config(workspace / "tiny.yaml").train
    )
    untrained = dataclasses.replace(trained, variables=create_initial_state(setup).variables)
    trained_psnr = compute_mean_psnr(held_out_frames, keep_every=2, model=trained)
    assert trained_psnr > compute_mean_psnr(held_out_frames, keep_every=2, model=untrained)


def test_reported_psnr_matches_psnr_of_reconstructed_images(
    workspace, report_directory, held_out_frames
):
    results = read_metrics(report_directory)["results"]
    reported = {(row["method"], row["keep_every"]): row["psnr"] for row in results}
    das_psnr = compute_mean_psnr(held_out_frames, keep_every=1, method="das")
    assert reported["das", 1] == pytest.approx(das_psnr, abs=0.01)
    model = api.load_model(workspace / "run")
    model_psnr = compute_mean_psnr(held_out_frames, keep_every=2, model=model)
    assert reported["model", 2] == pytest.approx(model_psnr, abs=0.01)


def test_training_reduces_loss_and_writes_logs(workspace):
    history = json.loads((workspace / "run/history.json").read_text())
    assert [entry["step"] for entry in history] == [20, 40, 60]
    assert history[-1]["loss"] < history[0]["loss"]
    events = EventAccumulator(str(workspace / "run/tensorboard")).Reload()
    logged_ssim = [event.value for event in events.Scalars("validation/ssim")]
    assert logged_ssim == pytest.approx([entry["ssim"] for entry in history])
    assert len(events.Scalars("train/loss")) == 6
    assert events.Images("validation/model_and_target")[0].width == 2 * SCANNER.elements


def test_evaluation_scores_every_method_on_held_out_subjects(workspace, report_directory):
    metrics = read_metrics(report_directory)
    assert (metrics["tested_on"], metrics["data"]) == ("held-out subjects", "simulated")
    training_frame_ids = json.loads((workspace / "run/run.json").read_text())["seen"]
    assert not set(metrics["subjects"]) & {frame["subject"] for frame in training_frame_ids}
    ssim = {(row["method"], row["keep_every"]): row["ssim"] for row in metrics["results"]}
    assert 1 > ssim["mv_multiline", 2] > ssim["mv_interpolated", 2]
    run_row, baseline_row = (row for row in metrics["results"] if row["method"] == "mv_multiline")
    assert baseline_row["ssim"] == pytest.approx(run_row["ssim"])

    quality = {(row["method"], row["keep_every"]): row["clean_ssim"] for row in metrics["results"]}
    assert quality["rdas", 1] > quality["mv", 1] > quality["mv_interpolated", 2]
    assert quality["rdas_multiline", 2] > quality["mv_multiline", 2]
    assert {("cf_multiline", 2), ("slsc_multiline", 2)} < quality.keys()

    with (report_directory / "frames.csv").open() as file:
        frames = [row for row in csv.DictReader(file) if row["method"] == "model"]
    model = metrics["results"][0]
    assert len(frames) == model["frames"] == 2
    assert np.mean([float(row["psnr"]) for row in frames]) == pytest.approx(model["psnr"])
    assert np.std([float(row["ssim"]) for row in frames], ddof=1) == pytest.approx(model["ssim_sd"])
    # Two subjects: Student's t for 95% and one degree of freedom is 12.706.
    first, second = (float(row["ssim"]) for row in frames)
    half_width = 12.706 * abs(first - second) / 2
    assert np.subtract(model["ssim_ci"], (first + second) / 2) == pytest.approx(
        [-half_width, half_width], rel=1e-3
    )
    assert model["acquisition_hz"] == pytest.approx(1540 / (8 * 2 * IMAGE_DEPTH_M), rel=0.01)
    assert f"{model['ssim']:.4f}" in (report_directory / "report.html").read_text()


def test_interpolated_baseline_is_worse_from_a_random_quarter_than_from_half(dataset):
    def compute_error(**settings):
        subsampling = api.Subsampling(**settings)
        methods = {method.method: method for method in create_baseline_methods([subsampling])}
        frame = dataset.acquire_frame("test", 0, subsampling)
        envelope = methods["mv_interpolated"].compute_envelope(frame)
        return relative_error(envelope, dataset.read_target("test", 0))

    assert compute_error(keep_every=2) < compute_error(keep_every=4, pattern="random")


def test_different_config_cannot_overwrite_run(workspace, capsys):
    original_description = (workspace / "run/run.json").read_text()
    train_arguments = ("train", "--config", workspace / "tiny.yaml", "--workdir", workspace / "run")
    assert "model.filters was 4, and is 8" in capture_error(
        capsys, *train_arguments, "--set", "model.filters=8"
    )
    assert "the data has changed" in capture_error(
        capsys, *train_arguments, "--data", workspace / "loop.uff"
    )
    assert "has trained for 60 steps" in capture_error(
        capsys, *train_arguments, "--set", "train.steps=20"
    )
    assert (workspace / "run/run.json").read_text() == original_description


def test_moved_run_output_matches_original(workspace, tmp_path):
    moved_run = shutil.copytree(workspace / "run", tmp_path / "moved")
    out = tmp_path / "images.npz"
    run_command(
        "reconstruct", workspace / "loop.uff", "--model", moved_run, "--keep-every", 2, "--out", out
    )
    images = np.load(out)
    assert "iq" not in images
    assert images["bmode"].shape == images["envelope"].shape == (4, *images["x_m"].shape)
    expected = api.reconstruct(
        api.open_recording(workspace / "loop.uff"),
        model=api.load_model(workspace / "run"),
        keep_every=2,
    )
    np.testing.assert_allclose(images["bmode"], expected.bmode, atol=1e-6)


def test_exported_quicknat_matches_reconstruct(workspace, tmp_path):
    run_command(
        "export", workspace / "run", "--like", workspace / "loop.uff", "--out", tmp_path / "a.hlo"
    )
    recording = api.open_recording(workspace / "loop.uff")
    image = jax.export.deserialize(bytearray((tmp_path / "a.hlo").read_bytes())).call(recording[1])
    expected = api.reconstruct(recording, model=api.load_model(workspace / "run"))
    assert relative_error(image["bmode"], expected.bmode[1]) < 1e-4


def test_hardware_subsampling_matches_software_subsampling(workspace):
    recording, model = api.open_recording(workspace / "loop.uff"), api.load_model(workspace / "run")
    subsampled_acquisition, select_transmits = subsample(
        recording.acquisition, api.Subsampling(keep_every=2)
    )
    subsampled_recording = dataclasses.replace(
        recording,
        acquisition=subsampled_acquisition,
        read_frame=lambda i: select_transmits(recording[i]),
    )
    actual, expected = (
        api.reconstruct(source, model=model) for source in (subsampled_recording, recording)
    )
    np.testing.assert_allclose(actual.x_m, expected.x_m[:, :-1], atol=1e-9)
    assert relative_error(actual.bmode[..., :8], expected.bmode[..., :8]) < 0.02


def test_model_envelope_has_same_scale_as_das(workspace):
    recording, model = api.open_recording(workspace / "loop.uff"), api.load_model(workspace / "run")
    images = api.reconstruct(recording, model=model)
    das = api.reconstruct(recording, method="das", keep_every=2)
    expected = np.median(infer_reference_levels(das))
    np.testing.assert_allclose(infer_reference_levels(images), expected, rtol=1e-4)
    amplified = dataclasses.replace(recording, read_frame=lambda index: 8 * recording[index])
    np.testing.assert_allclose(
        api.reconstruct(amplified, model=model).envelope, 8 * images.envelope, rtol=1e-4
    )


def test_features_are_independent_of_skipped_transmits(workspace):
    recording = api.open_recording(workspace / "loop.uff")
    model = api.load_model(workspace / "run")
    plan = create_plan(recording.acquisition, api.Recipe(), api.Subsampling(keep_every=2))

    def extract_features(frame):
        data = prepare_channel_data(plan.subsample_frame(frame), plan.geometry, execute_eagerly)
        network_input = NetworkInput(plan, data, 100.0, execute_eagerly)
        extracted = model.architecture.extract_features(model.spec, network_input)
        return extracted.crop(slice(None), range(SCANNER.elements))

    modified_frame = recording[0]
    modified_frame[1::2] = recording[3][1::2]
    np.testing.assert_array_equal(extract_features(modified_frame), extract_features(recording[0]))
    assert extract_features(modified_frame)[:, 1::2].any()  # from the neighbouring transmits
    # Just under the probe, the aperture is each line's own element and the two beside it.
    channels = (np.flatnonzero(extract_features(modified_frame)[3, 2]) // 2).tolist()
    assert channels == [3, 3, 4, 4, 5, 5]


def test_model_rejects_unsupported_acquisition(workspace, tmp_path, capsys):
    out = ("--model", workspace / "run", "--out", tmp_path / "images.png")
    message = capture_error(capsys, "reconstruct", workspace / "loop.uff", "--keep-every", 4, *out)
    assert "1/4 of transmits, not 1/2 of transmits" in message
    simulate_arguments = (
        "--set",
        "data.cohort.scanner.pitch_m=0.0002",
        "--out",
        tmp_path / "other.uff",
    )
    run_command(
        "simulate", "--config", workspace / "tiny.yaml", "--phantom", "points", *simulate_arguments
    )
    assert "pitch_m is 0.0002, not 0.0003" in capture_error(
        capsys, "reconstruct", tmp_path / "other.uff", *out
    )
    assert not (tmp_path / "images.png").exists()


def test_png_preserves_aspect_ratio_and_frame_count(workspace, tmp_path):
    run_command(
        "reconstruct", workspace / "loop.uff", "--method", "das", "--out", tmp_path / "a.png"
    )
    with Image.open(tmp_path / "a.png") as image:
        assert image.n_frames == 4
        assert image.width / image.height == pytest.approx(15 * 0.3e-3 / IMAGE_DEPTH_M, rel=0.02)


def test_single_recording_report_states_independence_and_is_anonymized(workspace, tmp_path, capsys):
    recording = tmp_path / "data/Annika/Berglund/born_1980.uff"
    recording.parent.mkdir(parents=True)
    shutil.copy(workspace / "loop.uff", recording)
    run = tmp_path / "for_Annika"
    run_command("train", "--config", TINY_CONFIG, "--data", tmp_path / "data", "--workdir", run)
    run_command("evaluate", run)
    metrics = read_metrics(run / "eval")
    assert (metrics["frames"], metrics["data"]) == (1, "read from files")
    assert "recording whose other frames were used in training" in metrics["tested_on"]
    assert "mean_training_image" in [row["method"] for row in metrics["results"]]
    page = (run / "eval/report.html").read_text()
    assert metrics["tested_on"] in page
    console = capsys.readouterr().err
    assert "Subjects for train (1): Annika" in console
    assert "recording_0 is Annika/Berglund/born_1980.uff" in console
    assert (metrics["subjects"], list(metrics["runs"])) == (["subject_0"], ["run_0"])
    for file in (run / "eval").iterdir():
        for identifier in ("annika", "berglund", "born_1980", tmp_path.name):
            assert identifier.encode() not in file.read_bytes().lower()

    simulated_run = shutil.copytree(workspace / "run", tmp_path / "=1+1 <script>$x^$")
    run_command(
        "evaluate", simulated_run, run, "--data", workspace / "loop.uff", "--out", tmp_path / "both"
    )
    page = (tmp_path / "both/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert ",=1" not in (tmp_path / "both/frames.csv").read_text()
    combined_metrics = read_metrics(tmp_path / "both")
    assert len(combined_metrics["runs"]) == 2
    assert combined_metrics["tested_on"] == metrics["tested_on"]
    assert combined_metrics["results"][1]["ssim"] == pytest.approx(metrics["results"][0]["ssim"])


@pytest.mark.parametrize("name", ["metrics.json", "report.html", "frames.csv"])
def test_evaluate_rejects_output_directory_with_foreign_files(workspace, tmp_path, capsys, name):
    (tmp_path / name).write_text("another program's output")
    message = capture_error(capsys, "evaluate", workspace / "run", "--out", tmp_path)
    assert name in message
    assert "choose another --out" in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["another program's output"]


def test_earlier_report_may_be_replaced(report_directory):
    check_report_directory(report_directory)


def test_inspect_does_not_import_jax(workspace):
    script = "import sys, deepformer_jax.cli as c; c.main(sys.argv[1:]); exit('jax' in sys.modules)"
    command = [sys.executable, "-c", script, "inspect", workspace / "loop.uff", "--json"]
    description = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    counts = [description[key] for key in ("n_frames", "n_transmits", "n_channels")]
    assert counts == [4, 16, 8]
    assert description["focus_m"] == pytest.approx(SCANNER.focus_m)


def test_train_module_reports_unknown_key_in_one_line():
    command = [
        sys.executable,
        "-m",
        "deepformer_jax.train",
        "--config",
        "quick",
        "--set",
        "train.setps=2",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "error: quick: unknown key train.setps; did you mean train.steps?"
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("reconstruct", "loop.uff", "--out", "loop.uff"), "may hold channel data"),
        (
            ("reconstruct", "loop.uff", "--out", "a.png", "--keep-every", 0),
            "keep_every: Input",
        ),
        (("reconstruct", "loop.uff", "--out", "a.png", "--model", "."), "not a run"),
        (("reconstruct", "absent.uff", "--out", "a.png"), "absent.uff: no such file"),
        (("simulate", "--out", "loop.uff"), "must be a new file"),
        (("simulate", "--out", "new.uff", "--phantom", "liver"), "no such picture or phantom"),
        (("evaluate",), "specify at least one run"),
    ],
)
def test_invalid_arguments_print_one_error(workspace, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(workspace)
    assert message in capture_error(capsys, *arguments)
