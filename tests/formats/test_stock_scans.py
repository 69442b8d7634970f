"""The layouts of Verasonics' example scripts and of published zea files."""

import h5py
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import GridConfig, create_default_grid
from deepformer_jax.acquisition.rays import locate_points, trace_rays
from deepformer_jax.formats import open_parts
from tests.formats.matlab_files import save_variables
from tests.formats.point_files import write_uff
from tests.formats.sequence_files import (
    CONVEX_M,
    FLAT_M,
    ONES,
    RADIUS_M,
    WAVELENGTH_M,
    Shot,
    create_focused_shot,
    create_verasonics_variables,
    write_zea_track,
)
from tests.support import CENTER_HZ, ELEMENT_X_M, SPEED_M_S, relative_error


def create_beam_variables(beams, frames, elements_m=FLAT_M):
    """Each beam is an origin's x, a steering angle and a focal distance, all stated in `TX`."""
    shots = [
        create_focused_shot(
            [x_m + focus_m * np.sin(angle_rad), focus_m * np.cos(angle_rad)], elements_m
        )
        for x_m, angle_rad, focus_m in beams
    ]
    variables = create_verasonics_variables(shots, frames, elements_m)
    for transmit, (x_m, angle_rad, focus_m) in zip(variables["TX"], beams, strict=True):
        transmit["Origin"], transmit["Steer"] = [x_m / WAVELENGTH_M, 0, 0], [angle_rad, 0]
        transmit["focus"] = focus_m / WAVELENGTH_M
    return variables


@pytest.mark.parametrize(
    ("mode", "rate", "row_counts"),
    [
        ("NS200BW", 4, (768, 512, 256)),
        ("BS100BW", 2, (384, 256, 128)),
        ("BS67BW", 4 / 3, (256, 170, 85)),
    ],
)
def test_overwritten_focal_zones_keep_the_echoes_of_all_depths(tmp_path, mode, rate, row_counts):
    """`rate` is in rows per period. The zones' delays differ, and so do their clocks."""
    beams = [(x_m, 0, focus_m) for x_m in (-1e-3, 1e-3) for focus_m in (24e-3, 14e-3, 5e-3)]
    variables = create_beam_variables(beams, np.zeros((1, 6, 32, row_counts[0])))

    def compute_echoes(periods):
        """Return an echo in each zone, at times from when the wave leaves its origin."""
        lags = periods - np.array([[25.0], [90.0], [150.0]])
        return 1000 * np.exp(-((lags / 5) ** 2) + 2j * np.pi * lags).sum(axis=0)

    rows = np.arange(row_counts[0])
    row_periods = rows // 2 + rows % 2 / 4 if mode == "BS100BW" else rows / rate
    for index, (x_m, _, focus_m) in enumerate(beams):
        start, count = index // 3 * row_counts[0], row_counts[index % 3]
        lead_m = np.hypot(ELEMENT_X_M - x_m, focus_m).max() - focus_m
        echoes = compute_echoes(row_periods[:count] - lead_m / WAVELENGTH_M)
        variables["RcvData"][0][start : start + count, :, 0] = np.rint(echoes.real)[:, None]
        variables["Receive"][index] |= {"startSample": start + 1, "endSample": start + count}
        variables["Receive"][index] |= {"sampleMode": mode, "decimSampleRate": 5 * rate}

    recording = df.open_recording(save_variables(tmp_path / "a.mat", variables))
    acquisition = recording.acquisition
    np.testing.assert_allclose(acquisition.transmits.focus_m, np.array(beams)[:, 2])
    sample_s = np.arange(acquisition.n_samples) / acquisition.sampling_frequency_hz
    for traces, start_s in zip(recording[0], acquisition.transmits.first_sample_s, strict=True):
        expected = compute_echoes((start_s + sample_s) * CENTER_HZ)
        assert relative_error(traces[7], expected if acquisition.is_iq else expected.real) < 0.01


def test_overwritten_rows_of_another_wave_are_zero(tmp_path):
    beams = [(0, -0.1, -1.0), (0, 0.1, -1.0)]
    variables = create_beam_variables(beams, np.ones((1, 2, 32, 16)))
    variables["Receive"][1] |= {"startSample": 1, "endSample": 6}
    frame = df.open_recording(save_variables(tmp_path / "a.mat", variables))[0]
    np.testing.assert_array_equal(frame[:, 0], [np.arange(16) >= 6, np.arange(16) < 6])


@pytest.mark.parametrize("layout", ["buffers", "sequential", "interleaved"])
def test_ramped_views_of_spatial_compounding_are_three_parts(tmp_path, layout):
    """The ramp is as steep as that of the 30 MHz probes: 1.25° between lines 0.15 mm apart."""
    x_m = 0.15e-3 * (np.arange(24) - 11.5)
    ramp_rad = np.radians(1.25) * np.minimum(np.minimum(np.arange(24), np.arange(24)[::-1]), 8)
    views_rad = np.outer([0, -1, 1], ramp_rad)
    beams = np.stack(np.broadcast_arrays(x_m, views_rad, 0.3), axis=-1)
    beams = (beams.swapaxes(0, 1) if layout == "interleaved" else beams).reshape(-1, 3)
    frames = np.broadcast_to(np.degrees(beams[:, 1, None, None]) * 4, (1, 72, 32, 8))
    variables = create_beam_variables(beams, frames)
    if layout == "buffers":
        variables["Resource"]["RcvBuffer"] = [{"numFrames": 1}] * 3
        variables["RcvData"] *= 3
        for index, receive in enumerate(variables["Receive"]):
            receive["bufnum"] = 1 + index // 24
    parts = open_parts(save_variables(tmp_path / "a.mat", variables))
    for (_, recording), view_rad in zip(parts, views_rad, strict=True):
        assert len(recording) == 1
        np.testing.assert_allclose(recording[0][:, 0, 0], 4 * np.degrees(view_rad))
        grid = create_default_grid(recording.acquisition)
        np.testing.assert_allclose(grid.origin_x_m, x_m, atol=1e-9)
        np.testing.assert_allclose(grid.angle_rad, view_rad, atol=1e-9)


def test_lines_that_all_converge_have_no_default_grid(tmp_path):
    beams = [(x_m, -20 * x_m, 0.02) for x_m in ELEMENT_X_M[::4]]
    variables = create_beam_variables(beams, np.ones((1, 8, 32, 8)))
    acquisition = df.open_recording(save_variables(tmp_path / "a.mat", variables)).acquisition
    with pytest.raises(df.InputError, match="transmits cross"):
        create_default_grid(acquisition)


@pytest.mark.parametrize("depth_m", [0.06, 0.15])
def test_grid_covers_the_sector_of_phased_doppler(tmp_path, depth_m):
    """Three wide beams from a virtual apex each serve 10° of a 30° sector."""
    apex_m, angles_rad = 6.4e-3 / np.tan(np.radians(15)), np.radians([-10, 0, 10])
    beams = [(apex_m * np.tan(angle_rad), angle_rad, -0.6) for angle_rad in angles_rad]
    frames = np.ones((1, 3, 32, int(8 * depth_m / WAVELENGTH_M)))
    path = save_variables(tmp_path / "a.mat", create_beam_variables(beams, frames, 3 * FLAT_M))
    acquisition = df.open_recording(path).acquisition
    grid = create_default_grid(acquisition)
    z_m = np.linspace(0.01, 0.9 * depth_m, 5)[:, None] * [1, 1]
    x_m = (z_m + apex_m) * np.tan(np.radians([-15, 15]))
    _, lines = locate_points(grid, x_m, z_m)
    assert 0 <= lines.min() < lines.max() <= grid.shape[1] - 1
    assert np.degrees(np.ptp(grid.angle_rad)) == pytest.approx(30, abs=0.2)
    origin_x_m, *_ = trace_rays(df.Grid.from_points(x_m, z_m), acquisition, GridConfig())
    assert np.abs(origin_x_m).max() < acquisition.probe.width_m / 2
    assert create_default_grid(acquisition, GridConfig(sector_deg=0)).scan == "linear"


@pytest.mark.parametrize("focus_m", [np.inf, 0.0, 7e-3])
def test_placeholder_delays_give_a_line_for_each_angle(tmp_path, focus_m):
    angles_rad = np.linspace(-0.4, 0.4, 5)
    fields = {"polar_angles": angles_rad, "focus_distances": np.full(5, focus_m)}
    path = write_zea_track(tmp_path / "a.h5", [Shot()] * 5, np.ones((1, 5, 32, 384)), **fields)
    recording = df.open_recording(path)
    transmits = recording.acquisition.transmits
    assert len(recording) == 1
    assert transmits.are_scan_lines
    np.testing.assert_allclose(transmits.angle_rad, angles_rad, atol=1e-6)
    np.testing.assert_allclose([transmits.origin_x_m, transmits.first_sample_s], 0, atol=1e-10)
    assert ("transmit focus" in recording.inferred) == (focus_m != 7e-3)
    assert focus_m != 7e-3 or transmits.focus_m == pytest.approx(focus_m)


@pytest.mark.parametrize("scan", ["linear", "two zones", "convex", "sector"])
def test_zero_origins_give_lines_through_the_foci(tmp_path, scan):
    arc_m = np.tile(np.linspace(-2.5e-3, 2.5e-3, 6), 1 + (scan == "two zones"))
    depth_m = np.repeat([6e-3, 9e-3], 6)[: len(arc_m)]
    angle_rad = arc_m / RADIUS_M * (scan in ("convex", "sector"))
    directions = np.c_[np.sin(angle_rad), np.cos(angle_rad)]
    origins_m = {"convex": RADIUS_M * (directions - [0, 1]), "sector": 0 * directions}.get(
        scan, np.outer(arc_m, [1, 0])
    )
    foci_m = origins_m + depth_m[:, None] * directions
    elements_m = CONVEX_M if scan == "convex" else FLAT_M
    shots = [create_focused_shot(focus_m, elements_m) for focus_m in foci_m]
    fields = {"polar_angles": np.arctan2(*foci_m.T), "focus_distances": np.hypot(*foci_m.T)}
    frames = np.ones((1, len(shots), 32, 8))
    path = write_zea_track(tmp_path / "a.h5", shots, frames, elements_m, **fields)
    transmits = df.open_recording(path).acquisition.transmits
    np.testing.assert_allclose(transmits.origin_x_m, origins_m[:, 0], atol=1e-7)
    np.testing.assert_allclose(transmits.angle_rad, angle_rad, atol=1e-5)
    np.testing.assert_allclose(transmits.focus_m, depth_m, atol=1e-7)
    lead_m = np.linalg.norm(elements_m - foci_m[:, None], axis=-1).max(axis=1) - depth_m
    np.testing.assert_allclose(transmits.first_sample_s, -lead_m / SPEED_M_S, atol=1e-10)


def write_pulse(directory, source, pulse_hz):
    """Write frames that are demodulated at `CENTER_HZ`."""
    frames = np.ones((4, 1, 32, 64))
    if source == "zea":
        fields = {"center_frequency": pulse_hz, "demodulation_frequency": CENTER_HZ}
        return write_zea_track(directory / "a.h5", [Shot()], frames, **fields)
    if source == "uff":
        with h5py.File(write_uff(directory / "a.uff", iq=True, frames=4), "r+") as file:
            file["channel_data/pulse/center_frequency"][()] = pulse_hz
        return directory / "a.uff"
    shots = [Shot(), Shot(weights=-ONES)] if source == "accumulated" else [Shot()]
    variables = create_verasonics_variables(shots, np.repeat(frames, len(shots), axis=1))
    variables["TW"][0]["Parameters"][0] = pulse_hz / 1e6
    for index, receive in enumerate(variables["Receive"]):
        receive |= {"startSample": 1, "endSample": 64, "mode": index % len(shots)}
        receive["sampleMode"] = "NS200BW" if source == "accumulated" else source
    return save_variables(directory / "a.mat", variables)


@pytest.mark.parametrize(
    ("source", "pulse_hz", "echo_hz"),
    [
        *((source, 4e6, 4e6) for source in ("zea", "uff", "NS200BW", "BS100BW", "custom")),
        *((source, 2.4e6, 4.8e6) for source in ("zea", "uff", "NS200BW", "accumulated")),
    ],
)
def test_doppler_scale_follows_the_pulse_or_its_harmonic(tmp_path, source, pulse_hz, echo_hz):
    recording = df.open_recording(write_pulse(tmp_path, source, pulse_hz))
    stream = df.DopplerStream(recording, prf_hz=4000)
    assert stream.nyquist_velocity_m_s == pytest.approx(SPEED_M_S * 4000 / (4 * echo_hz))
