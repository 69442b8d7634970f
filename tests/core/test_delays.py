import dataclasses
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax import Grid, reconstruct
from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition.default_grid import GridConfig, create_default_grid
from deepformer_jax.core.delays.geometry import Waves
from deepformer_jax.core.delays.wavefronts import compute_transmit_path_m
from deepformer_jax.core.display import to_bmode, to_envelope
from tests import support
from tests.support import (
    ELEMENT_X_M,
    SPEED_M_S,
    compute_receive_times_s,
    create_acquisition,
    create_pulse_echoes,
    create_recording,
)

POINT_M = (float(ELEMENT_X_M[22]), 10e-3)
GRID = Grid.from_axes(ELEMENT_X_M, np.linspace(8e-3, 12e-3, 81))
ANGLES_RAD = np.array([-0.2, 0.0, 0.25])

WAVES = {
    "plane": (
        create_acquisition([0, 0, 0], focus_m=np.inf, angle_rad=ANGLES_RAD, first_sample_s=2e-6),
        POINT_M[0] * np.sin(ANGLES_RAD) + POINT_M[1] * np.cos(ANGLES_RAD),
    ),
    "single element": (
        create_acquisition(ELEMENT_X_M[::11], focus_m=0.0, first_sample_s=2e-6),
        compute_receive_times_s(POINT_M)[::11] * SPEED_M_S,
    ),
    "diverging": (
        create_acquisition([-2e-3, 0, 2e-3], focus_m=-5e-3, first_sample_s=2e-6),
        np.hypot(POINT_M[0] - np.array([-2e-3, 0, 2e-3]), POINT_M[1] + 5e-3) - 5e-3,
    ),
}


def point_frame(path_m):
    arrival_s = path_m[:, None] / SPEED_M_S + compute_receive_times_s(POINT_M)
    return create_pulse_echoes(arrival_s, first_sample_s=2e-6).real


@pytest.mark.parametrize("wave", WAVES)
@pytest.mark.parametrize("method", ["das", "dmas", "mv"])
def test_point_lands_on_its_pixel_at_unit_gain_and_zero_phase(wave, method):
    scan, path_m = WAVES[wave]
    image = df.form_image(point_frame(path_m), scan, method=method, grid=GRID)
    assert np.unravel_index(np.abs(image).argmax(), image.shape) == (40, 22)
    depth_m = np.hypot(*POINT_M) if wave == "diverging" else POINT_M[1]  # along a sector's line
    carrier = np.exp(2j * np.pi * 2 * depth_m / scan.wavelength_m)
    expected = carrier.conj() ** (2 if method == "dmas" else 1)
    assert abs(image[40, 22] - expected) < 0.05


def test_grid_restores_randomly_skipped_lines():
    kept = ELEMENT_X_M[[0, 1, 4, 6, 7, 12]]
    grid = create_default_grid(
        create_acquisition(kept, focus_m=8e-3), GridConfig(lines_per_transmit=2)
    )
    np.testing.assert_allclose(grid.origin_x_m, np.linspace(kept[0], kept[-1], 25))


def test_order_of_channels_and_of_firing_does_not_matter():
    rng = np.random.default_rng(0)
    scan, frame = create_acquisition(ELEMENT_X_M, focus_m=8e-3), rng.normal(size=(32, 32, 512))
    transmit_indices, wired = rng.permutation(32), rng.permuted(scan.channel_element, axis=1)
    shuffled = dataclasses.replace(
        scan, transmits=scan.transmits[transmit_indices], channel_element=wired
    )

    def image(scan, frame):
        return reconstruct(create_recording(scan, [frame]), keep_every=2).iq

    np.testing.assert_allclose(
        image(shuffled, frame[transmit_indices[:, None], wired]), image(scan, frame), atol=1e-6
    )


@pytest.mark.parametrize("interpolate", [False, True])
def test_kept_lines_are_those_of_the_full_scan(interpolate):
    scan = create_acquisition(ELEMENT_X_M, focus_m=8e-3)
    recording = create_recording(scan, [np.random.default_rng(1).normal(size=scan.shape)])
    full = reconstruct(recording).envelope[0]
    image = reconstruct(recording, keep_every=4, interpolate=interpolate).envelope[0]
    np.testing.assert_allclose(image[:, ::4], full[:, ::4], atol=1e-4)
    assert image[:, 1::4].mean() > 0.5 * full.mean()


def test_aperture_grows_with_depth_and_stops_at_the_array_edge():
    scan = create_acquisition([0.0], focus_m=np.inf)
    grid = Grid.from_axes(ELEMENT_X_M[[0, 16]], np.array([0.0, 3.1e-3, 6.1e-3, 12e-3]))
    frame = np.random.default_rng(2).normal(size=scan.shape)
    counts = df.form_image(frame, scan, grid=grid, method=lambda channels: channels.mask.sum(0))
    assert counts.T.tolist() == [[2, 6, 11, 21], [3, 11, 21, 32]]


def test_transmit_delay_is_continuous_through_the_focus_and_spherical_far_from_it():
    z_m, wave = np.linspace(0, 80e-3, 8001), Waves(*jnp.array([0, 0, 0, 8e-3, 4e-3, 0]))
    path_m = compute_transmit_path_m(wave, jnp.array(0.6e-3), jnp.asarray(z_m), SPEED_M_S / 5e6)
    extra_m = np.asarray(path_m) - z_m
    assert np.abs(np.diff(extra_m)).max() < 1e-6
    assert extra_m[-1] == pytest.approx(np.hypot(72e-3, 0.6e-3) - 72e-3, rel=0.01)
    assert extra_m[0] == pytest.approx(8e-3 - np.hypot(8e-3, 0.6e-3), rel=0.1)


def test_bmode_spans_its_dynamic_range_below_the_reference():
    envelope = 7 * 10 ** (np.array([6, 0, -25, -50, -70, -np.inf]) / 20)
    bmode = to_bmode(envelope, 7.0, 50.0)
    np.testing.assert_allclose(bmode, [1, 1, 0.5, 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(to_envelope(bmode[1:4], 7.0, 50.0), envelope[1:4], rtol=1e-5)


@pytest.mark.parametrize(
    ("scan", "config", "message"),
    [
        (
            create_acquisition([0, 3e-3], focus_m=8e-3, angle_rad=np.array([0.1, 0])),
            GridConfig(),
            "cross",
        ),
        (create_acquisition([0, 0, 1e-3], focus_m=8e-3), GridConfig(), "on one line"),
        (create_acquisition([0, 1e-3], focus_m=np.array([8e-3, np.inf])), GridConfig(), "mix"),
        (WAVES["plane"][0], GridConfig(start_m=0.05), "nothing to image"),
        (WAVES["plane"][0], GridConfig(depths=10**9), "limit"),
    ],
)
def test_invalid_geometry_raises_input_error(scan, config, message):
    with pytest.raises(InputError, match=message):
        create_default_grid(scan, config)


def test_grid_has_one_line_per_transmit_and_requested_depths():
    grid = create_default_grid(
        support.TINY.create_acquisition(), GridConfig(stop_m=9e-3, depths=10)
    )
    np.testing.assert_allclose(grid.x_m[3], support.TINY.element_x_m)
    np.testing.assert_allclose(grid.z_m[:, 5], np.arange(10) * 1e-3)


def test_accelerators_block_sizes_give_the_same_image(monkeypatch):
    scan = create_acquisition(ELEMENT_X_M, focus_m=8e-3, n_samples=200)
    recording = create_recording(scan, [np.random.default_rng(4).normal(size=scan.shape)])
    options = {"keep_every": 2, "method": "mv", "lines_per_transmit": 1}
    expected = reconstruct(recording, **options).iq
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    minimum_variance = importlib.import_module("deepformer_jax.core.beamformers.minimum_variance")
    monkeypatch.setattr(
        minimum_variance, "CPU_BLOCK_PIXELS", minimum_variance.ACCELERATOR_BLOCK_PIXELS
    )
    assert support.relative_error(reconstruct(recording, **options).iq, expected) < 1e-4
