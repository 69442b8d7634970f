"""Travel times through a sound-speed map, on a fan of directions from each element.

In polar coordinates about an element, the eikonal equation is ∂t/∂r = √(s² − (∂t/∂θ / r)²), where
s is the slowness. Without the second term, which is refraction, it integrates along straight rays.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from deepformer_jax.acquisition import Acquisition
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.geometry import ExcessTimes
from deepformer_jax.core.primitives import (
    convert_to_index,
    gather_samples,
    materialize,
    select_larger,
    select_smaller,
)

SINES = np.linspace(-1, 1, 81)
"""Of the directions' angles to the element's normal."""
MAX_DISTANCE_COUNT = 512
"""Up to this many, distances are a wavelength apart."""
REFRACTION_SMOOTHING = 6.0
"""In steps, along x. A wave diffracts around smaller structure, and straight rays fit it better."""
MAX_REFRACTION_SINE = 0.7
"""Of the angle between a refracted ray and the straight line from its element."""


def trace_medium(acquisition: Acquisition, speeds: SoundSpeedMap) -> ExcessTimes:
    """Return the travel times through `speeds`, less those at the acquisition's uniform speed."""
    probe = acquisition.probe
    distance_m = max(acquisition.depth_range_m[1], 0) + probe.width_m
    step_m = max(acquisition.wavelength_m, distance_m / MAX_DISTANCE_COUNT)
    time_s = _integrate_fans(
        speeds._replace(confidence=None),
        probe.element_positions_m,
        probe.compute_normal_rad(probe.element_x_m)[:, None] + np.arcsin(SINES),
        float(probe.lens_thickness_m),
        float(acquisition.sound_speed_m_s),
        step_m,
        step_count=32 * math.ceil(distance_m / step_m / 32),
    )
    return ExcessTimes(time_s, step_m)


def look_up_excess_s(excess: ExcessTimes, element: Array, distance_m: Array, sine: Array) -> Array:
    """Return the excess time to `element` from `distance_m` away, in the direction of `sine`."""
    start = (element * excess.time_s[0].size).astype(jnp.uint32)
    row, column = distance_m / excess.step_m, (sine + 1) * ((len(SINES) - 1) / 2)
    return _interpolate_bilinearly(jnp.asarray(excess.time_s), row, column, start)


def _sample_map(values: Array, speeds: SoundSpeedMap, x_m: Array, z_m: Array) -> Array:
    """Interpolate (z, x) `values`, which lie on the grid of `speeds`."""

    def compute_index(position_m: Array, axis_m: Array) -> Array:
        step_m = (axis_m[-1] - axis_m[0]) / (len(axis_m) - 1) if len(axis_m) > 1 else 1
        return (position_m - axis_m[0]) / step_m

    padded = jnp.pad(values, ((0, 1), (0, 1)), "edge")  # so that an axis may have one entry
    row, column = compute_index(z_m, speeds.z_m), compute_index(x_m, speeds.x_m)
    return _interpolate_bilinearly(padded, row, column)


def _interpolate_bilinearly(
    table: Float[Array, "*tables table_row table_column"],
    row: Array,
    column: Array,
    start: Int[Array, "..."] | Array | int = 0,
) -> Array:
    """Read the table at flat index `start`. Its edges continue beyond its rows and columns."""

    def split_index(index: Array, count: int) -> tuple[Array, Array]:
        index = select_smaller(select_larger(index, 0), count - 1)
        whole = select_smaller(jnp.floor(index), count - 2)
        return convert_to_index(whole), index - whole

    row_count, column_count = table.shape[-2:]
    (top, down), (left, right) = split_index(row, row_count), split_index(column, column_count)
    index = materialize(start + top * column_count + left)
    first, second, third, fourth = (
        gather_samples(table, index + offset) for offset in (0, 1, column_count, column_count + 1)
    )
    upper, lower = first + right * (second - first), third + right * (fourth - third)
    return materialize(upper + down * (lower - upper))


def _march_outwards(
    speeds: SoundSpeedMap,
    positions_m: Float[Array, "element 2"],
    angle_rad: Float[Array, "element sine"],
    lens_thickness_m: Array,
    nominal_m_s: Array,
    step_m: Array,
    step_count: int,
) -> Float[Array, "element distance sine"]:
    """Solve by Godunov's upwind scheme, in units of `step_m` and the nominal slowness."""
    excess = nominal_m_s / speeds.sound_speed_m_s - 1
    offsets = (speeds.x_m[:, None] - speeds.x_m[None]) / (REFRACTION_SMOOTHING * step_m)
    kernel = jnp.exp(-(offsets**2) / 2)
    smooth = jnp.matmul(excess, kernel / kernel.sum(axis=0, keepdims=True), precision="highest")
    direction_x, direction_z = materialize((jnp.sin(angle_rad), jnp.cos(angle_rad)))
    cosines, sine_step = np.sqrt(1 - SINES**2)[None], SINES[1] - SINES[0]

    def advance_front(times: tuple[Array, Array], index: Array) -> tuple[Any, Array]:
        (time, smooth_time), distance_m = times, (index + 0.5) * step_m
        x_m = positions_m[:, :1] + distance_m * direction_x
        z_m = positions_m[:, 1:] + distance_m * direction_z
        in_medium = jnp.clip(index + 1 - lens_thickness_m / (step_m * cosines + 1e-12), 0, 1)
        local, mean = (in_medium * _sample_map(v, speeds, x_m, z_m) for v in (excess, smooth))
        slopes = jnp.pad(jnp.diff(smooth_time, axis=1), ((0, 0), (1, 1))) / sine_step
        upwind = jnp.maximum(jnp.maximum(slopes[:, :-1], -slopes[:, 1:]), 0)
        sine = upwind * cosines / (jnp.maximum(index, 1) * (1 + mean))
        # A ray may not cross more than one direction in a step, or the scheme is unstable.
        sine = jnp.minimum(sine, jnp.minimum(index * sine_step, MAX_REFRACTION_SINE))
        refraction = (1 + mean) * sine**2 / (1 + jnp.sqrt(1 - sine**2))
        return (time + local - refraction, smooth_time + mean - refraction), time

    indices, zeros = jnp.arange(step_count + 1, dtype=excess.dtype), jnp.zeros_like(angle_rad)
    times = jax.lax.scan(advance_front, (zeros, zeros), indices)[1]
    return times.swapaxes(0, 1) * (step_m / nominal_m_s)


_integrate_fans = jit_with_cache(_march_outwards, static_argnames=("step_count",))
