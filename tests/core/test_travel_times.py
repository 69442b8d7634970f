"""Travel times through a map, against Fermat's principle."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import deepformer_jax as df
from deepformer_jax.core.delays.travel_times import look_up_excess_s, trace_medium
from tests.support import ELEMENT_X_M, PLANE_WAVE, SPEED_M_S

PERIOD_S = 1 / PLANE_WAVE.center_frequency_hz
SINES = np.array([-0.45, 0.0, 0.2, 0.45])


def compute_times_s(acquisition, speeds, element, distance_m):
    excess = trace_medium(acquisition, speeds)
    excess_s = look_up_excess_s(excess, *map(jnp.asarray, (element, distance_m, SINES)))
    return distance_m / SPEED_M_S + np.asarray(excess_s, float)


@pytest.mark.parametrize("speeds_m_s", [(1430, 1590), (1590, 1430), (1300, 1819)])
def test_times_through_two_layers_follow_snells_law(speeds_m_s):
    boundary_m, distance_m = 8e-3, 20e-3

    def compute_least_time_s(sine):
        x_m, z_m = distance_m * sine, distance_m * np.sqrt(1 - sine**2)
        return scipy.optimize.minimize_scalar(
            lambda u: np.sum(np.hypot([u, x_m - u], [boundary_m, z_m - boundary_m]) / speeds_m_s),
            bounds=(-0.02, 0.02),
            options={"xatol": 1e-9},
        ).fun

    speeds = df.SoundSpeedMap.from_layers([boundary_m], speeds_m_s)
    actual_s = compute_times_s(PLANE_WAVE, speeds, 5, distance_m)
    np.testing.assert_allclose(actual_s, [*map(compute_least_time_s, SINES)], atol=PERIOD_S / 10)


@pytest.mark.parametrize("radius_m", [np.inf, 10e-3])
def test_times_in_a_tilted_gradient_match_the_closed_form(radius_m):
    probe, gradient_hz = df.Probe(ELEMENT_X_M, radius_m), np.array([6000, 8000])
    acquisition, distance_m = dataclasses.replace(PLANE_WAVE, probe=probe), 15e-3
    x_m, z_m = np.linspace(-0.03, 0.03, 61), np.linspace(-0.005, 0.025, 61)
    values = SPEED_M_S + gradient_hz[0] * x_m + gradient_hz[1] * z_m[:, None]
    start_m = probe.element_positions_m[28]
    angle_rad = probe.compute_normal_rad(start_m[0]) + np.arcsin(SINES)
    ends_m = start_m + distance_m * np.stack([np.sin(angle_rad), np.cos(angle_rad)], axis=1)
    product = (SPEED_M_S + start_m @ gradient_hz) * (SPEED_M_S + ends_m @ gradient_hz)
    expected_s = np.arccosh(1 + (1e4 * distance_m) ** 2 / (2 * product)) / 1e4
    actual_s = compute_times_s(acquisition, df.SoundSpeedMap(values, x_m, z_m), 28, distance_m)
    np.testing.assert_allclose(actual_s, expected_s, atol=PERIOD_S / 50)


def test_map_does_not_change_the_time_within_a_lens():
    probe = df.Probe(ELEMENT_X_M, lens_thickness_m=1e-3)
    acquisition = dataclasses.replace(PLANE_WAVE, probe=probe)
    actual_s = compute_times_s(acquisition, df.SoundSpeedMap.from_layers([], [1400]), 5, 10e-3)
    assert actual_s[1] == pytest.approx(1e-3 / SPEED_M_S + 9e-3 / 1400, abs=PERIOD_S / 100)


def test_gradient_in_the_speeds_is_minus_each_layers_thickness_over_speed_squared():
    layers = df.SoundSpeedMap.from_layers([8e-3], [1430, 1590])

    def compute_excess_s(speeds):
        return look_up_excess_s(trace_medium(PLANE_WAVE, speeds), *map(jnp.asarray, (5, 0.02, 0.0)))

    gradient = jax.grad(compute_excess_s)(layers).sound_speed_m_s[:, 0]
    actual = gradient[layers.z_m < 8e-3].sum(), gradient[layers.z_m >= 8e-3].sum()
    np.testing.assert_allclose(actual, [-8e-3 / 1430**2, -12e-3 / 1590**2], rtol=0.03)
