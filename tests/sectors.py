"""Speckle under convex and phased probes, by summing every scatterer's echo at each frequency."""

import functools

import numpy as np

from deepformer_jax.acquisition import Acquisition, Probe, Recording, Transmits

SPEED_M_S, CENTER_HZ, FOCUS_M, ELEMENTS, SAMPLES = 1540.0, 2.5e6, 36e-3, 48, 800
WAVELENGTH_M = SPEED_M_S / CENTER_HZ


@functools.cache
def simulate_speckle_sector(name, n_lines=33, seed=0):
    rng, index = np.random.default_rng(seed), np.arange(ELEMENTS) - (ELEMENTS - 1) / 2
    angle_rad, radius_m = np.radians(np.linspace(-16, 16, n_lines)), 30e-3
    if name == "convex":
        probe = Probe(radius_m * np.sin(index * 0.6e-3 / radius_m), radius_m)
        origin_x_m, aperture_m = radius_m * np.sin(angle_rad), 15e-3
    else:
        probe, origin_x_m, aperture_m = Probe(index * 0.3e-3), 0 * angle_rad, ELEMENTS * 0.3e-3
    # Positions are complex numbers, z + ix, so that an angle is a phase.
    elements, origins = (
        probe.compute_z_m(x_m) + 1j * x_m for x_m in (probe.element_x_m, origin_x_m)
    )
    foci = origins + FOCUS_M * np.exp(1j * angle_rad)
    lead_m = np.abs(foci[:, None] - elements) - FOCUS_M
    transmit_mask = np.abs(origins[:, None] - elements) <= aperture_m / 2
    scatterers = rng.uniform(6e-3, 56e-3, 4000) + 1j * rng.uniform(-28e-3, 28e-3, 4000)
    rays = (scatterers[:, None] - elements) * np.exp(
        -1j * probe.compute_normal_rad(probe.element_x_m)
    )
    distance_m = np.abs(rays)
    gain = np.maximum(rays.real, 0) * np.sinc(probe.pitch_m / WAVELENGTH_M * rays.imag / distance_m)

    frequency_step = 4 / SAMPLES  # relative to the centre frequency
    phase_step = np.exp(-2j * np.pi * frequency_step * distance_m / WAVELENGTH_M).astype(
        np.complex64
    )
    field, amplitudes = (gain / distance_m**1.5).astype(np.complex64), rng.normal(size=(4000, 1))
    spectra = np.zeros((SAMPLES // 2 + 1, n_lines, ELEMENTS), np.complex64)
    for bin_index, frequency in enumerate(frequency_step * np.arange(len(spectra))):
        if abs(frequency - 1) < 0.55:
            firing = (
                transmit_mask * np.exp(2j * np.pi * frequency * lead_m / WAVELENGTH_M)
            ).astype("c8")
            pairs = field.T @ (amplitudes.astype(np.float32) * field)
            spectra[bin_index] = np.exp(-(((frequency - 1) / 0.28) ** 2)) * firing @ pairs
        field *= phase_step
    rf = np.fft.irfft(spectra, axis=0).transpose(1, 2, 0)

    ones = np.ones(n_lines)
    acquisition = Acquisition(
        probe=probe,
        transmits=Transmits(origin_x_m, angle_rad, FOCUS_M * ones, aperture_m * ones, 0 * ones),
        channel_element=np.tile(np.arange(ELEMENTS), (n_lines, 1)),
        n_samples=SAMPLES,
        sampling_frequency_hz=4 * CENTER_HZ,
        center_frequency_hz=CENTER_HZ,
        modulation_frequency_hz=0.0,
        sound_speed_m_s=SPEED_M_S,
    )
    return Recording(name, acquisition, 1, lambda _: rf, rf.dtype)
