"""DAS in tiles, against `delay_and_sum` of all channels."""

import dataclasses

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition import Probe
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.beamformers.tiled_das import beamform_in_tiles
from deepformer_jax.core.delays import aperture_tiles
from deepformer_jax.core.delays.plan import create_plan
from deepformer_jax.core.execution import execute_in_loop
from deepformer_jax.core.signal.channel_data import prepare_channel_data
from tests.support import ELEMENT_X_M, create_acquisition, relative_error

# Neither the depths nor the channels are a whole number of tiles.
GRID = df.Grid.from_axes(ELEMENT_X_M, np.linspace(0, 8e-3, 500))
SCANS = {
    "plane": create_acquisition([0, 0], focus_m=np.inf, angle_rad=np.array([-0.1, 0.2])),
    "focused": create_acquisition(ELEMENT_X_M, focus_m=6e-3),
}
SCANS["convex"] = dataclasses.replace(SCANS["plane"], probe=Probe(ELEMENT_X_M, radius_m=0.02))


@pytest.mark.parametrize(("name", "keep_every"), [("plane", 1), ("focused", 2), ("convex", 1)])
def test_tiles_give_the_image_of_all_channels(name, keep_every, monkeypatch):
    monkeypatch.setattr(aperture_tiles, "MAX_COVERED_FRACTION", np.inf)
    scan = SCANS[name]
    grid = dataclasses.replace(
        GRID,
        origin_z_m=scan.probe.compute_z_m(ELEMENT_X_M),
        angle_rad=scan.probe.compute_normal_rad(ELEMENT_X_M),
    )
    plan = create_plan(scan, df.Recipe(), Subsampling(keep_every=keep_every), grid)
    assert all(plan.geometry.aperture_tiles)
    assert plan.geometry.channel_count % 8
    frame = np.random.default_rng(0).normal(size=scan.shape) * (np.arange(32) != 5)[:, None]
    data = prepare_channel_data(plan.subsample_frame(frame), plan.geometry, execute_in_loop)
    untiled = dataclasses.replace(plan.geometry, aperture_tiles=(None,) * keep_every)
    actual, expected = (
        jax.device_get(beamform_in_tiles(data, geometry, execute_in_loop))
        for geometry in (plan.geometry, untiled)
    )
    assert relative_error(actual, expected) < 1e-4  # float32's error in a phase of 50 cycles
