"""Scores reconstructions of the full-wave scenes. Run `python -m benchmarks.wall DIRECTORY`.

A row is `all`, `half` or `quarter` of the focused lines, or a count of unfocused waves: plane from
a linear array, diverging from a convex or phased one. The prefix `clean:` leaves out the wall.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

import deepformer_jax as df
from benchmarks import wall_metrics, wall_scenes
from benchmarks.wall_scenes import SAMPLES_PER_PERIOD, SCENES, SOUND_SPEED_M_S, Scene
from deepformer_jax.acquisition.rays import locate_points
from deepformer_jax.formats.sequences.firing import compute_element_paths_m

KEEP_EVERY = {"all": 1, "half": 2, "quarter": 4}
FOCUS_WAVELENGTHS, TRANSMIT_F_NUMBER = 41, 2
MAX_STEERING_DEG, MAX_STEERING_STEP_DEG = 16, 8


def describe_transmits(scene: Scene, sequence: str) -> dict[str, Any]:
    """Return the sidecar's `transmits` section."""
    probe, grid = scene.probe, scene.create_grid()
    if sequence in KEEP_EVERY:
        focus_m = FOCUS_WAVELENGTHS * scene.wavelength_m
        # An odd element count centres the aperture on a line's element.
        element_count = focus_m / TRANSMIT_F_NUMBER / probe.pitch_m // 2 * 2 + 1
        return {
            "kind": "focused",
            "origin_x_m": grid.origin_x_m,
            "angle_rad": grid.angle_rad,
            "focus_m": focus_m,
            "aperture_m": probe.width_m if scene.sector_deg else element_count * probe.pitch_m,
        }
    limit_deg = min(MAX_STEERING_DEG, MAX_STEERING_STEP_DEG * (int(sequence) - 1) / 2)
    angle_rad = np.radians(limit_deg) * np.linspace(-1, 1, int(sequence))
    if grid.scan == "linear":
        return {"kind": "plane-wave", "angle_rad": angle_rad}
    behind_m = probe.radius_m if probe.is_convex else probe.width_m / 2
    return {"kind": "diverging", "angle_rad": angle_rad, "focus_m": behind_m}


def synthesize_recording(scene: Scene, capture: np.ndarray, sequence: str) -> df.Recording:
    """Delay and sum a full-matrix capture. The array's ends truncate the transmit apertures."""
    probe, sample_count = scene.probe, capture.shape[-1]
    sampling_hz = SAMPLES_PER_PERIOD * scene.center_frequency_hz
    section = describe_transmits(scene, sequence)
    origin_x_m, angle_rad, focus_m = np.broadcast_arrays(
        section.get("origin_x_m", 0.0), section["angle_rad"], section.get("focus_m", np.inf)
    )
    focus_m = -focus_m if section["kind"] == "diverging" else focus_m
    delay_s = compute_element_paths_m(probe, (origin_x_m, angle_rad, focus_m)) / SOUND_SPEED_M_S
    offset_m = probe.compute_arc_m(probe.element_x_m) - probe.compute_arc_m(origin_x_m)[:, None]
    transmit_mask = np.abs(offset_m) < section.get("aperture_m", np.inf) / 2
    frequency_hz = np.fft.rfftfreq(2 * sample_count, 1 / sampling_hz)[:, None, None]
    drive = transmit_mask * np.exp(-2j * np.pi * frequency_hz * delay_s)
    spectra = drive @ np.fft.rfft(capture, 2 * sample_count).transpose(2, 0, 1)
    return df.Recording.from_array(
        np.fft.irfft(spectra, axis=0)[:sample_count].astype(np.float32),
        axes=["sample", "transmit", "channel"],
        sampling_frequency_hz=sampling_hz,
        center_frequency_hz=scene.center_frequency_hz,
        probe={"elements": scene.element_count, "pitch_m": probe.pitch_m}
        | ({"radius_m": probe.radius_m} if probe.is_convex else {}),
        transmits=section,
    )


def reconstruct_row(
    scene: Scene, arrays: dict[str, np.ndarray], row: str, **options: Any
) -> np.ndarray:
    """Return the envelope on the reference's pixels. `options` are those of `Reconstructor`."""
    medium, _, sequence = row.rpartition(":")
    recording = synthesize_recording(scene, arrays[medium or "wall"], sequence)
    reconstructor = df.Reconstructor(recording, keep_every=KEEP_EVERY.get(sequence), **options)
    source, target = reconstructor.grid, scene.create_grid()
    depth_m, line = locate_points(source, target.x_m, target.z_m)
    indices = np.interp(depth_m, source.depth_m, np.arange(source.shape[0])), line
    envelope = reconstructor(recording[0]).envelope
    return ndimage.map_coordinates(envelope, indices, order=1, mode="nearest")


def save_montage(path: Path, panels: list[list[tuple[str, Scene, np.ndarray]]]) -> None:
    """Save rows of (title, scene, image in dB)."""
    shape = len(panels), max(map(len, panels))
    figure = Figure((2.8 * shape[1], 2.8 * shape[0]), layout="constrained")
    for row_index, row in enumerate(panels):
        for column_index, (title, scene, image_db) in enumerate(row):
            axes = figure.add_subplot(*shape, row_index * shape[1] + column_index + 1)
            grid, bmode = scene.create_grid(), wall_metrics.convert_to_bmode(image_db)
            axes.pcolormesh(
                grid.x_m, -grid.z_m, bmode, cmap="gray", vmin=0, vmax=1, shading="gouraud"
            )
            axes.set_aspect("equal")
            axes.set_title(title, fontsize=9)
            axes.set_axis_off()
    figure.savefig(path, dpi=100)


def print_row(labels: list[str], values: list[str]) -> None:
    cells = [f"{label:<13}" for label in labels] + [f"{value:>13}" for value in values]
    print(*cells, flush=True)  # noqa: T201


def score_scene(
    arguments: argparse.Namespace, name: str, methods: dict[str, dict[str, Any]]
) -> list[list[tuple[str, Scene, np.ndarray]]]:
    """Print a scene's table, and return its rows of the montage."""
    scene = SCENES[arguments.split][name]
    arrays = wall_scenes.load_scene(arguments.directory, arguments.split, name)
    regions = wall_metrics.create_regions(scene, arrays)
    reference_db = wall_metrics.normalize_db(arrays["reference"], regions.speckle)
    scores = wall_metrics.compute_scores(scene, regions, reference_db, reference_db)
    print_row(["scene", "row", "method"], list(scores))
    print_row([name, "", "reference"], [f"{value:.3f}" for value in scores.values()])
    panels = [[(f"{name}, reference", scene, reference_db)] for _ in methods]
    for row in arguments.rows:
        for method_panels, (label, options) in zip(panels, methods.items(), strict=True):
            try:
                envelope = reconstruct_row(scene, arrays, row, **options)
            except df.InputError as error:
                print_row([name, row, label], [f"unsupported: {error}"])
                continue
            image_db = wall_metrics.normalize_db(envelope, regions.speckle)
            scores = wall_metrics.compute_scores(scene, regions, image_db, reference_db)
            print_row([name, row, label], [f"{value:.3f}" for value in scores.values()])
            method_panels.append((f"{label}, {row}", scene, image_db))
    return panels


def parse_row(text: str) -> str:
    if not re.fullmatch(r"(clean:)?(all|half|quarter|[1-9]\d*)", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not all, half, quarter or a wave count")
    return text


def main(command_line: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Caches the scenes")
    parser.add_argument("--split", choices=SCENES, default="validation")
    parser.add_argument("--scenes", nargs="+", help="Default: all of the split")
    parser.add_argument("--rows", nargs="+", type=parse_row, default=["half", "quarter", "3"])
    parser.add_argument("--method", nargs="+", default=[])
    parser.add_argument("--model", nargs="+", default=[], help="Names or run directories")
    parser.add_argument("--montage", type=Path, help="A PNG file to save the images in")
    arguments = parser.parse_args(command_line)
    names = arguments.scenes or list(SCENES[arguments.split])
    if not set(names) <= SCENES[arguments.split].keys():
        parser.error(f"the {arguments.split} scenes are {', '.join(SCENES[arguments.split])}")
    methods = {name: {"method": name} for name in arguments.method}
    methods |= {name: {"model": df.load_model(name)} for name in arguments.model}
    methods = methods or {"das": {"method": "das"}}
    panels = [row for name in names for row in score_scene(arguments, name, methods)]
    if arguments.montage:
        save_montage(arguments.montage, panels)


if __name__ == "__main__":
    main(sys.argv[1:])
