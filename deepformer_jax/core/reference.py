"""The plain definition of a delay-and-sum image, from RF to B-mode. Read this module first.

The fast paths are tested against it, so it shares no arithmetic with them: it is NumPy in float64.
It covers a flat probe, RF at four or more samples a period, pixels whose echoes were recorded,
and for focused transmits the lines that they were fired along.
"""

from collections.abc import Callable

import numpy as np
import scipy.signal
from jaxtyping import Complex, Float, Real

from deepformer_jax.acquisition import UNUSED, Acquisition
from deepformer_jax.acquisition.grid import Grid

Rf = Real[np.ndarray, "transmit channel sample"]
Pixels = Float[np.ndarray, "depth line"]


def form_bmode(
    rf: Rf, acquisition: Acquisition, grid: Grid, dynamic_range_db: float = 50.0
) -> Pixels:
    """Detect the envelope and log-compress it: 1 at its peak, 0 at `dynamic_range_db` below."""
    envelope = np.abs(delay_and_sum(rf, acquisition, grid))
    level_db = 20 * np.log10(np.maximum(envelope / envelope.max(), 1e-30))
    return np.clip(1 + level_db / dynamic_range_db, 0, 1)


def delay_and_sum(
    rf: Rf,
    acquisition: Acquisition,
    grid: Grid,
    f_number: float = 1.5,
    window: Callable[[Pixels], Pixels] = np.ones_like,
) -> Complex[np.ndarray, "depth line"]:
    """Return each pixel's weighted mean, over transmits and channels, of its delayed echoes."""
    probe, transmits = acquisition.probe, acquisition.transmits
    speed_m_s, carrier_hz = acquisition.sound_speed_m_s, acquisition.center_frequency_hz
    x_m, z_m, depth_m = grid.x_m, grid.z_m, grid.depth_m[:, None]
    iq, sample_time_s = demodulate(rf, acquisition.sampling_frequency_hz, carrier_hz)
    # The receive aperture grows with depth, and always holds the elements on either side.
    half_aperture_m = np.maximum(depth_m / (2 * f_number), 1.01 * probe.pitch_m)
    # A focused transmit forms its own line. Unfocused transmits are compounded on every line.
    line_transmit = np.abs(transmits.position_m[:, None] - grid.position_m).argmin(axis=0)

    total, total_weight = np.zeros(grid.shape, complex), np.zeros(grid.shape)
    for transmit, elements in enumerate(acquisition.channel_element):
        is_insonified = line_transmit == transmit if transmits.are_scan_lines else True
        transmit_path_m = compute_transmit_path_m(acquisition, transmit, x_m, z_m)
        for channel in np.flatnonzero(elements != UNUSED):
            element_x_m = probe.element_x_m[elements[channel]]
            # The travel time to the pixel and back to the element, from the first sample.
            path_m = transmit_path_m + np.hypot(x_m - element_x_m, z_m)
            time_s = path_m / speed_m_s - transmits.first_sample_s[transmit]
            # Interpolation delays the baseband, and the phase rotation delays the carrier.
            echo = np.interp(time_s, sample_time_s, iq[transmit, channel], left=0, right=0)
            echo *= np.exp(2j * np.pi * carrier_hz * time_s)
            # The element's offset from the line is −1 to 1 within the aperture.
            offset = (element_x_m - grid.origin_x_m) * np.cos(grid.angle_rad) / half_aperture_m
            weight = is_insonified * (np.abs(offset) <= 1) * window(offset)
            total += weight * echo
            total_weight += weight
    # Removing the carrier of the path along the line and back leaves a baseband image.
    return total / total_weight * np.exp(-2j * np.pi * carrier_hz * 2 * depth_m / speed_m_s)


def demodulate(
    rf: Rf, sampling_hz: float, carrier_hz: float
) -> tuple[Complex[np.ndarray, "transmit channel iq_sample"], Float[np.ndarray, " iq_sample"]]:
    """Remove the DC offset, mix down, low-pass filter and decimate. Return IQ and its times."""
    time_s = np.arange(rf.shape[-1]) / sampling_hz
    mixed = (rf - rf.mean(axis=-1, keepdims=True)) * 2 * np.exp(-2j * np.pi * carrier_hz * time_s)
    cutoff = 0.75 * (carrier_hz / sampling_hz)  # in cycles per sample
    taps = scipy.signal.firwin(2 * int(3 / cutoff) + 1, cutoff, window="hann", fs=1)
    iq = scipy.signal.convolve(mixed, taps[None, None], mode="same")
    decimation = int(sampling_hz / (2.5 * carrier_hz))  # keeps 2.5 or more samples a period
    return iq[..., ::decimation], time_s[::decimation]


def compute_transmit_path_m(
    acquisition: Acquisition, transmit: int, x_m: Pixels, z_m: Pixels
) -> Pixels:
    """Return how far a wave has travelled from its origin when it passes (`x_m`, `z_m`)."""
    transmits = acquisition.transmits
    angle_rad, focus_m = transmits.angle_rad[transmit], transmits.focus_m[transmit]
    x_m = x_m - transmits.origin_x_m[transmit]
    along_m = x_m * np.sin(angle_rad) + z_m * np.cos(angle_rad)
    if np.isinf(focus_m):  # a plane wave
        return along_m
    # A spherical wave about a virtual source, which for a diverging wave is behind the probe.
    from_source_m = np.hypot(x_m - focus_m * np.sin(angle_rad), z_m - focus_m * np.cos(angle_rad))
    return focus_m + np.sign(along_m - focus_m) * from_source_m
