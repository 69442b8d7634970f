"""Harmonics, chirps, lenses and sampling modes."""

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.signal.demodulation import demodulate, describe_baseband, plan_demodulation
from tests.formats.echoes import sum_echoes
from tests.formats.matlab_files import save_variables
from tests.formats.sequence_files import (
    PLANE_WAVES,
    POINT_M,
    SAMPLING_HZ,
    Shot,
    compute_chirp,
    compute_pulse,
    create_verasonics_variables,
    simulate_echoes,
    write_zea_track,
)
from tests.support import CENTER_HZ, SPEED_M_S, relative_error


def measure_tone_gain(acquisition, frequency_hz):
    time_s = np.arange(acquisition.n_samples) / acquisition.sampling_frequency_hz
    tone = np.exp(2j * np.pi * (frequency_hz - acquisition.modulation_frequency_hz) * time_s)
    frame = (tone if acquisition.is_iq else tone.real)[None, None]
    iq = np.asarray(demodulate(frame, plan_demodulation(acquisition)))[0, 0]
    return np.abs(iq[len(iq) // 4 : -len(iq) // 4]).mean()


def test_pass_band_follows_the_demodulation_frequency(tmp_path):
    fields = {"center_frequency": CENTER_HZ / 2, "demodulation_frequency": CENTER_HZ}
    path = write_zea_track(tmp_path / "a.h5", [Shot()], simulate_echoes([Shot()])[None], **fields)
    acquisition = df.open_recording(path).acquisition
    assert measure_tone_gain(acquisition, CENTER_HZ) == pytest.approx(1, abs=0.01)
    assert measure_tone_gain(acquisition, CENTER_HZ / 2) < 10 ** (-50 / 20)


@pytest.mark.parametrize("modulation_hz", [None, 5e6])
def test_pass_band_can_be_set(modulation_hz):
    recording = df.Recording.from_array(
        np.zeros((8, 384), complex if modulation_hz else float),
        axes=["channel", "sample"],
        sampling_frequency_hz=SAMPLING_HZ,
        center_frequency_hz=CENTER_HZ,
        modulation_frequency_hz=modulation_hz,
        probe={"elements": 8, "pitch_m": 2e-4},
        transmits={"kind": "plane-wave"},
    )
    acquisition = df.adjust(recording, pass_band_hz=(6e6, 8e6)).acquisition
    gains = [measure_tone_gain(acquisition, 1e6 * mhz) for mhz in (4.5, 6, 7, 8, 9)]
    np.testing.assert_allclose(gains, [0, 0.5, 1, 0.5, 0], atol=0.01)
    with pytest.raises(df.InputError, match="expected a range within the sampled"):
        df.adjust(recording, pass_band_hz=(6e6, 16e6))


def test_pulse_inversion_pairs_are_summed(tmp_path):
    fundamental = simulate_echoes([Shot()], pulse=lambda time_s: compute_pulse(time_s / 2))
    harmonic = simulate_echoes([Shot(gain=0.3)])
    frames = np.concatenate([harmonic + fundamental, harmonic - fundamental])[None]
    variables = create_verasonics_variables([Shot()] * 2, frames)
    variables["TW"] = [variables["TW"][0] | {"Parameters": [2.5, 1, 2, sign]} for sign in (1, -1)]
    variables["TX"][1]["waveform"] = 2
    recording = df.open_recording(save_variables(tmp_path / "a.mat", variables))
    np.testing.assert_allclose(list(recording), 2 * harmonic[None], atol=1)


@pytest.mark.parametrize("suffix", ["mat", "hdf5"])
def test_stored_chirp_is_compressed(tmp_path, suffix):
    frames = simulate_echoes(PLANE_WAVES, pulse=compute_chirp)[None]
    waveform, path = compute_chirp(np.arange(1024) / 250e6), tmp_path / f"a.{suffix}"
    if suffix == "mat":
        variables = create_verasonics_variables(PLANE_WAVES, frames)
        save_variables(path, variables | {"TW": {"Wvfm2Wy": waveform, "peak": 10}})
    else:
        fields = {"waveforms_two_way": [waveform] * 6, "initial_times": np.zeros(6)}
        write_zea_track(path, PLANE_WAVES, frames, **fields)
    points_m = POINT_M + np.outer(40e-6 * np.arange(-12, 13), [0, 1])
    profile = np.abs(sum_echoes(df.open_recording(path), points_m))
    assert abs(profile.argmax() - 12) <= 2
    # A sinc's width at half its peak is 1.2 over the bandwidth.
    assert 40e-6 * np.sum(profile > profile.max() / 2) < 1.25 * 1.2 / 3e6 * SPEED_M_S / 2


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_interleaved_acquisitions_double_the_sampling_rate(tmp_path, order):
    pair = [Shot(Shot().delays_s + index / SAMPLING_HZ) for index in order]
    frames = simulate_echoes(pair, rate_hz=SAMPLING_HZ / 2)[None]
    variables = create_verasonics_variables(pair, frames)
    for receive in variables["Receive"]:
        receive["sampleMode"] = "NS200BWI"
    recording = df.open_recording(save_variables(tmp_path / "a.mat", variables))
    acquisition = recording.acquisition
    assert acquisition.sampling_frequency_hz == SAMPLING_HZ
    expected = simulate_echoes([Shot(Shot().delays_s - acquisition.transmits.first_sample_s)])
    np.testing.assert_allclose(recording[0][..., :384], expected, atol=0.6)


def test_baseband_at_one_sample_a_period_is_interpolated_without_loss(tmp_path):
    variables = create_verasonics_variables([Shot()], np.ones((1, 1, 32, 128)))
    variables["Receive"][0] |= {"sampleMode": "BS100BW", "quadDecim": 2}
    acquisition = df.open_recording(save_variables(tmp_path / "a.mat", variables)).acquisition

    def compute_envelope(acquisition):
        periods = np.arange(acquisition.n_samples) / acquisition.sampling_frequency_hz * CENTER_HZ
        return np.exp(-(((periods - 30.5) / 2) ** 2) + 0.7j)[None, None]

    actual = demodulate(compute_envelope(acquisition), plan_demodulation(acquisition))
    assert relative_error(actual, compute_envelope(describe_baseband(acquisition))) < 0.01
    assert np.abs(actual).max() == pytest.approx(1, abs=0.01)
