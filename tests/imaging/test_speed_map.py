"""Stating, applying, storing and estimating a sound-speed map."""

import functools

import jax
import numpy as np
import pytest
import scipy.io
import scipy.optimize

import deepformer_jax as df
from deepformer_jax.acquisition.firing import compute_element_delays_s, compute_element_weights
from tests import speckle_scans
from tests.support import (
    ELEMENT_X_M,
    FOCUSED_SCAN,
    PLANE_WAVE,
    SPEED_M_S,
    STEERED_WAVES,
    capture_error,
    create_noise_frame,
    create_point_frame,
    create_pulse_echoes,
    create_recording,
    find_peak_near,
    run_command,
)

LAYERS = df.SoundSpeedMap.from_layers([5e-3], [1400, 1650])
POINT_M = (ELEMENT_X_M[18], 8e-3)
AXIS_M = np.array([0, 1e-3])
SPEEDS_M_S = np.full((2, 2), 1500.0)


def create_refracted_frame(acquisition):
    """The echoes of a point under `LAYERS`, from the least time to each element."""

    def compute_least_time_s(x_m):
        return scipy.optimize.minimize_scalar(
            lambda u: np.hypot(u - x_m, 5e-3) / 1400 + np.hypot(POINT_M[0] - u, 3e-3) / 1650,
            bounds=(-5e-3, 5e-3),
            options={"xatol": 1e-9},
        ).fun

    times_s = np.array([*map(compute_least_time_s, ELEMENT_X_M)])
    arrivals_s = (compute_element_delays_s(acquisition) + times_s)[..., None] + times_s
    weights = compute_element_weights(acquisition)
    return np.einsum("te,tecs->tcs", weights, create_pulse_echoes(arrivals_s).real)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("acquisition", "options"),
    [
        (STEERED_WAVES, {"method": "mv"}),
        (STEERED_WAVES, {"model": "declutter"}),
        (FOCUSED_SCAN, {"model": "builtin", "keep_every": 2}),
    ],
)
def test_layers_put_a_point_at_its_true_position(acquisition, options):
    """The uniform speed puts it 0.3 mm too deep."""
    recording = create_recording(acquisition, [create_refracted_frame(acquisition)])
    images = df.reconstruct(df.adjust(recording, sound_speed_m_s=LAYERS), **options)
    peak_m = find_peak_near(images.envelope[0], images.x_m, images.z_m, POINT_M)
    np.testing.assert_allclose(peak_m, POINT_M, atol=images.grid.depth_step_m)


@pytest.mark.slow
def test_doppler_velocity_is_in_proportion_to_the_local_speed():
    frames = [create_point_frame((0, 8e-3 - 20e-6 * index)) for index in range(8)]
    uniform = create_recording(PLANE_WAVE, np.float32(frames))
    flows = [
        df.doppler(recording, prf_hz=2e3)
        for recording in (uniform, df.adjust(uniform, sound_speed_m_s=LAYERS))
    ]
    uniform_m_s, layered_m_s = (flow.velocity_m_s.flat[flow.power.argmax()] for flow in flows)
    assert layered_m_s / uniform_m_s == pytest.approx(1650 / SPEED_M_S, rel=0.02)


@pytest.mark.slow
def test_gradient_in_the_map_matches_a_finite_difference():
    frame, x_m = create_refracted_frame(PLANE_WAVE), np.linspace(-4e-3, 4e-3, 5)
    grid = df.Grid.from_axes(POINT_M[0] + AXIS_M / 10, np.linspace(7.9e-3, 8.1e-3, 8))
    direction = np.random.default_rng(0).normal(size=(5, 5))

    @jax.jit
    @jax.value_and_grad
    def compute_power(values):
        speeds = df.SoundSpeedMap(values, x_m, x_m + 4e-3)
        return (abs(df.form_image(frame, PLANE_WAVE, grid=grid, sound_speed_m_s=speeds)) ** 2).sum()

    values = np.full((5, 5), 1520.0)
    expected = (compute_power(values + direction)[0] - compute_power(values - direction)[0]) / 2
    assert np.sum(direction * np.asarray(compute_power(values)[1])) == pytest.approx(
        float(expected), rel=0.03
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((SPEEDS_M_S / 1e3, AXIS_M, AXIS_M), "1.5 m/s, outside"),
        ((SPEEDS_M_S * np.nan, AXIS_M, AXIS_M), "is nan m/s"),
        ((SPEEDS_M_S, 1e3 * AXIS_M, AXIS_M), "x_m reaches 1; expected metres"),
        ((SPEEDS_M_S, AXIS_M, -AXIS_M), "z_m has steps from -0.001"),
        ((np.full((2, 3), 1500.0), AXIS_M, np.arange(3) / 1e3), r"expected \(z, x\), which is"),
        ((SPEEDS_M_S * [1, 4], AXIS_M, AXIS_M), "span 1500 to 6000 m/s"),
    ],
)
def test_impossible_map_is_refused(arrays, message):
    recording = create_recording(PLANE_WAVE, [create_noise_frame(PLANE_WAVE)])
    with pytest.raises(df.InputError, match=message):
        df.adjust(recording, sound_speed_m_s=df.SoundSpeedMap(*arrays))


@pytest.mark.parametrize(
    ("boundaries_m", "speeds_m_s", "message"),
    [([12], [1430, 1590], "expected metres"), ([0.01], [1430], "one fewer than the speeds")],
)
def test_impossible_layers_are_refused(boundaries_m, speeds_m_s, message):
    with pytest.raises(df.InputError, match=message):
        df.SoundSpeedMap.from_layers(boundaries_m, speeds_m_s)


def test_files_from_numpy_and_matlab_hold_the_same_map(tmp_path):
    expected = df.SoundSpeedMap(np.arange(1500.0, 1506).reshape(3, 2), AXIS_M, np.arange(3) / 1e3)
    df.save_sound_speed_map(expected, tmp_path / "map.npz")
    scipy.io.savemat(tmp_path / "map.mat", dict(zip(expected._fields, expected[:3], strict=False)))
    for name in ("map.npz", "map.mat"):
        jax.tree.map(
            np.testing.assert_array_equal, df.load_sound_speed_map(tmp_path / name), expected
        )


def test_map_never_replaces_channel_data(tmp_path):
    np.savez(tmp_path / "scan.npz", rf=np.ones((4, 64)))
    with pytest.raises(df.InputError, match="may hold channel data"):
        df.save_sound_speed_map(LAYERS, tmp_path / "scan.npz")


@pytest.mark.parametrize("command", ["reconstruct", "doppler", "sound-speed"])
def test_output_never_replaces_the_map_that_the_command_reads(capsys, tmp_path, command):
    path = tmp_path / "map.npz"
    df.save_sound_speed_map(df.SoundSpeedMap(SPEEDS_M_S, AXIS_M, AXIS_M, np.ones((2, 2))), path)
    arguments = tmp_path / "scan.uff", "--sound-speed", path, "--out", path
    assert "is --sound-speed's map" in capture_error(capsys, command, *arguments)


@pytest.mark.parametrize("speed", ["fast", "missing.npz"])
def test_command_names_a_speed_that_is_neither_a_number_nor_a_map(capsys, tmp_path, speed):
    arguments = tmp_path / "scan.uff", "--out", tmp_path / "image.png", "--sound-speed", speed
    assert speed in capture_error(capsys, "reconstruct", *arguments)


@functools.cache
def record_speckle(contrast=0.0, wave_count=7):
    """Plane waves through 3 mm of tissue whose slowness varies sinusoidally along the probe."""
    acquisition = speckle_scans.create_plane_waves(*np.linspace(-18, 18, wave_count))
    x_m, z_m = speckle_scans.CELL_CENTERS_M
    offset_m, fraction = x_m - ELEMENT_X_M[:, None], np.minimum(3e-3 / z_m, 1)
    cycles = fraction * offset_m / 2.4e-3
    mean = np.sinc(cycles) * np.cos(2 * np.pi * (ELEMENT_X_M[:, None] / 2.4e-3 + cycles / 2))
    delays_s = contrast * mean * fraction * np.hypot(offset_m, z_m) / SPEED_M_S
    frame = speckle_scans.create_speckle_frames(acquisition, delays_s=delays_s)[0]
    return create_recording(acquisition, [frame.astype(np.float32)])


def correlate_with_clear_image(recording):
    options = {"method": "rdas", "grid": speckle_scans.SPECKLE_GRID}
    envelopes = (
        df.reconstruct(r, **options).envelope.ravel() for r in (recording, record_speckle())
    )
    return np.corrcoef(*envelopes)[0, 1]


@pytest.mark.slow
@pytest.mark.optimized
class TestEstimation:
    def test_map_restores_speckle_in_place_despite_faulty_channels(self):
        recording = record_speckle(0.02)
        frame = recording[0].copy()
        frame[:, 9], frame[:, 21] = (
            0,
            30 * frame.std() * create_noise_frame(recording.acquisition)[:, 0],
        )
        speeds = df.estimate_sound_speed_map(create_recording(recording.acquisition, [frame]))
        assert correlate_with_clear_image(recording) < 0.7
        assert correlate_with_clear_image(df.adjust(recording, sound_speed_m_s=speeds)) > 0.8
        assert speeds.confidence[:10].mean() > 3 * speeds.confidence[-10:].mean()

    def test_refinement_keeps_a_map_that_already_focuses(self):
        focused = df.adjust(record_speckle(0.02), sound_speed_m_s="map")
        refined = df.adjust(focused, sound_speed_m_s="map")
        assert (
            correlate_with_clear_image(refined) > correlate_with_clear_image(focused) - 0.02 > 0.78
        )

    def test_clear_speckle_and_noise_keep_the_uniform_speed(self, log):
        clear = record_speckle()
        noise, blank = create_noise_frame(clear.acquisition), 0 * clear[0]
        for frame in (clear[0], noise, blank):
            log.clear()
            recording = create_recording(clear.acquisition, [frame])
            assert df.adjust(recording, sound_speed_m_s="map").acquisition.sound_speed_map is None
            assert "keeps the uniform 1540 m/s" in log.text

    def test_one_wave_keeps_the_uniform_speed(self, log):
        speeds = df.estimate_sound_speed_map(record_speckle(0.02, wave_count=1))
        assert (speeds.sound_speed_m_s == SPEED_M_S).all()
        assert not speeds.confidence.any()
        assert "three or more transmits" in log.text

    def test_commands_write_a_map_that_gives_the_image_of_an_estimate(self, tmp_path):
        recording, scan = record_speckle(0.02), tmp_path / "scan.npy"
        np.save(scan, recording[0])
        scan.with_suffix(".yaml").write_text(
            "axes: [transmit, channel, sample]\nsampling_frequency_hz: 25e6\n"
            "center_frequency_hz: 5e6\nprobe: {elements: 32, pitch_m: 0.2e-3}\n"
            "transmits: {kind: plane-wave, angle_deg: [-18, -12, -6, 0, 6, 12, 18]}"
        )
        for name in ("map.npz", "map.npz", "map.png"):
            run_command("sound-speed", scan, "--out", tmp_path / name)
        envelopes = []
        for speed in ("map", tmp_path / "map.npz", SPEED_M_S):
            options = "--method", "rdas", "--sound-speed", speed
            run_command("reconstruct", scan, "--out", tmp_path / "image.npz", *options)
            envelopes.append(np.load(tmp_path / "image.npz")["envelope"])
        np.testing.assert_array_equal(*envelopes[:2])
        assert envelopes[0].mean() > 1.1 * envelopes[2].mean()
