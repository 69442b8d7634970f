"""An ADC's offset must not reach the image, and removing it must not touch the echoes."""

import dataclasses

import jax
import numpy as np
import pytest

from deepformer_jax.core.signal.demodulation import demodulate, plan_demodulation
from deepformer_jax.core.signal.offset import remove_iq_offset, remove_rf_offset
from tests.support import (
    CENTER_HZ,
    PLANE_WAVE,
    SAMPLING_HZ,
    create_point_frame,
    relative_error,
)

INDEX = np.arange(512)
IQ = dataclasses.replace(PLANE_WAVE, modulation_frequency_hz=CENTER_HZ)
ANALYTIC = create_point_frame((0.1e-3, 10e-3), analytic=True)
BASEBAND = ANALYTIC * np.exp(-2j * np.pi * CENTER_HZ * INDEX / SAMPLING_HZ)


def create_noise(shape, bandwidth=1.0, seed=0):
    """Complex, of unit power, with a bandwidth in cycles a sample."""
    spectrum = np.random.default_rng(seed).normal(size=(*shape[:-1], 2048, 2)) @ [1, 1j]
    noise = np.fft.ifft(spectrum * (np.abs(np.fft.fftfreq(2048)) <= bandwidth / 2))
    return (noise / noise.std())[..., : shape[-1]].astype(np.complex64)


def remove_offset(iq):
    return np.asarray(jax.jit(remove_iq_offset)(iq))


def compute_baseband(frame):
    return demodulate(frame, plan_demodulation(IQ if np.iscomplexobj(frame) else PLANE_WAVE))


@pytest.mark.parametrize("constant", [0, -32768, 32767, 123])
@pytest.mark.parametrize("run_lengths", [(0, 0), (50, 0), (150, 70)])
@pytest.mark.parametrize(("kind", "offset"), [("int16", 0), ("float32", 2048), ("iq", 300 - 2000j)])
def test_offset_and_constant_runs_do_not_reach_the_baseband(kind, offset, run_lengths, constant):
    """Zeros are padding, and other constants are the output of a blanked receiver."""
    if kind == "iq":
        echoes, constant = 1000 * BASEBAND + create_noise(BASEBAND.shape), constant * (1 + 1j)
    else:
        echoes = np.rint(1000 * ANALYTIC.real + create_noise(BASEBAND.shape).real).astype(kind)
    is_recorded = (run_lengths[0] <= INDEX) & (512 - run_lengths[1] > INDEX)
    actual = compute_baseband(np.where(is_recorded, echoes + offset, constant))
    expected = compute_baseband(echoes * is_recorded)
    assert np.abs(expected).max() == pytest.approx(1000, rel=0.05)
    assert np.abs(actual - expected).max() < 3.2  # black, at 50 dB below the echo


@pytest.mark.parametrize("kind", ["rf", "iq"])
@pytest.mark.parametrize("bias", [-2, 0.3, 2])
def test_clipped_ring_down_does_not_reach_later_samples(kind, bias):
    """It starts after the first sample, and reaches one limit of the ADC or both."""
    echoes = 1000 * BASEBAND + create_noise(BASEBAND.shape)
    ring_down = np.clip(1e6 * (np.sin(1.3 * INDEX) + bias), -32768, 32767) * (abs(INDEX - 30) < 25)
    if kind == "rf":
        echoes = 1000 * ANALYTIC.real + create_noise(BASEBAND.shape).real
    frame = np.where(ring_down != 0, ring_down, echoes + 100)
    errors = np.abs(compute_baseband(frame) - compute_baseband(echoes))
    assert errors[..., errors.shape[-1] // 5 :].max() < 1


@pytest.mark.parametrize("bandwidth", [0.03, 0.1, 1.0])
def test_echoes_without_an_offset_are_unchanged(bandwidth):
    iq = create_noise((8, 64, 800), bandwidth)
    np.testing.assert_array_equal(remove_offset(iq), iq)


def test_offset_at_the_noise_level_is_removed():
    iq = create_noise((8, 64, 800))
    assert relative_error(remove_offset(iq + 1), iq) < 2 / np.sqrt(800)


@pytest.mark.parametrize("offset", [0, 0.3, 0.6, 1, 1.5, 3])
def test_static_scene_gains_no_frame_to_frame_noise(offset):
    scene = create_noise((1, 64, 800), bandwidth=0.1) + np.complex64(offset)
    frames = scene + 0.01 * create_noise((8, 64, 800), seed=1)
    assert remove_offset(frames).var(axis=0).mean() < 1.1 * frames.var(axis=0).mean()


@pytest.mark.parametrize(("dtype", "is_x64"), [(np.float16, False), (np.float32, True)])
def test_rf_narrower_than_the_default_float_is_differentiable(dtype, is_x64):
    with jax.enable_x64(is_x64):
        gradient = jax.jit(jax.grad(lambda rf: remove_rf_offset(rf)[0]))(np.arange(4, dtype=dtype))
    np.testing.assert_array_equal(gradient, [0.75, -0.25, -0.25, -0.25])
