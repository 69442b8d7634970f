"""Channel masking must find real faults, and nothing else."""

import ast
import re

import numpy as np
import pytest

import deepformer_jax as df
from tests.support import ELEMENT_X_M, PLANE_WAVE, create_point_frame, create_recording

INDEX = np.arange(32)
FAULTS = {
    "flat": lambda traces, rng: 0.25,
    "dead": lambda traces, rng: 1e-4 * rng.normal(size=traces.shape),
    "noisy": lambda traces, rng: traces + rng.normal(size=traces.shape),
    "saturated": lambda traces, rng: np.clip(1000 * traces + rng.normal(size=traces.shape), -1, 1),
}


def create_speckle(gains):
    return np.random.default_rng(0).normal(size=PLANE_WAVE.shape) * np.reshape(gains, (-1, 1))


def find_masked_elements(frame, log):
    df.reconstruct(create_recording(PLANE_WAVE, [frame, frame]))
    return sorted(e for text in re.findall(r"\[.*\]", log.text) for e in ast.literal_eval(text))


@pytest.mark.parametrize("dead", [[0], [30, 31], np.s_[5:21], np.s_[::2], INDEX % 5 % 4 > 0])
def test_dead_elements_are_logged_once(dead, log):
    frame = create_speckle(np.linspace(1, 4, 32))
    frame[:, dead] *= 0.03
    assert find_masked_elements(frame, log) == INDEX[dead].tolist()


GOOD_FRAMES = {
    "contact on the left": create_speckle(np.where(INDEX < 20, 1, 0.02)),
    "contact on four elements": create_speckle(np.where(abs(INDEX - 10.5) < 2, 1, 0.02)),
    "gradual lift-off": create_speckle(0.7 ** np.maximum(abs(INDEX - 16) - 4, 0)),
    "shadow": create_speckle(1 - 0.95 * np.exp(-(((INDEX - 16) / 8) ** 2))),
    "quantised lift-off": np.rint(create_speckle(np.where(INDEX < 20, 300, 0.4))),
    "shallow point": create_point_frame((0.0, 2e-3))
    * np.exp(-((ELEMENT_X_M[:, None] / 0.6e-3) ** 2))
    + create_speckle(1e-4),
    "blank": create_speckle(0),
}


@pytest.mark.parametrize("name", GOOD_FRAMES)
def test_good_channels_are_not_masked(name, log):
    assert find_masked_elements(GOOD_FRAMES[name], log) == []
    recording = create_recording(PLANE_WAVE, [GOOD_FRAMES[name]])
    np.testing.assert_array_equal(
        df.reconstruct(recording).iq, df.reconstruct(recording, mask_faulty_channels=False).iq
    )


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_faulty_channels_do_not_affect_mv_unless_masking_is_off(fault, log):
    frame, faulty = create_point_frame((ELEMENT_X_M[22], 10e-3)), [17, 20, 21]
    frame = frame + create_speckle(0.01)
    zeroed = frame * ~np.isin(INDEX, faulty)[:, None]
    frame[:, faulty] = FAULTS[fault](frame[:, faulty], np.random.default_rng(0))
    recording = create_recording(PLANE_WAVE, [frame, zeroed])
    options = {"method": "mv", "lines_per_transmit": 1, "depth_range_m": (9e-3, 11e-3)}
    actual, expected = df.reconstruct(recording, **options).envelope
    assert f"elements [17, 20, 21] ({fault})" in log.text
    assert actual.max() == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(actual, expected)
    assert df.reconstruct(recording, mask_faulty_channels=False, **options).envelope[1].max() < 0.7
