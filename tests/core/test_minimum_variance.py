import dataclasses

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.beamformers import capon_kernel
from deepformer_jax.core.beamformers.minimum_variance import minimum_variance_plain
from tests.support import create_delayed_channels, relative_error, select_accelerator_branches

SETTINGS = {"subarray_fraction": 0.5, "loading": 0.01}
SHAPE = (21, 3, 16)
beamform_fast, beamform_plain = (
    jax.jit(function, static_argnames=list(SETTINGS))
    for function in (df.minimum_variance, minimum_variance_plain)
)
both = pytest.mark.parametrize("beamform", [beamform_fast, beamform_plain])


def create_noise(seed):
    return np.random.default_rng(seed).normal(size=(*SHAPE, 2)) @ [1, 1j]


@both
@pytest.mark.slow
def test_mv_matches_reference_cyst(beamform, data):
    reference = np.load(data / "cyst_reference.npz")
    image = beamform(
        create_delayed_channels(
            reference["delayed"].transpose(1, 0, 2), True, int(reference["K_samples"])
        ),
        subarray_fraction=int(reference["L"]) / 64,
        loading=float(reference["regCoef"]),
    )
    assert relative_error(image, reference["mv"].T.conj() / reference["output_scale"]) < 1e-5


@both
@pytest.mark.needs_extra
def test_mv_matches_ustb_with_growing_aperture(beamform):
    capon = pytest.importorskip("ustb.postprocess.capon_minimum_variance")
    rng = np.random.default_rng(1)
    first, last = rng.integers(0, 7, (*SHAPE[:2], 1)), rng.integers(9, 16, (*SHAPE[:2], 1))
    valid = (first <= np.arange(16)) & (np.arange(16) <= last)
    # Without Numba, which would take longer to compile this than Python does to run it.
    expected = capon._capon_kernel.py_func(create_noise(0), valid * 1.0, 2, 8.0, 0.01, False, 0.16)
    image = beamform(create_delayed_channels(create_noise(0), valid), **SETTINGS)
    assert relative_error(image, expected.conj() / valid.sum(axis=-1)) < 1e-4


def create_randomly_masked_channels():
    rng = np.random.default_rng(2)
    valid = rng.random(SHAPE) < rng.uniform(-0.1, 1.2, (*SHAPE[:2], 1))
    return create_delayed_channels(create_noise(3), valid)


@pytest.mark.parametrize("fraction", [0.1, 0.5, 1.0])
def test_fast_path_matches_definition_for_any_mask(fraction):
    channels = create_randomly_masked_channels()
    settings = {**SETTINGS, "subarray_fraction": fraction}
    expected = beamform_plain(channels, **settings)
    assert relative_error(beamform_fast(channels, **settings), expected) < 1e-4


@pytest.mark.slow
def test_narrow_apertures_at_either_end_match_definition(monkeypatch):
    """A block is a line. R has 4, 6 or 8 rows, which hold up to 9, 13 or 16 channels."""
    monkeypatch.setattr(capon_kernel, "MIN_NARROWED_SIZE", 8)
    monkeypatch.setattr(capon_kernel, "PIVOTS_PER_STAGE", 2)
    monkeypatch.setattr(f"{minimum_variance_plain.__module__}.CPU_BLOCK_PIXELS", SHAPE[0] + 2)
    first, stop = np.array([[[0], [7], [1]], [[10], [16], [15]]])
    valid = np.broadcast_to((first <= np.arange(16)) & (np.arange(16) < stop), SHAPE)
    channels = create_delayed_channels(create_noise(4), valid)
    actual = jax.jit(lambda channels: df.minimum_variance(channels, **SETTINGS))(channels)
    assert relative_error(actual, beamform_plain(channels, **SETTINGS)) < 1e-4


def test_accelerator_branch_matches_cpu_branch(monkeypatch):
    """The 63 pixels are two blocks of 25 and a remainder."""
    channels = create_randomly_masked_channels()
    expected = beamform_fast(channels, **SETTINGS)
    monkeypatch.setattr(f"{minimum_variance_plain.__module__}.MAX_PRODUCT_COUNT", 25 * 16**2)
    with select_accelerator_branches():
        actual = jax.jit(lambda channels: df.minimum_variance(channels, **SETTINGS))(channels)
    assert relative_error(actual, expected) < 1e-4


@pytest.mark.slow
def test_gradient_matches_definition_beside_blank_pixels():
    channels = create_randomly_masked_channels()

    def compute_gradient(beamform):
        def compute_loss(values):
            return beamform(dataclasses.replace(channels, values=values), **SETTINGS).real.sum()

        return jax.jit(jax.grad(compute_loss))(channels.values.at[..., 0].set(0))[..., 1:]

    assert relative_error(*map(compute_gradient, (beamform_fast, beamform_plain))) < 1e-3


@pytest.mark.slow
def test_depths_that_share_an_aperture_match_the_definition():
    rng = np.random.default_rng(7)
    values = rng.normal(size=(70, 1, 34, 2)) @ [1, 1j]
    valid = (np.arange(34) != 9) & (np.arange(34) < np.arange(20, 90)[:, None, None])
    channels = create_delayed_channels(values, valid)  # the aperture is constant from depth 14
    assert relative_error(beamform_fast(channels), beamform_plain(channels)) < 1e-4


def test_on_axis_echo_has_unit_gain_for_any_aperture():
    echo = create_noise(4)[..., :1]
    valid = np.arange(16) <= np.arange(63).reshape(21, 3, 1) % 16
    image = beamform_fast(create_delayed_channels(echo * np.ones(16), valid), **SETTINGS)
    assert relative_error(image, echo[..., 0]) < 1e-4


def test_interferer_is_rejected_better_than_by_summing():
    echoes = create_noise(5)[..., :1] * np.exp(0.55j * np.arange(16))
    image = beamform_fast(create_delayed_channels(echoes), **SETTINGS)
    assert np.abs(image).max() < 0.01 * np.abs(echoes.mean(axis=-1)).max()


@both
@pytest.mark.parametrize("gain", [0.0, 1e-25, 1e25])
def test_mv_is_scale_equivariant(beamform, gain):
    plain = np.asarray(beamform(create_delayed_channels(create_noise(6)), **SETTINGS))
    scaled = beamform(create_delayed_channels(gain * create_noise(6)), **SETTINGS)
    np.testing.assert_allclose(scaled, gain * plain, rtol=0, atol=1e-4 * gain)
