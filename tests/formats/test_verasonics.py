"""Synthetic Verasonics workspaces, with echoes computed only from the firing delays."""

import h5py
import numpy as np
import pytest

from deepformer_jax import InputError, open_recording
from deepformer_jax.acquisition.transmits import WAVE_FIELDS
from tests.formats.matlab_files import save_variables
from tests.formats.point_files import ANGLES, FOCUS_M, assert_point_target_is_focused
from tests.formats.verasonics_files import (
    CONNECTOR,
    LENS_M,
    QUAD_DECIM,
    SAMPLES,
    compute_analytic_echoes,
    create_workspace,
)
from tests.support import CENTER_HZ, SPEED_M_S, relative_error


@pytest.mark.parametrize(
    ("kind", "units"), [("plane", "mm"), ("diverging", "wavelengths"), ("focused", "mm")]
)
def test_point_position_and_frame_order_are_correct(tmp_path, kind, units):
    recording = assert_point_target_is_focused(
        save_variables(tmp_path / "a.MAT", create_workspace(kind, units=units))
    )
    peaks = np.max(list(recording), axis=(1, 2, 3))
    np.testing.assert_allclose(peaks[0] / peaks, [1, 2, 3], rtol=0.01)


@pytest.mark.parametrize(("mode", "cycles"), [("BS100BW", 2), ("BS50BW", 4)])
def test_baseband_matches_complex_envelope(tmp_path, mode, cycles):
    """Treating I and Q as simultaneous would give an error of several per cent."""
    variables = create_workspace(mode=mode, frames=1, cycles=cycles)
    recording = open_recording(save_variables(tmp_path / "a.mat", variables))
    echoes = np.array(
        [compute_analytic_echoes(transmit, cycles) for transmit in variables["TX"][::-1]]
    )
    assert relative_error(recording[0], echoes[..., :: 2 * QUAD_DECIM[mode]]) < 0.005
    rf = open_recording(save_variables(tmp_path / "rf.mat", create_workspace(frames=1))).acquisition
    iq = recording.acquisition
    assert iq.sampling_frequency_hz == rf.sampling_frequency_hz / (2 * QUAD_DECIM[mode])
    assert iq.modulation_frequency_hz == CENTER_HZ
    np.testing.assert_array_equal(iq.transmits.first_sample_s, rf.transmits.first_sample_s)


@pytest.mark.parametrize("mode", ["NS200BW", "BS100BW"])
def test_workspace_matches_zea_converter(tmp_path, monkeypatch, zea, mode):
    path = save_variables(tmp_path / "a.mat", create_workspace(mode=mode, cycles=2), "7.3")
    # zea detects references by MATLAB's fill value, which h5py cannot write.
    fill = property(lambda dataset: h5py.Reference() if dataset.dtype == object else 0)
    monkeypatch.setattr(h5py.Dataset, "fillvalue", fill)
    with zea.data.convert.verasonics.VerasonicsFile(path) as file:
        file.to_zea(tmp_path / "a.hdf5")
    actual, expected = open_recording(path), open_recording(tmp_path / "a.hdf5")
    np.testing.assert_array_equal(np.real(list(actual)), np.real(list(expected)))
    assert relative_error(list(actual), list(expected)) < 0.1  # zea leaves Q a quarter period late
    actual, expected = actual.acquisition, expected.acquisition
    for name in ("sampling_frequency_hz", "center_frequency_hz", "modulation_frequency_hz"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name))
    np.testing.assert_allclose(actual.probe.element_x_m, expected.probe.element_x_m, atol=1e-9)
    for name in WAVE_FIELDS:
        values = getattr(expected.transmits, name)
        lens_s = 2 * LENS_M / SPEED_M_S * (name == "first_sample_s")  # zea stores a layer instead
        np.testing.assert_allclose(getattr(actual.transmits, name) + lens_s, values, atol=1e-8)


def test_band_pass_rf_images_point_target(tmp_path):
    variables = create_workspace(frames=1, cycles=4)
    variables["RcvData"] = np.concatenate(
        [variables["RcvData"][0][index * SAMPLES :][:510:3] for index in range(3)]
    )
    for index, receive in enumerate(variables["Receive"]):
        receive |= {"sampleMode": "BS67BW", "decimSampleRate": 4 / 3 * CENTER_HZ / 1e6}
        receive |= {"startSample": 1 + 170 * index, "endSample": 170 * (index + 1)}
    assert_point_target_is_focused(save_variables(tmp_path / "a.mat", variables))


def test_steered_foci_are_preserved(tmp_path):
    transmits = open_recording(
        save_variables(tmp_path / "a.mat", create_workspace("steered"))
    ).acquisition.transmits
    np.testing.assert_allclose(transmits.angle_rad, ANGLES)
    np.testing.assert_allclose(transmits.focus_m, FOCUS_M)


def test_delays_override_a_stated_angle(tmp_path):
    variables = create_workspace()
    variables["TX"][0]["Steer"] = [-0.3, 0]
    transmits = open_recording(save_variables(tmp_path / "a.mat", variables)).acquisition.transmits
    np.testing.assert_allclose(transmits.angle_rad, ANGLES, atol=1e-6)


def test_multiplexer_and_apodization_select_elements(tmp_path):
    variables = create_workspace()
    full_recording = open_recording(save_variables(tmp_path / "whole.mat", variables))
    apertures = np.tile(CONNECTOR[:, None], 3)
    apertures[24:, 1] = apertures[:8, 2] = 0
    variables["Trans"] |= {
        "HVMux": {"Aperture": apertures, "ApertureES": apertures[::-1]},
        "ConnectorES": np.ones((32, 1)),
    }
    for transmit in variables["TX"]:
        transmit["aperture"] = 1
    for receive in variables["Receive"]:
        receive |= {"aperture": 2 + receive["acqNum"] % 2, "Apod": np.arange(24) > 1}
    recording = open_recording(save_variables(tmp_path / "mux.mat", variables))
    elements = np.array([[10], [2], [10]]) + np.arange(22)
    np.testing.assert_array_equal(recording.acquisition.channel_element, elements)
    np.testing.assert_array_equal(
        recording[0], np.take_along_axis(full_recording[0], elements[..., None], 1)
    )


def test_accumulations_and_other_buffers_add_no_transmit(tmp_path):
    variables = create_workspace()
    for change in ({"mode": 1}, {"bufnum": 2}):
        variables["Receive"].append(variables["Receive"][0] | change)
        event = variables["Event"][1] | {"rcv": len(variables["Receive"])}
        variables["Event"].insert(2, event)
    transmits = open_recording(save_variables(tmp_path / "a.mat", variables)).acquisition.transmits
    np.testing.assert_allclose(transmits.angle_rad, ANGLES)


def test_missing_events_imply_sequential_transmits(tmp_path):
    variables = create_workspace()
    del variables["Event"]
    recording = open_recording(save_variables(tmp_path / "a.mat", variables))
    np.testing.assert_allclose(recording.acquisition.transmits.angle_rad, ANGLES[::-1])
    assert recording.inferred == ("order of the transmits",)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda variables: variables.pop("TW"), "saved without TW"),
        (lambda variables: variables["TW"].update(Parameters=5), "Parameters has 1 values"),
        (lambda variables: variables["Receive"][0].update(quadDecim=0), "quadDecim is 0"),
        (lambda variables: variables["Receive"][0].update(bufnum=np.nan), "bufnum is nan"),
        (lambda variables: variables["TX"][0].update(waveform=[1, 2] * 16), "between elements"),
        (lambda variables: variables.update(ImgData=variables.pop("RcvData")), "beamformed image"),
        (
            lambda variables: variables.update(RcvData=variables["RcvData"][0][:900]),
            r"RcvData has shape \(900, 40, 3\)",
        ),
        (
            lambda variables: variables.update(RcvData=variables["RcvData"][0] * np.nan),
            "RcvData holds NaN",
        ),
        (lambda variables: variables["Trans"].update(frequency=5.2e6), "Trans.frequency is 5.2e"),
        (
            lambda variables: variables["Trans"]["ElementPos"][:, 2].put(0, -1),
            "neither along the x axis",
        ),
        (
            lambda variables: [
                receive.update(sampleMode="NS200BWI") for receive in variables["Receive"]
            ],
            "NS200BWI needs pairs",
        ),
        (
            lambda variables: [receive.pop("startSample") for receive in variables["Receive"]],
            "after VSX has run",
        ),
    ],
)
def test_invalid_workspace_field_is_named(tmp_path, corrupt, message):
    variables = create_workspace()
    corrupt(variables)
    with pytest.raises(InputError, match=rf"a\.mat: .*{message}"):
        open_recording(save_variables(tmp_path / "a.mat", variables))[0]
