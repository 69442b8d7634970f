"""A new beamformer: DAS, weighted by how closely the channels agree in phase.

python examples/custom_beamformer.py [RECORDING]. Without one, it images a synthetic point.
"""

import sys

import jax.numpy as jnp
import numpy as np

import deepformer_jax as df


def weight_by_phase_coherence(channels: df.DelayedChannels) -> jnp.ndarray:
    phasors = jnp.sign(channels.values) * channels.mask  # (channel, depth, line)
    coherence = jnp.abs(phasors.sum(axis=0)) / jnp.maximum(channels.mask.sum(axis=0), 1)
    return coherence**2 * df.delay_and_sum(channels)


x_m = (np.arange(64) - 31.5) * 0.2e-3
lag = 5e6 * (np.arange(640) / 25e6 - (0.012 + np.hypot(x_m - 1.1e-3, 0.012))[:, None] / 1540)
noise = np.random.default_rng(0).normal(0, 0.1, lag.shape)
synthetic = df.Recording.from_array(
    np.exp(-(lag**2)) * np.cos(2 * np.pi * lag) + noise,
    axes=["channel", "sample"],
    sampling_frequency_hz=25e6,
    center_frequency_hz=5e6,
    probe={"elements": 64, "pitch_m": 0.2e-3},
    transmits={"kind": "plane-wave"},
)
recording = df.open_recording(sys.argv[1]) if sys.argv[1:] else synthetic
for name, method in (("das", "das"), ("phase_coherence", weight_by_phase_coherence)):
    images = df.reconstruct(recording, method=method)
    df.save_images(images, f"{name}.png")
    ratio_db = 20 * np.log10(images.envelope.max() / np.median(images.envelope))
    print(f"{name}.png: the peak is {ratio_db:.0f} dB above the median")
