"""An ADC's offset must not reach the image, and removing it must not touch the echoes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.signal.offset import remove_iq_offset, remove_rf_offset
from tests.support import (
    CENTER_HZ,
    SAMPLING_HZ,
    create_acquisition,
    create_point_frame,
    create_recording,
    relative_error,
)

RF = create_acquisition([0.0], focus_m=np.inf)
IQ = dataclasses.replace(RF, modulation_frequency_hz=CENTER_HZ)
ANALYTIC = create_point_frame((0.1e-3, 10e-3), analytic=True)
BASEBAND = ANALYTIC * np.exp(-2j * np.pi * CENTER_HZ * np.arange(512) / SAMPLING_HZ)


def create_noise(shape, bandwidth=1.0, seed=0):
    """Complex, of unit power, with a bandwidth in cycles a sample."""
    spectrum = np.random.default_rng(seed).normal(size=(*shape[:-1], 2048, 2)) @ [1, 1j]
    noise = np.fft.ifft(spectrum * (np.abs(np.fft.fftfreq(2048)) <= bandwidth / 2))
    return (noise / noise.std())[..., : shape[-1]].astype(np.complex64)


def remove_offset(iq):
    return np.asarray(remove_iq_offset(jnp.asarray(iq)))


@pytest.mark.parametrize("padding", [0, 100])
@pytest.mark.parametrize(
    ("scan", "frame", "offset"), [(RF, ANALYTIC.real, 2048), (IQ, BASEBAND, 300 - 2000j)]
)
def test_offset_and_zero_padding_do_not_change_the_image(scan, frame, offset, padding):
    is_recorded = np.abs(np.arange(512) - 270) < 300 - padding
    frames = [1000 * frame, (1000 * frame + offset) * is_recorded]
    expected, actual = df.reconstruct(create_recording(scan, frames)).iq
    assert np.abs(expected).max() == pytest.approx(1000, rel=0.05)
    assert np.abs(actual - expected).max() < 1  # 10 dB below black


@pytest.mark.parametrize("bandwidth", [0.03, 0.1, 1.0])
def test_echoes_without_an_offset_are_unchanged(bandwidth):
    iq = create_noise((4, 64, 800), bandwidth)
    np.testing.assert_array_equal(remove_offset(iq), iq)


def test_offset_at_the_noise_level_is_removed():
    iq = create_noise((1, 64, 800))
    assert relative_error(remove_offset(iq + 1), iq) < 2 / np.sqrt(800)


@pytest.mark.parametrize("offset", [0, 0.3, 0.6, 1, 1.5, 3])
def test_static_scene_gains_no_frame_to_frame_noise(offset):
    scene = create_noise((1, 64, 800), bandwidth=0.1) + np.complex64(offset)
    frames = scene + 0.01 * create_noise((8, 64, 800), seed=1)
    assert remove_offset(frames).var(axis=0).mean() < 1.1 * frames.var(axis=0).mean()


@pytest.mark.parametrize(("dtype", "is_x64"), [(np.float16, False), (np.float32, True)])
def test_rf_narrower_than_the_default_float_is_differentiable(dtype, is_x64):
    with jax.enable_x64(is_x64):
        gradient = jax.grad(lambda rf: remove_rf_offset(rf)[0])(jnp.arange(1, 5, dtype=dtype))
    np.testing.assert_array_equal(gradient, [0.75, -0.25, -0.25, -0.25])
