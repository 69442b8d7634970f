"""Flow must be painted, at its own velocity, and a static scene must not."""

import functools
import io

import av
import numpy as np
import pytest
import scipy.signal

import deepformer_jax as df
from deepformer_jax.imaging.doppler.detection import detect_flow, mask_power_image
from deepformer_jax.imaging.doppler.ensembles import EnsembleBuffer
from tests.imaging.vessels import (
    RADIUS_M,
    create_flow_recording,
    measure_distance_to_axis_m,
    simulate_vessel,
)
from tests.support import PLANE_WAVE, SAMPLING_HZ, STEERED_WAVES

FRAME_COUNT = 12
NOISE = np.random.default_rng(1).normal(size=(FRAME_COUNT, *PLANE_WAVE.shape))
NARROW_BAND = scipy.signal.butter(2, [4.7e6, 5.3e6], "band", fs=SAMPLING_HZ)


@functools.cache
def simulate_frames(source):
    """`source` is a name, or the blood's velocity in m/s. The Nyquist velocity is 0.385 m/s."""
    if source == "tissue":
        return 30 * simulate_vessel(PLANE_WAVE, FRAME_COUNT, 0)[0]
    if source == "compounded":
        tissue, blood = simulate_vessel(STEERED_WAVES, FRAME_COUNT, 0.15)
        return 30 * tissue + blood
    if source == "narrow-band":
        return scipy.signal.lfilter(*NARROW_BAND, NOISE)
    return NOISE if source == "white" else simulate_vessel(PLANE_WAVE, FRAME_COUNT, source)[1]


@functools.cache
def beamform(source):
    """DAS is linear, so tests add these images."""
    return df.reconstruct(create_flow_recording(PLANE_WAVE, simulate_frames(source)))


def detect_in_tissue(iq, clutter_filter="polynomial"):
    """Return the detected pixels, and the power."""
    buffer = EnsembleBuffer(io.BytesIO(), len(iq), iq.shape[1:])
    for frame in iq:
        buffer.append(frame + beamform("tissue").iq[0])
    ensemble = buffer.filter_clutter(clutter_filter, int(len(iq) > 3), np.ones(len(iq), bool))
    return detect_flow(ensemble, np.array([4, 1.54]), 2), ensemble.lag_zero


@pytest.mark.parametrize(("noise", "gain"), [("white", 0), ("white", 1), ("narrow-band", 1)])
@pytest.mark.parametrize(
    ("size", "clutter_filter"), [(3, "polynomial"), (12, "polynomial"), (12, "svd")]
)
def test_static_scene_has_no_flow(noise, gain, size, clutter_filter):
    assert detect_in_tissue(gain * beamform(noise).iq[:size], clutter_filter)[0].mean() < 0.01


@pytest.mark.parametrize(
    ("size", "velocity_m_s", "noise_rms"),
    [(3, 0.3, 0), (3, 0.3, 0.5), (12, 0.3, 1), (12, 0.03, 0.01)],
)
def test_weak_or_slow_flow_is_detected_in_the_vessel(size, velocity_m_s, noise_rms):
    """The blood's RMS is about 0.6, and the tissue's 30. Pictures show 15 dB of power."""
    blood = beamform(velocity_m_s)
    is_flow, power = detect_in_tissue((blood.iq + noise_rms * beamform("white").iq)[:size])
    distance_m = measure_distance_to_axis_m(blood)
    assert is_flow[distance_m < 0.75 * RADIUS_M].mean() > 0.9
    is_painted = is_flow & (power > 10**-1.5 * power.max())
    assert is_painted[distance_m > 4 * RADIUS_M].mean() < 0.05


@pytest.mark.parametrize("depth_gain_db", [0, 30])
def test_incoherent_flow_across_the_whole_width_is_in_the_power_image(depth_gain_db):
    """Blood that decorrelates between frames is white in slow time, so it has no coherence."""
    power = np.random.default_rng(0).gamma(16, size=(200, 64))
    power *= np.logspace(0, depth_gain_db / 10, 200)[:, None]
    power[-3:] = 0  # beyond the record
    power[80:110] *= 100
    is_painted = mask_power_image(power, np.zeros_like(power))
    assert is_painted[80:110].mean() > 0.99
    assert np.delete(is_painted, np.s_[80:110], axis=0).mean() < 0.003


def test_picture_has_colour_only_with_flow(tmp_path):
    def measure_colored_fraction(flow, mode):
        df.save_doppler(flow, tmp_path / "a.png", mode=mode)
        with av.open(tmp_path / "a.png") as movie:
            picture = next(movie.decode()).to_ndarray(format="rgb24")
        return np.mean(np.ptp(picture[:, :-150], axis=-1) > 30)  # without the colour bar

    frames = simulate_frames("tissue") + 0.3 * NOISE
    static, flowing = (
        df.doppler(create_flow_recording(PLANE_WAVE, (frames + blood)[:3]))
        for blood in (0, simulate_frames(0.3))
    )
    for mode in ("velocity", "power"):
        assert measure_colored_fraction(static, mode) < 0.003
        assert measure_colored_fraction(flowing, mode) > 0.03


@pytest.mark.parametrize(("offset", "noise_rms"), [(0, 0), (2048, 0.1)])
@pytest.mark.slow
def test_blank_transmit_does_not_bias_the_velocity(offset, noise_rms, log):
    frames = simulate_frames("compounded").copy()
    frames[5, 1] = offset + noise_rms * NOISE[0, 0]
    flow = df.doppler(create_flow_recording(STEERED_WAVES, frames))
    assert "frame 5 is blank" in log.text
    is_inside = measure_distance_to_axis_m(flow) < 0.75 * RADIUS_M
    assert flow.velocity_m_s[0][is_inside].mean() == pytest.approx(0.15, rel=0.1)
