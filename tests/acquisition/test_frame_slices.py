import dataclasses

import numpy as np
import pytest

import deepformer_jax as df
from tests.support import PLANE_WAVE

LOOP = df.Recording(
    "loop",
    PLANE_WAVE,
    24,
    lambda index: np.full(PLANE_WAVE.shape, index),
    np.dtype(int),
    prf_hz=6e3,
)


def list_indices(recording):
    return [frame.flat[0] for frame in recording]


@pytest.mark.parametrize(
    "selection", [np.s_[:8], np.s_[-3:], np.s_[5:99:4], np.s_[::-1], np.s_[9:2]]
)
def test_slice_selects_the_frames_of_a_list_slice(selection):
    sliced = dataclasses.replace(LOOP, clean=LOOP)[selection]
    assert type(sliced) is df.Recording
    assert list_indices(sliced) == list_indices(sliced.clean) == list(range(24))[selection]
    assert list_indices(sliced[1::2]) == list(range(24))[selection][1::2]


def test_slice_and_repr_read_no_frame():
    unreadable = dataclasses.replace(LOOP, n_frames=10**9, read_frame=lambda _: pytest.fail("read"))
    assert repr(unreadable[-8:]) == (
        "<Recording 'loop': 8 frames × 1 plane-wave transmits × 32 channels × 512 samples, 5 MHz>"
    )


@pytest.mark.parametrize(
    ("burst_size", "selection", "expected"),
    [
        (None, np.s_[5::3], (2e3, None)),
        (None, np.s_[::-1], (None, None)),
        (8, np.s_[8:], (6e3, 8)),
        (8, np.s_[1::2], (3e3, 4)),
        (8, np.s_[10:15], (6e3, 5)),
        (8, np.s_[3:], (None, None)),
        (8, np.s_[::3], (None, None)),
        (8, np.s_[::8], (None, None)),
    ],
)
def test_slice_states_a_frame_rate_only_if_it_holds(burst_size, selection, expected):
    sliced = dataclasses.replace(LOOP, frames_per_burst=burst_size)[selection]
    assert (sliced.prf_hz, sliced.frames_per_burst) == expected
