"""A GPU's results against a CPU's, which come from running this file as a script."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.models.quicknat.network import QuickNAT
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from tests.support import TINY, relative_error

# A network's products may be TF32. Beamformers and SSIM's statistics may not.
TOLERANCES = {
    "das": 1e-5,
    "cf": 1e-4,
    "slsc": 1e-4,
    "rdas": 1e-4,
    "mv": 1e-3,
    "builtin": 1e-2,
    "declutter": 2e-2,
    "delay_gradient": 1e-3,
    "ms_ssim": 1e-4,
    "quicknat": 2e-2,
}


def compute_results(frame):
    acquisition = TINY.create_acquisition()
    recording = df.Recording("", acquisition, 1, lambda _: frame, frame.dtype)
    options = {name: {"method": name} for name in ("das", "cf", "slsc", "rdas", "mv")}
    options |= {name: {"model": df.load_model(name)} for name in ("builtin", "declutter")}
    results = {}
    for name, arguments in options.items():
        images = df.reconstruct(recording, keep_every=2, **arguments)
        results[name] = images.envelope if images.iq is None else images.iq

    def compute_energy(delays_s):
        return jnp.mean(jnp.abs(df.form_image(frame, acquisition, element_delays_s=delays_s)) ** 2)

    results["delay_gradient"] = jax.jit(jax.grad(compute_energy))(jnp.zeros(TINY.elements)) / 1e12
    a, b = jax.random.uniform(jax.random.key(1), (2, 2, 64, 48))
    results["ms_ssim"] = jax.jit(jax.grad(lambda x: df.ms_ssim(x, a).sum()))((a + b) / 2)
    x, network = jnp.stack([a, b], axis=-1), QuickNAT(filters=8)
    infer = jax.jit(lambda: network.init_with_output(jax.random.key(0), x, train=False)[0])
    return {**results, "quicknat": infer() - 0.5}


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")
def test_gpu_output_matches_cpu(tmp_path):
    frame = simulate(TINY, phantoms.create_cyst_phantom((0.0, 6e-3), 1e-3, seed=0))[0]
    np.save(tmp_path / "frame.npy", frame)
    command = [sys.executable, "-m", "tests.test_gpu", tmp_path / "frame.npy", tmp_path / "cpu.npz"]
    subprocess.run(command, env={**os.environ, "JAX_PLATFORMS": "cpu"}, check=True)
    expected, actual = np.load(tmp_path / "cpu.npz"), compute_results(frame)
    errors = {name: relative_error(actual[name], expected[name]) for name in TOLERANCES}
    assert {name: error for name, error in errors.items() if not error < TOLERANCES[name]} == {}


if __name__ == "__main__":
    np.savez(sys.argv[2], **compute_results(np.load(sys.argv[1])))
