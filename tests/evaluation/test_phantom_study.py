import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.evaluation import phantom_study
from deepformer_jax.simulation import phantoms
from tests.support import TINY


def test_point_widths_match_theory_when_points_are_close():
    """The points are four wavelengths apart, and each is brighter than the one above it."""
    grid = df.Grid.from_axes(np.arange(-3e-3, 3e-3, 0.1e-3), np.arange(0, 9e-3, 0.04e-3))
    lateral_m, axial_m = np.linspace(0.3e-3, 0.6e-3, 8), 0.2e-3
    envelope = sum(
        z_m * 16.0 ** -(((grid.x_m - x_m) / width_m) ** 2 + ((grid.z_m - z_m) / axial_m) ** 2)
        for (x_m, z_m), width_m in zip(
            phantoms.compute_standard_points_m(TINY), lateral_m, strict=True
        )
    )
    expected = {"lateral_fwhm_m": lateral_m.mean(), "axial_fwhm_m": axial_m}
    assert phantom_study._measure_points(envelope, grid, TINY) == pytest.approx(expected, rel=0.01)
