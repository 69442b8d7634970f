"""Images of what only scanners' files state: lenses, element delays, polarities and zones."""

import dataclasses

import h5py
import numpy as np
import pytest
import scipy.optimize

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.acquisition.subsampling import subsample
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from tests.formats.sequence_files import (
    CONVEX_M,
    FLAT_M,
    LINES_X_M,
    ONES,
    PLANE_WAVES,
    POINT_M,
    SINGLE_ELEMENTS,
    Shot,
    create_lines,
    open_zea,
    simulate_echoes,
    write_zea_track,
)
from tests.support import ELEMENT_X_M, SPEED_M_S

pytestmark = pytest.mark.slow

CUBIC_S = 0.5e-6 * np.linspace(-1, 1, 32) ** 3


def compute_lens_times_s(point_m, thickness_m, speed_m_s):
    """Return the shortest time from each flat element through a lens, by Fermat's principle."""

    def compute_time_us(exit_mm, x_m):
        inside_m = np.hypot(exit_mm / 1e3 - x_m, thickness_m)
        outside_m = np.hypot(point_m[0] - exit_mm / 1e3, point_m[1] - thickness_m)
        return 1e6 * (inside_m / speed_m_s + outside_m / SPEED_M_S)

    minimize = scipy.optimize.minimize_scalar
    return np.array([minimize(compute_time_us, args=(x_m,)).fun for x_m in ELEMENT_X_M]) / 1e6


def form_patch(recording, center_m=POINT_M, method="das"):
    """Return the first frame's envelope within 1 mm of `center_m`, in 40 µm steps, and its grid.

    All patches have one shape and the whole receive aperture, so few programs are compiled.
    """
    offsets_m = np.linspace(-1e-3, 1e-3, 51)
    grid = df.Grid.from_points(*np.meshgrid(center_m[0] + offsets_m, center_m[1] + offsets_m))
    pipeline = create_pipeline(
        recording.acquisition, Options(method=method, recipe=df.Recipe(f_number=0.7), grid=grid)
    )
    frame = recording[0].astype(np.result_type(recording.dtype, np.float32))
    image = pipeline.beamform(pipeline.prepare_frame(frame))
    return np.abs(image), grid


def assert_point_is_located(recording, point_m=POINT_M, method="das"):
    """Assert a peak within 0.1 mm, and 10 dB above the patch's border. Return its amplitude."""
    envelope, grid = form_patch(recording, point_m, method)
    index = envelope.argmax()
    assert np.hypot(grid.x_m.flat[index] - point_m[0], grid.z_m.flat[index] - point_m[1]) < 1e-4
    assert max(envelope[[0, -1]].max(), envelope[:, [0, -1]].max()) < envelope.max() / 10**0.5
    return envelope.max()


def open_with_lens(path, shots, echoes, elements_m=FLAT_M, thickness_m=1e-9):
    """A negligible lens shares the compiled program of a real one."""
    with h5py.File(write_zea_track(path, shots, echoes[None], elements_m), "r+") as file:
        file["probe/lens_thickness"], file["probe/lens_sound_speed"] = thickness_m, 1000.0
    return df.open_recording(path)


@pytest.mark.parametrize("method", ["das", "rdas"])
def test_lens_is_corrected_for(tmp_path, method):
    echoes = simulate_echoes(PLANE_WAVES, times_s=compute_lens_times_s(POINT_M, 1e-3, 1000))
    actual = open_with_lens(tmp_path / "a.h5", PLANE_WAVES, echoes, thickness_m=1e-3)
    expected = open_with_lens(tmp_path / "b.h5", PLANE_WAVES, simulate_echoes(PLANE_WAVES))
    assert assert_point_is_located(actual, method=method) == pytest.approx(
        assert_point_is_located(expected, method=method), rel=0.06
    )


@pytest.mark.parametrize("method", ["das", "rdas"])
def test_delays_without_an_ideal_wave_locate_the_point(tmp_path, method):
    shots = [Shot(shot.delays_s + (CUBIC_S + 0.5e-6) / 4) for shot in PLANE_WAVES]
    echoes = simulate_echoes(shots, POINT_M, CONVEX_M)
    assert_point_is_located(
        open_with_lens(tmp_path / "a.h5", shots, echoes, CONVEX_M), method=method
    )


def test_delays_without_an_ideal_wave_add_up_in_phase(tmp_path):
    """The nearest ideal waves alone lose amplitude, which shows that the delays are used."""
    shots = [Shot(0.5e-6 + scale * CUBIC_S) for scale in (-1, -0.9, -0.8, 0.8, 0.9, 1)]
    point_m = np.array([1.2e-3, 3e-3])
    recording = open_with_lens(tmp_path / "a.h5", shots, simulate_echoes(shots, point_m))
    ideal = dataclasses.replace(recording.acquisition.transmits, element_delays_s=None)
    actual, approximate = (
        form_patch(dataclasses.replace(recording, acquisition=scan), point_m)[0][25, 25]
        for scan in (
            recording.acquisition,
            dataclasses.replace(recording.acquisition, transmits=ideal),
        )
    )
    assert actual > 1.12 * approximate


def test_signed_weights_add_inverted_transmits_to_the_others(tmp_path):
    recording = open_with_lens(tmp_path / "a.h5", PLANE_WAVES, simulate_echoes(PLANE_WAVES))
    signs = np.outer([1, -1] * 3, ONES)
    signed = dataclasses.replace(recording.acquisition.transmits, element_weights=signs)
    inverted = dataclasses.replace(
        recording,
        acquisition=dataclasses.replace(recording.acquisition, transmits=signed),
        read_frame=lambda _: np.float32(signs[..., None] * recording[0]),
    )
    expected = assert_point_is_located(recording)
    assert assert_point_is_located(inverted) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("method", ["das", "rdas"])
def test_monostatic_scan_has_unit_gain(tmp_path, method):
    shots = [shot._replace(receivers=np.array([i])) for i, shot in enumerate(SINGLE_ELEMENTS)]
    peak = assert_point_is_located(open_zea(tmp_path, shots), method=method)
    assert peak == pytest.approx(100, rel=0.15)


def test_each_depth_comes_from_the_nearest_focal_zone(tmp_path):
    """Each point is echoed in its own zone only."""
    points_m = np.array([[0.0, 4.5e-3], [0.2e-3, 9e-3]])
    zones = [create_lines(4e-3), create_lines(8e-3)]
    shots = [shot for line in zip(*zones, strict=True) for shot in line]
    echoes = np.stack(list(map(simulate_echoes, zones, points_m)), axis=1).reshape(12, 32, -1)
    recording = open_zea(tmp_path, shots, echoes)
    for point_m in points_m:
        assert_point_is_located(recording, point_m)
    grid = create_default_grid(recording.acquisition)
    np.testing.assert_allclose(grid.origin_x_m, LINES_X_M, atol=1e-6)
    kept = subsample(recording.acquisition, df.Subsampling(keep_every=2))[0].transmits
    np.testing.assert_allclose(kept.origin_x_m, np.repeat(LINES_X_M[::2], 2), atol=1e-6)
