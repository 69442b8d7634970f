"""From the scanner's samples to complex baseband."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Num

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition
from deepformer_jax.core.primitives import (
    apply_fir_filter,
    apply_hermitian_filter,
    count_filter_padding,
    materialize,
)
from deepformer_jax.core.signal.offset import remove_iq_offset, remove_rf_offset

MIN_SAMPLES_PER_PERIOD = 2.5
"""Baseband at this rate can be interpolated linearly to within a few per cent."""
PASS_BAND = 0.75
"""How far the filter passes either side of the centre frequency, as a fraction of it."""
IQ_UPSAMPLING = 4
"""For IQ at under half of `MIN_SAMPLES_PER_PERIOD`, which linear interpolation dims by 1 dB."""
MAX_UNROLLED_TAPS = 64
"""A longer filter is a matrix product, whose compilation time does not grow with its length."""

Baseband = Complex[Array, "transmit channel baseband_sample"]


class Demodulation(NamedTuple):
    """A band-pass filter and a change of rate. Frequencies are in cycles per input sample."""

    is_iq: bool
    center: float
    """For IQ, relative to the modulation frequency."""
    half_bandwidth: float
    decimation: int = 1
    upsampling: int = 1

    def count_samples(self, input_count: int) -> int:
        return -(-input_count // self.decimation) * self.upsampling


def plan_demodulation(acquisition: Acquisition) -> Demodulation:
    """Return the argument of `demodulate` for `acquisition`."""
    rate_hz, bandwidth_hz = acquisition.sampling_frequency_hz, acquisition.bandwidth_hz
    cycles = float(acquisition.center_frequency_hz / rate_hz)
    half_bandwidth = float(bandwidth_hz / rate_hz / 2) if bandwidth_hz else None
    if acquisition.is_iq:
        offset = cycles - float(acquisition.modulation_frequency_hz / rate_hz)
        upsampling = IQ_UPSAMPLING if cycles * MIN_SAMPLES_PER_PERIOD > 2 else 1
        band = (offset, min(half_bandwidth, 0.5)) if half_bandwidth else (0.0, 0.5)
        return Demodulation(True, *band, upsampling=upsampling)
    if cycles < 1e-3 or _measure_distance_to_alias(cycles) < 0.1 * cycles:
        raise InputError(
            f"echoes at {acquisition.center_frequency_hz:g} Hz cannot be demodulated "
            f"from RF sampled at {rate_hz:g} Hz"
        )
    # The filter must reject the alias of the negative-frequency band.
    cutoff = min(half_bandwidth or PASS_BAND * cycles, _measure_distance_to_alias(cycles) / 2)
    return Demodulation(False, cycles, cutoff, max(1, int(1 / (cycles * MIN_SAMPLES_PER_PERIOD))))


@jax.jit(static_argnames="demodulation")
def demodulate(
    frame: Num[Array, "transmit channel sample"], demodulation: Demodulation
) -> Baseband:
    """Return IQ samples whose magnitude is the envelope, as `describe_baseband` describes them."""
    if demodulation.is_iq:
        iq = remove_iq_offset(frame.astype(complex))
        if demodulation.half_bandwidth == 0.5 and demodulation.upsampling == 1:
            return iq
        return _apply_band_pass(iq.real, demodulation) + 1j * _apply_band_pass(
            iq.imag, demodulation
        )
    samples = np.arange(0, frame.shape[-1], demodulation.decimation)
    # The positive frequencies hold half of a real signal's amplitude.
    carrier = jnp.asarray(2 * np.exp(-2j * np.pi * demodulation.center * samples))
    taps = _design_band_pass(demodulation)[:, 0]
    if len(taps) > MAX_UNROLLED_TAPS:
        return _apply_band_pass(remove_rf_offset(frame), demodulation) * carrier[None, None]
    step = demodulation.decimation
    rf = remove_rf_offset(frame, count_filter_padding(frame.shape[-1], len(taps), step))
    analytic = apply_hermitian_filter(rf, taps, step, len(samples))
    return materialize(analytic * carrier[None, None])


def describe_baseband(acquisition: Acquisition) -> Acquisition:
    """Return the acquisition that the output of `demodulate` belongs to."""
    demodulation = plan_demodulation(acquisition)
    rate_hz = acquisition.sampling_frequency_hz * demodulation.upsampling / demodulation.decimation
    modulation_hz = acquisition.modulation_frequency_hz or acquisition.center_frequency_hz
    return dataclasses.replace(
        acquisition,
        n_samples=demodulation.count_samples(acquisition.n_samples),
        sampling_frequency_hz=rate_hz,
        modulation_frequency_hz=modulation_hz,
        bandwidth_hz=None,
    )


def _design_band_pass(demodulation: Demodulation) -> Complex[np.ndarray, "tap phase"]:
    """Return a Hann-windowed sinc, with a filter for each phase of the upsampled output."""
    _, center, cutoff, _, upsampling = demodulation
    half_width = int(3 / cutoff)
    lag = np.arange(upsampling) / upsampling - np.arange(-half_width, half_width + 1)[:, None]
    window = np.cos(np.pi / 2 * np.minimum(np.abs(lag) / half_width, 1)) ** 2
    low_pass = np.sinc(2 * cutoff * lag) * window
    return low_pass / low_pass.sum(axis=0) * np.exp(2j * np.pi * center * lag)


def _apply_band_pass(signal: Array, demodulation: Demodulation) -> Baseband:
    """Filter a real signal."""
    taps, step = _design_band_pass(demodulation), demodulation.decimation
    pairs = apply_fir_filter(signal, taps.view(float), step=step, margin=len(taps) // 2)
    return jax.lax.complex(*jnp.unstack(pairs.reshape(*signal.shape[:-1], -1, 2), axis=-1))


def _measure_distance_to_alias(cycles: float) -> float:
    return abs(2 * cycles - round(2 * cycles))
