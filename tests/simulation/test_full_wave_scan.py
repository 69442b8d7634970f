"""Full-wave recordings against single scattering, which is exact for weak scatterers."""

import numpy as np
import pytest

from deepformer_jax import InputError, open_recording
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner
from tests.support import capture_error, relative_error, run_command

pytestmark = [pytest.mark.slow, pytest.mark.optimized]

SETTINGS = {
    "elements": 8,
    "channels": 8,
    "transmit_elements": 8,
    "pitch_m": 0.25e-3,
    "center_frequency_hz": 4e6,
    "sampling_frequency_hz": 16e6,
    "bandwidth": 0.5,
    "depth_m": 7e-3,
    "focus_m": 5e-3,
    "wave": "plane-wave",
    "waves": 2,
}
SCANNER = Scanner(**SETTINGS)
WALL = Conditions(wall_m=3e-3, wall_aberration_s=40e-9)
POINT = phantoms.create_point_phantom([(0.3e-3, 5e-3)])


@pytest.mark.parametrize("radius_m", [None, 50e-3])
def test_recording_matches_single_scattering(radius_m):
    scanner = SCANNER.model_copy(update={"radius_m": radius_m})
    conditions = Conditions(
        sound_speed_ratio=1.01, aberration_s=30e-9, clutter_db=-10.0, attenuation_db_cm_mhz=0.5
    )
    actual, expected = (
        simulate(scanner, POINT, conditions=conditions, propagation=propagation)
        for propagation in ("full-wave", "single-scattering")
    )
    assert relative_error(actual[0], expected[0].astype(float)) < 0.1


def test_clean_twin_omits_the_wall_and_matches_single_scattering():
    actual, expected = (
        simulate(SCANNER, POINT, conditions=WALL, propagation=propagation).clean[0]
        for propagation in ("full-wave", "single-scattering")
    )
    assert relative_error(actual, expected) < 0.1


def test_wall_reverberates():
    water = phantoms.create_point_phantom([])
    recording = simulate(SCANNER, water, conditions=WALL, propagation="full-wave")
    # After this sample, no single echo from under the probe arrives.
    first_sample = round(2 * 4.5e-3 / 1540 * SCANNER.sampling_frequency_hz)
    assert recording[0][..., first_sample:].std() > 1


def test_command_writes_a_full_wave_recording(tmp_path):
    overrides = [f"data.cohort.scanner.{key}={value}" for key, value in SETTINGS.items()]
    path = tmp_path / "cyst.uff"
    command = "simulate", "--out", path, "--phantom", "cyst", "--set"
    run_command(*command, "data.cohort.propagation=full-wave", *overrides)
    cyst = phantoms.create_cyst_phantom(*phantoms.compute_standard_cyst_m(SCANNER), 0)
    expected = simulate(SCANNER, cyst, propagation="full-wave")
    np.testing.assert_array_equal(open_recording(path)[0], expected[0])


def test_oversized_scan_and_unknown_propagation_are_rejected(tmp_path, capsys):
    command = "simulate", "--out", tmp_path / "scan.uff", "--set"
    error = capture_error(capsys, *command, "data.cohort.propagation=full-wave")
    assert "above the limit of 3e+11" in error
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="propagation is 'fullwave'"):
        simulate(SCANNER, POINT, propagation="fullwave")
