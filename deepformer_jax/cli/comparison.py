"""The command that compares methods and models on one recording."""

import dataclasses
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import deepformer_jax as api
from deepformer_jax.cli.console import show_progress_bars
from deepformer_jax.cli.imaging import MULTIPLE_VALUES, ImagingOptions, MethodName


@Parameter(name="*")
@dataclasses.dataclass
class ComparisonOptions(ImagingOptions):
    """The options of `reconstruct`, with several methods.

    Args:
        method: Classical beamformers. Default, without a model: das, rdas and mv.
    """

    method: Annotated[tuple[MethodName, ...], MULTIPLE_VALUES] = ()  # type: ignore[assignment]


def compare(
    file: Path,
    /,
    *,
    out: Path,
    model: Annotated[tuple[str, ...], MULTIPLE_VALUES] = (),
    regions: Path | None = None,
    frame: int | None = None,
    frames: tuple[int, int] | None = None,
    lateral_range: tuple[float, float] | None = None,
    profiles: bool = False,
    level_change: bool = False,
    reference_level: float | None = None,
    imaging_options: ComparisonOptions | None = None,
) -> None:
    """Plot methods and models side by side on one frame, and measure regions in each image.

    Args:
        file: A recording in any format that inspect takes.
        out: A .pdf, .svg or .png file.
        model: declutter, builtin or trained runs.
        regions: A YAML file of regions and points. Their metrics go beside OUT, as .csv.
        frame: The index of the frame that is drawn. Default: the first of --frames, or 0.
        frames: The first and last frame, counted from 0, over which each metric has a mean and SD.
        lateral_range: The first and last x that the panels show, in metres.
        profiles: Plot the lateral and axial profiles through each point in --regions.
        level_change: Draw how declutter changed the level of retrospective DAS, beside its image.
        reference_level: The envelope that is shown as 0 dB. Default: the peak of DAS.
    """
    from deepformer_jax.evaluation.comparison.regions import load_regions
    from deepformer_jax.evaluation.comparison.result import check_output_paths

    imaging_options = imaging_options or ComparisonOptions()
    check_output_paths(out, [file], has_metrics=regions is not None)
    if regions:
        load_regions(regions)  # before --sound-speed auto, or another slow adjustment
    options = dataclasses.replace(imaging_options, strength=None).create_api_options(None)
    del options["model"]
    with show_progress_bars() as progress:
        comparison = api.compare(
            imaging_options.open_recording(file),
            methods=options.pop("method"),
            models=model,
            strength=imaging_options.strength,
            regions=regions,
            frame=frame,
            frames=range(frames[0], frames[1] + 1) if frames else None,
            lateral_range_m=lateral_range,
            profiles=profiles,
            level_change=level_change,
            reference_level=reference_level,
            progress=progress,
            **options,
        )
    for path in comparison.save(out):
        print(f"Wrote {path}")
