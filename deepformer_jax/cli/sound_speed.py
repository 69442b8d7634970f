"""The command that estimates a sound-speed map."""

import dataclasses
from pathlib import Path

import deepformer_jax as api
from deepformer_jax.cli.imaging import ImagingOptions


def sound_speed(
    file: Path, /, *, out: Path, frame: int = 0, imaging_options: ImagingOptions | None = None
) -> None:
    """Estimate a sound-speed map from a recording, starting from --sound-speed if it is given.

    Args:
        file: A recording with three or more transmits.
        out: An .npz file, which --sound-speed takes, or a .png, .pdf or .svg figure.
        frame: The index of the frame.
    """
    from deepformer_jax.imaging.output import check_destination
    from deepformer_jax.imaging.output.speed_map import SUFFIXES

    options = imaging_options or ImagingOptions()
    options = dataclasses.replace(options, method=options.method or "rdas")
    options.protect_map_file(out)
    check_destination(out, [file], SUFFIXES)
    api_options = options.create_api_options(None)
    recording = options.open_recording(file)
    speeds, image = options.estimate_map(recording, frame), None
    if out.suffix.lower() != ".npz":
        focused = api.adjust(recording, sound_speed_m_s=speeds)
        image = api.reconstruct(focused[frame:][:1], **api_options)[0]
    api.save_sound_speed_map(speeds, out, image)
    print(f"Wrote {out}")
