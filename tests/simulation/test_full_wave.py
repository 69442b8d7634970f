"""The solver against analytic solutions. Lengths are in wavelengths at the centre frequency."""

import numpy as np
import pytest
from scipy import special

from benchmarks.wall_scenes import simulate_captures
from deepformer_jax.acquisition import Probe
from deepformer_jax.simulation.full_wave import body_wall, solver, stepping
from deepformer_jax.simulation.full_wave.domain import (
    POINTS_PER_WAVELENGTH,
    Domain,
    Elements,
    Medium,
)
from tests.support import relative_error

pytestmark = [pytest.mark.slow, pytest.mark.optimized]

# With these units, a wavelength is 1 m and a period is 1 s.
DOMAIN = Domain((-6.0, 6.0), (0.0, 12.0), 1.0, 1.0)
FREQUENCIES = np.array([0.7, 1.0, 1.3])
WAVENUMBERS = 2 * np.pi * FREQUENCIES
DURATION = 36.0
ELEMENTS = Elements(
    np.array([[-1.03, 0.41], [1.57, 0.12], [2.21, 11.3]]), np.array([0.1, -0.3, 3.0]), 0.8
)
FIRST_ELEMENT = solver.Excitation(np.zeros((1, 3)), np.eye(3)[:1])
CENTER, RADIUS = np.array([0.3, 6.1]), 2.0


def compute_element_field(element, points):
    """Return the (frequency, point) field of an element: Hankel dipoles across its face."""
    sin, cos = np.sin(ELEMENTS.normal_rad[element]), np.cos(ELEMENTS.normal_rad[element])
    along = (np.arange(64) - 31.5) / 64 * ELEMENTS.width_m
    offsets = points[:, None] - ELEMENTS.positions_m[element] - np.outer(along, [cos, -sin])
    distance, k = np.linalg.norm(offsets, axis=-1), WAVENUMBERS[:, None, None]
    return (-0.25j * k * special.hankel2(1, k * distance) * (offsets @ [sin, cos]) / distance).mean(
        -1
    )


def compute_direct_wave(transmitter, receiver):
    sin, cos = np.sin(ELEMENTS.normal_rad[receiver]), np.cos(ELEMENTS.normal_rad[receiver])
    along = (np.arange(64) - 31.5) / 64 * ELEMENTS.width_m
    face = ELEMENTS.positions_m[receiver] + np.outer(along, [cos, -sin])
    step = 1e-4 * np.array([sin, cos])
    ahead, behind = (compute_element_field(transmitter, face + s) for s in (step, -step))
    return (ahead - behind).mean(axis=1) / 2e-4


def compute_cylinder_echo(transmitter, receiver, speed, density):
    """Return the series solution for a fluid cylinder."""
    orders, k = np.arange(-40, 41), WAVENUMBERS[:, None]
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    circle = CENTER + RADIUS * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outer, inner = special.jv(orders, k * RADIUS), special.jv(orders, k * RADIUS / speed)
    slope = special.jvp(orders, k * RADIUS / speed) / (speed * density)
    reflection = (slope * outer - inner * special.jvp(orders, k * RADIUS)) / (
        inner * special.h2vp(orders, k * RADIUS) - slope * special.hankel2(orders, k * RADIUS)
    )
    # Each element's field is expanded about the centre, as a sum of Bessel functions.
    incident, received = (
        np.fft.fft(compute_element_field(element, circle))[:, sign * orders] / 256 / outer
        for element, sign in [(transmitter, 1), (receiver, -1)]
    )
    return 4j * (reflection * incident * received).sum(axis=1)


def create_cylinder(speed, density):
    """Return a band-limited cylinder, from the Fourier transform of a disc."""
    kz, kx = np.meshgrid(
        *(2 * np.pi * np.fft.fftfreq(size, DOMAIN.step_m) for size in DOMAIN.shape), indexing="ij"
    )
    k = np.hypot(kx, kz) + 1e-9
    shift = np.exp(-1j * (kx * (CENTER[0] - DOMAIN.x_m[0]) + kz * (CENTER[1] - DOMAIN.z_m[0])))
    disc = np.fft.ifft2(2 * np.pi * RADIUS * special.j1(k * RADIUS) / k * shift).real
    disc /= DOMAIN.step_m**2
    return Medium(speed**disc, density**disc)


def compute_responses(media, excitation=FIRST_ELEMENT):
    return solver.compute_responses(DOMAIN, media, ELEMENTS, excitation, FREQUENCIES, DURATION)


def test_direct_wave_matches_hankel_function():
    actual = compute_responses([DOMAIN.create_background()])[0, :, 0, 2]
    np.testing.assert_allclose(actual, compute_direct_wave(0, 2), rtol=0.01)


def test_stencil_phase_error_is_under_a_hundredth_of_a_cycle_after_130_wavelengths():
    frequencies = np.linspace(0.4, 1.4, 50)
    wavenumbers, taps = 2 * np.pi * frequencies / POINTS_PER_WAVELENGTH, stepping.fit_stencil()
    response = (2 - 2 * np.cos(np.outer(wavenumbers, 1 + np.arange(len(taps))))) @ taps
    assert np.abs(130 * frequencies * (np.sqrt(response) / wavenumbers - 1)).max() < 0.01


@pytest.mark.parametrize(("speed", "density"), [(0.96, 1.0), (1.0, 1.15), (0.96, 0.92)])
def test_fluid_cylinder_matches_series_solution(speed, density):
    background, total = compute_responses(
        [DOMAIN.create_background(), create_cylinder(speed, density)]
    )
    actual = (total - background)[:, 0]
    expected = np.stack([compute_cylinder_echo(0, i, speed, density) for i in range(3)], axis=1)
    assert relative_error(actual, expected) < 0.05
    # Backscatter is far weaker than the forward wave, so it is also compared alone.
    assert relative_error(actual[:, :2], expected[:, :2]) < 0.1


def test_response_is_reciprocal_and_linear_in_the_excitation():
    rng = np.random.default_rng(0)
    medium = Medium(*rng.uniform(0.97, 1.0, (2, *DOMAIN.shape)))
    delay_s, weight = np.array([[0.0, 0.37, 1.9]]), np.array([[1.0, -0.5, 0.8]])
    excitation = solver.Excitation(
        np.vstack([np.zeros((3, 3)), delay_s]), np.vstack([np.eye(3), weight])
    )
    response = compute_responses([medium], excitation)[0]
    matrix = response[:, :3]
    assert relative_error(matrix, matrix.swapaxes(1, 2)) < 1e-4
    drive = weight * np.exp(-1j * np.outer(WAVENUMBERS, delay_s))
    assert relative_error(response[:, 3], np.einsum("ft,fte->fe", drive, matrix)) < 1e-3


def test_point_echo_has_the_stated_time_and_amplitude_and_no_direct_wave():
    distance, amplitude, angle = 10.0, 1e-4, ELEMENTS.normal_rad[0]
    position = ELEMENTS.positions_m[:1] + distance * np.array([np.sin(angle), np.cos(angle)])
    medium = DOMAIN.create_background()
    medium.relative_density[:] += DOMAIN.sample_points(position, np.array([amplitude]))
    trace = simulate_captures(
        DOMAIN,
        [medium],
        ELEMENTS,
        lambda f: np.exp(-(((f - 1) / 0.15) ** 2)),
        8.0,
        288,
        FIRST_ELEMENT,
    )[0, 0, 0]
    assert trace.argmax() == 2 * distance * 8
    assert trace.max() == pytest.approx(amplitude / distance, rel=0.05)
    assert np.abs(trace[:80]).max() < 0.01 * trace.max()


def test_invalid_medium_and_elements_are_rejected():
    background = DOMAIN.create_background()
    with pytest.raises(ValueError, match="relative_density must be finite and positive"):
        compute_responses([background._replace(relative_density=-background.relative_density)])
    outside = ELEMENTS._replace(positions_m=ELEMENTS.positions_m - 1)
    with pytest.raises(ValueError, match="within the domain"):
        solver.compute_responses(DOMAIN, [background], outside, FIRST_ELEMENT, FREQUENCIES, 1.0)


@pytest.mark.parametrize("radius_m", [np.inf, 30e-3])
def test_body_wall_aberrates_without_a_mean_delay(radius_m):
    probe = Probe.from_pitch(64, 0.3e-3, radius_m)
    domain = Domain((-12e-3, 12e-3), (-2e-3, 8e-3), 5e6, 1540.0)
    wall = body_wall.add_body_wall(
        domain.create_background(), domain, probe, 6e-3, np.random.default_rng(0)
    )
    arc_m, depth_m = body_wall.compute_probe_coordinates_m(domain, probe)
    excess_slowness = 1 / wall.relative_speed - 1
    assert not excess_slowness[(depth_m < 0) | (depth_m > 6.2e-3)].any()
    assert abs(excess_slowness[np.abs(arc_m) < probe.width_m / 2].mean()) < 1e-9
    assert np.ptp(excess_slowness) == pytest.approx(1540 / 1478 - 1540 / 1613, rel=0.01)
    delay_periods = excess_slowness.sum(axis=0) / POINTS_PER_WAVELENGTH
    assert 0.1 < delay_periods.std() < 0.25
