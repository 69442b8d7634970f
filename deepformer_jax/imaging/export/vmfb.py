"""Compiling an exported function for IREE's runtime, and checking the result."""

import importlib.util
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.imaging.export.iree_input import create_iree_input, isolate_constant_reductions

TOLERANCE = 1e-3
"""For the norm of each output's error, relative to the norm of JAX's output."""

PREPROCESSING = "builtin.module(inline, func.func(cse, iree-stablehlo-canonicalize, cse))"
"""IREE moves a unary operation before a reshape that has no other use, and creates invalid IR if
that first applies during dialect conversion. Once duplicates are merged, it applies earlier."""

COMPILER_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",  # `main` takes the recording's dtype
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-debug-symbols=false",
    "--iree-opt-const-eval=false",  # constants are then computed on loading; it compiles faster
)

RUN_MODULE = """
import sys, iree.runtime, numpy
module = iree.runtime.load_vm_flatbuffer_file(sys.argv[1], driver="local-task")
numpy.savez(sys.argv[3], *(array.to_host() for array in module.main(numpy.load(sys.argv[2]))))
"""


def require_iree() -> None:
    if not all(map(importlib.util.find_spec, ("iree", "iree.compiler", "iree.runtime"))):
        raise InputError("a .vmfb export needs IREE; install deepformer-jax with its iree extra")


def write_module(path: Path, function: Callable[..., dict], frame: np.ndarray, cpu: str) -> None:
    """Compile `function`, which maps a frame to a dict of arrays, and verify it on `frame`.

    `main` returns the arrays in the alphabetical order of their keys, as JAX flattens a dict.
    """
    exported = jax.export.export(jax.jit(function), platforms=["cpu"])(frame)
    path.write_bytes(_compile_module(exported, frame.dtype, cpu))
    # By default, a GPU's matrix products are less precise than TOLERANCE.
    with jax.default_matmul_precision("highest"):
        _verify_module(path, frame, jax.device_get(function(frame)))


def _compile_module(exported: jax.export.Exported, frame_dtype: np.dtype, cpu: str) -> bytes:
    """Return the content of a `.vmfb` file for the LLVM processor called `cpu`."""
    from iree.compiler.tools.binaries import find_tool

    content = create_iree_input(exported, frame_dtype)
    command = [find_tool("iree-opt"), f"--pass-pipeline={PREPROCESSING}", "-"]
    content = isolate_constant_reductions(_run_process("iree-opt", command, content))
    command = [find_tool("iree-compile"), *COMPILER_FLAGS, f"--iree-llvmcpu-target-cpu={cpu}", "-"]
    return _run_process("iree-compile", command, content)


def _verify_module(path: Path, frame: np.ndarray, expected_arrays: dict[str, np.ndarray]) -> None:
    """Raise `InputError` unless the module at `path` maps `frame` to `expected_arrays`.

    It runs in a subprocess, because an unsupported instruction would kill this process.
    """
    with tempfile.TemporaryDirectory() as directory:
        frame_path, output_path = Path(directory, "frame.npy"), Path(directory, "output.npz")
        np.save(frame_path, frame)
        script = [sys.executable, "-P", "-c", RUN_MODULE]
        _run_process("IREE's runtime", [*script, path, frame_path, output_path])
        with np.load(output_path) as output:
            actual_arrays = list(output.values())
    for actual, (name, expected) in zip(actual_arrays, expected_arrays.items(), strict=True):
        error, norm = np.linalg.norm(actual - expected), np.linalg.norm(expected)
        if not error <= TOLERANCE * norm:
            raise InputError(
                f"IREE's {name} has a relative error of {error / norm:.1e}, above {TOLERANCE:g}; "
                "export to .stablehlo instead"
            )


def _run_process(name: str, command: list[str | Path], standard_input: bytes = b"") -> bytes:
    """Return the standard output of `command`, or raise an `InputError` of one line."""
    process = subprocess.run(command, input=standard_input, capture_output=True, check=False)
    if process.returncode == 0:
        return process.stdout
    if process.returncode == -signal.SIGILL:
        raise InputError("cpu selects instructions that this machine lacks, so verification failed")
    diagnostics = process.stderr.decode(errors="replace")
    if match := re.search(r"'.*' is not a recognized processor", diagnostics):
        raise InputError(f"cpu: {match[0]}; expected an LLVM name such as x86-64-v3, or host")
    match = re.search(r"error: (.{1,200})", diagnostics, re.IGNORECASE)
    reason = match[1] if match else f"exit status {process.returncode}"
    raise InputError(f"{name} failed ({reason}); export to .stablehlo instead")
