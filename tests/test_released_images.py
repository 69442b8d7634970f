"""Every method must give the image that release 0.1.0 gave. Never regenerate the stored file."""

from pathlib import Path

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition import Acquisition, Probe, Transmits

STORED_IMAGES = Path(__file__).parent / "stored/images_0_1_0.npz"
X_M = (np.arange(16) - 7.5) * 0.2e-3
FAN_RAD = np.linspace(-0.2, 0.2, 9)
SCANS = {  # radius_m, origin_x_m, angle_rad, focus_m, keep_every
    "linear": (np.inf, X_M, 0.0, 4e-3, 2),
    "phased": (np.inf, 0 * FAN_RAD, FAN_RAD, 4e-3, 2),
    "convex": (8e-3, 7e-3 * FAN_RAD, np.arcsin(7 / 8 * FAN_RAD), 4e-3, 2),
    "plane": (np.inf, np.zeros(3), FAN_RAD[::4], np.inf, 1),
    "diverging": (np.inf, X_M[::7], 0.0, -2e-3, 1),
    "single": (np.inf, X_M[::3], 0.0, 0.0, 1),
}
CASES = [
    *((scan, "das") for scan in SCANS),
    *(("linear", method) for method in ("dmas", "mv", "interpolated", "builtin")),
    ("plane", "mv"),
    ("plane", "builtin"),
]


def compute_image(scan, method):
    radius_m, origin_x_m, angle_rad, focus_m, keep_every = SCANS[scan]
    ones = np.ones_like(origin_x_m)
    acquisition = Acquisition(
        Probe(X_M, radius_m),
        Transmits(origin_x_m, angle_rad * ones, focus_m * ones, 2e-3 * ones, 1.1e-6 * ones),
        np.tile(np.arange(16), (len(ones), 1)),
        *(160, 25e6, 5e6, 0.0, 1540.0),
    )
    frame = np.random.RandomState(0).normal(size=acquisition.shape)
    options = {
        "interpolated": {"method": "das", "interpolate": True},
        "builtin": {"model": df.load_model("builtin")},
    }.get(method, {"method": method})
    recording = df.Recording(scan, acquisition, 1, lambda _: frame, frame.dtype)
    images = df.reconstruct(recording, keep_every=keep_every, lines_per_transmit=1, **options)
    return images.envelope[0] if images.iq is None else images.iq[0]


@pytest.mark.parametrize(("scan", "method"), CASES)
def test_image_matches_the_released_one(scan, method):
    """The bound is float32's error in a phase of about 100 cycles, amplified by MV."""
    expected = np.load(STORED_IMAGES)[f"{scan}_{method}"]
    assert np.linalg.norm(compute_image(scan, method) - expected) < 1e-3 * np.linalg.norm(expected)
