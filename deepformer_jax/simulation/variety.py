"""Randomised scanners, conditions and targets, for training a probe-independent network."""

import dataclasses
from typing import Any

import numpy as np

from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.acoustics import Lattice
from deepformer_jax.simulation.conditions import Conditions, draw_log_uniform
from deepformer_jax.simulation.scanner import Scanner

ELEMENT_COUNT = 64
DEPTHS_IN_WAVELENGTHS = (76, 96, 124)
"""Few distinct depths limit recompilation. The last applies only to large pitches."""
POINT_COUNT = 12
WIDE_DEPTHS_IN_WAVELENGTHS = (84, 122)
WIDE_PITCHES = (0.5, 0.62, 0.62, 0.75, 0.75, 0.9, 1.05, 1.3, 2.0)
"""In wavelengths. Few distinct values limit recompilation."""
ANATOMY_FRACTION = 0.12
"""Of the subjects of a wide cohort. The others are abstract scenes."""


def draw_scanner(rng: np.random.Generator) -> Scanner:
    """Draw a scanner with its geometry in wavelengths. Frequency only scales the anatomy."""
    frequency_hz = 1e5 * rng.integers(35, 100)
    wavelength_m = Scanner().sound_speed_m_s / frequency_hz
    pitch = draw_log_uniform(rng, 0.5, 2.1)
    depth = rng.choice(DEPTHS_IN_WAVELENGTHS[: 1 + (pitch > 0.7) + (pitch > 1.0)][-2:])
    focus = depth * rng.uniform(0.3, 0.85)
    aperture = focus / draw_log_uniform(rng, 1.0, 4.5)
    focused = {"channels": rng.choice([32, 48, 64]), "line_step": rng.choice([0.5, 0.8, 1, 1, 1])}
    plane = {"wave": "plane-wave", "waves": rng.choice([1, 1, 7])}
    single = {"wave": "single-element", "waves": 16}
    kinds: list[dict[str, Any]] = [focused, plane, single]
    return Scanner(
        elements=ELEMENT_COUNT,
        pitch_m=pitch * wavelength_m,
        center_frequency_hz=frequency_hz,
        sampling_frequency_hz=4 * frequency_hz,
        bandwidth=rng.uniform(0.45, 0.8),
        depth_m=depth * wavelength_m,
        focus_m=focus * wavelength_m,
        transmit_elements=int(np.clip(aperture / pitch // 2 * 2 + 1, 7, ELEMENT_COUNT - 1)),
        **kinds[rng.choice(3, p=[0.84, 0.11, 0.05])],
    )


def draw_any_scanner(rng: np.random.Generator) -> Scanner:
    """Draw a linear, convex or phased probe, and any kind of wave."""
    frequency_hz = 1e5 * rng.integers(25, 80)
    wavelength_m = Scanner().sound_speed_m_s / frequency_hz
    depth = WIDE_DEPTHS_IN_WAVELENGTHS[0]
    pitch, radius, focus = rng.choice(WIDE_PITCHES), None, depth * rng.uniform(0.3, 0.8)
    wave = rng.choice(
        ["focused", "convex", "sector", "plane-wave", "diverging", "single-element"],
        p=[0.39, 0.06, 0.11, 0.28, 0.08, 0.08],
    )
    sequence: dict[str, Any] = {"wave": wave, "channels": ELEMENT_COUNT}
    if wave == "focused":
        sequence["line_step"] = rng.choice([0.5, 1, 1] if pitch > 0.7 else [0.7, 1, 1])
        sequence["channels"] = rng.choice([40, 64, 64, 64, 64]) if pitch < 1.2 else 64
    elif wave == "convex":
        pitch, radius, sequence["wave"] = 0.9, 90 * wavelength_m, "focused"
    elif wave == "sector":
        pitch = 0.5
        sequence |= {"waves": 64, "max_angle_deg": rng.choice([32, 40])}
    elif wave == "plane-wave":
        count = rng.choice([1, 1, 3, 3, 3, 6, 12, 36])
        sequence |= {"waves": count, "max_angle_deg": min(rng.uniform(2, 7) * count**0.8, 18)}
    elif wave == "diverging":
        pitch, focus = 0.5, 36
        sequence |= {"waves": rng.choice([1, 3, 6]), "max_angle_deg": 10}
    else:
        sequence["waves"] = rng.choice([12, 64, 64])
    aperture = focus / draw_log_uniform(rng, 1.0, 4.0)
    if pitch > 1:  # a deep image from a small pitch is slow to simulate
        depth = int(rng.spawn(1)[0].choice(WIDE_DEPTHS_IN_WAVELENGTHS))
    return Scanner(
        elements=ELEMENT_COUNT,
        pitch_m=pitch * wavelength_m,
        radius_m=radius,
        center_frequency_hz=frequency_hz,
        sampling_frequency_hz=4 * frequency_hz,
        bandwidth=rng.choice([0.45, 0.6, 0.75]),
        depth_m=(depth - 1e-3) * wavelength_m,
        focus_m=focus * wavelength_m,
        transmit_elements=int(np.clip(aperture / pitch // 2 * 2 + 1, 9, ELEMENT_COUNT - 1)),
        edge_aperture="truncated",
        **sequence,
    )


def widen_conditions(
    conditions: Conditions, scanner: Scanner, rng: np.random.Generator
) -> Conditions:
    """Redraw the degradations over a wider range, from near-ideal to severe."""
    severity = rng.uniform()
    return dataclasses.replace(
        conditions,
        sound_speed_ratio=1 + severity * rng.uniform(-0.03, 0.03),
        aberration_s=severity * rng.uniform(0.05, 0.2) / scanner.center_frequency_hz,
        clutter_db=-12 - 30 * (1 - severity) ** 2 * rng.uniform(0.5, 1.5),
        noise_db=rng.uniform(-55, -20),
    )


def add_targets(phantom: phantoms.Phantom, scanner: Scanner, seed: int) -> phantoms.Phantom:
    """Add an anechoic cyst and point targets, a quarter of which lie inside the cyst."""
    rng = np.random.default_rng(seed)
    half_width_m = scanner.element_x_m[-1]
    positions_m = rng.uniform([-half_width_m, 0.1], [half_width_m, 1], (POINT_COUNT, 2))
    positions_m[:, 1] *= scanner.depth_m
    (x_m, z_m), radius_m = positions_m[0], rng.uniform(5, 18) * scanner.wavelength_m
    positions_m[: POINT_COUNT // 4] = (
        positions_m[0] + rng.uniform(-0.6, 0.6, (POINT_COUNT // 4, 2)) * radius_m
    )
    points = phantoms.create_point_phantom([(x, z) for x, z in positions_m.tolist()])
    # Speckle amplitude grows with the wavelength, so the point amplitude is scaled to match.
    point_gain = draw_log_uniform(rng, 0.1, 1.0) * scanner.wavelength_m / Scanner().wavelength_m

    def compute_scatterers(lattice: Lattice, sweep: float) -> phantoms.ScattererMap:
        is_outside = np.hypot(lattice.x_m - x_m, lattice.z_m[:, None] - z_m) > radius_m
        return is_outside * phantom(lattice, sweep) + point_gain * points(lattice, sweep)

    return compute_scatterers
