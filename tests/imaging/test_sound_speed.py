"""`sound_speed_m_s="auto"` on speckle, point targets, and scenes without an optimum."""

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner
from tests.sectors import simulate_speckle_sector
from tests.support import create_recording

pytestmark = pytest.mark.slow

SMALL = Scanner(elements=48, channels=48, transmit_elements=21, depth_m=16e-3, focus_m=10e-3)
PLANE_WAVE = SMALL.model_copy(update={"wave": "plane-wave"})
SPECKLE = phantoms.create_cyst_phantom((0.0, 0.0), 0.0, seed=1)
WIRES = phantoms.create_point_phantom([(-2.1e-3, 8e-3), (0.4e-3, 11e-3), (2.3e-3, 14e-3)])


def estimate_speed_m_s(recording):
    return df.adjust(recording, sound_speed_m_s="auto").acquisition.sound_speed_m_s


@pytest.mark.parametrize("ratio", [0.95, 1.037])
def test_speckle_under_focused_transmits_gives_the_speed_to_half_a_per_cent(ratio):
    phantom = phantoms.create_cyst_phantom((0.0, 8e-3), 1e-3, seed=1)
    conditions = Conditions(sound_speed_ratio=ratio, noise_db=-30.0)
    actual = estimate_speed_m_s(simulate(SMALL, phantom, conditions=conditions))
    assert actual == pytest.approx(1540 * ratio, rel=0.005)


@pytest.mark.parametrize("name", ["convex", "phased"])
def test_speckle_in_a_sector_gives_the_speed_to_half_a_per_cent(name):
    assert estimate_speed_m_s(simulate_speckle_sector(name)) == pytest.approx(1540, rel=0.005)


def test_speckle_under_one_plane_wave_is_refused():
    with pytest.raises(df.InputError, match="clearly focuses"):
        estimate_speed_m_s(simulate(PLANE_WAVE, SPECKLE))


@pytest.mark.parametrize(("ratio", "speckle_gain"), [(0.93, 0.0), (1.08, 0.25)])
def test_wires_under_one_plane_wave_give_the_speed_to_10_m_s(ratio, speckle_gain):
    recording = simulate(
        PLANE_WAVE,
        lambda *arguments: WIRES(*arguments) + speckle_gain * SPECKLE(*arguments),
        conditions=Conditions(sound_speed_ratio=ratio, noise_db=-30.0),
    )
    assert estimate_speed_m_s(recording) == pytest.approx(1540 * ratio, abs=10)


def test_speckle_under_three_plane_waves_gives_the_speed_to_10_m_s():
    scanner = PLANE_WAVE.model_copy(update={"waves": 3})
    recording = simulate(scanner, SPECKLE, conditions=Conditions(sound_speed_ratio=0.96))
    assert estimate_speed_m_s(recording) == pytest.approx(1540 * 0.96, abs=10)


@pytest.mark.parametrize(("scanner", "slope"), [(PLANE_WAVE, 0.15), (SMALL, 0.0)])
def test_mirror_is_refused(scanner, slope):
    """Just below a transmit focus, a mirror is most coherent at a wrong speed within the range."""

    def compute_scatterers(lattice, _):
        distance_m = lattice.z_m[:, None] - 11.5e-3 - slope * lattice.x_m
        return 1e-4 * np.exp(-((distance_m / lattice.z_m[1]) ** 2))

    with pytest.raises(df.InputError, match="clearly focuses"):
        estimate_speed_m_s(simulate(scanner, compute_scatterers))


def test_noise_is_refused():
    acquisition = PLANE_WAVE.create_acquisition()
    noise = np.random.default_rng(0).integers(-999, 999, acquisition.shape, np.int16)
    with pytest.raises(df.InputError, match="clearly focuses"):
        estimate_speed_m_s(create_recording(acquisition, [noise]))
