"""Element-to-element responses from time stepping, with its temporal dispersion removed.

Leapfrog steps of Δt at angular frequency ω solve the wave equation exactly at the frequency
Ω = (2 / Δt)·sin(ωΔt / 2). Driving and analysing at ω instead of Ω therefore cancels the error, and
Δt can be at the stability limit.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from deepformer_jax.simulation.full_wave import stepping
from deepformer_jax.simulation.full_wave.domain import (
    Domain,
    Elements,
    Medium,
    compute_element_stencils,
)

LEAD_PERIODS = 2
"""From the first step to the peak of the earliest source wavelet."""
TAPER_PERIODS = 6
"""Simulated after the record ends, and tapered to zero."""
MIN_EQUALIZED_FREQUENCY = 0.4
"""Relative to the centre frequency. It limits the gain of the 1/k³ equalisation."""

Frequencies = Float[np.ndarray, " frequency"]
Spectra = Complex[np.ndarray, "medium frequency transmit element"]


class Excitation(NamedTuple):
    """When, and with what signed weight, each element fires in each transmit."""

    delay_s: Float[np.ndarray, "transmit element"]
    weight: Float[np.ndarray, "transmit element"]
    compute_response: Callable[[Frequencies], Complex[np.ndarray, "frequency element"]] | None = (
        None
    )
    """A filter on what each element emits."""


def compute_echo_spectra(
    domain: Domain,
    media: Sequence[Medium],
    elements: Elements,
    excitation: Excitation,
    frequency_hz: Frequencies,
    duration_s: float,
) -> Spectra:
    """Return each medium's response minus the background's, which removes the direct wave.

    The scale is that of single scattering: a small area A whose density exceeds the background's by
    the fraction δ, at range r on an element's axis, gives δ·A·e^(−2ikr) / r.
    """
    responses = compute_responses(
        domain, [domain.create_background(), *media], elements, excitation, frequency_hz, duration_s
    )
    equalized_hz = np.maximum(frequency_hz, MIN_EQUALIZED_FREQUENCY * domain.center_frequency_hz)
    wavenumber = 2 * np.pi * equalized_hz / domain.sound_speed_m_s
    gain = (4j * np.pi / wavenumber**3).astype(np.complex64)
    return (responses[1:] - responses[0]) * gain[:, None, None]


def compute_responses(
    domain: Domain,
    media: Sequence[Medium],
    elements: Elements,
    excitation: Excitation,
    frequency_hz: Frequencies,
    duration_s: float,
) -> Spectra:
    """Return the frequency response of all waves that arrive by `duration_s`.

    Between two elements it is the Green's function, differentiated along both normals and averaged
    over both faces. In the background, that function is −(i/4)·H₀⁽²⁾(kr).
    """
    for medium in media:
        _check_medium(domain, medium)
    period_s = 1 / domain.center_frequency_hz
    limit_s = min(stepping.compute_max_time_step_s(domain, medium) for medium in media)
    # Whole steps per period let similar media share one compiled program.
    time_step_s = period_s / np.ceil(period_s / limit_s)
    start_s = min(excitation.delay_s[excitation.weight != 0].min(), 0) - LEAD_PERIODS * period_s
    stop_s = duration_s + TAPER_PERIODS * period_s
    times_s = time_step_s * np.arange(2 * int((stop_s - start_s) / time_step_s / 2))
    analysis = _compute_analysis_matrix(domain, frequency_hz, times_s, start_s)
    indices, weights = compute_element_stencils(domain, elements)

    shape = len(media), len(frequency_hz), *excitation.weight.shape
    responses = np.empty(shape, np.complex64)
    for medium, response in zip(media, responses, strict=True):
        coefficients = stepping.compute_coefficients(domain, medium, time_step_s)
        scaled_weights = weights * np.sqrt(medium.relative_density.ravel()[indices])
        stencils = jnp.asarray(indices, jnp.int32), jnp.asarray(scaled_weights, jnp.float32)
        for transmit, drive in enumerate(_iterate_drives(domain, excitation, times_s, start_s)):
            signals = stepping.propagate(coefficients, *stencils, drive, domain.shape[1])
            response[:, transmit] = analysis @ np.asarray(signals)
    if not np.isfinite(responses).all():
        raise ValueError("the solution diverged; reduce the contrast of relative_density")
    return responses


def _check_medium(domain: Domain, medium: Medium) -> None:
    for name, values in medium._asdict().items():
        if values.shape != domain.shape:
            raise ValueError(f"{name} has shape {values.shape}; expected {domain.shape}")
        if not (np.isfinite(values).all() and values.min() > 0):
            raise ValueError(
                f"{name} must be finite and positive; got {values.min():g} to {values.max():g}"
            )


def _compute_wavelet_spectrum(domain: Domain, frequency_hz: Frequencies) -> Frequencies:
    """Return the source's spectrum: a Ricker wavelet, which is short and has no zero in band."""
    squared_ratio = (frequency_hz / domain.center_frequency_hz) ** 2
    return squared_ratio * np.exp(-squared_ratio)


def _iterate_drives(
    domain: Domain, excitation: Excitation, times_s: Float[np.ndarray, " step"], start_s: float
) -> Iterator[Float[Array, "step element"]]:
    """Yield each transmit's source signals, with their spectra taken at the warped frequencies."""
    frequency_hz = np.sin(np.pi * np.fft.rfftfreq(2 * len(times_s))) / (np.pi * times_s[1])
    source = np.outer(
        _compute_wavelet_spectrum(domain, frequency_hz), np.ones(excitation.weight.shape[1])
    )
    if excitation.compute_response:
        source = source * excitation.compute_response(frequency_hz)
    for delay_s, weight in zip(excitation.delay_s, excitation.weight, strict=True):
        drive, is_active = np.zeros((len(times_s), len(weight)), np.float32), weight != 0
        phasors = np.exp(-2j * np.pi * np.outer(frequency_hz, delay_s[is_active] - start_s))
        spectra = source[:, is_active] * weight[is_active] * phasors
        drive[:, is_active] = np.fft.irfft(spectra, axis=0)[: len(times_s)]
        yield jnp.asarray(drive)


def _compute_analysis_matrix(
    domain: Domain, frequency_hz: Frequencies, times_s: Float[np.ndarray, " step"], start_s: float
) -> Complex[np.ndarray, "frequency step"]:
    """Return the tapered Fourier transform at the warped frequencies, over the source spectrum."""
    warped_rad_s = 2 * np.arcsin(np.pi * frequency_hz * times_s[1]) / times_s[1]
    phase_rad = np.outer(warped_rad_s, times_s) + 2 * np.pi * start_s * frequency_hz[:, None]
    remaining = (times_s[-1] - times_s) * domain.center_frequency_hz / TAPER_PERIODS
    taper = np.sin(np.pi / 2 * np.minimum(remaining, 1)) ** 2
    source = _compute_wavelet_spectrum(domain, frequency_hz)[:, None]
    return (np.exp(-1j * phase_rad) * taper / source).astype(np.complex64)
