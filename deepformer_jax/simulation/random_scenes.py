"""Random abstract scenes, for training."""

from typing import NamedTuple

import numpy as np

from deepformer_jax.simulation.conditions import draw_log_uniform
from deepformer_jax.simulation.scanner import Scanner
from deepformer_jax.simulation.scenes import Lesion, Scene, Sheet, Texture, Wire


def draw_scene(scanner: Scanner, rng: np.random.Generator) -> Scene:
    """Draw a scene whose sizes are in proportion to the wavelength."""
    sampler = _Sampler(scanner, rng)
    is_empty, is_sparse, has_gradient, has_standoff = rng.uniform(size=4) < [0.14, 0.07, 0.1, 0.12]
    lesions = [sampler.draw_lesion() for _ in range(1 if is_empty else sampler.draw_count(1, 11))]
    wires = [sampler.draw_wire(0.0, 30.0) for _ in range(sampler.draw_count(1, 12))]
    wires += [wire for lesion in lesions for wire in sampler.draw_inner_echoes(lesion)]
    sheets = [sampler.draw_sheet() for _ in range(sampler.draw_count(0, 6))]
    if is_sparse:
        wires += [sampler.draw_wire(-8.0, 12.0) for _ in range(sampler.draw_count(60, 600))]
    if is_empty:  # as in a water tank or a metal block, whose back wall spans the image
        wall = sampler.draw_sheet()._replace(half_width_m=1.0, curvature_per_m=0.0)
        sheets.append(wall._replace(tilt_rad=rng.normal(0, 0.03)))
    if has_standoff:
        standoff_m = rng.uniform(0.1, 0.4) * scanner.depth_m
        lesions.append(Lesion(0.0, 0.0, 10 * standoff_m, -np.inf, aspect_ratio=0.01))
    gradient_db = has_gradient * rng.uniform(-27, 27)
    return Scene(
        lesions=tuple(lesions),
        sheets=tuple(sheets),
        wires=tuple(wires),
        textures=tuple(texture for texture in sampler.draw_textures() if rng.uniform() < 0.3),
        background_db=rng.uniform(-50, -15) if is_empty or is_sparse else -abs(gradient_db) / 2,
        gradient_db_m=gradient_db / scanner.element_x_m[-1],
    )


class _Sampler(NamedTuple):
    scanner: Scanner
    rng: np.random.Generator

    def draw_position_m(self) -> tuple[float, float]:
        scanner, depth = self.scanner, self.rng.uniform(0.05, 1)
        x_m = self.rng.uniform(-1, 1) * (scanner.element_x_m[-1] + depth * scanner.overhang_m)
        return float(x_m), float(depth * scanner.depth_m)

    def draw_length_m(self, low: float, high: float) -> float:
        """`low` and `high` are in wavelengths."""
        return draw_log_uniform(self.rng, low, high) * self.scanner.wavelength_m

    def draw_count(self, low: int, high: int) -> int:
        """`low` and `high` apply to a probe that is 48 wavelengths wide."""
        relative_width = self.scanner.element_x_m[-1] / (24 * self.scanner.wavelength_m)
        return round(self.rng.integers(low, high) * np.sqrt(relative_width))

    def draw_lesion(self) -> Lesion:
        """Lesions near the clutter's level are frequent, being the hardest to tell from cysts."""
        rng = self.rng
        levels_db = [-np.inf, rng.uniform(-25, -12), rng.uniform(-12, 14)]
        level_db = float(rng.choice(levels_db, p=[0.28, 0.34, 0.38]))
        radius_m = self.draw_length_m(*((1.0, 5.0) if rng.uniform() < 0.35 else (4.0, 15.0)))
        aspect_ratio, tilt_rad = draw_log_uniform(rng, 0.5, 2.0), rng.uniform(0, np.pi)
        edge = float(rng.choice([0.0, 0.0, 0.1, 0.5]))
        return Lesion(*self.draw_position_m(), radius_m, level_db, aspect_ratio, tilt_rad, edge)

    def draw_wire(self, low_db: float, high_db: float) -> Wire:
        return Wire(*self.draw_position_m(), self.rng.uniform(low_db, high_db))

    def draw_inner_echoes(self, lesion: Lesion) -> list[Wire]:
        """Draw weak wires inside a dark `lesion`, more in a larger one."""
        mean_count = (lesion.level_db < -15) * lesion.radius_m / (5 * self.scanner.wavelength_m)
        offsets = self.rng.uniform(-0.6, 0.6, (self.rng.poisson(mean_count), 2))
        positions_m = offsets * lesion.radius_m + [lesion.x_m, lesion.z_m]
        return [Wire(x_m, z_m, self.rng.uniform(-16, 4)) for x_m, z_m in positions_m.tolist()]

    def draw_sheet(self) -> Sheet:
        rng = self.rng
        curvature_per_m = rng.choice([0, 0, -1, 1]) / self.draw_length_m(12.0, 150.0)
        shape = rng.uniform(2, 24), rng.triangular(-0.5, 0, 0.5), curvature_per_m
        return Sheet(*self.draw_position_m(), self.draw_length_m(3.0, 40.0), *shape)

    def draw_textures(self) -> tuple[Texture, Texture]:
        """Return broad layers, and fine fibres."""
        rng, draw_m = self.rng, self.draw_length_m
        return (
            Texture(rng.uniform(0, 5), draw_m(15.0, 150.0), draw_m(8.0, 40.0)),
            Texture(rng.uniform(2, 7), draw_m(1.0, 20.0), draw_m(0.5, 3.0), rng.normal(0, 0.3)),
        )
