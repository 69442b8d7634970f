import dataclasses

import jax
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
    FOCUSED_SCAN,
    PLANE_WAVE,
    SPEED_M_S,
    create_acquisition,
    create_noise_frame,
    create_recording,
)


def test_grid_restores_randomly_skipped_lines():
    kept = ELEMENT_X_M[[0, 1, 4, 6, 7, 12]]
    grid = create_default_grid(
        create_acquisition(kept, focus_m=8e-3), GridConfig(lines_per_transmit=2)
    )
    np.testing.assert_allclose(grid.origin_x_m, np.linspace(kept[0], kept[-1], 25))


def test_order_of_channels_and_of_firing_does_not_matter():
    rng = np.random.default_rng(0)
    scan, frame = FOCUSED_SCAN, create_noise_frame(FOCUSED_SCAN)
    transmit_indices, element_indices = (
        rng.permutation(32),
        rng.permuted(scan.channel_element, axis=1),
    )
    shuffled = dataclasses.replace(
        scan, transmits=scan.transmits[transmit_indices], channel_element=element_indices
    )

    def form_image(scan, frame):
        return reconstruct(create_recording(scan, [frame]), keep_every=2).iq

    np.testing.assert_allclose(
        form_image(shuffled, frame[transmit_indices[:, None], element_indices]),
        form_image(scan, frame),
        atol=1e-6,
    )


@pytest.mark.parametrize("interpolate", [False, True])
def test_kept_lines_are_those_of_the_full_scan(interpolate):
    recording = create_recording(FOCUSED_SCAN, [create_noise_frame(FOCUSED_SCAN)])
    full = reconstruct(recording).envelope[0]
    image = reconstruct(recording, keep_every=2, interpolate=interpolate).envelope[0]
    np.testing.assert_allclose(image[:, ::2], full[:, ::2], atol=1e-4)
    assert image[:, 1::2].mean() > 0.5 * full.mean()


def test_aperture_grows_with_depth_and_stops_at_the_array_edge():
    scan, frame = PLANE_WAVE, create_noise_frame(PLANE_WAVE)
    grid = Grid.from_axes(ELEMENT_X_M[[0, 16]], np.array([0.0, 3.1e-3, 6.1e-3, 12e-3]))
    counts = df.form_image(frame, scan, grid=grid, method=lambda channels: channels.mask.sum(0))
    assert counts.T.tolist() == [[2, 6, 11, 21], [3, 11, 21, 32]]


def test_transmit_delay_is_continuous_through_the_focus_and_spherical_far_from_it():
    z_m, wave = np.linspace(0, 80e-3, 8001), Waves(*np.array([0, 0, 0, 8e-3, 4e-3, 0]))
    path_m = jax.jit(compute_transmit_path_m)(wave, 0.6e-3, z_m, SPEED_M_S / 5e6)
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
        (PLANE_WAVE, GridConfig(start_m=0.05), "nothing to image"),
        (PLANE_WAVE, GridConfig(depths=10**9), "limit"),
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
