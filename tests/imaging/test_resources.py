"""Memory and compilation."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.signal import channel_data
from tests.support import ELEMENT_X_M, create_acquisition, create_recording, relative_error


@pytest.fixture
def compilations():
    """One entry for each program that JAX lowers, even if its persistent cache then has it."""
    events = []

    def record_event(name, duration_s, **_):
        if name.endswith("jaxpr_to_mlir_module_duration"):
            events.append(name)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.mark.parametrize("method", ["das", "builtin"])
def test_repeated_reconstruction_compiles_nothing_and_keeps_no_arrays(method, compilations):
    scan = create_acquisition(ELEMENT_X_M[:9], focus_m=6e-3, n_samples=101)

    def reconstruct(seed):
        options = {"model": df.load_model(method)} if method == "builtin" else {"method": method}
        frame = np.random.default_rng(seed).normal(size=scan.shape).astype(np.float32)
        live = df.Reconstructor(create_recording(scan, [frame]), keep_every=2, **options)
        np.testing.assert_array_equal(live(jnp.asarray(frame)).iq, live(frame).iq)
        del live, options
        gc.collect()
        return len(compilations), len(jax.live_arrays())

    first = reconstruct(0)
    assert first[0] > 0
    assert [reconstruct(seed) for seed in (1, 2)] == [first, first]


@pytest.mark.parametrize(("transmit_count", "focus_m"), [(75, np.inf), (256, 0.0)])
def test_workspace_does_not_grow_with_transmits(transmit_count, focus_m):
    """Of 2 GB, this leaves most to the process and to a second thread."""
    probe = df.Probe.from_pitch(256, 0.3e-3)
    transmits = df.Transmits(probe.element_x_m[:transmit_count], 0.0, focus_m, 0.3e-3, 0.0)
    elements = np.tile(np.arange(256), (transmit_count, 1))
    acquisition = df.Acquisition(probe, transmits, elements, 4096, 20e6, 5e6)
    frame = jax.ShapeDtypeStruct(acquisition.shape, np.float32)
    compiled = jax.jit(lambda frame: df.form_image(frame, acquisition)).lower(frame).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 400e6


def test_deferred_demodulation_gives_the_same_image(monkeypatch):
    scan = create_acquisition([0.0] * 3, focus_m=np.inf, angle_rad=np.array([-0.1, 0.0, 0.2]))
    frame = np.random.default_rng(0).normal(size=scan.shape) * (np.arange(32) != 5)[:, None]
    expected = df.form_image(frame, scan)
    monkeypatch.setattr(channel_data, "MAX_BASEBAND_VALUES", 0)
    assert relative_error(df.form_image(frame, scan), expected) < 1e-5
