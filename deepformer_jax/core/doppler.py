"""Clutter filters and the autocorrelation estimator, on beamformed IQ with slow time first."""

import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact

from deepformer_jax._utils.errors import InputError, require_between, require_type
from deepformer_jax.acquisition.recording import PRF_RANGE_HZ
from deepformer_jax.core.primitives import compute_power, convolve_last_axis
from deepformer_jax.core.safe_math import normalize_peak

Basis = Inexact[ArrayLike, "frame component"]
"""Orthonormal slow-time signals that span the clutter."""


class DopplerEstimate(NamedTuple):
    """Each pixel's flow.

    Attributes:
        velocity_m_s: Along the beam, positive toward the probe.
        power: The mean of |IQ|². Unlike the others, it leaves the range of float32 where |IQ| is
            under 10⁻¹⁹ or over 10¹⁹.
        coherence: The magnitude of the normalised lag-one autocorrelation, from 0 to 1.
    """

    velocity_m_s: Float[Array, "depth line"]
    power: Float[Array, "depth line"]
    coherence: Float[Array, "depth line"]


def filter_clutter_polynomial(iq: Any, degree: Any = 1) -> Array:
    """Subtract each pixel's least-squares polynomial in slow time (a regression filter).

    Args:
        iq: A complex (frame, depth, line) ensemble.
        degree: 0 removes the mean. A higher degree also removes faster motion.
    """
    _check_ensemble(iq)
    _check_order("degree", degree, len(iq) - 2)
    return remove_clutter(jnp.asarray(iq), create_polynomial_basis(np.ones(len(iq), bool), degree))


def filter_clutter_svd(iq: Any, rank: Any = 1) -> Array:
    """Remove the strongest singular components of the (frame, pixel) Casorati matrix.

    Args:
        iq: A complex (frame, depth, line) ensemble.
        rank: How many components to remove.
    """
    _check_ensemble(iq)
    _check_order("rank", rank, len(iq) - 1)
    iq = jnp.asarray(iq)
    casorati, _ = jax.jit(normalize_peak)(iq.reshape(len(iq), -1))
    return remove_clutter(iq, compute_svd_basis(compress_pixels(casorati), rank))


def estimate_doppler(
    iq: Any,
    *,
    prf_hz: Any,
    center_frequency_hz: Any,
    sound_speed_m_s: Any = 1540.0,
    half_window: Any = (0, 0),
) -> DopplerEstimate:
    """Return Kasai's estimate: the velocity from the phase of the lag-one autocorrelation.

    Args:
        iq: A complex (frame, depth, line) ensemble, after any clutter filter.
        prf_hz: The rate of its frames.
        center_frequency_hz: Of the echoes.
        sound_speed_m_s: The medium's.
        half_window: The depths and the lines from the centre to the first zero of the Hann window
            that averages the autocorrelation. Up to 1, there is no averaging.
    """
    _check_ensemble(iq)
    rates = {
        "prf_hz": (prf_hz, *PRF_RANGE_HZ, "Hz"),
        "center_frequency_hz": (center_frequency_hz, 1e4, 1e9, "Hz"),
        "sound_speed_m_s": (sound_speed_m_s, 200, 20_000, "m/s"),
    }
    for name, (value, *limits) in rates.items():
        if not isinstance(value, jax.core.Tracer):
            require_between(name, value, *limits)  # type: ignore[arg-type]
    if np.shape(half_window) != (2,):
        raise InputError(f"half_window is {half_window!r}; expected (depths, lines)")
    for half_width in half_window:
        require_between("half_window", half_width, 0, 1024, "pixels")
    nyquist_m_s = compute_nyquist_velocity_m_s(prf_hz, center_frequency_hz, sound_speed_m_s)
    return _estimate_at_unit_peak(jnp.asarray(iq), nyquist_m_s, tuple(map(float, half_window)))


@jax.jit(static_argnames="half_window")
def _estimate_at_unit_peak(
    iq: Array, nyquist_m_s: Any, half_window: tuple[float, ...]
) -> DopplerEstimate:
    normalized, peak = normalize_peak(iq)
    estimate = convert_autocorrelation(
        *compute_autocorrelation(normalized), nyquist_m_s, half_window
    )
    return estimate._replace(power=estimate.power * peak * peak)


def compute_nyquist_velocity_m_s(prf_hz: Any, center_hz: Any, sound_speed_m_s: Any) -> Any:
    """Return the speed at which the phase advances by π from one frame to the next."""
    return sound_speed_m_s * prf_hz / (4 * center_hz)


def create_polynomial_basis(frame_mask: Bool[np.ndarray, " frame"], degree: int) -> Basis:
    """Return a basis of the polynomials on the frames of `frame_mask`, and zero on the others."""
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(frame_mask)), degree)
    return np.linalg.qr(polynomials * frame_mask[:, None]).Q


def compress_pixels(casorati: Complex[Array, "frame pixel"]) -> Complex[Array, "frame column"]:
    """Return a matrix of at most `frame` columns with the same left singular vectors and values.

    Unlike the covariance matrix it does not square the condition number, which float32 cannot hold.
    """
    return jnp.linalg.qr(casorati.T, mode="r").T


def compute_svd_basis(casorati: Complex[Array, "frame column"], rank: int) -> Basis:
    return jnp.linalg.svd(casorati, full_matrices=False)[0][:, :rank]


def remove_clutter(iq: Complex[Array, "frame *pixel"], basis: Basis) -> Array:
    """Project each pixel's slow-time signal onto the orthogonal complement of `basis`."""
    vectors = jnp.asarray(basis, iq.dtype)
    coefficients = jnp.tensordot(vectors.conj().T, iq, 1, precision="highest")
    return iq - jnp.tensordot(vectors, coefficients, 1, precision="highest")


def compute_autocorrelation(
    iq: Complex[Array, "frame *pixel"],
) -> tuple[Float[Array, "*pixel"], Complex[Array, "*pixel"]]:
    """Return the slow-time autocorrelation at lags zero and one."""
    return compute_power(iq).mean(axis=0), (iq[1:] * iq[:-1].conj()).mean(axis=0)


@jax.jit(static_argnames="half_window")
def convert_autocorrelation(
    lag_zero: Float[ArrayLike, "depth line"],
    lag_one: Complex[ArrayLike, "depth line"],
    nyquist_velocity_m_s: Any,
    half_window: tuple[float, ...],
) -> DopplerEstimate:
    """An approaching scatterer shortens its echo's delay, which advances the baseband's phase."""
    planes = jnp.stack([jnp.ones_like(lag_zero), lag_zero, jnp.real(lag_one), jnp.imag(lag_one)])
    for half_width in half_window[::-1]:
        if (margin := min(int(np.ceil(half_width)), planes.shape[-1]) - 1) > 0:
            taps = np.cos(np.pi / 2 * np.arange(-margin, margin + 1) / half_width) ** 2
            planes = convolve_last_axis(planes, taps, margin)
        planes = planes.mT
    weight, power, real, imaginary = planes
    has_signal = power > 0
    real, imaginary = (plane / jnp.where(has_signal, power, 1) for plane in (real, imaginary))
    real = jnp.where(has_signal, real, 1)  # keeps the gradient finite
    return DopplerEstimate(
        nyquist_velocity_m_s / jnp.pi * jnp.arctan2(imaginary, real),
        power / weight,
        jnp.minimum(jnp.hypot(real, imaginary), 1) * has_signal,
    )


def _check_ensemble(iq: Any) -> None:
    require_type("iq", iq, np.ndarray, jax.Array)
    if iq.ndim != 3 or len(iq) < 2 or not iq.size or not jnp.iscomplexobj(iq):
        raise InputError(
            f"iq has shape {iq.shape} and type {iq.dtype}; "
            "expected complex (frame, depth, line) with 2 or more frames"
        )


def _check_order(name: str, order: Any, limit: int) -> None:
    require_type(name, order, numbers.Integral)
    if not 0 <= order <= limit:
        raise InputError(f"{name} is {order}; expected 0 to {limit} for this frame count")
