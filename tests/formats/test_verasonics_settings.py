"""Settings of `Receive` and `TW` that change what a Verasonics acquisition holds."""

import h5py
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import create_default_grid
from tests.formats.matlab_files import save_variables
from tests.formats.sequence_files import (
    ONES,
    PLANE_WAVES,
    Shot,
    create_verasonics_variables,
    summarize_parts,
    write_zea_track,
)
from tests.support import CENTER_HZ, ELEMENT_X_M

FRAMES = np.random.default_rng(0).integers(-99, 99, (2, 4, 32, 16))
LEFT, RIGHT = np.arange(32).reshape(2, 16)


def open_workspace(directory, variables):
    return df.open_recording(save_variables(directory / "a.mat", variables))


def create_accumulation(first, second):
    """The scanner has added `second` to the rows of `first`, which hold `FRAMES[0, 0]`."""
    variables = create_verasonics_variables([first, second], FRAMES[:1, :2])
    variables["RcvData"] = (FRAMES[0, 0].T,)
    variables["Receive"][0] |= {"mode": 0}
    variables["Receive"][1] |= {"startSample": 1, "endSample": 16, "mode": 1}
    return variables


def test_accumulated_receive_apertures_are_all_read(tmp_path):
    variables = create_accumulation(Shot(receivers=LEFT), Shot(receivers=RIGHT))
    np.testing.assert_array_equal(open_workspace(tmp_path, variables)[0], FRAMES[0, :1])
    variables["Trans"]["Connector"] = np.r_[LEFT, LEFT] + 1
    with pytest.raises(df.InputError, match="accumulates other elements onto a channel"):
        open_workspace(tmp_path, variables)


def test_accumulation_of_different_delays_is_refused(tmp_path):
    with pytest.raises(df.InputError, match="accumulates TX/2 onto TX/1, whose Delay differs"):
        open_workspace(tmp_path, create_accumulation(*PLANE_WAVES[:2]))


@pytest.mark.parametrize(("transmit", "bandwidth_hz"), [(1, CENTER_HZ / 2), (2, None)])
def test_averaging_does_not_count_as_pulse_inversion(tmp_path, transmit, bandwidth_hz):
    variables = create_accumulation(Shot(), Shot(weights=-ONES))
    variables["TW"][0]["Parameters"][0], variables["Event"][1]["tx"] = 2.5, transmit
    assert open_workspace(tmp_path, variables).acquisition.bandwidth_hz == bandwidth_hz


def test_negative_receive_apodization_is_undone(tmp_path):
    variables = create_verasonics_variables(PLANE_WAVES[:4], FRAMES[:1])
    variables["Receive"][1]["Apod"] *= -1
    expected = FRAMES[0] * np.array([1, -1, 1, 1])[:, None, None]
    np.testing.assert_array_equal(open_workspace(tmp_path, variables)[0], expected)


def test_dummy_acquisition_does_not_split_an_ensemble(tmp_path):
    variables = create_verasonics_variables([Shot(receivers=[])] + [Shot()] * 3, FRAMES[:1])
    np.testing.assert_array_equal(list(open_workspace(tmp_path, variables)), FRAMES[0, 1:, None])


def test_pulse_frequencies_become_parts(tmp_path):
    variables = create_verasonics_variables(PLANE_WAVES[:2] * 2, FRAMES)
    variables["TW"].append(variables["TW"][0] | {"Parameters": [2.5, 0.67, 2, 1]})
    for transmit in variables["TX"][2:]:
        transmit["waveform"] = 2
    path = save_variables(tmp_path / "a.mat", variables)
    assert summarize_parts(path) == {"5MHz": (2, 2), "2.5MHz": (2, 2)}


def test_frames_that_differ_in_start_depth_become_parts(tmp_path):
    variables = create_verasonics_variables(PLANE_WAVES[:4], FRAMES)
    for receive in variables["Receive"][4:]:
        receive["startDepth"] = 20
    path = save_variables(tmp_path / "a.mat", variables, "7.3")
    assert summarize_parts(path) == {"frames-1": (1, 4), "frames-2": (1, 4)}


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_receives_are_assigned_to_their_buffers_and_frames(tmp_path, is_interleaved):
    variables = create_verasonics_variables(PLANE_WAVES[:5], np.ones((6, 5, 32, 16)))
    variables["RcvData"] = (variables["RcvData"][0][..., :3],) * 2
    variables["Resource"]["RcvBuffer"] = [{"numFrames": 3}] * 2
    for index, receive in enumerate(variables["Receive"]):
        receive |= {
            "bufnum": 1 + index // 15,
            "framenum": 1 + index // 5 % 3,
            "acqNum": 1 + index % 5,
        }
    if is_interleaved:
        order = np.arange(30).reshape(2, 15).T.ravel()
        variables["Receive"] = [variables["Receive"][index] for index in order]
        for event, index in zip(variables["Event"], np.argsort(order), strict=True):
            event["rcv"] = index + 1
    path = save_variables(tmp_path / "a.mat", variables)
    assert summarize_parts(path) == {"buffer-1": (3, 5), "buffer-2": (3, 5)}


def test_high_custom_sampling_rate_keeps_the_probe_band(tmp_path):
    variables = create_verasonics_variables([Shot()], np.ones((1, 1, 32, 384)))
    variables["Receive"][0] |= {
        "sampleMode": "custom",
        "decimSampleRate": 62.5,
        "demodFrequency": 15.625,
    }
    acquisition = open_workspace(tmp_path, variables).acquisition
    assert (acquisition.center_frequency_hz, acquisition.bandwidth_hz) == (CENTER_HZ, None)


def test_lines_end_beside_the_receive_aperture(tmp_path):
    variables = create_verasonics_variables([Shot(receivers=LEFT)], FRAMES[:1, :1])
    grid = create_default_grid(open_workspace(tmp_path, variables).acquisition)
    np.testing.assert_allclose(grid.origin_x_m, ELEMENT_X_M[:20], atol=1e-9)


def test_zea_acquisition_without_a_transmit_leaves_the_others_readable(tmp_path):
    path = write_zea_track(tmp_path / "a.h5", [Shot(weights=0 * ONES), *PLANE_WAVES[:3]], FRAMES)
    assert "receive without a transmit" in summarize_parts(path)["passive"]
    np.testing.assert_array_equal(list(df.open_recording(path)), FRAMES[:, 1:])


def test_struct_field_with_external_storage_is_refused(tmp_path):
    variables = create_verasonics_variables([Shot()], FRAMES[:1, :1])
    np.zeros(32).tofile(external_path := tmp_path / "delays.bin")
    with h5py.File(save_variables(tmp_path / "a.mat", variables, "7.3"), "r+") as file:
        delays = file["#refs#"].create_dataset("x", (32, 1), float, external=external_path)
        file["TX/Delay"][0, 0] = delays.ref
    with pytest.raises(df.InputError, match="stored in another file"):
        df.open_recording(tmp_path / "a.mat")
