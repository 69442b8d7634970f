"""Data directories of small recordings with sidecars."""

import zlib

import numpy as np

import deepformer_jax as df

SIDECAR = """\
axes: [frame, channel, sample]
sampling_frequency_hz: 25000000
center_frequency_hz: 6250000
probe: {{elements: 8, pitch_m: {pitch_m}}}
transmits: {{kind: plane-wave}}
"""


def write_recording(path, samples=None, pitch_m=0.00025):
    """Write `samples` and a sidecar. Default: two frames of a noisy carrier, seeded by `path`."""
    if samples is None:
        rng = np.random.default_rng(zlib.crc32(str(path).encode()))
        phase_rad = np.pi / 2 * np.arange(160) + rng.uniform(0, 2 * np.pi, (2, 8, 1))
        samples = (1000 * np.sin(phase_rad) + rng.normal(0, 300, phase_rad.shape)).astype(np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, samples)
    path.with_suffix(".yaml").write_text(SIDECAR.format(pitch_m=pitch_m))
    return samples


def create_data_directory(root, *directories):
    """Write a recording into each of `directories`, and return a config for them."""
    for index, directory in enumerate(directories):
        write_recording(root / "data" / directory / f"scan_{index}.npy")
    return df.load_config(None, [f"data.cache_dir={root / 'cache'}"], root / "data")
