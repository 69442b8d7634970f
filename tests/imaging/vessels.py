"""A straight vessel in tissue under plane waves, from single scattering."""

import dataclasses

import numpy as np
import scipy.signal

from tests.support import CENTER_HZ, ELEMENT_X_M, SAMPLING_HZ, SPEED_M_S, create_recording

PRF_HZ, RADIUS_M = 5000.0, 1.2e-3
DIRECTION, CENTER_M = np.exp(1j * np.pi / 6), 10e-3j
"""Positions are x + iz."""
UPSAMPLING = 16


def simulate_vessel(acquisition, frame_count, velocity_m_s):
    """Return the RF frames of the tissue and of blood of equal echogenicity, with plug flow.

    `velocity_m_s` is along z, toward the probe. Where there are echoes, their RMS is about 1.
    """
    rng = np.random.default_rng(0)
    along_m, across_m = rng.uniform(-7e-3, 7e-3, (2, 1500))
    amplitude, is_blood = rng.normal(0, 0.25, 1500), np.abs(across_m) < RADIUS_M
    periods = np.arange(-320, 321) / UPSAMPLING * CENTER_HZ / SAMPLING_HZ
    pulse = np.exp(-((periods / 1.5) ** 2)) * np.cos(2 * np.pi * periods)

    def simulate_frame(mask, shift_m):
        point_m = (along_m + shift_m + 1j * across_m)[mask] * DIRECTION + CENTER_M
        angle_rad = acquisition.transmits.angle_rad[:, None, None]
        path_m = (point_m * np.exp(1j * angle_rad)).imag + np.abs(point_m - ELEMENT_X_M[:, None])
        index = np.rint(path_m / SPEED_M_S * SAMPLING_HZ * UPSAMPLING).astype(int)
        spikes = np.zeros((*acquisition.shape[:2], 800 * UPSAMPLING))
        np.add.at(spikes, (*np.indices(index.shape)[:2], index), amplitude[mask])
        return scipy.signal.upfirdn(pulse, spikes, down=UPSAMPLING)[..., 20:532]

    step_m = -velocity_m_s / DIRECTION.imag / PRF_HZ
    blood = np.array([simulate_frame(is_blood, step_m * index) for index in range(frame_count)])
    return simulate_frame(~is_blood, 0) + 0 * blood, blood


def create_flow_recording(acquisition, frames):
    return dataclasses.replace(create_recording(acquisition, frames), prf_hz=PRF_HZ)


def measure_distance_to_axis_m(flow):
    return np.abs(((flow.x_m + 1j * flow.z_m - CENTER_M) / DIRECTION).imag)
