"""`simulate --like`, against the geometry of the echoes."""

import dataclasses

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.formats.uff.writer import write_uff
from deepformer_jax.simulation import acoustics, phantoms
from deepformer_jax.simulation.recorded_scanner import create_recorded_scanner
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner
from tests.support import create_noise_frame, create_recording, relative_error, run_command

PROBE = df.Probe.from_pitch(16, 0.3e-3)
WEIGHTS = np.outer([1.0, 0.5], np.hanning(18)[1:-1])
BAND_PASS = df.Acquisition(
    PROBE,
    df.Transmits(0.0, [-0.1, 0.15], np.inf, PROBE.width_m, [2e-6, 3e-6], element_weights=WEIGHTS),
    np.arange(12) + np.array([[0], [4]]),
    n_samples=64,
    sampling_frequency_hz=5e6 * 4 / 3,
    center_frequency_hz=5e6,
)


@pytest.mark.slow
def test_band_pass_samples_match_a_sum_of_delayed_pulses():
    """The recording's elements run from right to left, which the simulation's do not."""
    mirrored = dataclasses.replace(
        BAND_PASS,
        probe=df.Probe(PROBE.element_x_m[::-1]),
        channel_element=15 - BAND_PASS.channel_element,
    )
    scanner = create_recorded_scanner(mirrored, Scanner())
    lattice = acoustics.create_lattice(scanner)
    x_m, z_m = (
        axis[np.abs(axis - value).argmin()]
        for axis, value in zip(lattice, (3e-4, 6e-3), strict=True)
    )
    recording = simulate(scanner, phantoms.create_point_phantom([(x_m, z_m)]))

    frequency_hz = np.linspace(*scanner.band_hz, 200)[:, None]
    range_m, k = np.hypot(PROBE.element_x_m - x_m, z_m), 2 * np.pi * frequency_hz / 1540
    directivity = (
        z_m / range_m * np.sinc(0.27e-3 * k * (PROBE.element_x_m - x_m) / range_m / 2 / np.pi)
    )
    field = directivity * np.exp(-1j * k * range_m) / np.sqrt(range_m)
    pulse, expected = scanner.compute_pulse_spectrum(frequency_hz[:, 0])[:, None], []
    for index, channels in enumerate(BAND_PASS.channel_element):
        transmit = BAND_PASS.transmits[index]
        drive = WEIGHTS[index] * np.exp(-1j * k * PROBE.element_x_m * np.sin(transmit.angle_rad))
        spectra = pulse * (drive * field).sum(axis=1, keepdims=True) * field[:, channels]
        times_s = transmit.first_sample_s + np.arange(64) / BAND_PASS.sampling_frequency_hz
        expected.append((spectra.T @ np.exp(2j * np.pi * frequency_hz * times_s)).real)
    actual = recording[0] / np.linalg.norm(recording[0])
    assert relative_error(actual, expected / np.linalg.norm(expected)) < 0.1
    assert recording.clean[0].shape == recording.clean.acquisition.shape == (16, 16, 64)


@pytest.mark.slow
def test_command_writes_the_acquisition_of_the_recording(tmp_path):
    write_uff(create_recording(BAND_PASS, [create_noise_frame(BAND_PASS)]), tmp_path / "a.uff")
    run_command("simulate", "--like", tmp_path / "a.uff", "--out", tmp_path / "b.uff")
    actual = df.open_recording(tmp_path / "b.uff").acquisition
    assert (actual.shape, actual.sampling_frequency_hz) == (BAND_PASS.shape, 5e6 * 4 / 3)
    np.testing.assert_array_equal(actual.channel_element, BAND_PASS.channel_element)
    for name in ("angle_rad", "first_sample_s"):
        np.testing.assert_allclose(*(getattr(a.transmits, name) for a in (actual, BAND_PASS)))
    np.testing.assert_allclose(actual.transmits.element_weights, WEIGHTS / WEIGHTS.max(), 1e-6)


def test_iq_becomes_rf_of_the_same_duration():
    iq = dataclasses.replace(BAND_PASS, sampling_frequency_hz=5e6, modulation_frequency_hz=5e6)
    rf = create_recorded_scanner(iq, Scanner()).acquisition
    assert (rf.is_iq, rf.sampling_frequency_hz, rf.n_samples) == (False, 20e6, 256)


def test_uneven_probe_is_rejected():
    probe = df.Probe(PROBE.element_x_m + 0.1e-3 * (np.arange(16) == 5))
    with pytest.raises(df.InputError, match=r"0\.33 pitches from an evenly spaced"):
        create_recorded_scanner(dataclasses.replace(BAND_PASS, probe=probe), Scanner())
