"""DAS with lines as the innermost axis, against the sum of each pixel's own delayed channels."""

import dataclasses

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.delays.plan import create_plan
from tests.support import (
    ELEMENT_X_M,
    FOCUSED_SCAN,
    PITCH_M,
    STEERED_WAVES,
    create_acquisition,
    create_noise_frame,
    relative_error,
    select_accelerator_branches,
)

DEPTH_M = np.linspace(-0.2e-3, 19e-3, 157)
"""From behind the probe to beyond the traces' ends."""
STEEP_WAVES = create_acquisition(
    [1e-3, 0, -2e-3],
    focus_m=np.inf,
    angle_rad=np.array([0.5, -0.6, 0.03]),
    first_sample_s=3e-6,
    n_samples=256,
)
WALKING_WAVES = dataclasses.replace(
    STEERED_WAVES, channel_element=np.arange(24)[::-1] + np.array([[0], [8], [3]])
)
SPARSE_WAVES = dataclasses.replace(
    STEERED_WAVES, channel_element=np.tile(np.arange(0, 32, 2), (3, 1))
)
CASES = {
    "steep": (STEEP_WAVES, ELEMENT_X_M),
    "three lines to a cell, beyond both ends": (STEERED_WAVES, np.arange(-70, 60) * PITCH_M / 3),
    "other elements for each wave": (WALKING_WAVES, ELEMENT_X_M + 0.4 * PITCH_M),
    "every other element": (SPARSE_WAVES, np.arange(-20, 40) * PITCH_M),
}


def find_repeated_lines(scan, x_m):
    return create_plan(scan, df.Recipe(), grid=df.Grid.from_axes(x_m, DEPTH_M)).repeated_lines


def form_image(case, method, frame=None):
    scan, x_m = CASES[case]
    assert find_repeated_lines(scan, x_m)
    if frame is None:
        frame = create_noise_frame(scan) * (np.arange(scan.shape[1]) != 5)[:, None]
    grid = df.Grid.from_axes(x_m, DEPTH_M)
    return df.form_image(frame, scan, method=method, grid=grid, apodization="tukey")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_rows_give_the_image_of_delayed_channels_beside_a_dead_one(case):
    assert relative_error(form_image(case, "das"), form_image(case, df.delay_and_sum)) < 1e-4


@pytest.mark.slow
def test_accelerator_gives_the_same_image():
    with select_accelerator_branches():
        actual = form_image("steep", "das")
    assert relative_error(actual, form_image("steep", df.delay_and_sum)) < 1e-4


@pytest.mark.slow
def test_gradient_in_the_samples_is_the_adjoint():
    """The image is linear in the samples, so ⟨∇f, x⟩ is f(x) for a linear f."""
    frame = create_noise_frame(STEEP_WAVES).astype(np.float32)
    weights = np.random.default_rng(1).normal(size=(len(DEPTH_M), 32))
    value, gradient = jax.jit(
        jax.value_and_grad(lambda x: (form_image("steep", "das", x).real * weights).sum())
    )(frame)
    assert float(np.vdot(gradient, frame)) == pytest.approx(float(value), rel=1e-3)


def test_row_of_points_at_different_depths_has_no_cells():
    grid = df.Grid.from_points(ELEMENT_X_M[None], np.linspace(5e-3, 9e-3, 32)[None])
    assert create_plan(STEERED_WAVES, df.Recipe(), grid=grid).repeated_lines is None


@pytest.mark.parametrize(
    ("scan", "x_m"),
    [
        (FOCUSED_SCAN, ELEMENT_X_M),
        (
            dataclasses.replace(STEERED_WAVES, probe=df.Probe(ELEMENT_X_M, radius_m=0.04)),
            ELEMENT_X_M,
        ),
        (
            dataclasses.replace(
                STEERED_WAVES, probe=df.Probe(ELEMENT_X_M + 1e-6 * (ELEMENT_X_M > 0))
            ),
            ELEMENT_X_M,
        ),
        (STEERED_WAVES, ELEMENT_X_M * 0.999),
        (STEERED_WAVES, np.arange(-30, 30) * 2 * PITCH_M),
    ],
    ids=["focused", "convex", "uneven elements", "another spacing", "coarser lines"],
)
def test_geometry_that_does_not_repeat_has_no_cells(scan, x_m):
    assert find_repeated_lines(scan, x_m) is None
