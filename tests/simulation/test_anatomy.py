from dataclasses import replace
from itertools import product
from typing import get_args

import numpy as np
import pytest
from scipy import ndimage

from deepformer_jax._utils.errors import InputError
from deepformer_jax.simulation.anatomy.phantom import Anatomy, Scan, View, compute_echogenicity
from deepformer_jax.simulation.anatomy.subject import draw_subject

STEP_MM = 0.1
X_M = np.arange(-220, 221) * STEP_MM * 1e-3
Z_M = np.arange(450) * STEP_MM * 1e-3
CENTER_X, SHALLOW_Z = slice(180, 261), slice(0, 250)  # ±4 mm by 25 mm

parametrize_scans = pytest.mark.parametrize(
    "scan",
    [Scan(3, name, "left", view) for name, view in product(get_args(Anatomy), get_args(View))],
    ids=lambda scan: f"{scan.anatomy}-{scan.view}",
)


def compute_level_db(scan, sweep=0.5, *, columns=CENTER_X, rows=SHALLOW_Z):
    return 20 * np.log10(compute_echogenicity(scan, sweep, X_M[columns], Z_M[rows]))


def compute_difference_db(first, second):
    return np.abs(first - second).mean()


@parametrize_scans
def test_small_field_of_view_matches_crop(scan):
    full_map = compute_echogenicity(scan, 0.3, X_M[110:331], Z_M[:400])
    assert full_map.shape == (400, 221)
    assert full_map.dtype == np.float32
    assert full_map.min() > 0
    assert 10 < 20 * np.log10(full_map.max()) < 21
    # Starting below the first bones checks that they still cast their shadows.
    for rows in (SHALLOW_Z, slice(300, 380)):
        crop = compute_echogenicity(scan, 0.3, X_M[CENTER_X], Z_M[rows])
        np.testing.assert_allclose(crop, full_map[rows, 70:151], rtol=1e-3)


@parametrize_scans
def test_map_changes_gradually_over_sweep_and_differs_between_subjects(scan):
    first = compute_level_db(scan, 0.0)
    small_step_db, frame_step_db, full_sweep_db = (
        compute_difference_db(first, compute_level_db(scan, sweep)) for sweep in (1e-3, 1 / 18, 1.0)
    )
    assert small_step_db < 0.1
    assert small_step_db < frame_step_db < 0.5 * full_sweep_db
    assert compute_difference_db(first, compute_level_db(replace(scan, subject_seed=4), 0.0)) > 3


def test_right_side_approximately_mirrors_left():
    left, right = (
        ndimage.gaussian_filter(
            compute_level_db(Scan(0, "thyroid", side, "transverse"), columns=slice(None)), 10
        )
        for side in ("left", "right")
    )
    assert (
        0.5 < compute_difference_db(left, right[:, ::-1]) < 0.7 * compute_difference_db(left, right)
    )


@pytest.mark.parametrize("view", get_args(View))
@pytest.mark.parametrize("seed", range(3))
def test_lumen_diameter_matches_subject(seed, view):
    blood = compute_level_db(Scan(seed, "carotid", "right", view)) < -28
    diameter_mm = 2 * STEP_MM * ndimage.distance_transform_edt(blood).max()
    assert 4.5 < diameter_mm < 8.5
    assert diameter_mm == pytest.approx(2 * draw_subject(seed).carotid_radius_mm, rel=0.2)


@pytest.mark.parametrize("view", get_args(View))
def test_thyroid_level_is_0_db(view):
    center_levels_db = [
        np.median(compute_level_db(Scan(seed, "thyroid", "left", view))[130:210])
        for seed in range(5)
    ]
    assert np.median(center_levels_db) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("view", get_args(View))
@pytest.mark.parametrize("seed", range(3))
def test_humerus_has_bright_cortex_and_shadow(seed, view):
    column = compute_level_db(Scan(seed, "biceps", "left", view), columns=[240], rows=slice(None))[
        :, 0
    ]
    cortex = np.flatnonzero(column > 5)[-1]
    assert 18 < cortex * STEP_MM < 42
    assert np.median(column[cortex + 25 :]) < np.median(column[:cortex]) - 12


@pytest.mark.parametrize("seed", range(3))
def test_radius_and_ulna_cast_separate_shadows(seed):
    scan = Scan(seed, "forearm", "left", "transverse")
    deep_db = compute_level_db(scan, columns=slice(None), rows=slice(400, None)).mean(axis=0)
    assert ndimage.label(deep_db < -30)[1] == 2


@pytest.mark.parametrize("sweep", [-0.1, 1.1, float("nan")])
def test_out_of_range_sweep_is_rejected(sweep):
    with pytest.raises(InputError, match="sweep"):
        compute_echogenicity(Scan(0, "biceps", "left", "transverse"), sweep, X_M, Z_M)


def test_negative_seed_is_rejected():
    with pytest.raises(InputError, match="subject_seed"):
        Scan(-1, "biceps", "left", "transverse")
