"""Comparing the focus of both signs of Q under unfocused transmits.

The wrong sign reverses the curvature of every echo's carrier, so nothing focuses. That fills dark
regions, spreads bright ones, and makes the transmits' images independent. This runs whenever IQ is
opened, so it beamforms only a random sample of pixels, and without JAX, which is slow to import.
"""

import numpy as np
from jaxtyping import Complex

from deepformer_jax.acquisition import UNUSED, Acquisition, Frame, Values
from deepformer_jax.acquisition.firing import compute_element_weights, compute_firing_times_s
from deepformer_jax.formats import common

PIXEL_COUNT = 4000
"""Of all transmits together."""
MIN_CHANNELS, MAX_CHANNELS, F_NUMBER = 8, 48, 1.5
MIN_SCORE_MARGIN = 0.25
MIN_Z_SCORE = 8.0
"""For n independent pixels of noise, the margin has a standard deviation of √(2 / n)."""
CHANNELS_PER_CELL = 3
"""The lateral resolution at `F_NUMBER`, for a pitch of half a wavelength."""

Pixels = Complex[np.ndarray, " pixel"]
"""Positions, as x + iz."""


def has_sharper_conjugate(
    samples: Frame, acquisition: Acquisition, carrier_start_s: Values | float = 0.0
) -> bool:
    """Return whether the conjugate of IQ `samples` focuses significantly better than they do.

    `carrier_start_s` is each transmit's time from the carrier's zero phase to its first sample.
    """
    waves = acquisition.transmits
    if waves.are_scan_lines:
        return False
    samples = common.remove_offset(samples)
    peaks = np.abs(samples).max(axis=(1, 2))
    if not 0 < peaks.max() < np.inf:
        return False
    # Repeats of a transmit are alike with either sign, so only the strongest is used.
    order = np.argsort(-peaks)[: np.count_nonzero(peaks)]
    keys = np.stack([waves.origin_x_m, waves.angle_rad, waves.focus_m], axis=1)
    indices = order[np.unique(keys[order], axis=0, return_index=True)[1]]
    samples = (samples[indices] / peaks.max()).astype(np.complex64)
    pixels_m = _sample_pixels(acquisition, PIXEL_COUNT // len(indices))
    images = np.stack(
        [_beamform(samples[row], acquisition, index, pixels_m) for row, index in enumerate(indices)]
    )
    cycles = acquisition.modulation_frequency_hz * np.broadcast_to(carrier_start_s, len(waves))
    images = images * np.exp(2j * np.pi * cycles[indices, None, None])
    is_valid = (images != 0).all(axis=(0, 1))
    if not is_valid.any():
        return False
    stated, conjugate = (_score_focus(images[:, sign, is_valid]) for sign in (0, 1))
    margin = _compute_margin(samples, acquisition, is_valid.mean())
    return bool(conjugate > max(stated, 0) + margin)


def _score_focus(images: Complex[np.ndarray, "transmit pixel"]) -> float:
    """Return the logarithm of contrast × compounding gain. Each is 1 for noise."""
    power = np.abs(images) ** 2
    contrast = np.mean(power**2) / (2 * power.mean() ** 2)
    return float(np.log(contrast * np.sum(np.abs(images.sum(axis=0)) ** 2) / power.sum()))


def _compute_margin(samples: Frame, acquisition: Acquisition, valid_fraction: float) -> float:
    """Return the difference in score that neither chance nor the echoes' frequency explains."""
    # Between adjacent channels, and between adjacent samples.
    products = [np.vdot(x[..., :-1], x[..., 1:]) for x in (samples.mT, samples)]
    correlations = np.clip(np.abs(products / np.vdot(samples, samples)), 1e-6, 1 - 1e-6)
    # For a Gaussian autocorrelation.
    cell_size = np.maximum(np.sqrt(-np.pi / 2 / np.log(correlations)), [CHANNELS_PER_CELL, 1])
    independent_count = valid_fraction / (1 / PIXEL_COUNT + cell_size.prod() / samples.size)
    # Conjugation mirrors the spectrum, and a reflector's contrast grows with its frequency.
    offset_hz = np.angle(products[1]) / (2 * np.pi) * acquisition.sampling_frequency_hz
    stated_hz, mirrored_hz = np.abs(acquisition.modulation_frequency_hz + offset_hz * np.r_[1, -1])
    bias = np.log(max(mirrored_hz / stated_hz, 1))
    return float(bias + max(MIN_SCORE_MARGIN, MIN_Z_SCORE * np.sqrt(2 / independent_count)))


def _sample_pixels(acquisition: Acquisition, count: int) -> Pixels:
    """Return pixels in front of the receiving elements, which are the same in every call."""
    probe, elements = acquisition.probe, acquisition.channel_element
    element_x_m, generator = (
        probe.element_x_m[elements[elements != UNUSED]],
        np.random.default_rng(0),
    )
    x_m = generator.uniform(element_x_m.min(), element_x_m.max(), count)
    first_m, last_m = sorted(acquisition.depth_range_m)
    depth_m = generator.uniform(first_m, last_m, count)
    normal = 1j * np.exp(-1j * probe.compute_normal_rad(x_m))
    return (x_m + 1j * probe.compute_z_m(x_m) + depth_m * normal).astype(np.complex64)


def _beamform(
    traces: Complex[np.ndarray, "channel sample"],
    acquisition: Acquisition,
    transmit: int,
    pixels_m: Pixels,
) -> Complex[np.ndarray, "sign pixel"]:
    """Return the delayed channels' sum over their norm, or 0 where the aperture is too small."""
    speed_m_s, rate_hz = acquisition.sound_speed_m_s, acquisition.sampling_frequency_hz
    elements = acquisition.channel_element[transmit]
    positions_m = (acquisition.probe.element_positions_m @ [1, 1j]).astype(np.complex64)
    distance_m = np.abs(pixels_m[:, None] - positions_m)
    firing_m = speed_m_s * compute_firing_times_s(acquisition)[transmit].astype(np.float32)
    firing_m[compute_element_weights(acquisition)[transmit] == 0] = np.inf
    arrival_m = np.min(distance_m + firing_m, axis=1, keepdims=True)

    distance_m = np.where(elements == UNUSED, np.inf, distance_m[:, elements])
    channels = np.argsort(distance_m, axis=1)[:, :MAX_CHANNELS]
    distance_m = np.take_along_axis(distance_m, channels, axis=1)
    position = (arrival_m + distance_m) * np.float32(rate_hz / speed_m_s)
    mask = distance_m < distance_m[:, :1] * np.hypot(1, 0.5 / F_NUMBER)
    mask &= (position >= 0) & (position < traces.shape[-1] - 1)
    position = np.where(mask, position, 0)
    index = position.astype(int)
    earlier, later = traces[channels, index], traces[channels, index + mask]
    echoes = mask * (earlier + (later - earlier) * (position - np.floor(position)))
    phase_rad = position * np.float32(2 * np.pi * acquisition.modulation_frequency_hz / rate_hz)
    carrier = np.cos(phase_rad) + 1j * np.sin(phase_rad)
    sums = np.stack([np.sum(signed * carrier, axis=1) for signed in (echoes, echoes.conj())])
    norm = np.linalg.norm(echoes, axis=1)
    is_valid = (mask.sum(axis=1) >= MIN_CHANNELS) & (norm > 1e-6)  # above rounding error
    return np.divide(sums, norm, out=np.zeros_like(sums), where=is_valid)
