"""The commands that describe, reconstruct and simulate recordings."""

import json as json_module
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import deepformer_jax as api
from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, require_between, require_range_in_metres
from deepformer_jax._utils.progress import Progress
from deepformer_jax.cli.console import (
    CONFIG_HELP,
    ConfigName,
    Overrides,
    console,
    show_progress_bars,
)

MethodName = Literal["das", "rdas", "dmas", "mv", "cf", "slsc"]
MAX_AXIS_PIXELS = 2**15
MULTIPLE_VALUES = Parameter(consume_multiple=True)


@Parameter(name="*")
@dataclass
class ImagingOptions:
    """Options for reconstructing a recording.

    Args:
        part: The index or name of one of a file's parts, which inspect lists. Default: the first.
        method: A classical beamformer; rdas is retrospective DAS. Default: das.
        apodization: The receive window.
        strength: For declutter, from 0 (retrospective DAS) to 1 (the full model, the default).
        keep_every: Use one transmit in this many. Default: all, unless the model needs fewer.
        interpolate: Fill skipped lines in the image, and not from neighbouring transmits' echoes.
        lines_per_transmit: Lines per transmit, or per element if unfocused. Default: by method.
        depth_range: The first and last depth, in metres.
        grid: Cartesian pixels: the first x, last x and count, then the same for z, in metres.
        depth_gain: Brighten the B-mode with depth, in dB/cm.
        dynamic_range: The displayed dynamic range, in dB. Default: 50.
        sound_speed: In m/s; auto for the one that focuses best; map to estimate a map, as auto
            does from the first frame; or a map's file. Default: the recording's.
        time_offset: How much later echoes arrive than the file says, in seconds.
        pass_band: The lowest and highest frequency to image, in Hz. Default: by the file.
        correct_aberration: Estimate a delay for each element, and remove it from the samples.
        scan_lines_focus: Turn a full-matrix capture into scan lines with this focus, in metres.
        transmits: Use only the transmits at these indices, counted from 0.
        angles: Use only the transmits with these steering angles, in degrees.
        channels: Use only the channels at these indices.
        keep_faulty_channels: Do not mask dead, noisy or saturated channels.
    """

    part: str | None = None
    method: MethodName | None = None
    apodization: Literal["rectangular", "hann", "tukey"] = "rectangular"
    strength: float | None = None
    keep_every: int | None = None
    interpolate: bool = False
    lines_per_transmit: int | None = None
    depth_range: tuple[float, float] | None = None
    grid: tuple[float, float, int, float, float, int] | None = None
    depth_gain: float = 0.0
    dynamic_range: float | None = None
    sound_speed: float | Literal["auto", "map"] | Path | None = None
    time_offset: float = 0.0
    pass_band: tuple[float, float] | None = None
    correct_aberration: bool = False
    scan_lines_focus: float | None = None
    transmits: Annotated[tuple[int, ...], MULTIPLE_VALUES] = ()
    angles: Annotated[tuple[float, ...], MULTIPLE_VALUES] = ()
    channels: Annotated[tuple[int, ...], MULTIPLE_VALUES] = ()
    keep_faulty_channels: bool = False
    config: Annotated[str | None, Parameter(help=f"Its recipe is used. {CONFIG_HELP}")] = None
    overrides: Overrides = ()

    def open_recording(self, file: Path) -> Any:
        speed = self.sound_speed
        speed = api.load_sound_speed_map(speed) if isinstance(speed, Path) else speed
        recording = api.adjust(
            api.open_recording(file, self.part),
            sound_speed_m_s=None if self.sound_speed == "map" else speed,
            time_offset_s=self.time_offset,
            pass_band_hz=self.pass_band,
            element_delays_s="auto" if self.correct_aberration else None,
            scan_lines_focus_m=self.scan_lines_focus,
            transmits=self.transmits or None,
            angles_deg=self.angles or None,
            channels=self.channels or None,
        )
        if self.sound_speed == "auto":
            console.print(f"{file} focuses best at {recording.acquisition.sound_speed_m_s:.0f} m/s")
        if self.sound_speed == "map":
            return api.adjust(recording, sound_speed_m_s=self.estimate_map(recording))
        return recording

    def protect_map_file(self, out: Path) -> None:
        """Raise `InputError` if `out` is the file that --sound-speed reads."""
        if isinstance(path := self.sound_speed, Path) and path.exists():
            files.require_replaceable(
                out, lambda _: not out.samefile(path), "is --sound-speed's map"
            )

    def estimate_map(self, recording: Any, frame: int = 0) -> Any:
        with show_progress_bars() as progress:
            return api.estimate_sound_speed_map(
                recording, frame=frame, keep_every=self.keep_every, progress=progress
            )

    def create_api_options(self, model: str | None) -> dict[str, Any]:
        if invalid_overrides := [
            setting for setting in self.overrides if not setting.startswith("recipe.")
        ]:
            raise InputError(
                f"--set {invalid_overrides[0]}: only recipe settings apply, as recipe.f_number=1"
            )
        if self.strength is not None and not model:
            raise InputError("--strength needs --model declutter")
        has_recipe = self.config or self.overrides
        return {
            "model": api.load_model(model, strength=self.strength) if model else None,
            "recipe": api.load_config(self.config, self.overrides).recipe if has_recipe else None,
            "method": self.method,
            "apodization": self.apodization,
            "keep_every": self.keep_every,
            "interpolate": self.interpolate,
            "lines_per_transmit": self.lines_per_transmit,
            "depth_range_m": self.depth_range,
            "grid": self.grid and _create_grid(*self.grid),
            "depth_gain_db_cm": self.depth_gain,
            "dynamic_range_db": self.dynamic_range,
            "mask_faulty_channels": not self.keep_faulty_channels,
        }


def _create_grid(
    left_m: float, right_m: float, line_count: int, top_m: float, bottom_m: float, depth_count: int
) -> Any:
    for axis, start_m, stop_m, count in (
        ("x", left_m, right_m, line_count),
        ("z", top_m, bottom_m, depth_count),
    ):
        require_range_in_metres(f"grid's {axis} range", start_m, stop_m)
        require_between(f"grid's {axis} count", count, 1, MAX_AXIS_PIXELS, "pixels")
    return api.Grid.from_axes(
        np.linspace(left_m, right_m, line_count), np.linspace(top_m, bottom_m, depth_count)
    )


def reconstruct(
    file: Path,
    /,
    *,
    out: Path,
    model: str | None = None,
    format: Literal["png", "gif", "mp4", "npz", "mat", "uff"] | None = None,
    fps: float = 20.0,
    imaging_options: ImagingOptions | None = None,
) -> None:
    """Reconstruct images from a recording, or from a directory of recordings.

    Args:
        file: A recording in any format that inspect takes, or a directory of them.
        out: A .png, .gif, .mp4, .npz, .mat or .uff file. A directory if FILE is a directory.
        model: declutter, builtin, a trained run or a .safetensors file, in place of a method.
        format: The output format if FILE is a directory. Default: png.
        fps: The playback rate, in frames per second.
    """
    from deepformer_jax.formats import is_collection
    from deepformer_jax.imaging.output import check_destination
    from deepformer_jax.imaging.output.directories import derive_output_paths

    imaging_options = imaging_options or ImagingOptions()
    options = imaging_options.create_api_options(model)

    def reconstruct_file(source: Path, destination: Path, progress: Progress) -> None:
        imaging_options.protect_map_file(destination)
        check_destination(destination, [source])
        recording = imaging_options.open_recording(source)
        stream = api.Stream(recording, progress=progress, **options)
        api.save_images(stream, destination, frames_per_s=fps)
        print(f"Wrote {destination}")

    if not is_collection(file):
        if format and out.suffix.lower() != f".{format}":
            raise InputError(f"{out}: the extension does not match --format {format}")
        with show_progress_bars() as progress:
            reconstruct_file(file, out, progress)
        return
    jobs, failure_count = derive_output_paths(file, out, f".{format or 'png'}"), 0
    with show_progress_bars() as progress:
        for source, destination in jobs.items():
            try:
                files.require_replaceable(destination, files.has_marker, is_derived=True)
                reconstruct_file(source, destination, progress)
            except (InputError, OSError) as error:
                console.print(f"error: {error}")
                failure_count += 1
    if failure_count:
        sys.exit(f"{failure_count} of the {len(jobs)} recordings failed")


def inspect(file: Path, /, *, part: str | None = None, json: bool = False) -> None:
    """Describe a recording. For bare arrays, list them and draft the YAML file to complete.

    Args:
        file: A UFF, zea, SUPRA, Verasonics or PICMUS recording, or a NumPy, MATLAB or HDF5 file,
            or a directory with such a file for each transmit or frame.
        part: The index or name of the part to describe in full. Default: the first.
        json: Print JSON, in SI units.
    """
    from deepformer_jax.formats import describe, lacks_sidecar, open_parts, select_part
    from deepformer_jax.formats.containers import get_sidecar_path
    from deepformer_jax.formats.draft import create_sidecar_draft

    if lacks_sidecar(file):
        arrays = create_sidecar_draft(file)
        print(json_module.dumps(arrays, indent=1) if json else arrays["yaml"], flush=True)
        raise InputError(f"{file}: complete that YAML, and save it as {get_sidecar_path(file)}")
    parts = open_parts(file)
    description = describe.describe_recording(select_part(file, parts, part))
    summaries = describe.describe_parts(parts)
    if json:
        print(json_module.dumps(description | {"parts": summaries}, indent=1))
        return
    print(describe.format_description(description))
    if len(parts) > 1:
        print(f"\n{describe.format_parts(summaries)}")


def simulate(
    *,
    out: Path,
    phantom: str = "carotid",
    frames: int = 1,
    like: Path | None = None,
    part: str | None = None,
    config: ConfigName = "paper",
    overrides: Overrides = (),
) -> None:
    """Simulate a recording with a config's scanner, and write it as UFF.

    Args:
        out: A new .uff file.
        phantom: carotid, thyroid, biceps, forearm, points, cyst, or a greyscale image file.
        frames: The number of frames.
        like: A recording whose probe, sequence and sampling replace the config's.
        part: The index or name of its part.
    """
    from deepformer_jax.formats import open_recording
    from deepformer_jax.formats.uff.writer import write_uff
    from deepformer_jax.simulation.catalogue import simulate_named
    from deepformer_jax.workflows.config import load_config

    if out.suffix.lower() != ".uff" or out.exists():
        raise InputError(f"{out}: the output must be a new file whose name ends in .uff")
    cohort = load_config(config, overrides).data.cohort
    recording = simulate_named(
        phantom, cohort, frames, open_recording(like, part) if like else None
    )
    with show_progress_bars() as progress:
        write_uff(recording, out, progress)
    print(f"Wrote {out}")
