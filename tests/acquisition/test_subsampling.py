import numpy as np
import pytest

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition.subsampling import Subsampling, subsample
from tests import support

FULL = support.TINY.create_acquisition()
# Each sample holds its transmit and its element.
FRAME = (100 * np.arange(24)[:, None] + FULL.channel_element)[..., None] * np.ones(3, int)


@pytest.mark.parametrize("keep_every", [1, 2, 4, 8])
@pytest.mark.parametrize("pattern", ["regular", "random"])
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_samples_and_geometry_are_dropped_together(keep_every, pattern, channels):
    subsampling = Subsampling(keep_every=keep_every, pattern=pattern, keep_every_channel=channels)
    kept, keep = subsample(FULL, subsampling)
    transmit_indices = np.searchsorted(FULL.transmits.origin_x_m, kept.transmits.origin_x_m)
    assert len(set(transmit_indices)) == 24 // keep_every
    assert (transmit_indices % keep_every == 0).all() == (pattern == "regular" or keep_every == 1)
    used = kept.channel_element >= 0
    expected = np.where(used, 100 * transmit_indices[:, None] + kept.channel_element, 0)
    np.testing.assert_array_equal(keep(FRAME)[..., 0] * used, expected)
    assert (kept.channel_element[used] % channels == 0).all()
    assert used.sum() == (FULL.channel_element[transmit_indices] % channels == 0).sum()


@pytest.mark.parametrize("settings", [{"keep_every": 24}, {"keep_every_channel": 16}])
def test_subsampling_that_leaves_nothing_is_refused(settings):
    with pytest.raises(InputError, match="leaves"):
        subsample(FULL, Subsampling(**settings))


def test_lone_transmit_is_never_skipped():
    plane_wave = support.create_acquisition([0.0], focus_m=np.inf)
    assert Subsampling(keep_every=2).normalize_for(plane_wave) == Subsampling()
    assert Subsampling(keep_every=2).normalize_for(FULL).keep_every == 2


def select_angles_deg(count, **settings):
    angles_rad = np.random.default_rng(0).permutation(np.radians(np.linspace(-10, 10, count)))
    full = support.create_acquisition([0.0] * count, focus_m=np.inf, angle_rad=angles_rad)
    return np.sort(np.degrees(subsample(full, Subsampling(**settings))[0].transmits.angle_rad))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"keep_every": 11}, [0]),
        ({"keep_every": 4}, [-8, 0, 8]),
        ({"keep_every": 3}, [-6, 0, 6]),
        ({"keep_every": 4, "pattern": "leftmost"}, [-10, -2, 6]),
    ],
)
def test_kept_angles_of_eleven_plane_waves(settings, expected):
    np.testing.assert_allclose(select_angles_deg(11, **settings), expected, atol=1e-9)


@pytest.mark.parametrize("count", [4, 7, 10, 12, 75])
def test_kept_plane_waves_are_symmetric(count):
    for keep_every in range(1, count):
        angles_deg = select_angles_deg(count, keep_every=keep_every)
        np.testing.assert_allclose(angles_deg, -angles_deg[::-1], atol=1e-9)
        assert abs(len(set(angles_deg)) - count / keep_every) <= 1
