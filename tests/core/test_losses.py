import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepformer_jax.core.losses import (
    WANG_EXPONENTS,
    compute_mixed_loss,
    count_scales,
    ignore_saturated_error,
    ms_ssim,
)
from deepformer_jax.core.similarity import compute_similarity
from tests.oracles.inputs import GRADIENT_STRIDE, MS_SSIM_CASES, PYTORCH_OUTPUTS, create_image_pair
from tests.support import relative_error

CASE_INDICES = [1, 2]
"""Odd sides with Wang's exponents, and even sides with none. Each is one compiled program."""


@jax.jit(static_argnames="exponents")
def compute_value_and_gradient(a, b, exponents):
    return jax.value_and_grad(lambda a: ms_ssim(a, b, exponents=exponents).sum())(a)


@pytest.mark.parametrize("index", CASE_INDICES)
def test_ms_ssim_matches_pytorch_msssim_in_value_and_gradient(index):
    shape, exponents = MS_SSIM_CASES[index]
    expected = np.load(PYTORCH_OUTPUTS)
    value, gradient = compute_value_and_gradient(*create_image_pair(shape), exponents)
    assert float(value) == pytest.approx(expected[f"ms_ssim/{index}/value"], rel=1e-5)
    gradient = np.ravel(gradient)[::GRADIENT_STRIDE]
    assert relative_error(gradient, expected[f"ms_ssim/{index}/gradient"]) < 1e-4


@pytest.mark.parametrize("shape", [(40, 20), (5, 5)])
def test_one_scale_is_dm_pix_ssim(shape):
    """The second image is smaller than the window."""
    a, b = create_image_pair(shape)
    expected = compute_similarity(a[0], b[0])[0]
    assert float(jax.jit(ms_ssim)(a, b)[0]) == pytest.approx(expected, abs=1e-4)


def test_scale_count_is_limited_by_window_size():
    expected = {3: 1, 20: 1, 21: 2, 32: 2, 64: 3, 128: 4, 160: 4, 161: 5}
    assert {side: count_scales(side) for side in expected} == expected
    with pytest.raises(ValueError, match="1 to 4 scales"):
        ms_ssim(*jnp.asarray(create_image_pair((512, 128))), exponents=WANG_EXPONENTS)


@pytest.mark.parametrize("index", CASE_INDICES)
def test_only_identical_images_score_one(index):
    shape, exponents = MS_SSIM_CASES[index]
    a, b = create_image_pair(shape)
    assert float(compute_value_and_gradient(a, a, exponents)[0]) == pytest.approx(2, abs=1e-4)
    assert 0 < compute_value_and_gradient(a, b, exponents)[0] < 1.95


@pytest.mark.parametrize("index", CASE_INDICES)
def test_flat_black_and_opposite_images_stay_finite(index):
    shape, exponents = MS_SSIM_CASES[index]
    a = create_image_pair(shape)[0]
    black, white = np.zeros_like(a), np.ones_like(a)
    for x, y in [
        (black, black),
        (black, white),
        (white, white),
        (a, black),
        (black, a),
        (a, 1 - a),
    ]:
        value, gradient = compute_value_and_gradient(x, y, exponents)
        assert 0 <= value <= 2.001
        assert np.isfinite(gradient).all()
    assert value == 0


def test_loss_mixes_its_two_terms():
    (a, b), weights = create_image_pair((48, 32)), np.array([0.0, 0.84, 1.0])

    @jax.jit
    def compute_losses(a, b):
        return [compute_mixed_loss(a, b, ms_ssim_weight=w) for w in weights], ms_ssim(a, b).mean()

    actual, similarity = jax.device_get(compute_losses(a, b))
    expected = weights * (1 - similarity) + (1 - weights) * np.abs(a - b).mean()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_error_is_ignored_only_where_both_images_saturate():
    target = jnp.array([[[0.0, 0.0, 0.5, 0.5, 1.0, 1.0]]])
    prediction = jnp.array([[[-0.25, 0.25, -0.25, 1.25, 0.75, 1.25]]])
    assert ignore_saturated_error(prediction, target).tolist() == [
        [[0, 0.25, -0.25, 1.25, 0.75, 1]]
    ]
