"""Sums that skip channels against sums of all, where the plain definition does not apply."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition import UNUSED
from deepformer_jax.core.beamformers import classical
from deepformer_jax.core.delays.used_traces import select_used_traces
from deepformer_jax.imaging import pipeline
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from tests.support import (
    ELEMENT_X_M,
    FOCUSED_SCAN,
    STEERED_WAVES,
    create_noise_frame,
    create_recording,
    relative_error,
    select_accelerator_branches,
)

CONVEX_SCAN = dataclasses.replace(STEERED_WAVES, probe=df.Probe(ELEMENT_X_M, radius_m=0.04))
WIDE_PROBE = df.Probe.from_pitch(64, 0.3e-3)
WIDE_SCAN = df.Acquisition(
    WIDE_PROBE,
    df.Transmits(WIDE_PROBE.element_x_m, 0.0, 8e-3, 4e-3, 0.0),
    np.tile(np.arange(64)[::-1], (64, 1)),
    512,
    25e6,
    5e6,
)


def create_faulty_recording(scan):
    frame = create_noise_frame(scan) * (np.arange(scan.shape[1]) != 5)[:, None]
    return create_recording(scan, [frame])


@pytest.mark.parametrize(
    ("scan", "keep_every"),
    [(FOCUSED_SCAN, 2), (CONVEX_SCAN, 1), (WIDE_SCAN, 3)],
    ids=["skipped lines", "convex", "unused traces"],
)
@pytest.mark.slow
def test_das_gives_the_image_of_all_channels_beside_a_dead_one(scan, keep_every):
    recording = create_faulty_recording(scan)
    actual, expected = (
        df.reconstruct(recording, method=method, keep_every=keep_every, lines_per_transmit=1)
        for method in ("das", df.delay_and_sum)
    )
    assert relative_error(actual.iq, expected.iq) < 1e-4
    assert relative_error(actual.bmode, expected.bmode) < 1e-4


def test_das_demodulates_only_the_traces_near_each_line():
    recording = create_faulty_recording(WIDE_SCAN)
    data = df.Reconstructor(recording).pipeline.prepare_frame(recording[0])
    # At F/1.5, an aperture at the last depth of 15.7 mm has 35 of the 64 elements.
    assert len(data.samples) < 40
    assert np.flatnonzero(data.element_faults).tolist() == [64 - 1 - 5]


def test_all_traces_are_kept_for_other_methods_and_where_an_element_would_have_none():
    assert create_pipeline(WIDE_SCAN, Options())._used_traces is None  # as a dataset's
    transmits = df.Transmits(np.zeros(9), np.linspace(-0.3, 0.3, 9), 8e-3, 4e-3, 0.0)
    phased = dataclasses.replace(
        WIDE_SCAN, transmits=transmits, channel_element=WIDE_SCAN.channel_element[:9]
    )
    assert select_used_traces(create_pipeline(phased, Options()).plan.host_geometry) is None


def test_nan_in_an_unused_trace_is_refused():
    frame = create_noise_frame(WIDE_SCAN).astype(np.float32)
    frame[1, 3, 100] = np.nan
    data = df.Reconstructor(create_recording(WIDE_SCAN, [frame])).pipeline.prepare_frame(frame)
    assert data.channel_table[1, 60] == UNUSED
    assert not data.is_finite.all()


@pytest.mark.slow
def test_window_of_a_user_receives_whole_lines():
    def taper_with_depth(offset):
        return 1 - offset**2 * np.linspace(0, 1, offset.shape[-1])[None, None]

    frame, options = create_noise_frame(STEERED_WAVES), {"apodization": taper_with_depth}
    actual, expected = (
        df.form_image(frame, STEERED_WAVES, method=method, **options)
        for method in ("das", df.delay_and_sum)
    )
    assert relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("method", ["das", "rdas"])
@pytest.mark.slow
def test_accelerator_sums_all_channels_to_the_same_image(method):
    recording = create_faulty_recording(FOCUSED_SCAN)
    options = {"method": method, "keep_every": 2, "lines_per_transmit": 1}
    expected = df.reconstruct(recording, **options).iq
    with select_accelerator_branches():
        actual = df.reconstruct(recording, **options).iq
    # The order of the sums differs, so an error of zero means that the same program ran.
    assert 0 < relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("lines_per_transmit", [1, 2])
def test_only_frame_is_beamformed_once_at_its_usual_level(lines_per_transmit):
    recording = create_faulty_recording(STEERED_WAVES)
    options = {"lines_per_transmit": lines_per_transmit, "depth_gain_db_cm": 3.0}
    expected = df.Reconstructor(recording, **options)(recording[0]).bmode
    spy = mock.Mock(wraps=classical.form_das_image)
    with (
        mock.patch.object(classical, "form_das_image", spy),
        mock.patch.object(pipeline, "form_das_image", spy),
    ):
        actual = df.reconstruct(recording, **options).bmode[0]
    spy.assert_called_once()
    np.testing.assert_allclose(actual, expected, atol=1e-5)
