import numpy as np
import pytest
import scipy.signal
import scipy.stats

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.simulation import acoustics, phantoms, receiver
from deepformer_jax.simulation.conditions import Conditions, draw_element_response
from deepformer_jax.simulation.scan import simulate, simulate_echoes
from tests.support import TINY, find_peak_near

LATTICE = acoustics.create_lattice(TINY)
GRID = create_default_grid(TINY.create_acquisition())
X_M, Z_M = GRID.x_m, GRID.z_m
LINE, CENTER_CHANNEL = 12, 8
POINT_M = (float(TINY.element_x_m[LINE]), TINY.focus_m)
SAMPLING_HZ = TINY.sampling_frequency_hz
FOCAL_SAMPLES, DEEP_SAMPLES = slice(195, 275), slice(275, 335)  # 5 to 7 mm, and 7 to 8.6 mm


def simulate_point_echoes(focus_m=TINY.focus_m, **conditions):
    """Return the echoes of a point at the focus of `LINE`."""
    scanner = TINY.model_copy(update={"focus_m": focus_m})
    scatterers = phantoms.create_point_phantom([(POINT_M[0], focus_m)])(LATTICE, 0.0)
    return np.asarray(simulate_echoes(scanner, scatterers, Conditions(**conditions), 0))


def create_uniform_speckle(lattice, sweep):
    return phantoms.generate_speckle(lattice, sweep, 0)


def compute_das_envelope(frame):
    return np.abs(df.form_image(frame, TINY.create_acquisition()))


def estimate_lag_s(delayed, reference):
    """Return the delay from the phase of the cross-spectrum at the centre frequency."""
    wave = np.exp(
        -2j * np.pi * TINY.center_frequency_hz * np.arange(delayed.shape[-1]) / SAMPLING_HZ
    )
    return -np.angle((delayed @ wave) / (reference @ wave)) / (2 * np.pi * TINY.center_frequency_hz)


def compute_rms_ratio_db(signal, reference):
    return 20 * np.log10(np.std(signal) / np.std(reference))


@pytest.fixture(scope="module")
def ideal_rf():
    return simulate_point_echoes()


@pytest.fixture(scope="module")
def speckle():
    return simulate(TINY, create_uniform_speckle)[0]


@pytest.mark.slow
def test_point_targets_are_imaged_at_true_positions():
    positions_m = phantoms.compute_standard_points_m(TINY)
    image = compute_das_envelope(simulate(TINY, phantoms.create_point_phantom(positions_m))[0])
    for position_m in positions_m:
        peak_m = find_peak_near(image, X_M, Z_M, position_m, radius_m=0.6e-3)
        assert np.linalg.norm(peak_m - position_m) < 60e-6


def test_pulse_matches_center_frequency_and_bandwidth(ideal_rf):
    spectrum = np.abs(np.fft.rfft(ideal_rf[LINE, CENTER_CHANNEL], 8192))
    band_hz = np.fft.rfftfreq(8192, 1 / SAMPLING_HZ)[spectrum > spectrum.max() / 2]
    assert band_hz.mean() == pytest.approx(7e6, rel=0.03)
    assert np.ptp(band_hz) / 7e6 == pytest.approx(TINY.bandwidth, rel=0.05)


def test_speckle_is_rayleigh_distributed():
    sweep = simulate(TINY, create_uniform_speckle, n_frames=4)
    images = np.hstack([compute_das_envelope(sweep[index])[:, 4:-4] for index in range(4)])
    band = images[(Z_M[:, 0] > 3e-3) & (Z_M[:, 0] < 8.6e-3)]
    trend = np.polyval(np.polyfit(np.arange(len(band)), band.mean(axis=1), 4), np.arange(len(band)))
    independent = (band / trend[:, None])[::7, ::2].ravel()
    assert independent.mean() / independent.std() == pytest.approx(1.91, abs=0.12)
    scale = np.sqrt(np.mean(independent**2) / 2)
    assert scipy.stats.kstest(independent, scipy.stats.rayleigh(scale=scale).cdf).pvalue > 0.05


@pytest.mark.slow
def test_mv_preserves_edge_and_near_field_levels(speckle):
    """The reference is DAS, since one-sided beams dim the outer lines by 2 dB for any method."""
    mv, das_envelope = (
        np.abs(df.form_image(speckle, TINY.create_acquisition(), method="mv")),
        compute_das_envelope(speckle),
    )
    regions = [np.s_[:, 6:18], np.s_[:, :3], np.s_[:, -3:], (Z_M > 0.5e-3) & (Z_M < 4e-3)]
    middle, *others = (
        20 * np.log10(mv[region].mean() / das_envelope[region].mean()) for region in regions
    )
    assert min(others) > middle - 1


def test_speckle_rms_and_adc_saturation_match_specification(speckle):
    assert speckle.dtype == np.int16
    assert speckle[8:16, CENTER_CHANNEL, FOCAL_SAMPLES].std() == pytest.approx(
        receiver.SPECKLE_RMS, rel=0.15
    )
    saturated = simulate(TINY, create_uniform_speckle, conditions=Conditions(gain_db=40.0))[0]
    assert (saturated.min(), saturated.max()) == (-2048, 2047)


def test_attenuation_grows_with_frequency_and_path(ideal_rf):
    lossy = simulate_point_echoes(attenuation_db_cm_mhz=1.25)
    spectra = np.abs(
        np.fft.rfft([lossy[LINE, CENTER_CHANNEL], ideal_rf[LINE, CENTER_CHANNEL]], 1200)
    )
    megahertz = np.array([5, 7, 9])
    loss_db = 20 * np.log10(spectra[1] / spectra[0])[megahertz * 40]
    np.testing.assert_allclose(loss_db, 1.25 * megahertz * 1.2, atol=0.3)


def test_depth_gain_compensates_assumed_attenuation(speckle):
    def simulate_deep_rf(compensation):
        conditions = Conditions(attenuation_db_cm_mhz=1.35, compensation_db_cm_mhz=compensation)
        return simulate(TINY, create_uniform_speckle, conditions=conditions)[0][..., DEEP_SAMPLES]

    assert compute_rms_ratio_db(
        simulate_deep_rf(1.35), speckle[..., DEEP_SAMPLES]
    ) == pytest.approx(0, abs=2)
    assert compute_rms_ratio_db(simulate_deep_rf(0.0), speckle[..., DEEP_SAMPLES]) < -11


def test_higher_sound_speed_reduces_apparent_depth():
    peak_m = find_peak_near(
        compute_das_envelope(simulate_point_echoes(sound_speed_ratio=1.05)), X_M, Z_M, POINT_M
    )
    assert peak_m[1] == pytest.approx(POINT_M[1] / 1.05, abs=50e-6)


def test_aberration_is_smooth_and_reduces_peak(ideal_rf):
    aberrated = simulate_point_echoes(aberration_s=15e-9)
    line_lags_s = [estimate_lag_s(aberrated[line], ideal_rf[line]) for line in (LINE - 1, LINE + 1)]
    assert np.corrcoef(line_lags_s[0][1:], line_lags_s[0][:-1])[0, 1] > 0.9
    # The screen is fixed to the elements, and the aperture has shifted by two elements.
    assert np.corrcoef(line_lags_s[0][2:], line_lags_s[1][:-2])[0, 1] > 0.99
    assert compute_das_envelope(aberrated).max() < 0.98 * compute_das_envelope(ideal_rf).max()


def test_phase_screen_rms_matches_setting():
    response = draw_element_response(
        TINY, Conditions(aberration_s=15e-9), np.array([1e6]), np.random.default_rng(0)
    )
    assert np.angle(response).std() / (2 * np.pi * 1e6) == pytest.approx(15e-9, rel=1e-4)


def test_clutter_is_delayed_incoherent_and_at_set_level():
    focus_m = 3e-3  # so that the record includes the reverberation
    ideal_rf = simulate_point_echoes(focus_m)
    clutter = simulate_point_echoes(focus_m, clutter_db=-15.0) - ideal_rf
    # The transmitting elements reverberate too, and add incoherently at the focus.
    expected_db = -15 + 10 * np.log10(1 + 1 / TINY.transmit_elements)
    assert compute_rms_ratio_db(clutter[LINE], ideal_rf[LINE]) == pytest.approx(expected_db, abs=1)
    lag = [np.abs(scipy.signal.hilbert(rf[LINE])).argmax(axis=-1) for rf in (clutter, ideal_rf)]
    assert ((lag[0] - lag[1]) / SAMPLING_HZ > 0.4e-6).all()
    focused_db = 20 * np.log10(
        compute_das_envelope(clutter).max() / compute_das_envelope(ideal_rf).max()
    )
    assert focused_db < -25


def test_noise_is_white_and_at_set_level(speckle):
    noise = (
        simulate(TINY, create_uniform_speckle, conditions=Conditions(noise_db=-20.0))[0] - speckle
    )
    focal = noise[..., FOCAL_SAMPLES].astype(float)
    assert 20 * np.log10(focal.std() / receiver.SPECKLE_RMS) == pytest.approx(-20, abs=0.5)
    for axis in range(3):
        assert abs(np.mean(focal * np.roll(focal, 1, axis))) < 0.02 * focal.var()


def test_motion_delay_is_linear_in_transmit_index(ideal_rf):
    moving = simulate_point_echoes(axial_speed_m_s=0.05)
    lags_s = estimate_lag_s(moving, ideal_rf)[LINE - 2 : LINE + 3, CENTER_CHANNEL]
    expected_s = 2 * 0.05 * (TINY.n_samples / SAMPLING_HZ) / TINY.sound_speed_m_s
    np.testing.assert_allclose(np.diff(lags_s), expected_s, rtol=0.02)


def test_frames_decorrelate_over_sweep():
    sweep = simulate(TINY, create_uniform_speckle, n_frames=19)
    first, second, last = (sweep[index].ravel() for index in (0, 1, 18))
    assert 0.7 < np.corrcoef(first, second)[0, 1] < 0.99
    assert abs(np.corrcoef(first, last)[0, 1]) < 0.05


def test_image_phantom_preserves_orientation_and_contrast():
    brightness = np.full((40, 40), 0.4)
    brightness[20:, 20:] = 0.7
    image = compute_das_envelope(
        simulate(TINY, phantoms.create_image_phantom(TINY, brightness, 0))[0]
    )
    depth_mask = (Z_M > 5.2e-3) & (Z_M < 8.5e-3)
    assert compute_rms_ratio_db(
        image[depth_mask & (X_M > 1e-3)], image[depth_mask & (X_M < -1e-3)]
    ) == pytest.approx(15, abs=2)
