"""Estimating a phase screen's delays, and removing them."""

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate
from tests.support import (
    ELEMENT_X_M,
    PITCH_M,
    TINY,
    create_recording,
    relative_error,
)

FULL_MATRIX = TINY.model_copy(update={"wave": "single-element", "waves": 24, "channels": 24})
POINT_M = (0.15e-3, 6e-3)
DELAYS_S = np.random.default_rng(0).normal(scale=60e-9, size=32)


@pytest.fixture(scope="module")
def clear():
    point = phantoms.create_point_phantom([POINT_M])
    speckle = phantoms.create_cyst_phantom((0.0, 0.0), 0.0, seed=0)
    recording = simulate(
        FULL_MATRIX,
        lambda *arguments: 4 * point(*arguments) + speckle(*arguments),
        conditions=Conditions(noise_db=-30.0),
    )
    return create_recording(recording.acquisition, [recording[0].astype(np.float32)])


def apply_phase_screen(recording, delays_s):
    acquisition = recording.acquisition
    frequencies_hz = np.fft.rfftfreq(acquisition.n_samples, 1 / acquisition.sampling_frequency_hz)
    phasors = np.exp(-2j * np.pi * np.add.outer(delays_s, delays_s)[..., None] * frequencies_hz)
    frame = np.fft.irfft(np.fft.rfft(recording[0]) * phasors, acquisition.n_samples)
    return create_recording(acquisition, [frame.astype(np.float32)])


def measure_peak_db(recording):
    grid = df.Grid.from_axes(np.linspace(-1e-3, 1e-3, 41), np.linspace(5.5e-3, 6.5e-3, 41))
    image = df.form_image(recording[0], recording.acquisition, grid=grid)
    return 20 * np.log10(np.abs(image).max())


@pytest.mark.slow
def test_correction_restores_point_behind_phase_screen_to_1_db(clear):
    """A sinusoidal screen of 1.3 rad scales the peak by J₀(1.3) each way: −8 dB in all."""
    delays_s = 30e-9 * np.cos(2 * np.pi * (np.arange(24) - 11.5) / 8)
    aberrated = apply_phase_screen(clear, delays_s)
    corrected = df.adjust(aberrated, element_delays_s="auto")
    clear_db, aberrated_db, corrected_db = map(measure_peak_db, (clear, aberrated, corrected))
    assert clear_db - aberrated_db > 5
    assert clear_db - corrected_db < 1


@pytest.mark.slow
def test_unaberrated_recording_is_unchanged(clear, log):
    np.testing.assert_array_equal(df.adjust(clear, element_delays_s="auto")[0], clear[0])
    assert "no element delays improve" in log.text


@pytest.mark.parametrize("kind", ["plane-wave", "single-element"])
@pytest.mark.parametrize(
    ("sampling_hz", "is_iq"), [(25e6, False), (20e6 / 3, False), (4e6, False), (4e6, True)]
)
def test_known_delays_are_removed_from_rf_band_pass_rf_and_iq(kind, sampling_hz, is_iq):
    def record_echoes(delays_s):
        fired_s = delays_s[[3, 20], None] * (kind == "single-element")
        time_s = np.arange(int(30e-6 * sampling_hz)) / sampling_hz
        lag_s = time_s - (15e-6 + fired_s + delays_s[::-1])[..., None]
        analytic = np.exp(-((lag_s / 1.5e-6) ** 2) + 2j * np.pi * 5e6 * lag_s)
        return analytic * np.exp(-2j * np.pi * 5e6 * time_s) if is_iq else analytic.real

    recording = df.Recording.from_array(
        record_echoes(DELAYS_S)[:, ::-1],
        axes=["transmit", "channel", "sample"],
        sampling_frequency_hz=sampling_hz,
        center_frequency_hz=5e6,
        q_sign=1,
        probe={"elements": 32, "pitch_m": PITCH_M},
        transmits={"kind": kind, "origin_x_m": ELEMENT_X_M[[3, 20]]},
    ).select(channels=range(31, -1, -1))
    actual = df.adjust(recording, element_delays_s=DELAYS_S)
    assert actual[0].dtype == actual.dtype
    assert relative_error(actual[0], record_echoes(0 * DELAYS_S)) < 1e-2


@pytest.mark.parametrize(
    ("delays_s", "message"),
    [
        ("yes", "expected auto, or numbers"),
        (np.zeros(3), "has 3 numbers for 24 elements"),
        (np.full(24, 30.0), "units must be SI"),
        (np.full(24, np.nan), "element_delays_s"),
    ],
)
def test_invalid_delays_raise_input_error(delays_s, message):
    with pytest.raises(df.InputError, match=message):
        df.adjust(simulate(TINY, phantoms.create_point_phantom([])), element_delays_s=delays_s)
