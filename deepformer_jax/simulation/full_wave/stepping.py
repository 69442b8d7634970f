"""Leapfrog time stepping of the acoustic wave equation.

With s = 1/√ρ and u = s·p, the equation p̈ / (ρc²) = ∇·(∇p / ρ) + f becomes

    ü / c² = ∇²u − (∇²s / s)·u + f / s,

so a step costs one constant-coefficient Laplacian of one field. Using the same stencil for ∇²s
keeps the operator symmetric, which makes the solution reciprocal.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.ndimage
from jaxtyping import Array, Float, Int

from deepformer_jax.simulation.full_wave.domain import Domain, Map, Medium

STENCIL_RADIUS = 4
MAX_FITTED_WAVENUMBER = 1.55
"""In radians per grid step: 1.5 times the centre frequency."""


class Coefficients(NamedTuple):
    """The factors of u(t + Δt), on the flattened grid."""

    neighbours: Float[Array, " cell"]
    current: Float[Array, " cell"]
    previous: Float[Array, " cell"]


@functools.cache
def fit_stencil() -> Float[np.ndarray, " offset"]:
    """Return the second derivative's weights at offsets 1, 2, …, for the least phase error."""
    wavenumber = np.linspace(0, MAX_FITTED_WAVENUMBER, 65)[1:]
    return np.linalg.lstsq(_compute_tap_responses(wavenumber) / wavenumber[:, None], wavenumber)[0]


def _compute_tap_responses(wavenumber: Float[np.ndarray, " k"]) -> Float[np.ndarray, "k offset"]:
    return 2 - 2 * np.cos(np.outer(wavenumber, np.arange(1, STENCIL_RADIUS + 1)))


def compute_max_time_step_s(domain: Domain, medium: Medium) -> float:
    """Return the stability limit, from Gershgorin's bound on the operator's eigenvalues."""
    row_sums = np.abs(_compute_diagonal(medium)) + 4 * np.abs(fit_stencil()).sum()
    eigenvalue = (medium.relative_speed**2 * row_sums).max()
    return float(2 * domain.step_m / domain.sound_speed_m_s / np.sqrt(eigenvalue))


def compute_coefficients(domain: Domain, medium: Medium, time_step_s: float) -> Coefficients:
    courant = medium.relative_speed * domain.sound_speed_m_s * time_step_s / domain.step_m
    damping = domain.compute_damping_per_s() * time_step_s
    factors = courant**2, 2 - courant**2 * _compute_diagonal(medium), 1 - damping
    return Coefficients(*(jnp.asarray((f / (1 + damping)).ravel(), jnp.float32) for f in factors))


def _compute_diagonal(medium: Medium) -> Map:
    """Return minus the centre weight of ∇² − ∇²s / s, for a grid step of 1."""
    scale = np.exp(-0.5 * _precompensate_map(np.log(medium.relative_density)))
    taps = np.concatenate([fit_stencil()[::-1], [0], fit_stencil()])
    axial, lateral = (scipy.ndimage.correlate1d(scale, taps, axis) for axis in (0, 1))
    return (axial + lateral) / scale


def _precompensate_map(values: Map) -> Map:
    """Return a map whose stencil Laplacian is the exact Laplacian of `values`.

    Backscatter samples the density at twice the wave's wavenumber, beyond the stencil's fit.
    """
    wavenumbers = [np.pi * np.arange(size) / size for size in values.shape]
    exact = np.add.outer(*(k**2 for k in wavenumbers))
    actual = np.add.outer(*(_compute_tap_responses(k) @ fit_stencil() for k in wavenumbers))
    exact[0, 0] = actual[0, 0] = 1
    return scipy.fft.idctn(scipy.fft.dctn(values) * exact / actual)


@functools.partial(jax.jit, static_argnames="column_count")
def propagate(
    coefficients: Coefficients,
    indices: Int[Array, "element point"],
    weights: Float[Array, "element point"],
    drive: Float[Array, "step element"],
    column_count: int,
) -> Float[Array, "step element"]:
    """Return each element's signal at each step. The step count must be even.

    The grid is flattened, so each stencil term is a contiguous slice, which XLA vectorises. A row's
    end then adjoins the next row's start, inside the absorbing layer.
    """
    halo, cell_count = STENCIL_RADIUS * column_count, len(coefficients.current)
    source_weights = weights * coefficients.neighbours[indices]

    def shift_field(field: Array, offset: int) -> Array:
        return field[halo + offset : halo + offset + cell_count]

    def advance_field(previous: Array, current: Array, amplitudes: Array) -> Array:
        neighbours = sum(
            np.float32(tap)
            * sum(
                shift_field(current, offset * step) for step in (1, -1, column_count, -column_count)
            )
            for offset, tap in enumerate(fit_stencil(), 1)
        )
        following = (
            coefficients.neighbours * neighbours
            + coefficients.current * shift_field(current, 0)
            - coefficients.previous * shift_field(previous, 0)
        )
        field = jax.lax.dynamic_update_slice(previous, following, (halo,))
        return field.at[indices + halo].add(
            source_weights * amplitudes[:, None], mode="promise_in_bounds"
        )

    def read_elements(field: Array) -> Array:
        return (field.at[indices + halo].get(mode="promise_in_bounds") * weights).sum(axis=1)

    # Two steps per iteration return each buffer to its own slot, so neither is copied.
    def advance_twice(fields: tuple[Array, Array], amplitudes: Array) -> tuple[tuple, Array]:
        odd = advance_field(*fields, amplitudes[0])
        signals = jnp.stack([read_elements(fields[1]), read_elements(odd)])
        return (odd, advance_field(fields[1], odd, amplitudes[1])), signals

    zeros = jnp.zeros(cell_count + 2 * halo, jnp.float32)
    signals = jax.lax.scan(advance_twice, (zeros, zeros), drive.reshape(-1, 2, drive.shape[1]))[1]
    return signals.reshape(drive.shape)
