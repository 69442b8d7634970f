"""Choosing the transmits and the lines that a recording is imaged with."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.delays.plan import create_plan
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.imaging.options import Options

if TYPE_CHECKING:
    from deepformer_jax.models.model import Model

MAX_LINES_PER_TRANSMIT = 64


@dataclasses.dataclass(frozen=True)
class LayoutSelector:
    acquisition: Acquisition
    recipe: Recipe
    options: Options
    model: "Model | None"

    def create_grid(self, lines_per_transmit: int) -> Grid:
        config = self.recipe.grid.model_copy(update={"lines_per_transmit": lines_per_transmit})
        return _crop_depths(
            create_default_grid(self.acquisition, config), self.options.depth_range_m
        )

    def select_subsampling(self, stated_line_count: int | None) -> tuple[Subsampling, int]:
        """Return the sub-sampling, and the fewest lines per transmit.

        That is all transmits, or those requested, unless the model supports only another choice.
        """
        requested = Subsampling(keep_every=self.options.keep_every or 1)
        line_count = stated_line_count or self.recipe.grid.lines_per_transmit
        if self.model is None:
            return requested, line_count
        trained = self.model.spec.subsampling
        trained = trained.model_copy(
            update={"keep_every": self.options.keep_every or trained.keep_every}
        )
        candidates = [(requested, line_count), (trained, line_count)]
        if trained.pattern == "leftmost":
            candidates.reverse()
        transmits, probe = self.acquisition.transmits, self.acquisition.probe
        if transmits.are_scan_lines and len(transmits) > 1 and not stated_line_count:
            # Transmits several elements apart were sub-sampled by the scanner.
            gaps_m = np.diff(np.sort(probe.compute_arc_m(transmits.origin_x_m)))
            element_step = max(round(gaps_m.min() / probe.pitch_m), 1)
            candidates.insert(0 if element_step > 1 else 2, (requested, element_step))
            candidates.append((requested, trained.keep_every))
        return min(candidates, key=lambda candidate: self._count_mismatches(*candidate))

    def refine_lines(self, subsampling: Subsampling, line_count: int, line_step: float) -> int:
        """Return the lines per transmit for `line_step` beam widths, as far as a model supports."""
        acquisition, grid = self.acquisition, self.create_grid(1)
        aperture_m = acquisition.shape[1] * acquisition.probe.pitch_m
        f_number = np.maximum(self.recipe.f_number, grid.depth_m / aperture_m)
        beam_widths = np.max(grid.line_step_m / (acquisition.wavelength_m * f_number))
        needed_count = min(math.ceil(beam_widths / line_step - 1e-6), MAX_LINES_PER_TRANSMIT)
        counts = range(needed_count, line_count, -1)
        return next((n for n in counts if not self._count_mismatches(subsampling, n)), line_count)

    def _count_mismatches(self, subsampling: Subsampling, line_count: int) -> int:
        if self.model is None:
            return 0
        plan = create_plan(self.acquisition, self.recipe, subsampling, self.create_grid(line_count))
        return len(self.model.find_mismatches(plan))


def _crop_depths(grid: Grid, range_m: tuple[float, float] | None) -> Grid:
    start_m, stop_m = range_m or (0, np.inf)
    depth_m = grid.depth_m[(grid.depth_m >= start_m) & (grid.depth_m <= stop_m)]
    if len(depth_m) < 2 or (range_m and stop_m >= 1):
        raise InputError(
            f"the depth range, {start_m:g} to {stop_m:g} m, must be in metres and overlap "
            f"the recorded {grid.depth_m[0]:.3g} to {grid.depth_m[-1]:.3g} m"
        )
    return dataclasses.replace(grid, depth_m=depth_m)
