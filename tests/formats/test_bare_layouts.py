"""Bare arrays of stacked transmits, and of element pairs."""

import re

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.subsampling import subsample
from tests.formats.bare_files import write_container, write_sidecar
from tests.support import CENTER_HZ, ELEMENT_X_M, PITCH_M, SAMPLING_HZ

SINGLE_ELEMENT = {"kind": "single-element"}
STACK = {"count": 3, "samples": 40}


def wrap_pairs(traces, transmit, receive, first_index=0, **changes):
    keys = {
        "axes": ["pair", "sample"],
        "element_pairs": {"transmit": transmit, "receive": receive, "first_index": first_index},
        "sampling_frequency_hz": SAMPLING_HZ,
        "center_frequency_hz": CENTER_HZ,
        "probe": {"elements": 32, "pitch_m": PITCH_M},
        "transmits": SINGLE_ELEMENT,
    }
    return df.Recording.from_array(traces, **keys | changes)


@pytest.mark.parametrize("container", ["npy", "h5", "7.mat", "7.3.mat"])
def test_stacked_rows_are_split_into_transmits(tmp_path, container):
    frames = np.random.default_rng(0).integers(-99, 99, (2, 3, 32, 40))
    rows = np.pad(np.concatenate(frames.transpose(1, 3, 2, 0)), ((0, 50), (0, 0), (0, 0)))
    path = write_container(tmp_path, container, {"rf": rows})
    write_sidecar(path, axes=["sample", "channel", "frame"], stacked_transmits=STACK)
    np.testing.assert_array_equal(list(df.open_recording(path)), frames)


def test_half_matrix_is_mirrored_to_the_full_matrix(tmp_path):
    random = np.random.default_rng(0)
    full = random.integers(-99, 99, (32, 32, 16))
    full += full.swapaxes(0, 1)
    transmit, receive = random.permutation(np.triu_indices(32), axis=1)
    arrays = {"rf": full[transmit, receive].T, "tx": transmit + 1, "rx": receive + 1}
    path = write_sidecar(
        write_container(tmp_path, "7.mat", arrays),
        axes=["sample", "pair"],
        element_pairs={"transmit": "tx", "receive": "rx", "first_index": 1},
        transmits=SINGLE_ELEMENT,
    )
    recording = df.open_recording(path)
    acquisition, complete_frame = subsample(recording.acquisition, df.Subsampling())
    np.testing.assert_array_equal(complete_frame(recording[0]), full)
    np.testing.assert_array_equal(acquisition.channel_element, np.indices((32, 32))[1])
    lines = df.adjust(recording, scan_lines_focus_m=5e-3).acquisition
    assert lines.shape[:2] == (32, 32)
    np.testing.assert_allclose(recording.acquisition.transmits.origin_x_m, ELEMENT_X_M)


def test_recorded_pairs_are_kept_and_missing_ones_are_unused():
    traces = np.outer([1, 2, 3, 4], [1, -1] * 8)
    recording = wrap_pairs(traces, transmit=[5, 9, 5, 20], receive=[9, 5, 30, 5])
    np.testing.assert_allclose(recording.acquisition.transmits.origin_x_m, ELEMENT_X_M[[5, 9, 20]])
    assert recording.acquisition.channel_element.tolist() == [[9, 30], [5, -1], [5, -1]]
    assert recording[0][..., 0].tolist() == [[1, 3], [2, 0], [4, 0]]


def test_monostatic_capture_receives_on_the_firing_element(tmp_path):
    traces = np.random.default_rng(0).integers(-99, 99, (32, 16))
    path = write_sidecar(
        write_container(tmp_path, "npy", {"rf": traces[..., None]}),
        axes=["transmit", "sample", "channel"],
        transmits=SINGLE_ELEMENT | {"first_element": {"first": 0, "last": 31}},
    )
    for recording in (df.open_recording(path), wrap_pairs(traces, range(32), range(32))):
        np.testing.assert_array_equal(recording[0], traces[:, None])
        assert recording.acquisition.channel_element.tolist() == [[index] for index in range(32)]
        np.testing.assert_allclose(recording.acquisition.transmits.origin_x_m, ELEMENT_X_M)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"receive": [1, 2, 32]}, "receive runs from 1 to 32; expected integers from 0 to 31"),
        ({"first_index": 1}, "transmit runs from 0 to 2; expected integers from 1 to 32"),
        ({"receive": [0, 1.5, 2]}, "expected integers"),
        ({"receive": [0, 1]}, "element_pairs.receive has 2 numbers, not 3"),
        ({"transmit": 0, "receive": [0, 1, 1]}, "repeats 1 of its 3 pairs"),
        ({"axes": ["channel", "sample"]}, "require each other"),
        ({"element_pairs": None}, "require each other"),
        ({"transmits": {"kind": "plane-wave"}}, "needs transmits.kind single-element"),
        ({"transmits": SINGLE_ELEMENT | {"first_element": 1}}, "excludes transmits.origin_x_m"),
        ({"stacked_transmits": STACK}, "either stacked_transmits or element_pairs"),
        (
            {"axes": ["channel", "sample"], "element_pairs": None, "stacked_transmits": STACK},
            "needs 3 × 40 samples, but the sample axis of array has 16",
        ),
    ],
)
def test_invalid_layout_is_named(changes, message):
    with pytest.raises(df.InputError, match=re.escape(message)):
        wrap_pairs(np.ones((3, 16)), **{"transmit": [0, 1, 2], "receive": [0, 1, 2]} | changes)
