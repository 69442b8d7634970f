"""Two-dimensional single scattering, computed in the plane-wave domain.

An element's field is a sum of plane waves. A wave with wave vector k that scatters into k′
samples the medium's Fourier transform at k + k′. So one FFT of the scatterers gives the
echo between every pair of elements, at a cost that does not depend on their number. A convex
array and a body wall change only which plane waves each element emits.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Shaped

from deepformer_jax.acquisition import project_onto_ray
from deepformer_jax.core.primitives import compute_phasor, gather_samples
from deepformer_jax.simulation.scanner import RECORD_MARGIN, Scanner

COLUMNS_PER_PITCH = 4
"""Two waves, each within an element's main lobe, span this many times the array's bandwidth."""
SIDE_MARGIN_M = 5e-3
DEPTH_OVERSAMPLING = 8
"""Oversampling of the medium's spectrum, for an interpolation error near −50 dB."""
TAPER_SINES = (0.77, 0.9)
"""Waves are tapered from 50° to 64°, which suppresses the FFT's periodic copies of the probe."""
PERIODS_PER_RECORD = 1.5
"""Echoes that come after the record ends must not wrap around into its start."""
SOUND_SPEED_TOLERANCE = 0.1
FREQUENCIES_PER_BLOCK = 16


class Lattice(NamedTuple):
    """Scatterer positions, dense enough that white noise on them gives fully developed speckle."""

    x_m: Float[np.ndarray, " column"]
    z_m: Float[np.ndarray, " row"]


def create_lattice(scanner: Scanner) -> Lattice:
    step_x_m = scanner.pitch_m / COLUMNS_PER_PITCH
    margin = min(int(SIDE_MARGIN_M / step_x_m), scanner.elements)
    margin += math.ceil(scanner.overhang_m / step_x_m)
    columns = np.arange(-margin, COLUMNS_PER_PITCH * (scanner.elements - 1) + margin + 1)
    step_z_m = scanner.sound_speed_m_s * (1 - SOUND_SPEED_TOLERANCE) / scanner.band_hz[1] / 4
    return Lattice(
        x_m=scanner.element_x_m[0] + columns * step_x_m,
        z_m=np.arange(0, RECORD_MARGIN * scanner.depth_m, step_z_m),
    )


def compute_frequencies_hz(scanner: Scanner) -> Float[np.ndarray, " frequency"]:
    step_hz = scanner.sampling_frequency_hz / (PERIODS_PER_RECORD * scanner.n_samples)
    return np.arange(*np.ceil(np.array(scanner.band_hz) / step_hz)) * step_hz


class PhaseScreens(NamedTuple):
    """Thin layers that delay a wave as it crosses them, in either direction."""

    depth_m: Float[Any, " screen"]
    delay_s: Float[Any, "screen position"]
    """At the positions of `compute_screen_positions_m`."""


class _Aperture(NamedTuple):
    """Lengths are relative to the lattice's origin, which is element 0 at mid-depth."""

    x_m: Float[Any, " element"]
    z_m: Float[Any, " element"]
    normal_rad: Float[Any, " element"]
    pitch_m: float
    fill: float
    center_depth_m: float


def compute_screen_positions_m(scanner: Scanner) -> Float[np.ndarray, " position"]:
    """Return the distances from element 0 at which one period of a phase screen is sampled."""
    return np.arange(2 * _compute_lateral_period(scanner)) * scanner.pitch_m / 2


def iterate_full_matrices(
    scanner: Scanner,
    scatterers: Float[np.ndarray, "row column"],
    sound_speed_m_s: float,
    screens: PhaseScreens | None = None,
) -> Iterator[Complex[Array, "frequency element element"]]:
    """Yield the response between all elements, without the pulse's spectrum, in frequency blocks.

    At range r and angle θ, an element's field is cos θ · sinc(width · sin θ / λ) · e^(−ikr) / √r.
    """
    medium, step_k = _compute_medium_spectrum(scanner, scatterers)
    probe, z_m = scanner.probe, create_lattice(scanner).z_m
    aperture = _Aperture(
        probe.element_x_m - probe.element_x_m[0],
        probe.compute_z_m(probe.element_x_m),
        probe.compute_normal_rad(probe.element_x_m),
        scanner.pitch_m,
        scanner.element_fill,
        float(z_m[len(z_m) // 2]),
    )
    is_flat = screens is None and not probe.is_convex
    for frequencies_hz in split_frequencies(compute_frequencies_hz(scanner)):
        yield _compute_full_matrices(
            medium, step_k, aperture, screens, frequencies_hz, sound_speed_m_s, is_flat
        )


def split_frequencies(values: Shaped[np.ndarray, "frequency ..."]) -> np.ndarray:
    """Split the first axis into blocks, repeating its last item so that all have one shape."""
    padding = [(0, -len(values) % FREQUENCIES_PER_BLOCK)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, padding, "edge").reshape(-1, FREQUENCIES_PER_BLOCK, *values.shape[1:])


@jax.jit(static_argnames="is_flat")
def _compute_full_matrices(
    medium: Array,
    step_k: ArrayLike,
    aperture: _Aperture,
    screens: PhaseScreens | None,
    frequencies_hz: ArrayLike,
    sound_speed_m_s: ArrayLike,
    is_flat: bool,
) -> Array:
    period, element_count = len(medium) // COLUMNS_PER_PITCH, len(aperture.x_m)
    order = np.arange(-period, period)
    lateral_k = 2 * jnp.pi * jnp.asarray(order) / period / aperture.pitch_m
    row_start = (order[:, None] + order[None]) % len(medium) * medium.shape[1]

    def compute_plane_waves(frequency_hz: Array) -> tuple[Array, ...]:
        k = 2 * jnp.pi * frequency_hz / sound_speed_m_s
        axial_k = jnp.sqrt(jnp.maximum(k**2 - lateral_k**2, 0))
        weight = _compute_angular_spectrum(aperture, lateral_k, axial_k, k)
        if is_flat:
            return axial_k / step_k, weight * jnp.sinc(aperture.fill * order / period)
        fields = _compute_element_fields(aperture, lateral_k, axial_k, k)
        if screens is not None:
            fields = _cross_screens(fields, screens, axial_k, frequency_hz)
        return axial_k / step_k, fields * weight[None] / period

    def compute_full_matrix(inputs: tuple[Array, ...]) -> Array:
        axial_steps, weight = inputs
        position = axial_steps[:, None] + axial_steps[None]
        lower_index = jnp.floor(position)
        index = lower_index.astype(jnp.int32) + row_start
        low, high = gather_samples(medium, index), gather_samples(medium, index + 1)
        scattering_matrix = low + (high - low) * (position - lower_index)
        if not is_flat:
            return multiply_matrices(multiply_matrices(weight, scattering_matrix), weight.T)
        # A flat array samples at the pitch, so waves one grating lobe apart alias.
        scattering_matrix *= weight[:, None] * weight[None]
        folded = scattering_matrix[:period] + scattering_matrix[period:]
        folded = folded[:, :period] + folded[:, period:]
        return jnp.fft.ifft2(folded)[:element_count, :element_count]

    # Inside the loop, XLA would recompute each wave's weight for every pair of waves.
    return jax.lax.map(
        compute_full_matrix, jax.vmap(compute_plane_waves)(jnp.asarray(frequencies_hz))
    )


def multiply_matrices(a: Array, b: Array) -> Array:
    """Multiply complex matrices as real ones, which XLA does several times faster on a CPU."""
    components = jnp.concatenate([a.real, a.imag], axis=-2)
    (real_real, imag_real), (real_imag, imag_imag) = (
        jnp.split(jnp.matmul(components, factor, precision="highest"), 2, axis=-2)
        for factor in (b.real, b.imag)
    )
    return jax.lax.complex(real_real - imag_imag, real_imag + imag_real)


def _compute_element_fields(
    aperture: _Aperture, lateral_k: Array, axial_k: Array, k: Array
) -> Complex[Array, "element wave"]:
    """Return each element's plane-wave amplitudes at z = 0."""
    x_m, z_m, normal_rad = (values[:, None] for values in aperture[:3])
    along_k, across_k = project_onto_ray(lateral_k[None], axial_k[None], normal_rad)
    obliquity = jnp.maximum(along_k, 0) / jnp.maximum(axial_k, 0.1 * k)[None]
    directivity = jnp.sinc(aperture.fill * aperture.pitch_m * across_k / (2 * jnp.pi))
    cycles = (lateral_k[None] * x_m + axial_k[None] * z_m) / (2 * jnp.pi)
    return (axial_k > 0)[None] * obliquity * directivity * compute_phasor(cycles)


def _cross_screens(
    fields: Array, screens: PhaseScreens, axial_k: Array, frequency_hz: Array
) -> Complex[Array, "element wave"]:
    """Return the fields at z = 0 that match, below the last screen, those that crossed them all."""
    for depth_m, delay_s in zip(*screens, strict=True):
        propagator = compute_phasor(-axial_k * depth_m / (2 * jnp.pi))[None]
        on_screen = jnp.fft.fft(fields * propagator) * compute_phasor(-frequency_hz * delay_s)[None]
        fields = jnp.fft.ifft(on_screen) * jnp.conj(propagator) * (axial_k > 0)[None]
    return fields


def _compute_lateral_period(scanner: Scanner) -> int:
    """Return the lateral period of the FFT, in pitches."""
    min_separation = 1.15 * scanner.depth_m / scanner.pitch_m + 0.75 * scanner.channels
    width = len(create_lattice(scanner).x_m) / COLUMNS_PER_PITCH
    return 16 * int(np.ceil(max(min_separation, 1.25 * width) / 16))


def _compute_medium_spectrum(
    scanner: Scanner, scatterers: Float[np.ndarray, "row column"]
) -> tuple[Complex[Array, "lateral_k axial_k"], float]:
    """Return the medium's spectrum, relative to element 0 and mid-depth, and its axial step."""
    x_m, z_m = create_lattice(scanner)
    n_rows = 512 * -(-DEPTH_OVERSAMPLING * len(z_m) // 512)
    rows = np.arange(len(z_m)) - len(z_m) // 2
    columns = np.arange(len(x_m)) - np.argmin(np.abs(x_m - scanner.element_x_m[0]))
    medium = np.zeros((COLUMNS_PER_PITCH * _compute_lateral_period(scanner), n_rows), np.float32)
    # Linear interpolation of the spectrum will multiply the medium by sinc², so precompensate.
    medium[np.ix_(columns, rows)] = scatterers.T / np.sinc(rows / n_rows) ** 2
    return jnp.fft.rfft2(medium), float(2 * np.pi / (n_rows * z_m[1]))


def _compute_angular_spectrum(
    aperture: _Aperture, lateral_k: Array, axial_k: Array, k: Array
) -> Array:
    """Return the plane-wave amplitudes at mid-depth of a narrow element's field."""
    lobes = jnp.abs(lateral_k) * aperture.pitch_m / (2 * jnp.pi)
    taper = _compute_taper(lobes, 0.85, 1.0) * _compute_taper(jnp.abs(lateral_k) / k, *TAPER_SINES)
    propagation = jnp.exp(-1j * (axial_k * aperture.center_depth_m + jnp.pi / 4))
    return jnp.sqrt(2 * jnp.pi / k) / aperture.pitch_m * taper * propagation


def _compute_taper(value: ArrayLike, start: float, end: float) -> Array:
    return jnp.cos(jnp.pi / 2 * jnp.clip((jnp.asarray(value) - start) / (end - start), 0, 1)) ** 2
