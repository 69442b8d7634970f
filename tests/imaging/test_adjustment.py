import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import GridConfig, create_default_grid
from deepformer_jax.acquisition.refraction import change_sound_speed
from deepformer_jax.formats.sequences.firing import compute_element_paths_m
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from tests.support import (
    ELEMENT_X_M,
    PLANE_WAVE,
    TINY,
    create_acquisition,
    create_point_frame,
    create_recording,
    find_peak_near,
    relative_error,
)


@pytest.mark.parametrize("focus_m", [np.inf, 30e-3, -30e-3])
def test_another_sound_speed_keeps_the_times_at_which_elements_fired(focus_m):
    def compute_firing_times_s(scan):
        waves = scan.transmits.origin_x_m, scan.transmits.angle_rad, scan.transmits.focus_m
        return compute_element_paths_m(scan.probe, waves) / scan.sound_speed_m_s

    stated = create_acquisition([0.0, 0.0], focus_m=focus_m, angle_rad=np.array([0, 0.4]))
    np.testing.assert_allclose(
        compute_firing_times_s(change_sound_speed(stated, 1450.0)),
        compute_firing_times_s(stated),
        atol=1e-9,
    )


def test_time_offset_moves_the_image_up():
    point_m = (ELEMENT_X_M[9], 6e-3)
    late = create_recording(PLANE_WAVE, [np.roll(create_point_frame(point_m), 25, axis=-1)])
    images = df.reconstruct(df.adjust(late, time_offset_s=1e-6))
    actual_m = find_peak_near(images.envelope[0], images.x_m, images.z_m, point_m, radius_m=3e-3)
    assert np.linalg.norm(actual_m - point_m) < 50e-6


@pytest.mark.slow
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
