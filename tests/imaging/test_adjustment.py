import dataclasses

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import GridConfig, create_default_grid
from deepformer_jax.acquisition.refraction import change_sound_speed
from deepformer_jax.formats.sequences.firing import compute_element_paths_m
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner
from tests.sectors import simulate_speckle_sector
from tests.support import TINY, create_acquisition, find_peak_near, relative_error

SMALL = Scanner(elements=48, channels=48, transmit_elements=21, depth_m=16e-3, focus_m=10e-3)


@pytest.mark.parametrize("ratio", [0.95, 1.0, 1.037])
def test_sound_speed_of_speckle_is_found_to_half_a_per_cent(ratio):
    conditions = Conditions(sound_speed_ratio=ratio, noise_db=-30.0)
    recording = simulate(
        SMALL, phantoms.create_cyst_phantom((0.0, 8e-3), 1e-3, seed=1), conditions=conditions
    )
    actual = df.adjust(recording, sound_speed_m_s="auto").acquisition.sound_speed_m_s
    assert actual == pytest.approx(1540 * ratio, rel=0.005)


def test_sound_speed_estimate_rejects_single_plane_wave_speckle():
    scanner = SMALL.model_copy(update={"wave": "plane-wave"})
    with pytest.raises(df.InputError, match="clearly focuses"):
        df.adjust(
            simulate(scanner, phantoms.create_cyst_phantom((0.0, 0.0), 0.0, 1)),
            sound_speed_m_s="auto",
        )


@pytest.mark.parametrize("name", ["convex", "phased"])
def test_sound_speed_is_estimated_from_sector_speckle(name):
    actual = df.adjust(
        simulate_speckle_sector(name), sound_speed_m_s="auto"
    ).acquisition.sound_speed_m_s
    assert actual == pytest.approx(1540, rel=0.005)


@pytest.mark.parametrize("focus_m", [np.inf, 30e-3, -30e-3])
def test_another_sound_speed_keeps_the_times_at_which_elements_fired(focus_m):
    def firing_s(scan):
        waves = scan.transmits.origin_x_m, scan.transmits.angle_rad, scan.transmits.focus_m
        return compute_element_paths_m(scan.probe, waves) / scan.sound_speed_m_s

    stated = create_acquisition([0.0, 0.0], focus_m=focus_m, angle_rad=np.array([0, 0.4]))
    np.testing.assert_allclose(
        firing_s(change_sound_speed(stated, 1450.0)), firing_s(stated), atol=1e-9
    )


def test_time_offset_moves_the_image_up():
    point_m = (float(TINY.element_x_m[9]), 6e-3)
    recording = simulate(TINY, phantoms.create_point_phantom([point_m]))
    late = dataclasses.replace(recording, read_frame=lambda i: np.roll(recording[i], 30, axis=-1))
    images = df.reconstruct(df.adjust(late, time_offset_s=1e-6), method="das")
    actual_m = find_peak_near(images.envelope[0], images.x_m, images.z_m, point_m, radius_m=3e-3)
    assert np.linalg.norm(actual_m - point_m) < 50e-6


def test_scan_lines_from_a_full_matrix_capture_match_another_tools(data):
    made = df.adjust(df.open_recording(data / "notch_fmc.uff"), scan_lines_focus_m=0.02)
    expected = df.open_recording(data / "notch_focused.uff")
    grid = create_default_grid(expected.acquisition, GridConfig(start_m=10e-3, stop_m=80e-3))
    actual, expected = (df.form_image(r[0], r.acquisition, grid=grid) for r in (made, expected))
    assert relative_error(actual, expected) < 0.02


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sound_speed_m_s": 1.54}, "units must be SI"),
        ({"time_offset_s": 0.5}, "time_offset_s"),
        ({"scan_lines_focus_m": 20}, "scan_lines_focus_m"),
        ({"scan_lines_focus_m": 0.02}, "single-element transmits, not focused"),
    ],
)
def test_invalid_adjustment_raises_input_error(changes, message):
    with pytest.raises(df.InputError, match=message):
        df.adjust(simulate(TINY, phantoms.create_point_phantom([])), **changes)
