"""Every method must give the image that release 0.1.0 gave. Never regenerate the stored file."""

from pathlib import Path

import numpy as np
import pytest

import deepformer_jax as df
from tests.released_scans import SCANS, create_acquisition

pytestmark = pytest.mark.slow

STORED_IMAGES = Path(__file__).parent / "stored/images_0_1_0.npz"
CASES = [
    *((scan, "das") for scan in SCANS),
    *(("linear", method) for method in ("dmas", "mv", "interpolated", "builtin")),
    ("plane", "mv"),
    ("plane", "builtin"),
]


def compute_image(scan, method):
    acquisition, keep_every = create_acquisition(scan), SCANS[scan][-1]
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
