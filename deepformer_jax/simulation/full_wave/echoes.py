"""The simulator's scanners, phantoms and conditions, as a full-wave problem."""

import numpy as np
from jaxtyping import Complex

from deepformer_jax._utils.errors import InputError
from deepformer_jax.simulation import acoustics
from deepformer_jax.simulation.conditions import (
    Conditions,
    compute_effective_firing_times_s,
    draw_element_response,
)
from deepformer_jax.simulation.full_wave import body_wall, solver
from deepformer_jax.simulation.full_wave.domain import (
    POINTS_PER_WAVELENGTH,
    Domain,
    Elements,
    Medium,
)
from deepformer_jax.simulation.phantoms import ScattererMap
from deepformer_jax.simulation.scanner import Scanner

SPECKLE_DEVIATION = 0.005
"""Of the relative density at each grid point, in unit speckle. It sets the speckle's level against
the wall's echoes, which are about 30 dB stronger."""
RESAMPLING_RADIUS = 16
"""In cells. Backscatter comes from wavenumbers near the grid's limit, so the filter is sharp."""
MAX_WALL_STRENGTH = 1.5
MAX_CELL_UPDATES = 3e11
"""Grid points × time steps × runs, for one frame."""


def check_size(scanner: Scanner, conditions: Conditions) -> None:
    """Raise `InputError` if one frame needs more than `MAX_CELL_UPDATES`."""
    period_count = scanner.n_samples * scanner.center_frequency_hz / scanner.sampling_frequency_hz
    step_count = 2 * POINTS_PER_WAVELENGTH * period_count
    # Each transmit runs in the medium and in the background.
    run_count = 2 * len(scanner.create_acquisition().transmits)
    update_count = np.prod(_create_domain(scanner, conditions).shape) * step_count * run_count
    if update_count > MAX_CELL_UPDATES:
        raise InputError(
            f"a full-wave frame of {run_count // 2} transmits needs {update_count:.1e} cell "
            f"updates, above the limit of {MAX_CELL_UPDATES:.0e}; reduce the scanner's depth_m, "
            "elements, center_frequency_hz or waves"
        )


def compute_channel_spectra(
    scanner: Scanner, scatterers: ScattererMap, conditions: Conditions, seed: int
) -> Complex[np.ndarray, "frequency transmit channel"]:
    """Return each channel's response without the pulse's spectrum, at single scattering's gain."""
    check_size(scanner, conditions)
    domain = _create_domain(scanner, conditions)
    lateral, axial = domain.compute_kernels(*acoustics.create_lattice(scanner), RESAMPLING_RADIUS)
    area_per_amplitude_m = SPECKLE_DEVIATION * domain.step_m
    density = np.exp(axial.T @ scatterers @ lateral * area_per_amplitude_m / domain.step_m**2)
    medium = _add_wall(Medium(np.ones(domain.shape), density), domain, scanner, conditions, seed)

    def compute_response(frequency_hz: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([seed, 1])
        return draw_element_response(scanner, conditions, frequency_hz, rng)

    delay_s = compute_effective_firing_times_s(scanner, conditions)
    (spectra,) = solver.compute_echo_spectra(
        domain,
        [medium],
        Elements.from_probe(scanner.probe, scanner.element_fill),
        solver.Excitation(delay_s, scanner.compute_firing_weights(), compute_response),
        frequency_hz := acoustics.compute_frequencies_hz(scanner),
        scanner.n_samples / scanner.sampling_frequency_hz,
    )
    spectra *= compute_response(frequency_hz)[:, None] / area_per_amplitude_m
    return np.take_along_axis(spectra, scanner.create_acquisition().channel_element[None], axis=2)


def _create_domain(scanner: Scanner, conditions: Conditions) -> Domain:
    x_m, z_m = acoustics.create_lattice(scanner)
    return Domain(
        (x_m[0], x_m[-1]),
        (scanner.probe.element_positions_m[:, 1].min(), z_m[-1]),
        scanner.center_frequency_hz,
        scanner.sound_speed_m_s * conditions.sound_speed_ratio,
    )


def _add_wall(
    medium: Medium, domain: Domain, scanner: Scanner, conditions: Conditions, seed: int
) -> Medium:
    """Add a wall whose strength gives `wall_aberration_s`, up to `MAX_WALL_STRENGTH`."""

    def create_medium(strength: float) -> Medium:
        rng = np.random.default_rng([seed, 5])
        return body_wall.add_body_wall(
            medium, domain, scanner.probe, conditions.wall_m, rng, strength
        )

    if not conditions.wall_aberration_s:
        return medium
    delay_s = body_wall.compute_rms_delay_s(create_medium(1.0), domain, scanner.probe)
    target_s = conditions.wall_aberration_s
    return create_medium(target_s / max(delay_s, target_s / MAX_WALL_STRENGTH))
