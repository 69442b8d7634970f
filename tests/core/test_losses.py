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


def compute_value_and_gradient(a, b, exponents=None):
    def total(a, b):
        return ms_ssim(a, b, exponents=exponents).sum()

    return jax.jit(jax.value_and_grad(total))(jnp.asarray(a), jnp.asarray(b))


@pytest.mark.parametrize("index", range(len(MS_SSIM_CASES)))
def test_ms_ssim_matches_pytorch_msssim_in_value_and_gradient(index):
    shape, exponents = MS_SSIM_CASES[index]
    expected = np.load(PYTORCH_OUTPUTS)
    value, gradient = compute_value_and_gradient(*create_image_pair(shape), exponents)
    assert float(value) == pytest.approx(expected[f"ms_ssim/{index}/value"], rel=1e-5)
    gradient = gradient.ravel()[::GRADIENT_STRIDE]
    assert relative_error(gradient, expected[f"ms_ssim/{index}/gradient"]) < 1e-4


def test_one_scale_is_dm_pix_ssim():
    a, b = create_image_pair((40, 20))
    assert float(ms_ssim(jnp.asarray(a), jnp.asarray(b))[0]) == pytest.approx(
        compute_similarity(a[0], b[0])[0], abs=1e-4
    )


def test_scale_count_is_limited_by_window_size():
    assert [count_scales(side) for side in (3, 20, 21, 32, 64, 128, 160, 161)] == [
        1,
        1,
        2,
        2,
        3,
        4,
        4,
        5,
    ]
    with pytest.raises(ValueError, match="1 to 4 scales"):
        ms_ssim(*jnp.asarray(create_image_pair((512, 128))), exponents=WANG_EXPONENTS)


@pytest.mark.parametrize("shape", [(512, 128), (32, 24), (5, 7)])
def test_only_identical_images_score_one(shape):
    a, b = create_image_pair(shape)
    assert float(compute_value_and_gradient(a, a)[0]) == pytest.approx(2, abs=1e-4)
    assert 0 < compute_value_and_gradient(a, b)[0] < 1.95


@pytest.mark.parametrize("exponents", [None, WANG_EXPONENTS])
def test_flat_black_and_opposite_images_stay_finite(exponents):
    a = create_image_pair((176, 192))[0]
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
    a, b = jnp.asarray(create_image_pair((48, 32)))
    l1, structural = np.abs(a - b).mean(), 1 - ms_ssim(a, b).mean()
    for weight in (0.0, 0.84, 1.0):
        expected = weight * structural + (1 - weight) * l1
        assert float(compute_mixed_loss(a, b, ms_ssim_weight=weight)) == pytest.approx(
            float(expected), rel=1e-5
        )


def test_error_is_ignored_only_where_both_images_saturate():
    target = jnp.array([[[0.0, 0.0, 0.5, 0.5, 1.0, 1.0]]])
    prediction = jnp.array([[[-0.25, 0.25, -0.25, 1.25, 0.75, 1.25]]])
    assert ignore_saturated_error(prediction, target).tolist() == [
        [[0, 0.25, -0.25, 1.25, 0.75, 1]]
    ]
