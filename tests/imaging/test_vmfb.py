"""Programs for IREE."""

import dataclasses

import iree.runtime
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.imaging.export import check_export_options, vmfb
from tests.imaging.exports import list_local_paths
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    STEERED_WAVES,
    create_acquisition,
    create_noise_frame,
    create_recording,
    relative_error,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("one module")]


def create_small_acquisition(origin_x_m, focus_m):
    """Eight channels of IQ compile faster than RF, which the plane waves cover."""
    acquisition = create_acquisition(origin_x_m, focus_m=focus_m, n_samples=64)
    return dataclasses.replace(
        acquisition,
        channel_element=acquisition.channel_element[:, 12:20],
        sampling_frequency_hz=2 * CENTER_HZ,
        modulation_frequency_hz=CENTER_HZ,
    )


ACQUISITIONS = {
    "plane": STEERED_WAVES,
    "diverging and single-element": create_small_acquisition(
        ELEMENT_X_M[[12, 15, 18]], np.array([-5e-3, 0, -5e-3])
    ),
    "focused": create_small_acquisition(ELEMENT_X_M[[12, 15, 18]], 4e-3),
}
FRAME = np.arange(12.0).reshape(3, 4)


def shift_complex(frame):
    """IREE mishandles its complex `pad`, and its repeated rounding of a reshaped array."""
    frame = jnp.asarray(frame)
    iq = jax.lax.pad(frame * (1 + 2j), jnp.complex64(3j), [(0, 0, 0), (1, -1, 0)])
    column = (frame.real + 0.7).reshape(12, 1)
    rounded = jnp.round(column).astype(int) + 1, jnp.round(column).astype(int) * 2
    return {"iq": iq, "bmode": frame / 2, "next": rounded[0], "twice": rounded[1]}


@pytest.fixture(scope="module")
def module_path(tmp_path_factory):
    """Compiled and verified on a column-major frame, as from a MATLAB file."""
    path = tmp_path_factory.mktemp("module") / "a.vmfb"
    vmfb.write_module(path, shift_complex, np.asfortranarray(FRAME), "host")
    return path


@pytest.mark.parametrize(
    ("dtype", "gain"), [("float64", 1), ("int16", -2000), ("uint16", 5000), ("complex128", 1j)]
)
def test_module_takes_frame_dtype_and_matches_numpy(module_path, dtype, gain):
    frame, content = (FRAME * gain).astype(dtype), module_path.read_bytes()
    if frame.dtype != FRAME.dtype:
        exported = jax.export.export(jax.jit(shift_complex), platforms=["cpu"])(frame)
        content = vmfb._compile_module(exported, frame.dtype, "generic")
    module = iree.runtime.load_vm_flatbuffer(content, driver="local-sync")
    bmode, iq, _, twice = (array.to_host() for array in module.main(frame))
    np.testing.assert_allclose(bmode, frame / 2)
    np.testing.assert_allclose(iq, np.hstack([np.full((3, 1), 3j), frame[:, :-1] * (1 + 2j)]))
    np.testing.assert_array_equal(twice.ravel(), 2 * (frame.real.ravel() + 1.0))


def test_reductions_of_equal_constants_count_every_element(tmp_path):
    def reduce_constants(frame):
        weights = jnp.abs(jnp.full((3, 1), -0.25))
        return {
            "a": frame * weights / weights.sum(axis=0, keepdims=True),
            "b": frame * jnp.sqrt(jnp.full(101, 4.0)).sum(),
            "c": frame * jnp.abs(jnp.full(5, -2.0)).prod(),
            "d": frame * jnp.vdot(weights, weights),
        }

    vmfb.write_module(path := tmp_path / "a.vmfb", reduce_constants, FRAME, "generic")
    module = iree.runtime.load_vm_flatbuffer(path.read_bytes(), driver="local-sync")
    for actual, gain in zip(module.main(FRAME), (1 / 3, 202, 32, 3 / 16), strict=True):
        np.testing.assert_allclose(actual.to_host(), gain * FRAME, rtol=1e-6)


def test_unsupported_operation_raises_input_error(tmp_path):
    function = jax.jit(lambda frame: {"bmode": jnp.linalg.svdvals(frame)})
    with pytest.raises(df.InputError, match="IREE cannot call JAX's lapack_"):
        vmfb.write_module(tmp_path / "a.vmfb", function, FRAME, "generic")


def test_compiler_failure_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(vmfb, "create_iree_input", lambda *_: b"stablehlo.absent")
    with pytest.raises(df.InputError, match=r"^iree-opt failed \(.*stablehlo.absent.*\); export"):
        vmfb.write_module(tmp_path / "a.vmfb", shift_complex, FRAME, "generic")


def test_mismatch_with_jax_raises_input_error(module_path, tmp_path, monkeypatch):
    monkeypatch.setattr(vmfb, "_compile_module", lambda *_: module_path.read_bytes())
    with pytest.raises(df.InputError, match=r"bmode has a relative error of 2\.0e-03"):
        vmfb.write_module(tmp_path / "a.vmfb", lambda x: shift_complex(x * 1.002), FRAME, "generic")


def test_unknown_cpu_raises_input_error(tmp_path):
    with pytest.raises(df.InputError, match="abacus"):
        vmfb.write_module(tmp_path / "a.vmfb", shift_complex, FRAME, "abacus")


def test_only_an_earlier_module_is_replaceable(module_path, tmp_path):
    check_export_options(module_path, None)
    path = tmp_path / "a.vmfb"
    path.write_bytes(module_path.read_bytes().replace(b"deepformer-jax", b"another-vendor"))
    with pytest.raises(df.InputError, match="is not replaced"):
        check_export_options(path, None)


@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, "das") for kind in ACQUISITIONS), ("focused", "rdas")]
)
def test_module_matches_reconstruct(tmp_path, kind, method):
    """On another frame than the one that the export verifies."""
    acquisition, path = ACQUISITIONS[kind], tmp_path / "a.vmfb"
    frames = [create_noise_frame(acquisition, seed) for seed in range(2)]
    if acquisition.is_iq:
        frames = [frames[0] + 1j * frames[1], frames[1] + 1j * frames[0]]
    recording = create_recording(acquisition, frames)
    # Fault detection is slow to compile, and the export in tests/test_docs.py includes it.
    options = {"method": method, "mask_faulty_channels": False}
    df.export_reconstructor(recording, path, **options)
    module = iree.runtime.load_vm_flatbuffer(path.read_bytes(), driver="local-sync")
    expected = df.Reconstructor(recording, **options)(frames[1])
    for name, actual in zip(("bmode", "envelope", "iq"), module.main(frames[1]), strict=True):
        assert relative_error(actual.to_host(), getattr(expected, name)) < vmfb.TOLERANCE
    assert not list_local_paths(path)
