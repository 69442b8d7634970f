"""What `reconstruct` shows under default settings."""

import numpy as np
import pytest

import deepformer_jax as df
from tests.support import (
    ELEMENT_X_M,
    FOCUSED_SCAN,
    PITCH_M,
    PLANE_WAVE,
    SPEED_M_S,
    create_point_frame,
    create_pulse_echoes,
    create_recording,
)

pytestmark = pytest.mark.slow

DEPTH_RANGE_M = (7.5e-3, 9.5e-3)


def test_default_method_keeps_a_tilted_reflector():
    """A mirror's echo is a plane wave at twice its tilt, which DAS passes at F/1.5 only in part."""
    tilt_rad = np.radians(5)
    path_m = 8e-3 * (1 + np.cos(2 * tilt_rad)) + ELEMENT_X_M * np.sin(2 * tilt_rad)
    recording = create_recording(PLANE_WAVE, [create_pulse_echoes(path_m[None] / SPEED_M_S).real])
    default, das, mv = (
        df.reconstruct(recording, depth_range_m=DEPTH_RANGE_M, **options)
        for options in ({}, {"method": "das"}, {"method": "mv"})
    )
    np.testing.assert_array_equal(default.envelope, das.envelope)
    das_peak, mv_peak = (
        images.envelope[0][np.abs(images.x_m) < 0.31e-3].max() for images in (das, mv)
    )
    assert mv_peak < das_peak / 2


@pytest.mark.parametrize("method", ["das", "dmas", "mv", "builtin"])
def test_peak_varies_by_under_6_db_with_lateral_position(method):
    """The points are on a line, and half-way between two for 1, 2, 4 and 8 lines per element."""
    x_m = ELEMENT_X_M[16] - PITCH_M * np.array([0, 1 / 2, 1 / 4, 1 / 8, 1 / 16])
    frames = [create_point_frame((x, 9e-3)) for x in x_m]
    options = {"model": df.load_model(method)} if method == "builtin" else {"method": method}
    images = df.reconstruct(
        create_recording(PLANE_WAVE, frames), depth_range_m=DEPTH_RANGE_M, **options
    )
    peaks = images.envelope.max(axis=(1, 2))
    assert np.ptp(20 * np.log10(peaks)) < 6
    if method != "builtin":  # a beamformer has unit gain for the first point, which is on a line
        assert peaks[0] == pytest.approx(1, abs=0.05)


def test_line_count_follows_the_method_the_model_and_the_user():
    recording = create_recording(FOCUSED_SCAN, [None])
    builtin, paper_recipe = df.load_model("builtin"), df.Recipe(grid={"lines_per_transmit": 1})

    def count_lines_per_transmit(**options):
        return (df.Reconstructor(recording, **options).grid.shape[1] - 1) / 31

    assert count_lines_per_transmit() == 1
    assert count_lines_per_transmit(method="mv") == 8  # 0.2 mm over 0.06 × 1.5 × 0.308 mm
    assert count_lines_per_transmit(method="mv", lines_per_transmit=1) == 1
    assert count_lines_per_transmit(method="mv", recipe=paper_recipe) == 1
    assert count_lines_per_transmit(model=builtin, keep_every=2) == 4  # it supports 8 in all


def test_keep_every_on_one_transmit_is_reported(log):
    df.Reconstructor(create_recording(PLANE_WAVE, [None]), keep_every=2)
    assert "has one transmit, so keep_every skips none" in log.text
