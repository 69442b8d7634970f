"""Estimated maps on another simulator's body walls, with the reference data's own scorers."""

import runpy

import numpy as np
import pytest
from scipy import interpolate, ndimage

import deepformer_jax as df
from tests.support import run_command

pytestmark = pytest.mark.slow


def load_tool(data, name):
    if not (path := data.parent / f"tools/{name}.py").exists():
        pytest.skip(f"{path} is missing")
    return runpy.run_path(path)


def test_map_focuses_through_fat_and_muscle_and_halves_the_error_of_a_uniform_speed(data):
    tool, truth = load_tool(data, "score_graded"), dict(np.load(data / "graded.npz"))
    rf, sidecar = tool["synthesize_scan"](tool["load_capture"](truth["wall"]), "11")
    recording = df.Recording.from_array(rf, **sidecar)
    speeds = df.estimate_sound_speed_map(recording)
    images = df.reconstruct(df.adjust(recording, sound_speed_m_s=speeds), method="rdas")
    arrays = {name: getattr(images, name) for name in ("envelope", "x_m", "z_m")}
    scores = tool["compute_metrics"](truth, *tool["resample_images"](arrays, truth))
    assert scores["ssim"] > 0.62  # the figure in docs/sound_speed.md

    true_m_s = truth["sound_speed_m_s"].astype(float)
    cells_m = np.meshgrid(tool["ELEMENT_X_M"], (np.arange(len(true_m_s)) + 0.5) * 0.3e-3)
    error, uniform_error = (
        np.abs(ndimage.gaussian_filter(values - true_m_s, 5)).mean()
        for values in (speeds.interpolate(*cells_m), 1540)
    )
    assert error < uniform_error / 2


def test_speckle_does_not_drift_under_fat_lobules(data, tmp_path):
    """This scorer does not remove a shift in depth."""
    tool, truth = load_tool(data, "score_wall"), dict(np.load(data / "body_wall.npz"))
    tool["write_scan"](truth["wall"], "focused", tmp_path / "scan.npy")
    options = "--method", "rdas", "--keep-every", 2, "--sound-speed", "map"
    run_command("reconstruct", tmp_path / "scan.npy", "--out", tmp_path / "image.npz", *options)
    image = np.load(tmp_path / "image.npz")
    axes = image["z_m"][:, 0], image["x_m"][0]
    resample = interpolate.RegularGridInterpolator(
        axes, image["envelope"][0], "linear", False, None
    )
    envelope = np.abs(resample((truth["z_m"], truth["x_m"])))
    assert tool["compute_metrics"](envelope, truth)["ssim"] > 0.72


def test_wires_without_aberration_keep_the_uniform_speed(data):
    recording = df.adjust(df.open_recording(data / "points_focused.uff"), sound_speed_m_s="map")
    assert recording.acquisition.sound_speed_map is None
