"""`compare`, on one plane wave's echo of a point, whose amplitude doubles in the second frame."""

import csv
import dataclasses
import statistics
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.formats.uff.writer import write_uff
from deepformer_jax.workflows import comparison
from tests import support
from tests.documentation import execute_example
from tests.formats import sequence_files
from tests.support import capture_error, run_command

pytestmark = pytest.mark.xdist_group("one comparison")

POINT_M = (0.53e-3, 8e-3)
FOCUSED_MODEL = Path(__file__).parents[1] / "stored/weights_1/beamspace.safetensors"
REGIONS = """
regions:
  "=1+1": {center_mm: [0.5, 8], radius_mm: 0.6, background: ring}
  ring: {center_mm: [0.5, 8], radius_mm: 2, inner_radius_mm: 1}
points:
  wire: {center_mm: [0.5, 8], radius_mm: 1}
"""


def halve_das(channels):
    return 0.5 * df.delay_and_sum(channels)


@pytest.fixture(scope="module")
def recording():
    frame = support.create_point_frame(POINT_M).astype(np.float32)
    frame += np.random.default_rng(0).normal(0, 1e-3, frame.shape).astype(np.float32)
    return support.create_recording(support.PLANE_WAVE, [frame, 2 * frame])


@pytest.fixture
def workspace(recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_uff(recording, Path("scan.uff"))
    Path("regions.yaml").write_text(REGIONS)


def test_panels_share_the_scale_of_reconstruct(recording):
    options = {"depth_gain_db_cm": 3.0, "dynamic_range_db": 60.0}
    images = df.compare(recording, methods=["das", halve_das, "das"], frame=1, **options).images
    assert list(images) == ["das", "halve_das"]
    expected = df.reconstruct(recording, grid=images["das"].grid, **options)
    assert support.relative_error(images["das"].envelope, expected.envelope[1]) < 1e-5
    full_db, half_db = (image.panel.values for image in images.values())
    assert np.abs(full_db - 60 * (expected.bmode[1] - 1)).max() < 0.01
    is_unclipped = (full_db < 0) & (half_db > -60)
    assert np.abs((full_db - half_db)[is_unclipped] - 6.02).max() < 0.01


@pytest.mark.slow
def test_fwhm_matches_pulse_length_and_a_finely_sampled_profile(recording):
    def sharpen(channels):  # about two lines wide, so it must be beamformed again
        return df.coherence_factor(channels) ** 4 * df.delay_and_sum(channels)

    points = {"points": {"wire": {"center_mm": [0.5, 8], "radius_mm": 1}}}
    das, sharp = df.compare(recording, methods=["das", sharpen], regions=points).metrics
    # The pulse's envelope is exp(−(t·f/1.2)²), and depth is c·t/2.
    axial_mm = 1e3 * 1.2 * np.sqrt(np.log(2)) * support.SPEED_M_S / support.CENTER_HZ
    assert das["axial_fwhm_mm"] == pytest.approx(axial_mm, rel=0.05)
    # A uniform aperture's one-way response is a sinc, of width 1.207 wavelengths × f-number.
    assert das["lateral_fwhm_mm"] == pytest.approx(1.207 * 0.308 * 1.5, rel=0.07)
    assert sharp["line_step_mm"] < sharp["lateral_fwhm_mm"] / 8 < das["line_step_mm"]
    assert sharp["peak_x_mm"] == pytest.approx(1e3 * POINT_M[0], abs=sharp["line_step_mm"])
    # The coherence factor is sinc², and sinc⁹ falls to half at 0.2147 wavelengths × f-number.
    assert sharp["lateral_fwhm_mm"] == pytest.approx(2 * 0.2147 * 0.308 * 1.5, rel=0.07)


@pytest.mark.usefixtures("workspace")
def test_command_writes_figure_and_metrics(capsys):
    arguments = ("compare", "scan.uff", "--method", "das", "--regions", "regions.yaml")
    run_command(*arguments, "--out", "a.pdf", "--frame", 1)
    pdf = Path("a.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    target, ring, wire = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (target["region"], target["background"], ring["gcnr"]) == ("'=1+1", "ring", "")
    assert float(wire["peak_z_mm"]) == pytest.approx(8, abs=0.05)
    image = df.compare(df.open_recording("scan.uff"), methods=["das"]).images["das"]
    radius_m = np.hypot(image.grid.x_m - 0.5e-3, image.grid.z_m - 8e-3)
    inside, outside = (
        image.envelope[(low <= radius_m) & (radius_m < high)]
        for low, high in ((0, 0.6e-3), (1e-3, 2e-3))
    )
    expected_db = 20 * np.log10(inside.mean() / outside.mean())
    assert float(target["contrast_db"]) == pytest.approx(expected_db, abs=0.1)

    run_command(*arguments, "--out", "a.svg")  # its own table is replaced
    Path("b.csv").write_text("subject,age\n")
    assert "b.csv is not marked" in capture_error(capsys, *arguments, "--out", "b.png")
    assert Path("b.csv").read_text() == "subject,age\n"
    assert not Path("b.png").exists()


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out scan.uff", "ends in .pdf, .svg, .png"),
        ("--out link.png", "it is not replaced"),
        ("--out a.png --frame 2", "frame is 2; expected 0 to 1"),
        ("--out a.png --part 1", "part"),
        ("--out a.png --regions absent.yaml", "absent.yaml: no such file"),
        ("--out a.png --strength 0.5", "strength needs the model declutter"),
        ("--out a.png --regions regions.yaml --depth-range 0.009 0.012", "outside the linear"),
        ("--out a.png --lateral-range -2 2", "seems to be in millimetres"),
        ("--out a.png --method das --lateral-range 0.01 0.02", "must increase and overlap"),
        ("--out a.png --profiles", "profiles needs regions"),
        ("--out a.png --frames 0 1", "frames needs regions"),
        ("--out a.png --regions regions.yaml --frames 1 1", "an SD needs two or more"),
        ("--out a.png --regions regions.yaml --frames 0 2", "frame index is 2"),
    ],
)
def test_invalid_command_names_the_cause(capsys, arguments, message):
    Path("link.png").symlink_to("scan.uff")
    assert message in capture_error(capsys, "compare", "scan.uff", *arguments.split())
    assert not Path("a.png").exists()


@pytest.mark.usefixtures("workspace")
def test_metrics_over_frames_are_the_mean_and_sd_of_each_frames():
    noise = np.random.default_rng(1).normal(0, 0.02, (3, *support.PLANE_WAVE.shape))
    frames = [support.create_point_frame((0.53e-3, z_m)) for z_m in (7.8e-3, 8e-3, 8.2e-3)] + noise
    loop = support.create_recording(support.PLANE_WAVE, frames.astype(np.float32))
    options = {"methods": ["das"], "regions": "regions.yaml"}
    result = df.compare(loop, frames=[1, 2, 0], **options)
    singles = [df.compare(loop, frame=index, **options) for index in range(3)]
    np.testing.assert_array_equal(result.images["das"].envelope, singles[1].images["das"].envelope)
    target, ring, wire = result.metrics
    contrasts_db = [single.metrics[0]["contrast_db"] for single in singles]
    assert target["contrast_db"] == pytest.approx(statistics.mean(contrasts_db))
    assert target["contrast_db_sd"] == pytest.approx(statistics.stdev(contrasts_db))
    assert (wire["peak_z_mm"], wire["peak_z_mm_sd"]) == pytest.approx((8, 0.2), abs=0.05)
    assert (ring["frame_count"], ring["gcnr_sd"]) == (3, None)
    for saved in (result, result, dataclasses.replace(result, metrics=[])):
        saved.save("a.svg")  # its table is replaced, and then deleted
    assert not Path("a.csv").exists()


@pytest.mark.usefixtures("workspace")
def test_figure_has_the_crop_the_profiles_and_a_panel_for_an_unsupported_model(recording, log):
    options = {"models": {"other probe": FOCUSED_MODEL}, "regions": "regions.yaml"}
    result = df.compare(
        recording, methods=["das"], lateral_range_m=(-1e-3, 0.02), profiles=True, **options
    )
    image, message, _, lateral, _ = result.plot_figure().axes
    assert image.get_xlim() == pytest.approx((-1, 3.1))
    assert (message.get_title(), list(message.images)) == ("other probe", [])
    assert "transmits are plane-wave" in " ".join(message.texts[0].get_text().split())
    assert "To train one for it" in log.text
    offset_mm, level_db = lateral.lines[0].get_data()
    is_right = (offset_mm >= 0) & (offset_mm < 0.45)
    half_width_mm = np.interp(6.02, -level_db[is_right], offset_mm[is_right])
    assert 2 * half_width_mm == pytest.approx(1.207 * 0.308 * 1.5, abs=0.12)  # a line step
    with pytest.raises(df.InputError, match="other probe: scan is unlike the model's training"):
        df.compare(recording, **options)


def test_users_grid_is_kept(recording):
    grid = df.Reconstructor(recording).grid
    points = {"points": {"wire": {"center_mm": [0.5, 8], "radius_mm": 1}}}
    result = df.compare(recording, methods=["das"], grid=grid, regions=points)
    assert result.images["das"].grid is grid
    assert result.metrics[0]["line_step_mm"] == pytest.approx(1e3 * support.PITCH_M)


def test_blank_frame_is_refused(recording):
    blank = dataclasses.replace(recording, read_frame=lambda index: index * recording[0])
    with pytest.raises(df.InputError, match="frame 0 is blank"):
        df.compare(blank)


def test_model_named_like_a_method_has_its_own_label(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "_resolve_choice", lambda model, *_: model)
    assert list(comparison.resolve_choices([], [tmp_path / "mv"], None)) == ["mv (model)"]


@pytest.mark.usefixtures("workspace")
def test_command_measures_the_selected_part():
    shots, path = [sequence_files.Shot()], Path("parts.hdf5")
    for depth_m in (7.7e-3, 8.3e-3):
        frames = support.create_point_frame((0.5e-3, depth_m))[None]
        sequence_files.write_zea_track(path, shots, frames, sampling_frequency=support.SAMPLING_HZ)
    arguments = ("--method", "das", "--regions", "regions.yaml", "--out", "a.svg")
    run_command("compare", path, "--part", 1, *arguments)
    wire = list(csv.DictReader(Path("a.csv").read_text().splitlines()))[-1]
    assert float(wire["peak_z_mm"]) == pytest.approx(8.3, abs=0.05)


def test_nan_image_is_refused(recording):
    methods = {"broken": lambda channels: jnp.nan * channels.x_m}
    with pytest.raises(df.InputError, match="broken: the image has NaN"):
        df.compare(recording, methods=methods)


@pytest.mark.slow
def test_run_keeps_its_own_lines_and_transmits_and_shares_the_pixels():
    stored = Path(__file__).parents[1] / "stored/format_1"
    raw, acquisition, *_ = Dataset(*stored.glob("datasets/*/*/1.0.0")).read_example("test", 0)
    scan = df.Recording("stored", acquisition, 1, lambda _: raw, raw.dtype)
    regions = {"regions": {"tissue": {"center_mm": [0, 2.5], "size_mm": [2.8, 2]}}}
    comparison = df.compare(scan, methods=["das"], models=[stored / "quicknat"], regions=regions)
    das, model = comparison.images.values()
    assert support.relative_error(model.envelope, np.load(stored / "quicknat.npy")) < 1e-3
    assert [das.panel.title, model.panel.title] == [
        "DAS\nall transmits",
        "quicknat\n1/2 of transmits",
    ]
    step = (das.grid.shape[1] - 1) // (model.grid.shape[1] - 1)
    mask = (np.abs(model.grid.x_m) < 1.4e-3) & (np.abs(model.grid.z_m - 2.5e-3) < 1e-3)
    assert step > 1
    for row, envelope in zip(
        comparison.metrics, (das.envelope[:, ::step], model.envelope), strict=True
    ):
        assert row["pixel_count"] == mask.sum()
        assert row["speckle_snr"] == pytest.approx(df.compute_speckle_snr(envelope[mask]))


@pytest.mark.usefixtures("workspace")
def test_documented_python_example_runs():
    Path("scan.uff").rename("cyst.uff")
    execute_example("comparison")
    assert "Weighted" in Path("weighted.svg").read_text()
    assert "Weighted" in Path("weighted.csv").read_text()
