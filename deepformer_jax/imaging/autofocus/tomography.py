"""A sound-speed map as a mesh of slownesses under the probe, and the rays that cross it."""

import itertools

import numpy as np
import scipy
from jaxtyping import Float

from deepformer_jax.acquisition import Values
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.core.delays.geometry import Propagation
from deepformer_jax.core.delays.travel_times import trace_medium
from deepformer_jax.imaging.autofocus.fit import Fit, Parameters, Square
from deepformer_jax.imaging.autofocus.phase_errors import PhaseMeter

# Lengths are in wavelengths, and deviations are relative to the stated slowness.
ROW_STEP, COLUMN_STEP, CELL_SIZE = 2.5, 1.5, 0.75
DEPTHS_PER_ROW, DEPTHS_PER_COLUMN = 12, 14
"""Further from the probe, the mesh's steps are the depth over these."""
LAYER_DEVIATION, LAYER_THICKNESS = 0.05, 8.0
LOBULE_DEVIATION, LOBULE_SIZE = 0.024, np.array([2.5, 3.0])
WALL_DEPTH = 60.0
"""At first, both deviations halve at this depth."""
FULL_VARIANCE, MIN_ROW_GAIN = 0.4, 0.02
"""Later, a row's are in proportion to the estimate's variance, up to this fraction of the
largest. Weak rows thus become uniform."""
UNIFORM_ROW_GAIN = 0.1
MIN_SHIFT, PINNED_SHIFT = 0.35, 0.02
"""A wall biases the depth of what lies under it by about 0.2. A smaller shift is not applied."""
UNIFORM_DEVIATION, MIN_BACKGROUND, PINNED_BACKGROUND = 0.02, 0.004, 0.0005
"""Of the whole medium. Likewise, a smaller change of the deepest tissue is not applied."""
SEARCH_STEP = 0.02
MAX_RATIO = 1.18
"""Of a speed to the median, and the reverse, so that the map is within the supported range."""
INCLUSION_SIZE = 5.0
"""The confidence is the recovered fraction of a Gaussian inclusion with this standard deviation."""


class SlownessMesh:
    """Rows follow the probe's face. The parameters add to the slowness of the initial medium."""

    def __init__(self, meter: PhaseMeter) -> None:
        self._meter, self._acquisition = meter, meter.acquisition
        self._probe, self._wavelength_m = meter.acquisition.probe, meter.acquisition.wavelength_m
        x_m, z_m = (
            meter.positions_m[0] + np.stack([meter.offset_x_m, meter.offset_z_m], -1)[:, 0]
        ).T
        arc_m, depth_m = self._probe.convert_to_arc_and_depth_m(x_m, z_m)
        unit_m, edges_m = meter.scale * self._wavelength_m, [0.0]
        while edges_m[-1] < depth_m.max():
            edges_m.append(edges_m[-1] + max(ROW_STEP * unit_m, edges_m[-1] / DEPTHS_PER_ROW))
        self._depth_m = np.convolve(edges_m, [0.5, 0.5], "valid")
        ends_m = self._probe.compute_arc_m(meter.positions_m[[0, -1], 0])
        widening_m = np.array([min(arc_m.min(), ends_m[0]), max(arc_m.max(), ends_m[1])]) - ends_m
        self._rows_m = []
        for row_depth_m in self._depth_m:
            left_m, right_m = ends_m + widening_m * row_depth_m / self._depth_m[-1]
            step_m = max(COLUMN_STEP * unit_m, row_depth_m / DEPTHS_PER_COLUMN)
            self._rows_m.append(np.linspace(left_m, right_m, int((right_m - left_m) / step_m) + 2))
        self._depth = self._depth_m / self._wavelength_m
        self._counts = np.array([*map(len, self._rows_m)])
        self._starts = np.cumsum(self._counts) - self._counts
        nodes_m = np.concatenate(self._rows_m), self._depth_m.repeat(self._counts)
        self._nodes = np.stack(nodes_m, axis=1) / self._wavelength_m
        self.jacobian = self._trace_rays(np.array(edges_m))
        self.search_steps = [np.full(len(self._nodes), sign * SEARCH_STEP) for sign in (1, -1)]

        positions_m = np.concatenate([meter.positions_m, np.stack([x_m, z_m], axis=1)])
        self._axes_m = [
            np.arange(a.min(), a.max() + unit_m, CELL_SIZE * unit_m) for a in positions_m.T
        ]
        cells_m = np.meshgrid(*self._axes_m)
        self._to_cells = self._interpolate_mesh(*self._probe.convert_to_arc_and_depth_m(*cells_m))
        initial = self._acquisition.sound_speed_map
        self._initial = (
            self._acquisition.sound_speed_m_s / initial.interpolate(*cells_m) if initial else 1.0
        )

    def compute_covariance(self, estimate: Parameters | None) -> Square:
        if estimate is None:
            return self._combine_priors(
                1 / (1 + (self._depth / WALL_DEPTH) ** 2), UNIFORM_DEVIATION
            )
        background = np.median(estimate[self._starts[-len(self._starts) // 5] :])
        variances = np.add.reduceat((estimate - background) ** 2, self._starts) / self._counts
        variances = scipy.ndimage.gaussian_filter1d(variances, 1.0)
        gains = variances / (FULL_VARIANCE * variances.max() + 1e-20)
        uniform_deviation = (
            abs(background) if abs(background) > MIN_BACKGROUND else PINNED_BACKGROUND
        )
        covariance = self._combine_priors(gains.clip(MIN_ROW_GAIN, 1), uniform_deviation)
        # The prior is conditioned on no shift of the uniform rows whose shift is small.
        thickness = np.gradient(self._depth) / self._counts
        to_shifts = np.tril(thickness * np.ones((len(thickness), 1))).repeat(self._counts, axis=1)
        is_pinned = (gains < UNIFORM_ROW_GAIN) & (np.abs(to_shifts @ estimate) < MIN_SHIFT)
        cross = to_shifts[is_pinned] @ covariance
        variance = cross @ to_shifts[is_pinned].T + PINNED_SHIFT**2 * np.eye(len(cross))
        return covariance - cross.T @ np.linalg.solve(variance, cross)

    def _combine_priors(self, row_gains: Values, uniform_deviation: float) -> Square:
        depths, gains = self._nodes[:, 1:], row_gains.repeat(self._counts)
        layers = LAYER_DEVIATION**2 * np.exp(-np.abs(depths - depths.T) / LAYER_THICKNESS)
        lobules = LOBULE_DEVIATION**2 * np.exp(-self._measure_distances(LOBULE_SIZE))
        return uniform_deviation**2 + np.outer(gains, gains) * (layers + lobules)

    def create_propagation(self, parameters: Parameters) -> Propagation:
        excess = trace_medium(self._acquisition, self.create_map(parameters))
        return self._meter.propagation._replace(excess=excess)

    def create_map(self, parameters: Parameters) -> SoundSpeedMap:
        slowness = self._initial + self._resample(parameters.clip(-0.5, 0.5))
        median = np.median(slowness)
        slowness = slowness.clip(median / MAX_RATIO, median * MAX_RATIO)
        return SoundSpeedMap(self._acquisition.sound_speed_m_s / slowness, *self._axes_m)

    def compute_confidence(self, fit: Fit) -> Float[np.ndarray, "z x"]:
        inclusions = np.exp(-(self._measure_distances(INCLUSION_SIZE) ** 2) / 2)
        return self._resample(np.sum(fit.resolution * inclusions, axis=1)).clip(0, 1)

    def _resample(self, values: Parameters) -> Float[np.ndarray, "z x"]:
        return (self._to_cells @ values).reshape(-1, len(self._axes_m[0]))

    def _measure_distances(self, size: Values | float) -> Square:
        return scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(self._nodes / size))

    def _trace_rays(self, edges_m: Values) -> scipy.sparse.csr_array:
        """Each ray samples a row where it is halfway through it."""
        meter, probe = self._meter, self._probe
        rays = np.flatnonzero(meter.ray_weights)
        x_m, z_m = meter.positions_m[rays % len(meter.positions_m)].T
        offset_x_m, offset_z_m = meter.offset_x_m.ravel()[rays], meter.offset_z_m.ravel()[rays]
        angle_rad = np.arctan2(offset_x_m, offset_z_m)
        cosine = np.cos(angle_rad - probe.compute_normal_rad(x_m)).clip(0.05)
        # The distance to a circle about the probe's centre, in a form that holds for a flat probe.
        edges_m = edges_m[:, None]
        heights_m = edges_m * (2 + edges_m / probe.radius_m)
        crossings_m = heights_m / (cosine + np.sqrt(cosine**2 + heights_m / probe.radius_m))
        crossings_m = np.minimum(crossings_m, np.hypot(offset_x_m, offset_z_m))
        blocks = []
        for row, (entry_m, exit_m) in enumerate(itertools.pairwise(crossings_m)):
            middle_m = (entry_m + exit_m) / 2
            positions_m = x_m + middle_m * np.sin(angle_rad), z_m + middle_m * np.cos(angle_rad)
            arc_m, _ = self._probe.convert_to_arc_and_depth_m(*positions_m)
            phases = 2 * np.pi * (exit_m - entry_m) / self._wavelength_m
            blocks.append(self._interpolate_row(row, arc_m, phases, rays, meter.ray_weights.size))
        return scipy.sparse.hstack(blocks, "csr")

    def _interpolate_mesh(self, arc_m: Values, depth_m: Values) -> scipy.sparse.csr_array:
        rows, points = np.arange(len(self._depth_m)), np.arange(arc_m.size)
        position = np.interp(depth_m.ravel(), self._depth_m, rows)
        blocks = [
            self._interpolate_row(
                row, arc_m.ravel(), 1 - np.abs(position - row), points, len(points)
            )
            for row in range(len(rows))
        ]
        return scipy.sparse.hstack(blocks, "csr")

    def _interpolate_row(
        self, row: int, arc_m: Values, gains: Values, points: np.ndarray, point_count: int
    ) -> scipy.sparse.csr_array:
        """Return the weights of the row's nodes for `points`, times their `gains` if positive."""
        nodes_m, mask = self._rows_m[row], gains > 0
        position = np.interp(arc_m[mask], nodes_m, np.arange(len(nodes_m)))
        left = np.minimum(position.astype(int), len(nodes_m) - 2)
        weights = gains[mask] * np.stack([left + 1 - position, position - left])
        indices = np.tile(points[mask], 2), np.concatenate([left, left + 1])
        return scipy.sparse.csr_array((weights.ravel(), indices), (point_count, len(nodes_m)))
