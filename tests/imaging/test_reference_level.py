"""The level that is shown as white."""

import gc
import weakref

import numpy as np
import pytest

import deepformer_jax as df
from tests.support import (
    PLANE_WAVE,
    STEERED_WAVES,
    create_acquisition,
    create_point_frame,
    create_pulse_echoes,
    create_recording,
)

ECHO = create_point_frame((0.1e-3, 10e-3))
RING_DOWN = 100 * create_pulse_echoes(np.full((1, 32), 1e-6)).real
AIR = RING_DOWN + 1e-3 * np.random.default_rng(0).normal(size=ECHO.shape)


def measure_white_db(reconstructor, frames):
    """From the pixels that are neither black nor white."""
    levels_db = []
    for image in map(reconstructor, frames):
        mask = np.abs(image.bmode - 0.5) < 0.45
        levels_db.append(
            np.median(20 * np.log10(image.envelope[mask]) - 50 * (image.bmode[mask] - 1))
        )
    return np.array(levels_db)


@pytest.mark.parametrize("air_frame_count", [1, 16])
def test_level_is_the_peak_of_the_whole_recording_below_the_ring_down(air_frame_count):
    frames = [0 * AIR, *[AIR] * air_frame_count, ECHO / 10 + AIR, ECHO + AIR, AIR]
    scan = create_acquisition([0.0] * 3, focus_m=np.inf)  # in the shape of STEERED_WAVES
    images = df.reconstruct(create_recording(scan, np.repeat(frames, 3, axis=1)))
    deep = images.bmode[:, images.z_m[:, 0] > 5e-3]
    np.testing.assert_allclose(deep.max(axis=(1, 2))[[0, 1, -3, -2]], [0, 0, 0.6, 1], atol=0.01)
    assert (deep > 0.99999).sum() == 1


def test_images_of_a_recordings_frames_do_not_depend_on_call_order():
    recording = create_recording(PLANE_WAVE, [AIR, ECHO / 30, ECHO])
    expected, reconstructor = df.reconstruct(recording).bmode, df.Reconstructor(recording)
    for index in [1, *[0] * 60, 1, 2, 0, 1]:
        np.testing.assert_array_equal(reconstructor(recording[index]).bmode, expected[index])


@pytest.mark.parametrize("template", [0 * AIR, AIR], ids=["blank", "air"])
def test_live_level_rises_at_once_and_then_holds(template):
    reconstructor = df.Reconstructor(create_recording(PLANE_WAVE, [template]))
    reconstructor(template)
    gains = [1, *np.random.default_rng(1).uniform(0.5, 1.3, 80)]
    white_db = measure_white_db(reconstructor, [gain * ECHO for gain in gains])
    assert white_db[0] == pytest.approx(0, abs=0.5)
    assert np.ptp(white_db) < 0.01


def test_live_level_falls_to_weaker_frames_without_flicker():
    reconstructor = df.Reconstructor(create_recording(PLANE_WAVE, [10 * ECHO]))
    white_db = measure_white_db(reconstructor, [ECHO] * 170)
    assert white_db[[0, 40, -1]] == pytest.approx([20, 20, 0], abs=0.5)
    assert np.all((np.diff(white_db) > -0.25) & (np.diff(white_db) < 1e-3))


@pytest.mark.parametrize("index", [0, 400])  # in the ring-down, and in the measured amplitude
def test_frame_with_nan_is_refused_and_leaves_the_level(index):
    reconstructor, frame = df.Reconstructor(create_recording(PLANE_WAVE, [ECHO])), 10 * ECHO
    expected, frame[0, 3, index] = reconstructor(ECHO).bmode, np.nan
    with pytest.raises(df.InputError, match="NaN"):
        reconstructor(frame)
    np.testing.assert_array_equal(reconstructor(ECHO).bmode, expected)


def test_nan_in_a_skipped_transmit_is_refused_if_it_reaches_the_amplitude():
    frame = np.repeat(ECHO, 3, axis=0)
    reconstructor = df.Reconstructor(create_recording(STEERED_WAVES, [frame]), keep_every=3)
    frame = 10 * frame
    frame[[0, 2]] = np.nan
    with pytest.raises(df.InputError, match="NaN"):
        reconstructor(frame)


def test_reconstructor_is_freed_without_the_cycle_collector():
    reconstructor = df.Reconstructor(create_recording(PLANE_WAVE, [ECHO]))
    reconstructor(ECHO)
    reference = weakref.ref(reconstructor)
    gc.disable()
    try:
        del reconstructor
        assert reference() is None
    finally:
        gc.enable()
