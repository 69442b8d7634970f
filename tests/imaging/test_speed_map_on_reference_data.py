"""Estimated maps on another simulator's body walls, with the reference data's own scorers."""

import runpy

import numpy as np
import pytest
from scipy import ndimage

import deepformer_jax as df

pytestmark = pytest.mark.slow


def load_tool(data, name):
    if not (path := data.parent / f"tools/{name}.py").exists():
        pytest.skip(f"{path} is missing")
    return runpy.run_path(path)


@pytest.mark.parametrize(
    ("transmits", "keep_every", "min_ssim"), [("focused", 2, 0.8), ("11", 1, 0.65)]
)
def test_map_focuses_through_fat_and_muscle(data, transmits, keep_every, min_ssim):
    tool, truth = load_tool(data, "score_graded"), dict(np.load(data / "graded.npz"))
    rf, sidecar = tool["synthesize_scan"](tool["load_capture"](truth["wall"]), transmits)
    recording = df.Recording.from_array(rf, **sidecar)
    speeds = df.estimate_sound_speed_map(recording, keep_every=keep_every)
    focused = df.adjust(recording, sound_speed_m_s=speeds)
    images = df.reconstruct(focused, method="rdas", keep_every=keep_every)
    arrays = {name: getattr(images, name) for name in ("envelope", "x_m", "z_m")}
    assert (
        tool["compute_metrics"](truth, *tool["resample_images"](arrays, truth))["ssim"] > min_ssim
    )

    true_m_s = truth["sound_speed_m_s"].astype(float)
    cells_m = np.meshgrid(tool["ELEMENT_X_M"], (np.arange(len(true_m_s)) + 0.5) * 0.3e-3)
    error, uniform_error = (
        np.abs(ndimage.gaussian_filter(values - true_m_s, 5)).mean()
        for values in (speeds.interpolate(*cells_m), 1540)
    )
    assert error < uniform_error / 2
