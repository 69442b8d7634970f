"""The clutter filters and the estimator, on slow-time signals with known answers."""

import jax
import numpy as np
import pymust
import pytest

import deepformer_jax as df
from tests.support import relative_error

RATES = {"prf_hz": 5e3, "center_frequency_hz": 5e6, "sound_speed_m_s": 1500.0}
SHAPE = (16, 12, 10)
FRAMES = np.arange(16)[:, None, None]


def create_noise(seed, shape=SHAPE):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0]


def create_flow(velocity_m_s):
    """The baseband phase is −2πf times the delay, which is 2 × depth / c."""
    depth_m = -velocity_m_s * FRAMES / 5e3
    return create_noise(0)[0] * np.exp(-2j * np.pi * 5e6 * 2 * depth_m / 1500)


@pytest.mark.parametrize(("velocity_m_s", "expected_m_s"), [(0.1, 0.1), (-0.3, -0.3), (0.5, -0.25)])
def test_steady_flow_is_exact_up_to_aliasing(velocity_m_s, expected_m_s):
    iq = create_flow(velocity_m_s)
    estimate = df.estimate_doppler(3 * iq / np.abs(iq), **RATES, half_window=(3, 2))
    np.testing.assert_allclose(estimate.velocity_m_s, expected_m_s, rtol=1e-4)
    np.testing.assert_allclose(estimate.power, 9, rtol=1e-4)
    np.testing.assert_allclose(estimate.coherence, 1, rtol=1e-4)


def test_velocity_matches_pymust():
    param = pymust.utils.Param()
    param.PRF, param.fc, param.c = RATES.values()
    iq = create_noise(1)
    expected, _ = pymust.iq2doppler(np.moveaxis(iq, 0, -1), param)
    assert relative_error(df.estimate_doppler(iq, **RATES).velocity_m_s, expected) < 1e-4


def test_window_averages_along_the_stated_axes():
    iq = np.zeros(SHAPE, complex)
    iq[:, 6, 5] = 1
    power = np.asarray(df.estimate_doppler(iq, **RATES, half_window=(3, 2)).power)
    expected = np.outer([0.25, 0.75, 1, 0.75, 0.25], [0.5, 1, 0.5]) / 6
    np.testing.assert_allclose(power[4:9, 4:7], expected, atol=1e-6)


def test_polynomial_filter_matches_least_squares():
    iq = create_noise(2)
    fit = np.polynomial.polynomial.polyfit(np.arange(16), iq.reshape(16, -1), 2)
    expected = iq - np.polynomial.polynomial.polyval(np.arange(16), fit).T.reshape(SHAPE)
    assert relative_error(df.filter_clutter_polynomial(iq, 2), expected) < 1e-5


def test_svd_filter_matches_float64_under_80_db_of_moving_clutter():
    iq = create_noise(3) + 1e4 * create_flow(0.05) + 10 * create_noise(4)[0]
    left, values, right = np.linalg.svd(iq.reshape(16, -1), full_matrices=False)
    expected = ((left[:, 2:] * values[2:]) @ right[2:]).reshape(SHAPE)
    assert relative_error(df.filter_clutter_svd(iq, 2), expected) < 0.01


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_velocity_is_independent_of_the_units(scale):
    def estimate_flow(iq):
        return df.estimate_doppler(df.filter_clutter_svd(iq, 2), **RATES)

    iq = create_flow(0.2) + 0.1 * create_noise(3) + 30 * create_noise(4)[0] * np.ones(SHAPE)
    actual, expected = estimate_flow(scale * iq), estimate_flow(iq)
    np.testing.assert_allclose(actual.velocity_m_s, expected.velocity_m_s, atol=1e-3)
    np.testing.assert_allclose(actual.coherence, expected.coherence, atol=1e-3)


def test_gradient_is_finite_on_blank_pixels():
    def compute_loss(gain, iq):
        estimate = df.estimate_doppler(df.filter_clutter_polynomial(gain * iq), **RATES)
        return sum(values.sum() for values in estimate)

    iq = create_flow(0.1) * (np.arange(10) > 4)
    power = df.estimate_doppler(df.filter_clutter_polynomial(iq), **RATES).power.sum()
    np.testing.assert_allclose(jax.jit(jax.grad(compute_loss))(1.0, iq), 2 * power, rtol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda iq: df.estimate_doppler(iq.real, **RATES), "expected complex"),
        (lambda iq: df.estimate_doppler(iq[:1], **RATES), "2 or more frames"),
        (lambda iq: df.estimate_doppler(iq, **RATES | {"prf_hz": 0}), "prf_hz is 0"),
        (lambda iq: df.estimate_doppler(iq, **RATES, half_window=3), "half_window"),
        (lambda iq: df.filter_clutter_polynomial(iq, 15), "degree is 15"),
        (lambda iq: df.filter_clutter_svd(iq, -1), "rank is -1"),
    ],
)
def test_invalid_argument_is_named(call, message):
    with pytest.raises(df.InputError, match=message):
        call(create_noise(0))
