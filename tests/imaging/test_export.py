"""Programs for IREE and for CUDA. test_docs.py exports and runs a whole reconstruction in IREE."""

import re
import sys

import iree.runtime
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.execution import Job, execute_on_any_platform
from deepformer_jax.imaging.export import PLATFORMS, check_export_options, vmfb
from deepformer_jax.models.quicknat.convolution import convolve
from tests.support import capture_error

pytestmark = pytest.mark.xdist_group("one module")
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


def test_missing_iree_is_reported_before_opening_inputs(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "iree", None)
    arguments = ("--like", tmp_path / "absent.uff", "--out", tmp_path / "a.vmfb")
    assert "with its iree extra" in capture_error(capsys, "export", *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"), [((), "specify --like"), (("--cpu", "host"), "only to a .vmfb")]
)
def test_export_rejects_invalid_arguments(tmp_path, capsys, arguments, message):
    assert message in capture_error(capsys, "export", *arguments, "--out", tmp_path / "a.hlo")


def lower_for_platform(function, target, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(target,)).as_text()


def test_only_cuda_uses_the_plain_convolution():
    arguments = jnp.zeros((1, 8, 8, 2)), jnp.zeros((5, 5, 2, 2))
    assert [
        "stablehlo.convolution" in lower_for_platform(convolve, target, *arguments)
        for target in PLATFORMS
    ] == [False, True]


def test_cuda_uses_larger_blocks():
    def map_sine():
        return execute_on_any_platform(Job(jax.tree_util.Partial(jnp.sin), 64, 2**16))

    cpu_size, cuda_size = (
        int(re.search(r"sine .*tensor<(\d+)x", lower_for_platform(map_sine, target))[1])
        for target in PLATFORMS
    )
    assert cpu_size < cuda_size == 64
