"""`Recording.from_array` takes the keys of a sidecar."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import deepformer_jax as df
from tests.support import CENTER_HZ, ELEMENT_X_M, PITCH_M, SAMPLING_HZ, create_point_frame

POINT_M = (0.9e-3, 9e-3)
RF = create_point_frame(POINT_M)[0]
KEYS = {
    "axes": ["channel", "sample"],
    "sampling_frequency_hz": SAMPLING_HZ,
    "center_frequency_hz": CENTER_HZ,
    "probe": {"elements": 32, "pitch_m": PITCH_M},
    "transmits": {"kind": "plane-wave"},
}


@pytest.mark.parametrize(
    ("samples", "axes"),
    [
        (RF, ("channel", "sample")),
        (RF.tolist(), ("channel", "sample")),
        (jnp.asarray(RF.T[..., None]), ("sample", "channel", "frame")),
        (create_point_frame(POINT_M, analytic=True), ("transmit", "channel", "sample")),
    ],
    ids=["numpy", "list", "jax", "analytic"],
)
def test_samples_and_geometry_are_kept(samples, axes):
    recording = df.Recording.from_array(samples, **{**KEYS, "axes": axes})
    np.testing.assert_allclose(list(recording), RF[None, None], atol=1e-6)
    np.testing.assert_allclose(recording.acquisition.probe.element_x_m, ELEMENT_X_M)
    assert (recording.acquisition.transmits.kind, recording.acquisition.is_iq) == (
        "plane-wave",
        False,
    )


def test_array_matches_the_same_array_in_a_file(tmp_path):
    samples, angles_deg = np.stack([RF, 2 * RF, 3 * RF]), np.linspace(-5, 5, 3)
    keys = {**KEYS, "axes": ["transmit", "channel", "sample"]}
    np.save(tmp_path / "scan.npy", samples)
    transmits = {"kind": "plane-wave", "angle_deg": angles_deg.tolist()}
    (tmp_path / "scan.yaml").write_text(yaml.safe_dump({**keys, "transmits": transmits}))
    expected = df.open_recording(tmp_path / "scan.npy")
    keys["transmits"] = {**transmits, "angle_deg": angles_deg}
    actual = df.Recording.from_array(samples, **keys)
    np.testing.assert_array_equal(list(actual), list(expected))
    np.testing.assert_equal(*(dataclasses.asdict(item.acquisition) for item in (actual, expected)))
    for recording in (
        actual,
        expected,
        expected.select(transmits=[0]),
        df.adjust(expected, sound_speed_m_s=1500),
    ):
        assert isinstance(recording, df.Recording)


@pytest.mark.parametrize(
    ("samples", "changes", "message"),
    [
        ("scan.npy", {}, "expected real or complex numbers"),
        ([[1, 2], [3]], {}, "differ in length"),
        (RF[0], {}, "axes names 2 axes"),
        (RF.T, {}, "512 channels, but the probe has 32"),
        (RF, {"probe": {"elements": 32, "pitch": 1}}, "did you mean probe.pitch_m"),
        (RF, {"probe": None}, "probe"),
        (RF, {"sampling_frequency_hz": 25}, "units must be SI"),
        (RF, {"transmits": {"kind": "plane-wave", "angle_rad": 10}}, "were degrees meant"),
    ],
)
def test_bad_argument_raises_input_error(samples, changes, message):
    with pytest.raises(df.InputError, match=message):
        df.Recording.from_array(samples, **{**KEYS, **changes})
