"""The frame rate that each format's timing implies."""

import h5py
import numpy as np
import pytest
import scipy.io

import deepformer_jax as df
from deepformer_jax._utils import yaml_settings
from deepformer_jax.formats.draft import create_sidecar_draft
from tests.formats import sequence_files
from tests.formats.matlab_files import save_variables
from tests.formats.point_files import write_uff

WAVES = [sequence_files.create_steered_shot(angle_rad) for angle_rad in (-0.1, 0.1)]
"""Repeated three times in each of three stored frames."""
FRAMES = np.random.default_rng(0).normal(0, 100, (3, 6, 32, 128))


def read_timing(path, part=None):
    recording = df.open_recording(path, part)
    return recording.prf_hz, recording.frames_per_burst


@pytest.mark.parametrize(
    ("durations_s", "expected"),
    [
        (np.full((3, 6), 1e-4), (5000, None)),
        (np.full(17, 1e-4), (5000, None)),
        ([[1e-4, 3e-4, 1e-4, 3e-4, 1e-4, 0.02]] * 3, (2500, 3)),
        (np.arange(1, 19).reshape(3, 6) * 1e-4, (None, 3)),
        (np.zeros((3, 6)), (None, 3)),
        (np.ones(5), (None, 3)),
    ],
    ids=["even", "flat", "bursts", "uneven", "zeros", "wrong shape"],
)
def test_zea_rate_is_that_of_compounded_frames(tmp_path, durations_s, expected):
    path = tmp_path / "a.hdf5"
    sequence_files.write_zea_track(path, 3 * WAVES, FRAMES, time_to_next_transmit=durations_s)
    assert read_timing(path) == pytest.approx(expected)


def test_zea_rate_includes_interleaved_tracks(tmp_path):
    path = tmp_path / "a.hdf5"
    for duration_s in (1e-4, 4e-4):
        durations_s = np.full((3, 1), duration_s)
        sequence_files.write_zea_track(
            path, WAVES[:1], FRAMES[:, :1], time_to_next_transmit=durations_s
        )
    assert read_timing(path, 1) == (None, None)
    with h5py.File(path, "a") as file:
        file["track_schedule"] = [0, 1] * 3
    assert read_timing(path, 1) == pytest.approx((2000, None))


@pytest.mark.parametrize(
    ("last_controls", "expected"),
    [(1, (2500, None)), ([2, 3], (2500, 3)), ([1, 4], (2500, 3)), (0, (2500, 3))],
    ids=["even", "pause", "wait", "untimed"],
)
def test_verasonics_rate_follows_time_to_next_acquisition(tmp_path, last_controls, expected):
    variables = sequence_files.create_verasonics_variables(3 * WAVES, FRAMES, oldest_index=1)
    variables["SeqControl"] = [
        {"command": command, "argument": argument}
        for command, argument in [
            ("timeToNextAcq", 200),
            ("timeToNextAcq", 9000),
            ("transferToHost", 0),
            ("sync", 0),
        ]
    ]
    for index, event in enumerate(variables["Event"]):
        event["seqControl"] = np.array(last_controls if index % 6 == 5 else 1)
    assert read_timing(save_variables(tmp_path / "a.mat", variables)) == pytest.approx(expected)


def test_uff_rate_is_prf_over_wave_count(tmp_path):
    path = write_uff(tmp_path / "a.uff", frames=3)
    assert read_timing(path) == (None, None)
    with h5py.File(path, "a") as file:
        file["channel_data/PRF"] = 6000.0
    wave_count = len(df.open_recording(path).acquisition.transmits)
    assert wave_count > 1
    assert read_timing(path) == pytest.approx((6000 / wave_count, None))


def test_bare_rate_comes_from_sidecar_or_else_stored_prf(tmp_path):
    path, rf = tmp_path / "a.mat", FRAMES[0, :4]
    scipy.io.savemat(path, {"RF": rf, "param": {"PRF": 8000, "angles": np.arange(4) / 10}})
    assert yaml_settings.parse(create_sidecar_draft(path)["yaml"])["prf_hz"] == 2000
    keys = (
        "array: RF\nsampling_frequency_hz: 25e6\ncenter_frequency_hz: 5e6\n"
        f"probe: {{elements: {rf.shape[1]}, pitch_m: 2e-4}}\n"
        "transmits: {kind: plane-wave}\naxes: [frame, channel, sample]\n"
    )
    for extra_key, expected_hz in (("", 8000), ("prf_hz: 3e3", 3000)):
        path.with_suffix(".yaml").write_text(keys + extra_key)
        assert read_timing(path) == (expected_hz, None)


def test_measured_zea_disk_states_its_rate(data):
    assert read_timing(data / "disk_planewave.zea.hdf5") == (10_000, None)
