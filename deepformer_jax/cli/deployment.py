"""The command that exports a reconstruction, or a model's weights."""

from pathlib import Path

import deepformer_jax as api
from deepformer_jax._utils.errors import InputError
from deepformer_jax.cli.imaging import ImagingOptions


def export(
    model: str | None = None,
    /,
    *,
    out: Path,
    like: Path | None = None,
    cpu: str | None = None,
    corrected_frames: bool = False,
    imaging_options: ImagingOptions | None = None,
) -> None:
    """Export the reconstruction for one acquisition as a program, or a model as a file to share.

    Args:
        model: declutter, builtin, a trained run or a .safetensors file. Default: a method.
        out: A .vmfb program for IREE, a .stablehlo or .hlo program for JAX, or a .safetensors
            model. Only an earlier export is replaced.
        like: For a program, a recording with the acquisition's settings and reference level.
        cpu: For .vmfb, the oldest processor that must run it, such as x86-64-v3, or host.
            Default: any processor of this machine's architecture.
        corrected_frames: Confirm that the program's frames will already have the corrections that
            inspect lists, and those of --correct-aberration and --scan-lines-focus.
    """
    from deepformer_jax.imaging.export import check_export_options
    from deepformer_jax.models.storage import weights

    imaging_options = imaging_options or ImagingOptions()
    if weights.has_suffix(out):
        if model is None:
            raise InputError(f"{out}: a {weights.SUFFIX} file holds a model; specify MODEL")
        if like or cpu or corrected_frames or imaging_options != ImagingOptions():
            raise InputError(f"{out}: it holds only the model, so no option but --out applies")
        api.save_model(api.load_model(model), out)
    else:
        check_export_options(out, cpu)
        if like is None:
            raise InputError(f"{out}: a program is for one acquisition; specify --like RECORDING")
        recording = imaging_options.open_recording(like)
        api.export_reconstructor(
            recording,
            out,
            cpu=cpu,
            corrected_frames=corrected_frames,
            **imaging_options.create_api_options(model),
        )
    print(f"Wrote {out}")
