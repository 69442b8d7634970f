import numpy as np
import pymust
import pytest

from deepformer_jax.simulation import acoustics, phantoms
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate, simulate_echoes
from deepformer_jax.simulation.scanner import Scanner
from tests.simulation.support import beamform_transmit
from tests.support import TINY, find_peak_near

SCANNER = Scanner(
    elements=32,
    channels=24,
    transmit_elements=17,
    depth_m=15e-3,
    focus_m=12e-3,
    sampling_frequency_hz=28e6,
)


def simulate_pymust_rf(scanner, x_m, z_m, amplitude, transmit):
    """Return PyMUST's echoes, converted to the pulse spectrum and time zero of `scanner`."""
    param = pymust.utils.Param()
    param.fc, param.fs = scanner.center_frequency_hz, scanner.sampling_frequency_hz
    param.pitch, param.width = scanner.pitch_m, scanner.pitch_m * scanner.element_fill
    param.Nelements, param.radius, param.bandwidth = scanner.elements, np.inf, 120
    options = pymust.utils.Options()
    options.FullFrequencyDirectivity, options.ElementSplitting, options.dBThresh = True, 4, -200
    firing_s = scanner.compute_firing_times_s()[transmit]
    delays_s = (firing_s - np.nanmin(firing_s))[None]
    _, spectrum = pymust.simus(x_m, z_m, amplitude, delays_s, param, options)

    frequency_hz = np.linspace(0, 2 * param.fc, len(spectrum))
    angular_frequency = 2 * np.pi * frequency_hz
    pymust_pulse = (
        param.getPulseSpectrumFunction()(angular_frequency)
        * param.getProbeFunction()(angular_frequency) ** 2
    )
    scanner_pulse = scanner.compute_pulse_spectrum(frequency_hz)
    pulse_ratio = np.divide(
        scanner_pulse, pymust_pulse, out=np.zeros_like(pymust_pulse), where=scanner_pulse > 1e-9
    )
    times_s = np.arange(scanner.n_samples) / param.fs - np.nanmin(firing_s)
    # PyMUST uses the exp(−iωt) convention.
    rf = (spectrum * pulse_ratio[:, None]).T @ np.exp(-1j * angular_frequency[:, None] * times_s)
    return rf.real[scanner.select_aperture(scanner.channels)[transmit]]


@pytest.fixture(scope="module")
def actual_and_expected_rf():
    lattice = acoustics.create_lattice(SCANNER)
    rng = np.random.default_rng(0)
    rows = rng.choice(np.flatnonzero((lattice.z_m > 9e-3) & (lattice.z_m < 14e-3)), 30, False)
    columns = rng.choice(np.flatnonzero(np.abs(lattice.x_m) < 4.5e-3), 30)
    scatterers = np.zeros((len(lattice.z_m), len(lattice.x_m)))
    scatterers[rows, columns] = amplitude = rng.normal(size=30)
    transmits = [2, 16, 27]
    actual = np.asarray(simulate_echoes(SCANNER, scatterers, Conditions(), 0))[transmits]
    x_m, z_m = lattice.x_m[columns], lattice.z_m[rows]
    return actual, np.array(
        [simulate_pymust_rf(SCANNER, x_m, z_m, amplitude, transmit) for transmit in transmits]
    )


def test_rf_matches_pymust_up_to_gain(actual_and_expected_rf):
    actual, expected = actual_and_expected_rf
    gain = np.sum(actual * expected) / np.sum(actual**2)
    errors = np.linalg.norm(gain * actual - expected, axis=(1, 2)) / np.linalg.norm(
        expected, axis=(1, 2)
    )
    assert gain > 0
    assert errors.max() < 0.05


def test_no_wraparound_precedes_first_echo(actual_and_expected_rf):
    actual, _ = actual_and_expected_rf
    early = actual[..., : int(2 * 8e-3 / SCANNER.sound_speed_m_s * SCANNER.sampling_frequency_hz)]
    assert 20 * np.log10(early.std() / actual.std()) < -55


@pytest.mark.parametrize(
    "waves",
    [
        {"wave": "plane-wave", "waves": 3},
        {"wave": "single-element", "waves": 3},
        {"line_step": 0.5},
    ],
)
def test_acquisition_matches_simulated_transmits(waves):
    """Each transmit alone images the point at its true position, with the same phase."""
    scanner = TINY.model_copy(update={"channels": TINY.elements, **waves})
    point_m = (scanner.element_x_m[14], 7e-3)
    recording = simulate(scanner, phantoms.create_point_phantom([point_m]))
    acquisition, frame = recording.acquisition, recording[0]
    x_m, z_m = np.linspace(0, 1.5e-3, 31), np.linspace(6e-3, 8e-3, 81)
    peaks = []
    for transmit in np.argsort(np.abs(scanner.origin_x_m - point_m[0]))[:3]:
        iq = beamform_transmit(frame, acquisition, transmit, x_m, z_m)
        peak_m = find_peak_near(np.abs(iq), *np.meshgrid(x_m, z_m), point_m)
        np.testing.assert_allclose(peak_m, point_m, atol=0.6e-4)
        peaks.append(iq[40, 15])
    assert abs(sum(peaks)) > 0.97 * sum(np.abs(peaks))
