"""Uniform speckle under any transmits of the shared probe, by single scattering in NumPy."""

import dataclasses
import functools

import numpy as np

import deepformer_jax as df
from deepformer_jax.acquisition.firing import compute_element_delays_s, compute_element_weights
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
    SAMPLING_HZ,
    SPEED_M_S,
    create_acquisition,
)

CELL_M = 0.2e-3
CELL_CENTERS_M = CELL_M * np.mgrid[-27:28, 10:46].reshape(2, -1)
"""Each cell holds one scatterer. They extend beyond both ends of the probe."""
SPECKLE_GRID = df.Grid.from_axes(ELEMENT_X_M, np.linspace(3e-3, 8e-3, 56))
FREQUENCY_HZ = np.fft.rfftfreq(512, 1 / SAMPLING_HZ)
PULSE_SPECTRUM = np.exp(-((1.2 * np.pi * (FREQUENCY_HZ / CENTER_HZ - 1)) ** 2))
BAND = PULSE_SPECTRUM > 0.01


def create_unfocused_scan(origin_x_m, element_count, **wave):
    """Return the acquisition whose transmits each fire `element_count` elements."""
    scan = create_acquisition(origin_x_m, **wave)
    aperture_m = np.full(len(origin_x_m), element_count * PITCH_M)
    return dataclasses.replace(
        scan, transmits=dataclasses.replace(scan.transmits, aperture_m=aperture_m)
    )


def create_plane_waves(*angles_deg):
    return create_unfocused_scan(
        [0.0] * len(angles_deg), 32, focus_m=np.inf, angle_rad=np.radians(angles_deg)
    )


@functools.cache
def compute_element_fields():
    """Return the (frequency, element, scatterer) fields of elements that are 0.9 pitches wide."""
    jitter_m = CELL_M * np.random.default_rng(0).uniform(-0.5, 0.5, CELL_CENTERS_M.shape)
    x_m, z_m = CELL_CENTERS_M + jitter_m
    offset_m = x_m - ELEMENT_X_M[:, None]
    distance_m = np.hypot(offset_m, z_m)
    sinc = np.sinc(0.9 * PITCH_M * CENTER_HZ / SPEED_M_S * offset_m / distance_m)
    phase = -2 * np.pi * FREQUENCY_HZ[BAND, None, None] * distance_m / SPEED_M_S
    return (sinc * z_m / distance_m**1.5 * np.exp(1j * phase)).astype(np.complex64)


def create_speckle_frames(acquisition, frame_count=1, delays_s=0.0):
    """Return (frame, transmit, channel, sample) RF. The frames' speckle is independent.

    `delays_s` are added to the (element, scatterer) paths.
    """
    fields, delay_s = compute_element_fields(), compute_element_delays_s(acquisition)
    phasors = np.exp(-2j * np.pi * FREQUENCY_HZ[BAND, None, None] * delays_s)
    fields = fields * phasors.astype(np.complex64)
    drive = np.exp(-2j * np.pi * FREQUENCY_HZ[BAND, None, None] * delay_s)
    drive *= compute_element_weights(acquisition) * PULSE_SPECTRUM[BAND, None, None]
    incident = drive.astype(np.complex64) @ fields
    amplitudes = np.random.default_rng(1).normal(size=(frame_count, fields.shape[-1]))
    spectra = np.zeros((frame_count, *acquisition.shape[:2], len(BAND)), np.complex64)
    for spectrum, amplitude in zip(spectra, amplitudes.astype(np.float32), strict=True):
        spectrum[..., BAND] = np.moveaxis((incident * amplitude) @ fields.mT, 0, -1)
    return np.fft.irfft(spectra)


def compute_edge_levels_db(images):
    """Return the power of the outer three lines on each side, over that of the central twelve."""
    power = np.mean(np.abs(images) ** 2, axis=(0, 1))
    return 10 * np.log10(np.array([power[:3].mean(), power[-3:].mean()]) / power[10:-10].mean())
