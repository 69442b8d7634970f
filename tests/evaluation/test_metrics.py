import numpy as np
import pytest
import scipy.stats

import deepformer_jax as df
from deepformer_jax.core import metrics as quality
from deepformer_jax.evaluation.scoring import compute_confidence_interval


def test_region_metrics_match_rayleigh_theory():
    rng = np.random.default_rng(0)
    inside, outside = rng.rayleigh(1, 200_000), rng.rayleigh(2, 300_000)
    assert quality.compute_speckle_snr(outside) == pytest.approx(
        np.sqrt(np.pi / (4 - np.pi)), rel=0.01
    )
    assert quality.compute_contrast_db(inside, outside) == pytest.approx(-6.02, abs=0.05)
    assert quality.compute_cnr(inside, outside) == pytest.approx(1.913 / np.sqrt(5), rel=0.01)


def compute_rayleigh_gcnr(contrast_db):
    """Rodriguez-Molares et al. (2020), for a power ratio C: |C^(−C/(C−1)) − C^(−1/(C−1))|."""
    ratio = 10 ** (contrast_db / 10)
    return abs(ratio ** (-ratio / (ratio - 1)) - ratio ** (-1 / (ratio - 1)))


@pytest.mark.parametrize("contrast_db", [-30, -16, -6, 3, 12])
@pytest.mark.parametrize(("pixel_count", "tolerance"), [(200, 0.05), (1000, 0.02), (10_000, 0.005)])
def test_gcnr_matches_rayleigh_theory(contrast_db, pixel_count, tolerance):
    samples = np.random.default_rng(0).rayleigh(1, (30, 4 * pixel_count))
    actual = [
        df.compute_gcnr(10 ** (contrast_db / 20) * row[:pixel_count], row[pixel_count:])
        for row in samples
    ]
    assert np.mean(actual) == pytest.approx(compute_rayleigh_gcnr(contrast_db), abs=tolerance)


def test_gcnr_is_invariant_to_compression_and_robust_to_a_bright_pixel():
    inside, outside = np.random.default_rng(0).rayleigh([[0.16], [1]], (2, 2000))
    expected = df.compute_gcnr(inside, outside)
    assert df.compute_gcnr(np.log(inside), np.log(outside)) == expected
    assert df.compute_gcnr(outside, inside) == expected
    outside[0] = 1e6
    assert df.compute_gcnr(inside, outside) == pytest.approx(expected, abs=2 / 2000)


@pytest.mark.parametrize(
    ("inside", "outside", "expected"),
    [
        ([1, 2, 3], range(4, 100), 1),
        ([0] * 50, [0] * 70, 0),
        ([0] * 50, [0] * 10 + [*range(1, 31)], 0.75),
        (range(30, 40), range(100), 0.9),  # the densities cross twice
    ],
)
def test_gcnr_of_tied_and_multimodal_values(inside, outside, expected):
    assert df.compute_gcnr(inside, outside) == pytest.approx(expected)


def test_gcnr_of_densities_that_cross_many_times():
    """Densities 1 ± sin(6πx) on [0, 1] overlap by 1 − 2/π."""
    x, threshold = np.random.default_rng(0).uniform(size=(2, 100_000))
    is_inside = 2 * threshold < 1 + np.sin(6 * np.pi * x)
    assert df.compute_gcnr(x[is_inside], x[~is_inside]) == pytest.approx(2 / np.pi, abs=0.02)


def test_fwhm_of_gaussian_matches_theory():
    x = np.linspace(-5, 5, 101)
    assert quality.compute_fwhm(3 * np.exp(-0.5 * (x - 0.33) ** 2), x) == pytest.approx(
        2.355, abs=0.01
    )


def test_metrics_match_zea(zea):
    from zea import metrics as oracle

    rng = np.random.default_rng(0)
    inside, outside = rng.rayleigh(1, (40, 50)), rng.rayleigh(3, (60, 50))
    for actual, expected in (
        (df.compute_contrast_db(inside, outside), oracle.contrast(inside, outside)),
        (20 * np.log10(np.sqrt(2) * df.compute_cnr(inside, outside)), oracle.cnr(inside, outside)),
        (df.compute_gcnr(inside, outside, bins=256), oracle.gcnr(inside, outside)),
        (df.compute_gcnr(inside, outside, bins=32), oracle.gcnr(inside, outside, bins=32)),
        (df.compute_speckle_snr(outside), oracle.snr(outside)),
    ):
        assert actual == pytest.approx(float(expected), rel=1e-4)
    # zea counts whole samples, so it omits up to one at each end.
    profile = np.abs(np.sinc(np.linspace(-3, 3.1, 2000)))
    assert 0 <= df.compute_fwhm(profile, np.arange(2000)) - int(oracle.fwhm(profile)) < 2


def test_gcnr_of_identical_distributions_has_the_documented_bias():
    pairs = np.random.default_rng(0).rayleigh(1, (20, 2, 1024))
    assert np.mean([df.compute_gcnr(*pair) for pair in pairs]) == pytest.approx(0.08, abs=0.02)


@pytest.mark.parametrize(("lines_per_fwhm", "tolerance"), [(2, 0.1), (4, 0.01)])
@pytest.mark.parametrize("offset_lines", [0, 0.25, 0.5])
def test_point_spread_in_a_sector_matches_theory(lines_per_fwhm, tolerance, offset_lines):
    """A Gaussian at 30°, whose axes are along and across its line."""
    axial_m, lateral_m, depth_m = 0.4e-3, 1.2e-3, 30e-3
    step_rad = lateral_m / depth_m / lines_per_fwhm
    angle_rad = np.pi / 6 + step_rad * (np.arange(-20, 21) + offset_lines)
    grid = df.Grid(0 * angle_rad, 0 * angle_rad, angle_rad, np.arange(25.03e-3, 35e-3, 0.1e-3))
    along = (grid.depth_m[:, None] - depth_m) / axial_m
    envelope = 16.0 ** -(along**2 + ((angle_rad - np.pi / 6) * depth_m / lateral_m) ** 2)
    spread = df.measure_point_spread(envelope, grid, center_m=(15e-3, 26e-3), radius_m=3e-3)
    assert spread.axial_fwhm_m == pytest.approx(axial_m, rel=0.01)
    assert spread.lateral_fwhm_m == pytest.approx(lateral_m, rel=tolerance)


def test_fwhm_of_truncated_peak_is_nan():
    assert np.isnan(df.compute_fwhm([0.1, 1.0, 0.8], [0, 1, 2]))
    assert np.isnan(df.compute_fwhm([0, 0, 0], [0, 1, 2]))


@pytest.mark.parametrize(
    ("inside", "message"),
    [([], "one or more"), ([np.nan], "finite"), ([1j], "complex"), ([-20.0], "not dB")],
)
def test_invalid_envelope_is_refused(inside, message):
    with pytest.raises(df.InputError, match=message):
        df.compute_contrast_db(inside, [1.0])


def test_confidence_interval_matches_scipy():
    means = [0.7, 0.75, 0.72, 0.81, 0.69]
    expected = scipy.stats.ttest_1samp(means, 0).confidence_interval()
    assert compute_confidence_interval(means) == pytest.approx(list(expected))
    assert compute_confidence_interval(means[:1]) is None
