"""Each beamformer's float32 gradient. `tests/imaging/test_form_image.py` covers the delays'."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.beamformers.coherence import weight_by_coherence_factor
from deepformer_jax.core.beamformers.minimum_variance import minimum_variance_plain
from tests.support import create_delayed_channels

BEAMFORMERS = {
    "das": df.delay_and_sum,
    "dmas": df.delay_multiply_and_sum,
    "mv": df.minimum_variance,
    "cf": weight_by_coherence_factor,
    "slsc": df.short_lag_spatial_coherence,
}
ECHOES, DIRECTION = np.random.default_rng(0).normal(size=(2, 24, 2, 8, 2)) @ [1, 1j]
MASK = (np.arange(8) != 3) & (np.arange(8) < np.arange(24)[:, None, None])
"""(depth, line, channel): an aperture that grows from no channel, with a dead one."""


def compute_loss(beamformer, values, channels):
    image = beamformer(dataclasses.replace(channels, values=values))
    phasors = np.exp(1j * np.arange(image.size)).reshape(image.shape)
    return (image * phasors).real.sum() + jnp.abs(image).sum() + df.to_bmode(image, 1.0).sum()


@functools.cache
def compile_loss(name, transform=lambda function: function):
    function = {**BEAMFORMERS, "plain mv": minimum_variance_plain}[name]
    compiled = jax.jit(transform(functools.partial(compute_loss, function)))

    def evaluate(echoes):
        channels = create_delayed_channels(echoes, MASK)
        return np.asarray(compiled(channels.values, channels))

    return evaluate


@pytest.mark.parametrize("name", BEAMFORMERS)
@pytest.mark.slow
def test_gradient_matches_float64_finite_differences(name):
    gradient = np.moveaxis(compile_loss(name, jax.grad)(ECHOES), 0, -1)
    with jax.enable_x64():
        evaluate = compile_loss("plain mv" if name == "mv" else name)
        high, low = (evaluate(ECHOES + step * DIRECTION) for step in (1e-6, -1e-6))
    assert np.sum(gradient * DIRECTION).real == pytest.approx((high - low) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("name", BEAMFORMERS)
@pytest.mark.parametrize("gain", [0, 1e-20, 1, 1e4])
def test_gradient_is_finite_on_masked_channels_and_black_pixels(name, gain):
    pulse = np.exp(-((np.arange(24) - 8.0) ** 2))[:, None, None]  # it underflows to zero
    assert np.isfinite(compile_loss(name, jax.grad)(gain * pulse * ECHOES * MASK)).all()


def test_mv_supports_vmap_of_jvp():
    """A custom reverse-mode rule or a callback would fail while it is traced."""
    channels = create_delayed_channels(ECHOES, MASK)
    compute_mv_loss = functools.partial(compute_loss, df.minimum_variance, channels=channels)
    differentiate = jax.vmap(lambda values: jax.jvp(compute_mv_loss, (values,), (values,))[1])
    assert jax.eval_shape(differentiate, np.zeros((3, 8, 24, 2), np.complex64)).shape == (3,)
