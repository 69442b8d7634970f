"""The IQ of every second transmit, from `reconstruct` and from an exported program."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.signal

import deepformer_jax as df
from deepformer_jax.simulation import acoustics, phantoms
from deepformer_jax.simulation.scan import simulate
from tests.imaging.exports import list_local_paths
from tests.support import TINY, create_recording, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one moving cyst")]
OPTIONS = {"keep_every": 2, "lines_per_transmit": 1}
RUN_WITH_JAX_ALONE = """
import sys, jax, numpy
sys.modules.update(deepformer_jax=None, flax=None)
exported = jax.export.deserialize(bytearray(open("a.stablehlo", "rb").read()))
numpy.savez("image.npz", **exported.call(numpy.load("frame.npy")))
"""


@pytest.fixture(scope="module")
def recording():
    """A cyst that moves one lattice step deeper."""
    cyst = phantoms.create_cyst_phantom((1.5e-3, 6e-3), 1.5e-3, seed=0)
    simulated = simulate(
        TINY, lambda lattice, sweep: np.roll(cyst(lattice, 0.0), int(sweep > 0.5), 0), n_frames=2
    )
    return create_recording(simulated.acquisition, list(simulated))


@pytest.mark.parametrize("method", ["das", "mv", "builtin"])
def test_axial_motion_is_recovered_from_the_iq(recording, method):
    step_m = np.diff(acoustics.create_lattice(TINY).z_m)[0]
    images = df.reconstruct(recording, method=method, **OPTIONS)
    frequency_hz, power = scipy.signal.periodogram(recording[0], TINY.sampling_frequency_hz)
    wavelength_m = TINY.sound_speed_m_s / np.average(frequency_hz, weights=power.sum(axis=(0, 1)))
    for lines in (slice(0, None, 2), slice(1, None, 2)):
        before, after = images.iq[:, 60:150, lines]
        moved_m = -np.angle(np.sum(after * before.conj())) * wavelength_m / (4 * np.pi)
        assert moved_m == pytest.approx(step_m, rel=0.1)


@pytest.mark.parametrize("method", ["mv", "builtin"])
def test_export_runs_in_a_process_with_jax_alone(recording, tmp_path, method):
    df.export_reconstructor(recording, tmp_path / "a.stablehlo", method=method, **OPTIONS)
    assert not list_local_paths(tmp_path / "a.stablehlo")
    np.save(tmp_path / "frame.npy", recording[1])
    subprocess.run([sys.executable, "-c", RUN_WITH_JAX_ALONE], cwd=tmp_path, check=True)
    expected = df.reconstruct(recording, method=method, **OPTIONS)
    for name, actual in np.load(tmp_path / "image.npz").items():
        assert relative_error(actual, getattr(expected, name)[1]) < 1e-4
