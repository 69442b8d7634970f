"""The transmit weights that a sidecar states."""

import re

import numpy as np
import pytest
import scipy

import deepformer_jax as df
from tests.formats.bare_files import write_container, write_sidecar
from tests.support import ELEMENT_X_M, PITCH_M, SPEED_M_S

FOCUS_M = 8e-3
PLANE = {"kind": "plane-wave", "angle_deg": [-5, 0, 5]}
FOCUSED = {"kind": "focused", "focus_m": FOCUS_M, "origin_x_m": ELEMENT_X_M[[2, 10, 20]].tolist()}


def open_scan(directory, transmits, **arrays):
    path = write_container(directory, "npz", {"rf": np.zeros((3, 32, 8))} | arrays)
    return df.open_recording(write_sidecar(path, transmits=transmits))


def center_window(window):
    """Return a row for each origin of `FOCUSED`, truncated at the probe's ends."""
    impulses = np.eye(32)[[2, 10, 20]]
    return np.array([np.convolve(impulse, window, "same") for impulse in impulses])


@pytest.mark.parametrize(("taper", "fraction"), [("hann", 1), (0.5, 0.5), (0, 0)])
def test_taper_matches_scipy_window_and_moves_with_the_origin(tmp_path, taper, fraction):
    recording = open_scan(tmp_path, FOCUSED | {"aperture_m": 13 * PITCH_M, "taper": taper})
    expected = center_window(scipy.signal.windows.tukey(15, fraction)[1:-1])
    np.testing.assert_allclose(recording.acquisition.transmits.element_weights, expected, atol=1e-9)


@pytest.mark.parametrize("form", ["list", "array", "transposed"])
def test_weights_give_the_aperture_and_the_first_firing(tmp_path, form):
    weights = center_window(np.hamming(13))
    keys = {"weights": weights.tolist() if form == "list" else "apod", "time_zero": "first-firing"}
    apod = weights.T if form == "transposed" else weights
    recording = open_scan(tmp_path, FOCUSED | keys, apod=apod)
    transmits = recording.acquisition.transmits
    np.testing.assert_array_equal(transmits.element_weights, weights)
    np.testing.assert_allclose(transmits.aperture_m, np.array([9, 13, 13]) * PITCH_M)
    expected_s = (FOCUS_M - np.hypot(FOCUS_M, 6 * PITCH_M)) / SPEED_M_S
    np.testing.assert_allclose(transmits.first_sample_s, expected_s)
    assert "transmit aperture" not in recording.inferred


def test_one_row_applies_to_every_transmit_within_its_aperture(tmp_path):
    row = np.linspace(0.5, 1, 32)
    recording = open_scan(tmp_path, FOCUSED | {"aperture_m": 5 * PITCH_M, "weights": row.tolist()})
    expected = center_window(np.ones(5)) * row
    np.testing.assert_allclose(recording.acquisition.transmits.element_weights, expected)


def test_hadamard_weights_are_decoded_to_single_elements(tmp_path):
    code = scipy.linalg.hadamard(32)
    expected = np.random.default_rng(0).normal(size=(32, 32, 1)) * np.sin(1.26 * np.arange(64))
    transmits = {"kind": "plane-wave", "angle_deg": 0, "weights": "code"}
    recording = open_scan(tmp_path, transmits, rf=np.tensordot(code, expected, 1), code=code)
    assert recording.acquisition.transmits.kind == "single-element"
    assert np.corrcoef(recording[0][..., :64].ravel(), expected.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("transmits", "message"),
    [
        (PLANE | {"weights": [1] * 31}, "transmits.weights has 31 numbers, not 32"),
        (PLANE | {"weights": [[1] * 32] * 2}, "shape (2, 32); expected (transmit, element) = (3"),
        (PLANE | {"weights": [[1], [1, 1]]}, "the rows have 1 to 2 numbers"),
        (PLANE | {"weights": 0, "time_zero": "first-firing"}, "weights of transmit 0 are zero"),
        (PLANE | {"weights": [[1] * 32, [-1] * 32, [1] * 32]}, "inverts or encodes transmit 1"),
        (PLANE | {"taper": "kaiser"}, "expected hann, or a Tukey window's fraction"),
        (PLANE | {"kind": "single-element", "taper": "hann"}, "have no taper or weights"),
    ],
)
def test_invalid_weights_are_named(tmp_path, transmits, message):
    with pytest.raises(df.InputError, match=re.escape(message)):
        open_scan(tmp_path, transmits)
