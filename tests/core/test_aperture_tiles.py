"""DAS in tiles against DAS of all channels, where the plain definition does not apply."""

import dataclasses

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.delays import aperture_tiles
from tests.support import (
    ELEMENT_X_M,
    FOCUSED_SCAN,
    STEERED_WAVES,
    create_noise_frame,
    create_recording,
    relative_error,
)

pytestmark = pytest.mark.slow

CONVEX_SCAN = dataclasses.replace(STEERED_WAVES, probe=df.Probe(ELEMENT_X_M, radius_m=0.04))


@pytest.mark.parametrize(
    ("scan", "keep_every"), [(FOCUSED_SCAN, 2), (CONVEX_SCAN, 1)], ids=["skipped lines", "convex"]
)
def test_tiles_give_the_image_of_all_channels_beside_a_dead_one(scan, keep_every, monkeypatch):
    recording = create_recording(scan, [create_noise_frame(scan) * (np.arange(32) != 5)[:, None]])

    def reconstruct(max_covered_fraction):
        monkeypatch.setattr(aperture_tiles, "MAX_COVERED_FRACTION", max_covered_fraction)
        return df.reconstruct(recording, keep_every=keep_every, lines_per_transmit=1).iq

    # Tiles sum in another order, so an error of zero means that they were not used.
    assert 0 < relative_error(reconstruct(np.inf), reconstruct(0)) < 1e-4
