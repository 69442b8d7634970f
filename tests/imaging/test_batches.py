"""Batched delay and sum, against the same frames reconstructed one at a time."""

import dataclasses

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.imaging import recording_reconstructor
from deepformer_jax.imaging.recording_reconstructor import RecordingReconstructor
from tests.support import TINY, create_acquisition, create_recording, relative_error

TOLERANCE = 5e-4
"""A float32 delay of 500 samples is rounded by 3e-5 samples, or 1e-4 rad, in either path."""


def create_compounded_scan():
    """Its transmits receive on different elements, so that the channels' coverage varies."""
    angle_rad = np.array([-0.1, 0.0, 0.2])
    scan = create_acquisition([0.0] * 3, focus_m=np.inf, angle_rad=angle_rad, n_samples=200)
    probe = dataclasses.replace(scan.probe, lens_thickness_m=0.5e-3)
    channel_element = np.arange(24) + np.array([[0], [4], [8]])
    return dataclasses.replace(scan, probe=probe, channel_element=channel_element)


@pytest.mark.parametrize(
    ("scan", "options", "uses_accelerator_branch"),
    [
        (create_compounded_scan(), {"apodization": "hann", "depth_gain_db_cm": 2.0}, True),
        (TINY.create_acquisition(), {"keep_every": 2}, False),
    ],
    ids=["compounded", "focused"],
)
def test_batches_match_single_frames(scan, options, uses_accelerator_branch, monkeypatch):
    monkeypatch.setattr(recording_reconstructor, "MAX_BATCH_FRAMES", 16)
    if uses_accelerator_branch:
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    frames = np.random.default_rng(0).integers(-999, 999, (19, *scan.shape), np.int16)
    frames[:, :, 3] = frames[5, :, 9] = frames[17] = 0  # always, once, and a blank frame
    reconstructor = RecordingReconstructor(create_recording(scan, frames), **options)
    assert reconstructor.choose_batch_size() == 16
    for frame, actual in zip(frames, reconstructor.iterate_images(), strict=True):
        for values, expected in zip(actual, reconstructor(frame), strict=True):
            assert relative_error(values + 1e-9, expected + 1e-9) < TOLERANCE


def test_only_small_frames_of_das_are_batched():
    scan = create_compounded_scan()

    def choose_batch_size(scan, frame_count, **options):
        recording = df.Recording("scan", scan, frame_count, np.zeros, np.dtype(np.int16))
        return RecordingReconstructor(recording, **options).choose_batch_size()

    assert [choose_batch_size(scan, count) for count in (15, 17, 200, 10**6)] == [1, 24, 104, 128]
    assert choose_batch_size(scan, 200, method="cf") == 1
    assert choose_batch_size(dataclasses.replace(scan, n_samples=2**15), 200) == 1
