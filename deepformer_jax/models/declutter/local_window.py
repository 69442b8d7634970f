"""The Gaussian window over which an image's local power is averaged."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.delays.geometry import AnyArray
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.primitives import compute_power, materialize

WINDOW_WAVELENGTHS = 1.5
"""The window's standard deviation."""
TINY_POWER = 1e-15
"""150 dB below white."""


class LocalWindow(NamedTuple):
    depth_taps: Float[AnyArray, "depth_tap 1"]
    line_taps: Float[AnyArray, "line_tap depth"]

    @classmethod
    def from_plan(cls, plan: Plan, radius: float) -> "LocalWindow":
        """`radius` is where the window ends, in standard deviations."""
        grid, deviation_m = plan.get_line_grid(), WINDOW_WAVELENGTHS * plan.acquisition.wavelength_m
        return cls(
            _compute_taps(np.array([grid.depth_step_m]) / deviation_m, radius, grid.shape[0]),
            _compute_taps(grid.line_step_m / deviation_m, radius, grid.shape[1]),
        )

    def average(self, planes: Float[Array, "plane depth line"]) -> Float[Array, "plane depth line"]:
        """Convolve with zero padding, which cancels in a ratio of two `planes`."""
        return _apply_taps(_apply_taps(planes, self.depth_taps, 1), self.line_taps, 2)

    def compute_change_db(
        self, image: Complex[Array, "depth line"], original: Complex[Array, "depth line"]
    ) -> Float[Array, "depth line"]:
        """Return the local power of `image` over that of `original`. Both are relative to white."""
        powers = self.average(compute_power(jnp.stack([image, original]))) + TINY_POWER
        return 10 * jnp.log10(powers[0] / powers[1])


def _compute_taps(
    step: Float[np.ndarray, " row"], radius: float, size: int
) -> Float[np.ndarray, "tap row"]:
    """Return a Gaussian for each `step`, in standard deviations, along an axis of `size` pixels."""
    half_count = min(math.ceil(radius / np.median(step)), size - 1)
    taps = np.exp(-0.5 * np.outer(np.arange(-half_count, half_count + 1), step) ** 2)
    return (taps / taps.sum(axis=0)).astype(np.float32)


def _apply_taps(
    planes: Float[Array, "plane depth line"], taps: Float[AnyArray, "tap #depth"], axis: int
) -> Float[Array, "plane depth line"]:
    padding = [(len(taps) // 2 * (index == axis),) * 2 for index in range(3)]
    padded, size = materialize(jnp.pad(planes, padding)), planes.shape[axis]
    terms = [
        weights[None, :, None] * jax.lax.slice_in_dim(padded, tap, tap + size, axis=axis)
        for tap, weights in enumerate(taps)
    ]
    return materialize(sum(terms[1:], terms[0]))
