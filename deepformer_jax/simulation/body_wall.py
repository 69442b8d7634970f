"""Statistical models of a body wall: phase screens, and diffuse reverberation."""

import dataclasses

import numpy as np
import scipy.ndimage
from jaxtyping import Complex, Float

from deepformer_jax.simulation import acoustics
from deepformer_jax.simulation.conditions import Conditions, draw_log_uniform
from deepformer_jax.simulation.scanner import Scanner

SCREEN_DEPTHS = np.array([0.17, 0.5, 0.83])
"""As fractions of the wall's thickness."""
NO_WALL_FRACTION = 0.22
MAX_ABERRATION_PERIODS = 0.28
"""RMS. Abdominal walls delay a 3.75 MHz wave by about 0.1 to 0.3 periods."""


def draw_wall_conditions(
    conditions: Conditions, scanner: Scanner, rng: np.random.Generator
) -> Conditions:
    """Redraw the aberration and the reverberation, from none to severe."""
    has_wall = rng.uniform() > NO_WALL_FRACTION
    period_s, wavelength_m = 1 / scanner.center_frequency_hz, scanner.wavelength_m
    periods = has_wall * MAX_ABERRATION_PERIODS * rng.beta(1.6, 1.6)
    has_wrong_speed = has_wall and rng.uniform() < 0.4
    # Few unfocused waves reject little reverberation, so lower it to keep the target recoverable.
    penalty_db = 0 if scanner.wave == "focused" else 8 / np.sqrt(scanner.waves)
    return dataclasses.replace(
        conditions,
        sound_speed_ratio=1 + rng.uniform(-1, 1) * (0.03 if has_wrong_speed else 0.003),
        aberration_s=has_wall * rng.uniform(0, 0.04) * period_s,
        clutter_db=rng.uniform(-45, -14) if has_wall else -np.inf,
        wall_m=rng.uniform(2, 30) * wavelength_m,
        wall_aberration_s=periods * period_s,
        wall_lobule_m=draw_log_uniform(rng, 3.0, 16.0) * wavelength_m,
        reverberation_db=rng.triangular(-30, -4, 6) - penalty_db if has_wall else -np.inf,
        gain_db=rng.uniform(-9, -3),
        noise_db=rng.triangular(-60, -50, -12),
        axial_speed_m_s=conditions.axial_speed_m_s * rng.uniform() ** 2,
    )


def draw_phase_screens(
    scanner: Scanner, conditions: Conditions, rng: np.random.Generator
) -> acoustics.PhaseScreens | None:
    """Draw screens with a power-law spectrum, whose fine scales scatter waves forward."""
    if not conditions.wall_aberration_s:
        return None
    position_m = acoustics.compute_screen_positions_m(scanner)
    wavenumber = 2 * np.pi * np.fft.rfftfreq(len(position_m), position_m[1])
    scaled = wavenumber * conditions.wall_lobule_m / 3
    # Scales wider than the probe would only displace the image.
    high_pass = 1 - np.exp(-((wavenumber * 6 * conditions.wall_lobule_m / (2 * np.pi)) ** 2))
    spectrum = high_pass * (1 + scaled**2) ** -rng.uniform(0.8, 2)
    noise = rng.normal(size=(len(SCREEN_DEPTHS), len(position_m)))
    delay_s = np.fft.irfft(np.fft.rfft(noise) * spectrum)
    delay_s *= conditions.wall_aberration_s / delay_s.sum(axis=0).std()
    return acoustics.PhaseScreens(SCREEN_DEPTHS * conditions.wall_m, delay_s)


def draw_reverberation_matrices(
    scanner: Scanner, rng: np.random.Generator
) -> Complex[np.ndarray, "frequency element element"]:
    """Draw a reciprocal diffuse field that is strongest near the element that fired."""
    count, pitch = scanner.elements, scanner.pitch_m / scanner.wavelength_m
    shape = (2, len(acoustics.compute_frequencies_hz(scanner)), count, count)
    smoothing = scipy.ndimage.gaussian_filter1d(
        np.eye(count, dtype=np.float32), draw_log_uniform(rng, 0.15, 0.9) / pitch
    )
    components = smoothing @ rng.standard_normal(shape, np.float32) @ smoothing.T
    distance = np.subtract.outer(np.arange(count), np.arange(count)) * pitch
    lateral_db = scipy.ndimage.gaussian_filter1d(rng.normal(size=count), 8 / pitch)
    lateral = 10 ** (lateral_db / lateral_db.std() * rng.uniform(0, 1.5) / 20)
    halo = np.outer(lateral, lateral) / (1 + (distance / draw_log_uniform(rng, 6.0, 60.0)) ** 2)
    components = (components + components.mT) * halo.astype(np.float32)
    return components[0] + 1j * components[1]


def draw_reverberation_envelope(
    scanner: Scanner, rng: np.random.Generator
) -> Float[np.ndarray, " sample"]:
    """Draw an amplitude that rises from the skin, then decays, and is 1 at mid-depth."""
    depth = np.linspace(0, 1, scanner.create_acquisition().n_samples)
    return np.tanh(depth / 0.15) * 10 ** (rng.uniform(-16, 3) * (depth - 0.5) / 20)
