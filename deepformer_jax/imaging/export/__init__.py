"""Raw samples to image, for one acquisition, as a program for JAX alone or for IREE."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import jax

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax.acquisition import Frame, Recording
from deepformer_jax.imaging.export import vmfb
from deepformer_jax.imaging.options import Keywords, expand_options
from deepformer_jax.imaging.reconstructor import Reconstructor

PLATFORMS = ("cpu", "cuda")
STABLEHLO_SUFFIXES, VMFB_SUFFIX = (".stablehlo", ".hlo"), ".vmfb"
OUTPUTS = ("bmode", "envelope", "iq")
TRACEBACK_OPTION = "jax_traceback_in_locations_limit"


@expand_options()
def export_reconstructor(
    like: Recording,
    path: str | Path,
    *,
    cpu: str | None = None,
    corrected_frames: bool = False,
    **options: Unpack[Keywords],
) -> None:
    """Export the reconstruction of one acquisition's frames as a program for IREE or JAX.

    Args:
        like: Gives the acquisition, and the reference level, which is then fixed.
        path: A `.stablehlo` or `.hlo` file, whose function returns a dict. Or a `.vmfb` file,
            whose `main` returns the B-mode, the envelope and, if the method has it, the IQ.
        method, model, recipe, grid, apodization, keep_every, interpolate, lines_per_transmit,
        depth_range_m, depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As `Reconstructor`.
        cpu: For `.vmfb`, LLVM's name of the oldest processor that must run it, such as
            `x86-64-v3`, or `host`. Default: any processor of this machine's architecture.
        corrected_frames: Confirms that the program will be given frames like `like[0]`, and not
            the stored samples. Required if `like` has `corrections` or `conversions`.
    """
    require_type("path", path, str, os.PathLike)
    path = Path(path)
    check_export_options(path, cpu)
    require_type("corrected_frames", corrected_frames, bool)
    reconstructor = Reconstructor(like, **options)
    if (steps := like.conversions + like.corrections) and not corrected_frames:
        raise InputError(
            f"{like.name}: {' and '.join(steps)} cannot be exported, so the program would image "
            "the stored samples wrongly; if its frames will be corrected as recording[0] is, "
            "pass --corrected-frames (corrected_frames=True)"
        )
    if not all(levels := reconstructor.levels):
        raise InputError(f"{like.name}: every frame is blank, so it gives no reference level")
    _ = reconstructor.pipeline.traits  # measuring them needs concrete arrays, so before tracing

    def form_arrays(frame: jax.Array) -> dict[str, Any]:
        image = reconstructor.form_traced_image(frame, levels)
        return {name: array for name, array in image.get_arrays().items() if name in OUTPUTS}

    with add_error_context(path), files.write_atomically(path) as temporary_path:
        if path.suffix.lower() == VMFB_SUFFIX:
            # A blank frame would not test the compiled module.
            frame = next((frame for frame in like if frame.any()), like[0])
            vmfb.write_module(temporary_path, form_arrays, frame, cpu or "generic")
        else:
            temporary_path.write_bytes(_serialize_function(form_arrays, like[0]))


def check_export_options(path: Path, cpu: str | None) -> None:
    """Raise `InputError` for what can be rejected before a recording or model is opened."""
    require_type("cpu", cpu, str, optional=True)
    if (suffix := path.suffix.lower()) not in (*STABLEHLO_SUFFIXES, VMFB_SUFFIX) or path.is_dir():
        raise InputError(
            f"{path}: the output must be a file whose name ends in .stablehlo or .hlo for JAX, "
            "or .vmfb for IREE; a model alone is saved as .safetensors"
        )
    files.require_replaceable(path, _is_export, "is not an export")
    if suffix == VMFB_SUFFIX:
        vmfb.require_iree()
    elif cpu is not None:
        raise InputError(f"cpu is {cpu}, but applies only to a {VMFB_SUFFIX} file")


def _serialize_function(function: Callable[..., dict], frame: Frame) -> bytearray:
    """JAX would store a traceback for each operation, with this machine's absolute paths."""
    frame_limit = getattr(jax.config, TRACEBACK_OPTION)
    jax.config.update(TRACEBACK_OPTION, 0)
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(frame).serialize()
    finally:
        jax.config.update(TRACEBACK_OPTION, frame_limit)


def _is_export(path: Path) -> bool:
    """Whether `path` holds our IREE module, or a serialised JAX function that returns a B-mode."""
    content = bytearray(path.read_bytes())
    if path.suffix.lower() == VMFB_SUFFIX:
        return files.OUTPUT_MARKER in content
    try:
        exported = jax.export.deserialize(content)
        return "bmode" in jax.tree.unflatten(exported.out_tree, exported.out_avals)
    except Exception:  # FlatBuffers validates nothing, so other content raises arbitrary types
        return False
