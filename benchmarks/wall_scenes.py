"""Full-wave scenes with and without a body wall. Run `python -m benchmarks.wall_scenes DIRECTORY`.

Choose models on the validation scenes. Score the held-out ones once, at the end.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.signal

from deepformer_jax._utils import files
from deepformer_jax.acquisition import Probe
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.simulation.full_wave import body_wall, solver
from deepformer_jax.simulation.full_wave.domain import Domain, Elements, Medium
from deepformer_jax.simulation.full_wave.echoes import SPECKLE_DEVIATION
from deepformer_jax.simulation.scanner import Scanner

SOUND_SPEED_M_S = 1540.0
SAMPLES_PER_PERIOD = 4
ELEMENT_FILL = 0.9
# Lengths are in wavelengths.
WALL_THICKNESS, FIRST_DEPTH, LAST_DEPTH, RECORD_DEPTH, SIDE_MARGIN = 20, 23, 62, 68, 5
CYST_RADII, LESION_RADIUS, SHEET_HALF_LENGTH = (5.0, 4.2), 3.5, 6.5
WIRE_AMPLITUDE, SHEET_AMPLITUDE = 0.0075, 0.0038
"""Relative density times square wavelengths, and times wavelengths."""


@dataclass(frozen=True)
class Scene:
    """A probe, and the seed of what it images. Lengths are in wavelengths."""

    seed: int
    center_frequency_hz: float
    element_count: int
    pitch: float
    lesion_db: float
    bandwidth: float = 0.65
    radius: float = np.inf
    sector_deg: float = 0.0
    """The width of a phased array's scan."""
    wall_strength: float = 0.8
    tilt_range_deg: tuple[float, float] = (8, 14)
    """Of the sheet, whose mirror echo must return to the aperture."""

    @property
    def wavelength_m(self) -> float:
        return SOUND_SPEED_M_S / self.center_frequency_hz

    @property
    def probe(self) -> Probe:
        lengths_m = self.pitch * self.wavelength_m, self.radius * self.wavelength_m
        return Probe.from_pitch(self.element_count, *lengths_m)

    def create_grid(self, depths: np.ndarray | None = None) -> Grid:
        """Return the scan lines, one per element, by default at the scored depths."""
        depths = np.arange(FIRST_DEPTH, LAST_DEPTH, 0.25) if depths is None else depths
        probe, is_phased = self.probe, self.sector_deg > 0
        x_m = probe.element_x_m * (not is_phased)
        steering_rad = np.radians(self.sector_deg) * np.linspace(-0.5, 0.5, len(x_m))
        angle_rad = probe.compute_normal_rad(x_m) + steering_rad
        return Grid(x_m, probe.compute_z_m(x_m), angle_rad, depths * self.wavelength_m)


SCENES = {
    "validation": {
        "linear_0.8": Scene(1, 5e6, 48, 0.8, lesion_db=-10),
        "convex_0.9": Scene(
            6,
            3e6,
            40,
            0.9,
            lesion_db=6,
            bandwidth=0.6,
            radius=80,
            wall_strength=0.6,
            tilt_range_deg=(5, 7),
        ),
    },
    "held-out": {
        "linear_0.6": Scene(3, 4e6, 48, 0.6, lesion_db=-6, bandwidth=0.7, tilt_range_deg=(7, 10)),
        "linear_1.3": Scene(4, 7e6, 36, 1.3, lesion_db=-15, bandwidth=0.6),
        "phased_0.5": Scene(
            5, 2.5e6, 48, 0.5, lesion_db=9, sector_deg=56, wall_strength=0.6, tilt_range_deg=(5, 7)
        ),
    },
}


def draw_targets(scene: Scene, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return discs as (x, z, radius), wires as (x, z) and a sheet as (x, z, half length, tilt)."""
    side, wavelength_m = rng.choice([-1, 1]), scene.wavelength_m

    def locate_target(lateral_fraction: float, depth: float) -> list[float]:
        line = scene.create_grid(np.array([depth + rng.uniform(-0.5, 0.5)]))
        fraction = side * lateral_fraction + rng.uniform(-0.02, 0.02)
        fractions = np.linspace(-1, 1, scene.element_count)
        return [np.interp(fraction, fractions, axis[0]) for axis in (line.x_m, line.z_m)]

    cyst_centers_m = [locate_target(0.38, 43), locate_target(-0.38, 31.5)]
    tilt_rad = side * np.radians(rng.uniform(*scene.tilt_range_deg))
    return {
        "cysts": np.column_stack([cyst_centers_m, np.multiply(CYST_RADII, wavelength_m)]),
        "lesion": np.array([*locate_target(-0.45, 44.5), LESION_RADIUS * wavelength_m]),
        "sheet": np.array(
            [*locate_target(-0.15, 55.5), SHEET_HALF_LENGTH * wavelength_m, tilt_rad]
        ),
        "wires": np.array([locate_target(*p) for p in [(0.25, 26), (0.55, 32), (0.6, 57)]]),
    }


def create_media(scene: Scene) -> tuple[Domain, list[Medium], dict[str, np.ndarray]]:
    """Return the domain, its media without and with the wall, and the targets."""
    rng, wavelength_m, probe = np.random.default_rng(scene.seed), scene.wavelength_m, scene.probe
    extent = scene.create_grid(np.array([0, LAST_DEPTH + 2]))
    half_width_m = extent.x_m.max() + SIDE_MARGIN * wavelength_m
    z_range_m = extent.z_m.min(), extent.z_m.max()
    domain = Domain(
        (-half_width_m, half_width_m), z_range_m, scene.center_frequency_hz, SOUND_SPEED_M_S
    )
    targets = draw_targets(scene, rng)
    depth_m = body_wall.compute_probe_coordinates_m(domain, probe)[1]
    deviation = SPECKLE_DEVIATION * (depth_m > 2 * wavelength_m)
    discs = [*((cyst, -np.inf) for cyst in targets["cysts"]), (targets["lesion"], scene.lesion_db)]
    for (x_m, z_m, radius_m), gain_db in discs:
        mask = np.hypot(domain.x_m - x_m, domain.z_m[:, None] - z_m) < radius_m
        deviation[mask] *= 10 ** (gain_db / 20)
    *center_m, half_length_m, tilt_rad = targets["sheet"]
    along_m, step_m = np.linspace(-half_length_m, half_length_m, 256, retstep=True)
    sheet_m = center_m + np.outer(along_m, [np.cos(tilt_rad), np.sin(tilt_rad)])
    density = 1 + deviation * rng.standard_normal(domain.shape)
    density += domain.sample_points(sheet_m, np.full(256, SHEET_AMPLITUDE * wavelength_m * step_m))
    density += domain.sample_points(targets["wires"], np.full(3, WIRE_AMPLITUDE * wavelength_m**2))
    clean = Medium(np.ones(domain.shape), density)
    thickness_m = WALL_THICKNESS * wavelength_m
    wall = body_wall.add_body_wall(clean, domain, probe, thickness_m, rng, scene.wall_strength)
    return domain, [clean, wall], targets


def focus_capture(scene: Scene, capture: np.ndarray) -> np.ndarray:
    """Return the envelope of `capture`, focused both ways on each pixel with a cosine at F/1."""
    grid, probe, upsampling = scene.create_grid(), scene.probe, 8
    x_m, z_m = (
        axis - element_m[:, None, None]
        for axis, element_m in zip((grid.x_m, grid.z_m), probe.element_positions_m.T, strict=True)
    )
    normal_rad = probe.compute_normal_rad(probe.element_x_m)[:, None, None]
    window = np.cos(np.pi * np.clip(np.tan(np.arctan2(x_m, z_m) - normal_rad), -0.5, 0.5))
    window /= window.sum(axis=0)
    delays = np.hypot(x_m, z_m) / scene.wavelength_m * SAMPLES_PER_PERIOD * upsampling
    image, sample_count = np.zeros(grid.shape, complex), 2 * capture.shape[-1]
    samples = np.arange(sample_count * upsampling)
    for transmit, traces in enumerate(capture):
        analytic = scipy.signal.hilbert(traces, sample_count)
        for channel, trace in enumerate(scipy.signal.resample(analytic, len(samples), axis=1)):
            echoes = np.interp(delays[transmit] + delays[channel], samples, trace)
            image += window[transmit] * window[channel] * echoes
    return np.abs(image)


def simulate_captures(
    domain: Domain,
    media: Sequence[Medium],
    elements: Elements,
    compute_pulse_spectrum: Callable[[solver.Frequencies], solver.Frequencies],
    sampling_frequency_hz: float,
    sample_count: int,
    excitation: solver.Excitation | None = None,
) -> np.ndarray:
    """Return (medium, transmit, element, sample) echoes. Time zero is an undelayed pulse's peak.

    Each transmit costs one run. The default `excitation` gives the full-matrix capture.
    """
    frequency_hz = np.fft.rfftfreq(2 * sample_count, 1 / sampling_frequency_hz)
    pulse = compute_pulse_spectrum(frequency_hz)
    band = np.flatnonzero((np.abs(pulse) > 1e-6 * np.abs(pulse).max()) & (frequency_hz > 0))
    count = len(elements.normal_rad)
    excitation = excitation or solver.Excitation(np.zeros((count, count)), np.eye(count))
    spectra = solver.compute_echo_spectra(
        domain,
        media,
        elements,
        excitation,
        frequency_hz[band],
        sample_count / sampling_frequency_hz,
    )
    phasors = np.exp(1j * np.pi * np.outer(band, np.arange(sample_count)) / sample_count)
    basis = (pulse[band, None] * phasors / pulse[band].sum()).astype(np.complex64)
    return np.tensordot(spectra, basis, (1, 0)).real.copy()


def simulate_scene(scene: Scene) -> dict[str, np.ndarray]:
    domain, media, targets = create_media(scene)
    sampling_hz = SAMPLES_PER_PERIOD * scene.center_frequency_hz
    pulse = Scanner.model_construct(
        center_frequency_hz=scene.center_frequency_hz, bandwidth=scene.bandwidth
    )
    clean, wall = simulate_captures(
        domain,
        media,
        Elements.from_probe(scene.probe, ELEMENT_FILL),
        pulse.compute_pulse_spectrum,
        sampling_hz,
        2 * RECORD_DEPTH * SAMPLES_PER_PERIOD,
    )
    clean, wall = clean / clean.std(), wall / clean.std()
    return {"clean": clean, "wall": wall, "reference": focus_capture(scene, clean), **targets}


def load_scene(directory: Path, split: str, name: str) -> dict[str, np.ndarray]:
    """Return a scene's arrays, simulating them first if `directory` does not have them."""
    path = directory / f"{name}.npz"
    if not path.exists():
        arrays = simulate_scene(SCENES[split][name])
        directory.mkdir(parents=True, exist_ok=True)
        with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)
    with np.load(path) as archive:
        return dict(archive)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", choices=SCENES, default="validation")
    arguments = parser.parse_args()
    for name in SCENES[arguments.split]:
        load_scene(arguments.directory, arguments.split, name)


if __name__ == "__main__":
    main()
