"""Convex and phased probes, and steered, diverging and plane waves, against PyMUST."""

import dataclasses

import h5py
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import GridConfig, create_default_grid
from deepformer_jax.core.delays.plan import create_plan
from deepformer_jax.imaging.output.scan_conversion import ScanConverter
from deepformer_jax.models.coverage import compare_with_nearest, summarize_scan
from tests import pymust_scans
from tests.formats.echoes import sum_echoes
from tests.pymust_scans import (
    DESIGNS,
    WAVELENGTH_M,
    simulate_scan,
    write_bare,
    write_uff,
    write_zea,
)
from tests.support import find_peak_near

pytestmark = pytest.mark.xdist_group("PyMUST's scans")


def assert_points_land(images, points_m):
    for point_m in points_m:
        actual_m = find_peak_near(
            images.envelope[0], images.x_m, images.z_m, point_m, radius_m=5e-3
        )
        assert np.linalg.norm(actual_m - point_m) < WAVELENGTH_M / 2


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("write", [write_zea, write_uff, write_bare])
def test_points_land_within_half_a_wavelength(tmp_path, name, write):
    path, apex_z_m = write(tmp_path, simulate_scan(name))
    recording = df.open_recording(path)
    grid = create_default_grid(recording.acquisition, GridConfig(lines_per_transmit=3))
    offsets_m = WAVELENGTH_M * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
    for point_m in simulate_scan(name).points_m - [0, apex_z_m]:
        # A symmetric peak is nearest to the centre only if it is within half a step of it.
        assert np.abs(sum_echoes(recording, point_m + offsets_m)).argmax() == 0
        assert np.hypot(grid.x_m - point_m[0], grid.z_m - point_m[1]).min() < WAVELENGTH_M / 2


@pytest.mark.parametrize(
    ("method", "name"),
    [("builtin", "phased"), ("declutter", "convex")],
)
@pytest.mark.slow
def test_shipped_model_locates_points_in_a_sector(tmp_path, name, method):
    recording = df.open_recording(write_zea(tmp_path, simulate_scan(name))[0])
    assert_points_land(df.reconstruct(recording, model=method), simulate_scan(name).points_m)


@pytest.mark.parametrize("name", ["phased", "convex"])
def test_uff_file_without_origins_has_the_same_lines(tmp_path, name):
    path, _ = write_uff(tmp_path, simulate_scan(name), with_origins=False)
    transmits = df.open_recording(path).acquisition.transmits
    np.testing.assert_allclose(transmits.angle_rad, DESIGNS[name].angle_rad, atol=1e-6)
    np.testing.assert_allclose(transmits.origin_x_m, DESIGNS[name].origin_x_m, atol=1e-7)
    np.testing.assert_allclose(transmits.focus_m, pymust_scans.FOCUS_M, atol=1e-7)


def test_steered_uff_lines_without_origins_are_not_taken_for_a_sector(tmp_path):
    path, _ = write_uff(tmp_path, simulate_scan("steered"), with_origins=False)
    with pytest.raises(df.InputError, match="steered or a sector"):
        df.open_recording(path)
    with h5py.File(path, "r+") as file:
        waves = file["channel_data/sequence"].values()
        for wave, delays_s in zip(waves, simulate_scan("steered").delays_s, strict=True):
            wave.require_group("apodization")["apodization_vector"] = 1.0 * ~np.isnan(delays_s)
    angle_rad = df.open_recording(path).acquisition.transmits.angle_rad
    np.testing.assert_allclose(angle_rad, 0.2, atol=0.005)


def test_convex_grid_with_face_relative_angles_and_missing_lines(tmp_path):
    path, _ = write_zea(tmp_path, simulate_scan("convex"))
    with h5py.File(path, "r+") as file:
        file["tracks/track_0/scan/polar_angles"][:] = 0
    full, transmit_indices = (
        df.open_recording(path).acquisition,
        np.delete(np.arange(17), [2, 3, 9]),
    )
    gappy = dataclasses.replace(
        full,
        transmits=full.transmits[transmit_indices],
        channel_element=full.channel_element[transmit_indices],
    )
    np.testing.assert_allclose(
        create_default_grid(gappy).angle_rad, DESIGNS["convex"].angle_rad, atol=1e-5
    )


@pytest.mark.parametrize("name", ["phased", "convex", "steered", "plane"])
def test_scan_conversion_puts_each_pixel_at_its_position(tmp_path, name):
    grid = create_default_grid(
        df.open_recording(write_zea(tmp_path, simulate_scan(name))[0]).acquisition
    )
    convert = ScanConverter(grid)
    x_m, z_m = convert(grid.x_m, np.nan), convert(grid.z_m, np.nan)
    assert np.nanmax(np.hypot(x_m - convert.x_m, z_m - convert.z_m[:, None])) < WAVELENGTH_M / 10
    assert np.diff(convert.x_m)[0] == pytest.approx(np.diff(convert.z_m)[0], rel=0.01)
    cells_m2 = grid.line_step_m * grid.depth_step_m * np.cos(grid.angle_rad.mean())
    area_m2 = np.isfinite(x_m).mean() * np.ptp(convert.x_m) * np.ptp(convert.z_m)
    assert area_m2 == pytest.approx(cells_m2.sum() * (grid.shape[1] - 1), rel=0.02)


def test_steered_scan_does_not_match_a_trained_sector(tmp_path):
    steered, convex = (
        summarize_scan(
            create_plan(
                df.open_recording(write_zea(tmp_path, simulate_scan(name))[0]).acquisition,
                df.Recipe(),
            )
        )
        for name in ("steered", "convex")
    )
    assert "scan is steered, not sector" in compare_with_nearest(steered, [convex])
