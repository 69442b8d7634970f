"""Synthetic Verasonics workspaces, with echoes computed only from the firing delays."""

import h5py
import numpy as np
import pytest

from deepformer_jax import InputError, open_recording
from deepformer_jax.acquisition.transmits import WAVE_FIELDS
from tests.formats.matlab_files import save_variables
from tests.formats.test_readers import FOCUS_M, POINT_M, assert_point_target_is_focused
from tests.support import CENTER_HZ, ELEMENT_X_M, SPEED_M_S, relative_error

PROBE_HZ = 5.2e6
"""`Trans.frequency` defines the units, and differs from the carrier frequency."""
WAVELENGTH_M = SPEED_M_S / PROBE_HZ
LENS_M, PEAK, START_DEPTH = 0.6e-3, 2.3, 5.0
CONNECTOR = np.roll(np.arange(40)[::-1], 7)[:32] + 1
QUAD_DECIM = {"NS200BW": 1, "BS100BW": 2, "BS50BW": 4}
ANGLES = np.array([-0.2, 0.0, 0.15])
SAMPLES = 512


def compute_analytic_echoes(transmit, cycles):
    """Return the echoes of a pulse of about `cycles` periods, at 4 samples per period."""
    to_elements_m = np.hypot(ELEMENT_X_M - POINT_M[0], POINT_M[1])
    element_paths_m = (transmit["Delay"] * WAVELENGTH_M + to_elements_m)[transmit["Apod"] > 0]
    transmit_path_m = element_paths_m.max() if transmit["focus"] > 0 else element_paths_m.min()
    path_m = transmit_path_m + to_elements_m + 2 * LENS_M + (PEAK - 2 * START_DEPTH) * WAVELENGTH_M
    lag = np.arange(SAMPLES) / 4 - path_m[:, None] / SPEED_M_S * CENTER_HZ
    return 1000 * np.exp(-((lag / cycles) ** 2) + 2j * np.pi * lag)


def create_tx_struct(origin_m, angle, focus_m, half_width_m):
    focus_position_m = origin_m + focus_m * np.sin(angle), focus_m * np.cos(angle)
    lead_m = np.sign(focus_m) * np.hypot(ELEMENT_X_M - focus_position_m[0], focus_position_m[1])
    lead_m = lead_m if focus_m else -ELEMENT_X_M * np.sin(angle)
    transmit_mask = np.abs(ELEMENT_X_M - origin_m) < half_width_m
    return {
        "waveform": 1,
        "Origin": [origin_m / WAVELENGTH_M, 0, 0],
        "focus": focus_m / WAVELENGTH_M,
        "Steer": [angle, 0],
        "Apod": 1.0 * transmit_mask,
        "Delay": transmit_mask * (lead_m[transmit_mask].max() - lead_m) / WAVELENGTH_M,
    }


def create_workspace(kind="plane", mode="NS200BW", *, units="mm", frames=3, cycles=1.2):
    """Return a workspace with TX in reverse firing order, and the oldest frame stored last."""
    waves = {
        "plane": [(0, angle, 0, 1) for angle in ANGLES],
        "diverging": [(0, angle, -5e-3, 1) for angle in ANGLES / 4],
        "steered": [(0, angle, FOCUS_M, 1) for angle in ANGLES],
        "focused": [(x_m, 0, FOCUS_M, 1.5e-3) for x_m in ELEMENT_X_M],
    }[kind]
    transmits, count = [create_tx_struct(*wave) for wave in waves], len(waves)
    sample_mask = np.arange(SAMPLES) % (2 * QUAD_DECIM[mode]) < 2
    row_count = int(sample_mask.sum())
    frame = np.zeros((count * row_count + 100, 40))
    echoes = [
        compute_analytic_echoes(transmit, cycles).real[:, sample_mask] for transmit in transmits
    ]
    frame[: count * row_count, CONNECTOR - 1] = np.rint(np.concatenate(echoes, axis=1).T)
    samples = np.stack([frame / (1 + (index + 1) % frames) for index in range(frames)], axis=-1)
    receives = [
        {
            "Apod": np.ones(32),
            "startDepth": START_DEPTH,
            "bufnum": 1,
            "framenum": 1 + index // count,
            "acqNum": 1 + index % count,
            "mode": 0,
            "sampleMode": mode,
            "decimSampleRate": 4 * CENTER_HZ / 1e6,
            "quadDecim": QUAD_DECIM[mode],
            "demodFrequency": CENTER_HZ / 1e6,
            "startSample": 1 + index % count * row_count,
            "endSample": (1 + index % count) * row_count,
        }
        for index in range(frames * count)
    ]
    events = [
        {"info": "acquire", "tx": count - index % count, "rcv": 1 + index, "seqControl": 1}
        for index in range(frames * count)
    ]
    unit_m = 1e-3 if units == "mm" else WAVELENGTH_M
    lag = (np.arange(512)[:, None] / 250e6 - PEAK / PROBE_HZ) * CENTER_HZ
    pulse = np.exp(-(lag**2)) * np.sin(2 * np.pi * lag)
    return {
        "RcvData": (np.squeeze(samples).astype(np.int16),),
        "Trans": {
            "name": "L11-4v",
            "units": units,
            "frequency": PROBE_HZ / 1e6,
            "elementWidth": 0.18e-3 / unit_m,
            "ElementPos": np.outer(ELEMENT_X_M / unit_m, [1, 0, 0, 0, 0]),
            "lensCorrection": LENS_M / unit_m,
            "ConnectorES": CONNECTOR[:, None],
        },
        "Resource": {
            "Parameters": {"speedOfSound": SPEED_M_S},
            "RcvBuffer": {"numFrames": frames, "lastFrame": frames - 1 or 1},
        },
        "TW": {"type": "parametric", "Parameters": [5, 0.67, 2, 1], "peak": PEAK}
        | {"Wvfm1Wy": pulse, "Wvfm2Wy": pulse},
        "TX": transmits[::-1],
        "Receive": receives,
        "Event": [{"info": "wait", "tx": 0, "rcv": 0, "seqControl": 2}, *events],
        "SeqControl": [{"command": "timeToNextAcq", "argument": 200}] * 2,
        "TGC": {"Waveform": np.full(512, 500)},
        "save_raw_version": 1,
    }


@pytest.mark.parametrize(
    ("kind", "units"), [("plane", "mm"), ("diverging", "wavelengths"), ("focused", "mm")]
)
def test_point_position_and_frame_order_are_correct(tmp_path, kind, units):
    images = assert_point_target_is_focused(
        save_variables(tmp_path / "a.MAT", create_workspace(kind, units=units))
    )
    peaks = images.envelope.max(axis=(1, 2))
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
