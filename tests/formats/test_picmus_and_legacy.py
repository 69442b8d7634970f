"""PICMUS and zea's legacy layout, against known echoes and against zea's readers."""

import h5py
import numpy as np
import pytest
import scipy.signal

from deepformer_jax import InputError, open_recording
from deepformer_jax.acquisition.transmits import WAVE_FIELDS
from tests.formats.point_files import (
    FOCUS_M,
    assert_point_target_is_focused,
    write_legacy,
    write_picmus,
)


@pytest.mark.parametrize("iq", [False, True])
def test_picmus_images_point_target(tmp_path, iq):
    assert_point_target_is_focused(write_picmus(tmp_path / "a.hdf5", iq=iq))


@pytest.mark.parametrize("iq", [False, True])
def test_picmus_matches_zea_converter(tmp_path, zea, iq):
    path = write_picmus(tmp_path / "a.hdf5", iq=iq, first_sample_s=0.0)  # as zea assumes
    with h5py.File(path, "r+") as file:
        file["US/US_DATASET0000/modulation_frequency"][0] = 0
        file["US/US_DATASET0000/sampling_frequency"][0] = 20.832e6
    zea.data.convert.picmus.convert(path, tmp_path / "zea.hdf5")
    actual, expected = open_recording(path), open_recording(tmp_path / "zea.hdf5")
    np.testing.assert_array_equal(actual[0], expected[0])
    actual, expected = actual.acquisition, expected.acquisition
    for name in ("sampling_frequency_hz", "center_frequency_hz", "modulation_frequency_hz"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name))
    for name in WAVE_FIELDS:
        values = getattr(expected.transmits, name)
        peak_s = (name == "first_sample_s") / 5.208e6  # zea expects the peak a period late
        np.testing.assert_allclose(getattr(actual.transmits, name), values + peak_s, atol=1e-9)


def test_carrier_phase_that_differs_between_transmits_is_a_conversion(tmp_path):
    """An export omits it, which is harmless only if it rotates all transmits alike."""
    path = write_picmus(tmp_path / "a.hdf5", iq=True)
    assert open_recording(path).conversions == ()
    with h5py.File(path, "r+") as file:
        group = file["US/US_DATASET0000"]
        start_s = group["initial_time"][0] + 1e-8 * np.arange(group["angles"].size)
        del group["initial_time"]
        group["initial_time"] = start_s
    assert open_recording(path).conversions == ("carrier phase of each transmit",)


@pytest.mark.parametrize("kind", ["plane", "focused"])
def test_legacy_zea_without_origins_images_point_target(tmp_path, kind):
    assert_point_target_is_focused(write_legacy(tmp_path / "a.hdf5", kind, None))


def test_legacy_layout_matches_zea_reader(tmp_path, zea):
    path = write_legacy(tmp_path / "a.hdf5", "focused", "origin")
    with zea.File(str(path)) as file:
        expected, samples = file.load_parameters(), file["data/raw_data"][0]
    recording = open_recording(path)
    np.testing.assert_array_equal(recording[0], samples[..., 0].transpose(0, 2, 1))
    actual = recording.acquisition.transmits
    np.testing.assert_allclose(actual.focus_m, expected.focus_distances, rtol=1e-6)
    np.testing.assert_allclose(actual.origin_x_m + 5e-3, expected.transmit_origins[:, 0], atol=1e-8)
    peak_s = np.abs(scipy.signal.hilbert(expected.waveforms_two_way)).argmax(axis=1) / 250e6
    at_origin_s = np.diagonal(expected.t0_delays) + peak_s
    np.testing.assert_allclose(
        actual.first_sample_s, expected.initial_times - at_origin_s, atol=1e-8
    )
    assert actual.focus_m[0] == pytest.approx(FOCUS_M)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("angles", [-11.5, 0, 8.6], "were degrees meant"),
        ("initial_time", [0.0, 0.0], "initial_time has 2 values"),
        ("angles", [0.0, 0.1], "describes 2 angles"),
        ("modulation_frequency", [5.0], "5 Hz.*must be SI"),
        ("data/real", np.full((3, 32, 512), np.nan), "frame 0 has NaN"),
        ("data/imag", np.zeros((3, 32, 9)), r"\(3, 32, 9\)"),
    ],
)
def test_invalid_picmus_field_is_named(tmp_path, field, value, message):
    with h5py.File(write_picmus(tmp_path / "a.hdf5"), "r+") as file:
        del file[f"US/US_DATASET0000/{field}"]
        file[f"US/US_DATASET0000/{field}"] = value
    with pytest.raises(InputError, match=rf"a\.hdf5: .*{message}"):
        open_recording(tmp_path / "a.hdf5")
