"""Simulation of a recording from a scanner and a phantom."""

import dataclasses
from collections.abc import Iterable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.delays.geometry import AnyArray
from deepformer_jax.core.primitives import compute_phasor
from deepformer_jax.formats.recording import Recording
from deepformer_jax.simulation import acoustics, body_wall, receiver
from deepformer_jax.simulation.conditions import (
    Conditions,
    compute_effective_firing_times_s,
    draw_element_response,
)
from deepformer_jax.simulation.full_wave import echoes as full_wave
from deepformer_jax.simulation.phantoms import Phantom, ScattererMap
from deepformer_jax.simulation.scanner import Scanner

RF = Float[Array, "transmit channel sample"]
Propagation = Literal["single-scattering", "full-wave"]


def simulate(
    scanner: Scanner,
    phantom: Phantom,
    *,
    conditions: Conditions | None = None,
    n_frames: int = 1,
    seed: int = 0,
    name: str = "simulation",
    propagation: str = "single-scattering",
) -> Recording:
    """Return a sweep over `phantom` as 12-bit RF. Each frame is simulated when it is read.

    The recording's `clean` twin has the same gain, attenuation and true sound speed.
    `propagation` is `single-scattering` or `full-wave`.
    """
    conditions = conditions or Conditions()
    if propagation not in get_args(Propagation):
        raise InputError(f"propagation is {propagation!r}; expected one of {get_args(Propagation)}")
    is_full_wave = propagation == "full-wave"
    if is_full_wave:
        full_wave.check_size(scanner, conditions)

    def create_scatterers(index: int) -> np.ndarray:
        return phantom(acoustics.create_lattice(scanner), (index + 0.5) / n_frames)

    def read_frame(index: int) -> np.ndarray:
        scatterers = create_scatterers(index)
        if is_full_wave:  # it includes the wall's reverberation
            spectra = full_wave.compute_channel_spectra(scanner, scatterers, conditions, seed)
            rf = receiver.compute_waveforms(scanner, conditions, jnp.asarray(spectra))
        else:
            rf = simulate_echoes(scanner, scatterers, conditions, seed)
            if np.isfinite(conditions.reverberation_db):
                rf += simulate_reverberation(scanner, conditions, [seed, 4, index])
        return receiver.digitize_rf(
            scanner, conditions, rf, np.random.default_rng([seed, 2, index])
        )

    def read_clean_frame(index: int) -> np.ndarray:
        spectra = _compute_clean_spectra(scanner, create_scatterers(index), conditions, propagation)
        rf = receiver.compute_waveforms(scanner, conditions, spectra)
        return np.asarray(rf) * receiver.compute_depth_gain(scanner, conditions).astype(np.float32)

    speed_m_s = scanner.sound_speed_m_s * conditions.sound_speed_ratio
    full_matrix = scanner.with_full_matrix().create_acquisition()
    full_matrix = dataclasses.replace(full_matrix, sound_speed_m_s=speed_m_s)
    clean = Recording(name, full_matrix, n_frames, read_clean_frame, np.dtype(np.float32))
    acquisition = scanner.create_acquisition()
    return Recording(name, acquisition, n_frames, read_frame, np.dtype(np.int16), clean=clean)


def simulate_echoes(
    scanner: Scanner, scatterers: ScattererMap, conditions: Conditions, seed: int
) -> RF:
    """Return the element RF, before reverberation, noise, gain and quantisation."""
    if abs(conditions.sound_speed_ratio - 1) >= acoustics.SOUND_SPEED_TOLERANCE:
        raise ValueError(
            f"sound_speed_ratio is {conditions.sound_speed_ratio}; expected within 10% of 1"
        )
    rng = np.random.default_rng([seed, 1])
    response = draw_element_response(
        scanner, conditions, acoustics.compute_frequencies_hz(scanner), rng
    )
    blocks = acoustics.iterate_full_matrices(
        scanner,
        scatterers,
        scanner.sound_speed_m_s * conditions.sound_speed_ratio,
        body_wall.draw_phase_screens(scanner, conditions, rng),
    )
    spectra = fire_transmits(scanner, conditions, blocks, response)
    return receiver.compute_waveforms(scanner, conditions, spectra)


def _compute_clean_spectra(
    scanner: Scanner, scatterers: ScattererMap, conditions: Conditions, propagation: str
) -> Complex[Array, "frequency element element"]:
    """Return the full matrix, with the true sound speed as its only condition."""
    if propagation == "full-wave":
        ideal = Conditions(sound_speed_ratio=conditions.sound_speed_ratio)
        full_matrix = scanner.with_full_matrix()
        return jnp.asarray(full_wave.compute_channel_spectra(full_matrix, scatterers, ideal, 0))
    speed_m_s = scanner.sound_speed_m_s * conditions.sound_speed_ratio
    return _join_blocks(scanner, acoustics.iterate_full_matrices(scanner, scatterers, speed_m_s))


def simulate_reverberation(scanner: Scanner, conditions: Conditions, seed: list[int]) -> RF:
    """Return the body wall's multiple scattering, on the scale of `simulate_echoes`."""
    rng = np.random.default_rng(seed)
    matrices = body_wall.draw_reverberation_matrices(scanner, rng)
    response = np.ones(matrices.shape[:2], np.complex64)
    spectra = fire_transmits(scanner, conditions, acoustics.split_frequencies(matrices), response)
    rf = receiver.compute_waveforms(scanner, Conditions(), spectra)
    # The level is stated after time-gain compensation.
    level = receiver.SPECKLE_RMS * 10 ** ((conditions.reverberation_db + conditions.gain_db) / 20)
    envelope = body_wall.draw_reverberation_envelope(scanner, rng) * level
    envelope /= receiver.compute_depth_gain(scanner, conditions) * np.std(np.asarray(rf))
    return rf * jnp.asarray(envelope, jnp.float32)[None, None]


def fire_transmits(
    scanner: Scanner,
    conditions: Conditions,
    full_matrices: Iterable[Complex[AnyArray, "block element element"]],
    element_response: Complex[np.ndarray, "frequency element"],
) -> Complex[Array, "frequency transmit channel"]:
    """Combine blocks of single-element echoes. `element_response` applies in both directions."""
    firing_s = compute_effective_firing_times_s(scanner, conditions)
    channels = scanner.create_acquisition().channel_element
    sequence = jax.device_put((firing_s, scanner.compute_firing_weights(), channels))
    blocks = zip(
        full_matrices,
        acoustics.split_frequencies(acoustics.compute_frequencies_hz(scanner)),
        acoustics.split_frequencies(element_response),
        strict=True,
    )
    return _join_blocks(scanner, (_fire_block(*block, sequence) for block in blocks))


@jax.jit
def _fire_block(matrices: Array, frequency_hz: Array, response: Array, sequence: tuple) -> Array:
    firing_s, weights, channels = sequence
    cycles = -frequency_hz[:, None, None] * firing_s[None]
    drive = weights[None] * compute_phasor(cycles) * response[:, None]
    received = acoustics.multiply_matrices(drive, matrices) * response[:, None]
    return jnp.take_along_axis(received, channels[None], axis=2)


def _join_blocks(scanner: Scanner, blocks: Iterable[Array]) -> Array:
    frequency_count = len(acoustics.compute_frequencies_hz(scanner))
    return jnp.asarray(np.concatenate(list(blocks))[:frequency_count])
