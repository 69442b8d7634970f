"""Flow images of a moving point, of the documented vessel and of the measured disk."""

import dataclasses
import tracemalloc

import av
import numpy as np
import pymust
import pytest
import scipy.io

import deepformer_jax as df
from deepformer_jax._utils.drawing import ColorScale
from deepformer_jax.core.beamformers.classical import DelayAndSum
from deepformer_jax.formats.uff.writer import write_uff
from deepformer_jax.imaging.doppler import ensembles
from deepformer_jax.imaging.output.flow_colors import POWER_COLORS
from deepformer_jax.imaging.output.overlay import Overlay
from tests import support
from tests.documentation import execute_example
from tests.formats.bare_files import get_documented_sidecar
from tests.imaging.vessels import PRF_HZ, create_flow_recording
from tests.support import PLANE_WAVE, capture_error, create_point_frame, relative_error, run_command

VELOCITY_M_S, DEPTHS_M = 0.1, (9e-3, 11e-3)


@pytest.fixture(scope="module")
def recording():
    """A point that approaches the probe through 10 mm, on top of a static one 30 dB stronger."""
    depths_m = 10e-3 - VELOCITY_M_S * (np.arange(16) - 7.5) / PRF_HZ
    clutter = 30 * create_point_frame((0, 10e-3))
    noise = np.random.default_rng(0).normal(0, 1e-2, (16, *clutter.shape))
    frames = np.array([create_point_frame((0, depth_m)) for depth_m in depths_m]) + clutter + noise
    return create_flow_recording(PLANE_WAVE, frames)


def estimate_flow(recording, **options):
    return df.doppler(recording, depth_range_m=DEPTHS_M, **options)


def get_peak_velocity_m_s(flow):
    return flow.velocity_m_s.flat[flow.power.argmax()]


@pytest.mark.parametrize("options", [{}, {"clutter_filter": "svd", "clutter_order": 1}])
def test_velocity_of_point_under_clutter(recording, options):
    flow = estimate_flow(recording, **options)
    assert get_peak_velocity_m_s(flow) == pytest.approx(VELOCITY_M_S, rel=0.05)
    assert flow.z_m.flat[flow.power.argmax()] == pytest.approx(10e-3, abs=3e-4)
    assert abs(get_peak_velocity_m_s(estimate_flow(recording, clutter_filter="none"))) < 0.01


@pytest.mark.parametrize("scale", [1, 1e-25])
def test_velocity_scale_is_independent_of_the_pass_band_midpoint(recording, scale):
    """The echoes are at 5 MHz, and the midpoint of 7 MHz would lower the velocity by 29%."""
    scaled = create_flow_recording(PLANE_WAVE, scale * np.array(list(recording)))
    stream = df.DopplerStream(df.adjust(scaled, pass_band_hz=(3e6, 11e6)))
    expected_m_s = support.SPEED_M_S * PRF_HZ / (4 * support.CENTER_HZ)
    assert stream.nyquist_velocity_m_s == pytest.approx(expected_m_s, rel=0.05)


def test_blank_frames_are_left_out_unless_too_few_remain(recording, log):
    frames = np.array(list(recording))
    frames[2] = 0
    dropout = create_flow_recording(PLANE_WAVE, frames)
    assert get_peak_velocity_m_s(estimate_flow(dropout)) == pytest.approx(VELOCITY_M_S, rel=0.06)
    assert "frame 2 is blank" in log.text
    assert estimate_flow(dropout, ensemble_size=8).power.any(axis=(1, 2)).tolist() == [False, True]
    frames[9] = 0
    with pytest.raises(df.InputError, match="14 of 16 frames; an unbiased estimate needs 15"):
        estimate_flow(dropout)


@pytest.mark.parametrize(("clutter_filter", "scale"), [("polynomial", 1e-30), ("svd", 1e30)])
def test_flow_is_independent_of_the_units(recording, clutter_filter, scale):
    scaled = create_flow_recording(PLANE_WAVE, np.float32(scale * np.array(list(recording))))
    actual, expected = (
        estimate_flow(source, clutter_filter=clutter_filter) for source in (scaled, recording)
    )
    assert relative_error(actual.power / scale**2, expected.power) < 1e-3
    assert get_peak_velocity_m_s(actual) == pytest.approx(get_peak_velocity_m_s(expected), rel=1e-3)
    assert relative_error(actual.coherence, expected.coherence) < 0.01


def test_unbatched_method_gives_the_velocity_and_an_intermittent_channel_does_not(recording):
    """Channel 16 is flat in two frames, so a mask for each frame would differ from one mask."""
    frames = np.array(list(recording))
    frames[[1, 3], :, 16] = 0
    intermittent = dataclasses.replace(recording, read_frame=frames.__getitem__)
    batched = estimate_flow(intermittent)
    unbatched = estimate_flow(intermittent, method=lambda channels: df.delay_and_sum(channels))
    assert relative_error(unbatched.power, batched.power) < 1e-3
    assert get_peak_velocity_m_s(unbatched) == pytest.approx(VELOCITY_M_S, rel=0.15)


@pytest.mark.parametrize("kind", ["polynomial", "svd"])
@pytest.mark.slow
def test_overlapping_ensembles_in_blocks_on_disk_match_pure_functions(recording, kind, monkeypatch):
    monkeypatch.setattr(ensembles, "BLOCK_VALUES", 3000)
    monkeypatch.setattr("deepformer_jax.imaging.doppler.MAX_BUFFER_BYTES", 1)
    options = {"ensemble_size": 8, "ensemble_step": 3, "averaging_wavelengths": 0}
    flow = estimate_flow(recording, clutter_filter=kind, **options)
    images = df.reconstruct(recording, depth_range_m=DEPTHS_M)
    assert len(flow) == 3
    blood = getattr(df, f"filter_clutter_{kind}")(images.iq[6:14], 1)
    expected = df.estimate_doppler(blood, prf_hz=PRF_HZ, center_frequency_hz=support.CENTER_HZ)
    assert relative_error(flow.power[2], expected.power) < 1e-3
    assert np.median(np.abs(flow.velocity_m_s[2] - expected.velocity_m_s)) < 1e-4
    np.testing.assert_allclose(flow.bmode[2], images.bmode[10], atol=1e-5)


@pytest.mark.slow
def test_memory_is_independent_of_ensemble_size(recording, tmp_path, monkeypatch):
    monkeypatch.setattr(DelayAndSum, "max_batch_size", 16)
    monkeypatch.setattr(ensembles, "BLOCK_VALUES", 2**14)
    monkeypatch.setattr("deepformer_jax.imaging.doppler.MAX_BUFFER_BYTES", 1)

    def measure_peak_bytes(count):
        longer = dataclasses.replace(recording, n_frames=count, read_frame=lambda _: recording[0])
        tracemalloc.start()
        estimate_flow(longer, ensemble_size=count)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(48)
    assert measure_peak_bytes(192) < 1.3 * measure_peak_bytes(48)


def test_no_ensemble_spans_a_pause(recording):
    def plan(prf_hz=PRF_HZ, **options):
        bursts = dataclasses.replace(recording, frames_per_burst=8, prf_hz=prf_hz)
        return ensembles.plan_ensembles(bursts, ensembles.DopplerOptions(**options))

    assert plan() == (8, [0, 8])
    assert plan(ensemble_size=5, ensemble_step=2) == (5, [0, 2, 8, 10])
    assert plan(prf_hz=None, ensemble_size=16) == (16, [0])
    with pytest.raises(df.InputError, match="a burst has 8"):
        plan(ensemble_size=9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dmas"}, "phase"),
        ({"method": "slsc"}, "phase"),
        ({"method": lambda channels: abs(channels.values[0])}, "phase"),
        ({"prf_hz": -1}, "prf_hz"),
        ({"ensemble_size": 17}, "has 16 frames"),
        ({"ensemble_size": 2}, "needs an ensemble of 3"),
        ({"clutter_filter": "none", "clutter_order": 1}, "clutter_order"),
    ],
)
def test_invalid_option_is_named(recording, options, message):
    with pytest.raises(df.InputError, match=message):
        estimate_flow(recording, **options)


def test_command_writes_arrays_and_replaces_only_output(recording, tmp_path, capsys):
    write_uff(dataclasses.replace(recording, prf_hz=None), scan := tmp_path / "scan.uff")
    command = ["doppler", scan, "--depth-range", *DEPTHS_M, "--out", out := tmp_path / "a.npz"]
    assert "--prf-hz" in capture_error(capsys, *command)
    for prf_hz in (PRF_HZ, 2 * PRF_HZ):
        run_command(*command, "--prf-hz", prf_hz)
    with np.load(out) as arrays:
        assert arrays["velocity_m_s"].shape == arrays["power"].shape == (1, *arrays["x_m"].shape)
        actual_m_s = arrays["velocity_m_s"].flat[arrays["power"].argmax()]
    assert actual_m_s == pytest.approx(2 * VELOCITY_M_S, rel=0.05)
    np.savez(out, rf=recording[0])
    assert "not replaced" in capture_error(capsys, *command, "--prf-hz", PRF_HZ)
    assert "must be a file" in capture_error(capsys, *command[:-1], tmp_path / "a.uff")


@pytest.mark.parametrize("suffix", [".png", ".gif", ".mp4"])
def test_loop_shows_approach_in_red_and_retreat_in_blue(recording, tmp_path, suffix):
    flow = estimate_flow(recording)
    arrays = {key: np.repeat(getattr(flow, key), 2, 0) for key in flow.get_arrays()}
    arrays["velocity_m_s"][1] *= -1
    path = tmp_path / f"a{suffix}"
    df.save_doppler(dataclasses.replace(flow, **arrays), path, max_velocity_m_s=0.15)
    with av.open(path) as movie:
        pictures = np.array([frame.to_ndarray(format="rgb24") for frame in movie.decode()], int)
    redness = (pictures[..., 0] - pictures[..., 2])[:, :, : pictures.shape[2] * 2 // 3]
    assert [(picture > 150).any() for picture in redness] == [True, False]
    assert [(picture < -150).any() for picture in redness] == [False, True]


def test_overlay_keeps_true_proportions():
    x_m, z_m = np.arange(100) * 1e-4, np.arange(50) * 1e-4
    is_inside = np.hypot(x_m - 5e-3, z_m[:, None] - 2.5e-3) < 2e-3
    overlay = Overlay((0, 10, 5, 0), ColorScale("Power", -1, 0, POWER_COLORS))
    picture = overlay.draw(0.0 * is_inside, is_inside - 2.0, is_inside)
    rows, columns = np.nonzero((picture[:, :700] == [0x50, 0, 0]).all(axis=-1))
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), rel=0.03)


@pytest.mark.slow
def test_documented_vessel_has_its_stated_velocity(tmp_path, monkeypatch):
    """Averaging over the beam and the window lowers the parabola's peak."""
    monkeypatch.chdir(tmp_path)
    flow = execute_example("doppler")["flow"]
    is_on_axis = np.abs(flow.z_m - 10e-3 - flow.x_m * np.tan(np.pi / 6)) < 2e-4
    assert np.median(flow.velocity_m_s[0][is_on_axis]) == pytest.approx(-0.15, rel=0.1)


@pytest.mark.slow
def test_disk_rotation_matches_pymust(data, tmp_path):
    (path := tmp_path / "PWI_disk.mat").symlink_to(data / path.name)
    path.with_suffix(".yaml").write_text(get_documented_sidecar("PWI_disk.yaml"))
    flow = df.doppler(df.open_recording(path))
    is_inside = np.hypot(flow.x_m + 0.83e-3, flow.z_m - 22.56e-3) < 8e-3
    x_m, z_m = flow.x_m[is_inside], flow.z_m[is_inside]

    stored, param = scipy.io.loadmat(path, simplify_cells=True), pymust.utils.Param()
    param.update({key: stored["param"][key] for key in ("fs", "fc", "c", "pitch", "PRF")})
    param.Nelements, param.fnumber, param.TXdelay = 128, 1.5, np.zeros((1, 128))
    param.t0 = np.array([stored["param"]["t0"]])
    iq = pymust.rf2iq(stored["RF"].astype(float), param)
    beamformed = pymust.dasmtx(iq[..., 0], x_m, z_m, param) @ iq.reshape(-1, 32, order="F")
    expected_m_s = pymust.iq2doppler(beamformed[None], param)[0][0]

    actual_rad_s, expected_rad_s = (
        -np.polyfit(x_m, velocity_m_s, 1)[0]
        for velocity_m_s in (flow.velocity_m_s[0][is_inside], expected_m_s)
    )
    assert actual_rad_s == pytest.approx(expected_rad_s, rel=0.02)
    assert actual_rad_s == pytest.approx(60.6, rel=0.02)
    assert np.mean(flow.coherence[0][is_inside] > 0) > 0.99
