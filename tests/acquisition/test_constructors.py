"""The public constructors and selections, and what they refuse."""

import numpy as np
import pytest

import deepformer_jax as df
from tests.support import create_acquisition, create_recording

ANGLES_RAD = np.radians([-10, -10 / 3, 10 / 3, 10])
SCAN = create_acquisition([0.0] * 4, focus_m=np.inf, angle_rad=ANGLES_RAD, n_samples=8)
RECORDING = create_recording(SCAN, [np.arange(4 * 32 * 8.0).reshape(SCAN.shape)])


def test_convex_probe_has_its_pitch_along_the_arc():
    x_m, z_m = df.Probe.from_pitch(64, 0.5e-3, radius_m=0.04).element_positions_m.T
    np.testing.assert_allclose(np.diff(np.arctan2(x_m, z_m + 0.04)), 0.5e-3 / 0.04)


def test_selection_keeps_samples_and_geometry_together():
    selected = RECORDING.select(angles_deg=[-3.3, 10], channels=[-1, 2])
    np.testing.assert_array_equal(selected.acquisition.transmits.angle_rad, ANGLES_RAD[[1, 3]])
    np.testing.assert_array_equal(selected.acquisition.channel_element, [[31, 2]] * 2)
    np.testing.assert_array_equal(selected[0], RECORDING[0][[1, 3]][:, [31, 2]])


BAD_CALLS = {
    "there are -10, -3.33, 3.33, 10": lambda: RECORDING.select(angles_deg=[0]),
    "transmit index is 4": lambda: RECORDING.select(transmits=[4]),
    "distinct indices": lambda: RECORDING.select(channels=[31, -1]),
    "1-D array of int": lambda: RECORDING.select(transmits=[0.5]),
    "either transmits or angles_deg": lambda: RECORDING.select(transmits=[0], angles_deg=[10]),
    "element_x_m must be a 1-D array": lambda: df.Probe("abc"),
    "element pitch is 0.3 m": lambda: df.Probe.from_pitch(64, 0.3),
    "differ in length": lambda: df.Transmits([0, 0], [0, 0, 0], np.inf, 0.01, 0),
    "expected Probe": lambda: df.Acquisition(None, SCAN.transmits, [[0]], 8, 25e6, 5e6),
    "depth_m must increase": lambda: df.Grid.from_axes([0], [0.02, 0.01]),
    "units are SI": lambda: df.Grid.from_axes([-20, 20], [5, 40]),
    r"x_m has shape \(1, 2\)": lambda: df.Grid.from_points([[0, 0]], [[0]]),
    "did you mean f_number": lambda: df.Recipe(fnumber=1),
    "keep_every: Input should be greater": lambda: df.Subsampling(keep_every=0),
    "recording has type str": lambda: df.reconstruct("scan.uff"),
    "reference_level is -1": lambda: df.to_bmode(np.ones(3), -1),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_argument_raises_input_error(message):
    with pytest.raises(df.InputError, match=message):
        BAD_CALLS[message]()
