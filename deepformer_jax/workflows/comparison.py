"""`compare`: methods and models side by side on a frame of a recording, and their metrics."""

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from deepformer_jax._utils.errors import (
    InputError,
    UnsupportedError,
    add_error_context,
    convert_to_array,
    require_between,
    require_range_in_metres,
    require_type,
)
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core.beamformers.method import Beamformer, Method
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.evaluation.comparison.compared_method import ComparedMethod
from deepformer_jax.evaluation.comparison.frame_statistics import summarize_frames
from deepformer_jax.evaluation.comparison.method_panels import create_images
from deepformer_jax.evaluation.comparison.region_metrics import RegionSampler
from deepformer_jax.evaluation.comparison.regions import RegionSet, load_regions
from deepformer_jax.evaluation.comparison.result import Comparison
from deepformer_jax.imaging.options import Keywords, Options, expand_options, refuse_options
from deepformer_jax.imaging.pipeline import resolve_method

OMITTED_OPTIONS = ("method", "model")
DEFAULT_METHODS = ("das", "rdas", "mv")
METHOD_TITLES = {
    "das": "DAS",
    "rdas": "Retrospective DAS",
    "dmas": "DMAS",
    "mv": "MV",
    "cf": "CF-weighted DAS",
    "slsc": "SLSC",
}

logger = logging.getLogger(__name__)


@expand_options(*OMITTED_OPTIONS)
def compare(
    recording: Recording,
    *,
    methods: Sequence[str | Beamformer] | Mapping[str, str | Beamformer] = (),
    models: Sequence[Any] | Mapping[str, Any] = (),
    strength: float | None = None,
    regions: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    frame: int | None = None,
    frames: Sequence[int] | None = None,
    lateral_range_m: tuple[float, float] | None = None,
    profiles: bool = False,
    level_change: bool = False,
    reference_level: float | None = None,
    progress: Progress = ignore_progress,
    **imaging_options: Unpack[Keywords],
) -> Comparison:
    """Image one frame with each method and model on one grey scale, and measure any regions.

    A model that does not support the recording gets a panel that says so, unless it is alone.

    Args:
        recording: The frames.
        methods: Names or functions of `DelayedChannels`; or a mapping from labels to them.
            Default, if there is no model either: `das`, `rdas` and `mv`.
        models: Results or arguments of `load_model`; or a mapping from labels to them.
        strength: Of the model named `declutter`, as in `load_model`.
        regions: A YAML file of regions and point targets, or a mapping with the same keys.
        frame: The index of the frame that is drawn. A negative one counts from the end. Default:
            the first of `frames`, or 0.
        frames: Indices, such as `range(20)`. Each metric is then their mean, and has an SD.
        lateral_range_m: The first and last x that the panels show. It changes no metric.
        profiles: Whether to plot the lateral and axial profiles through each of the points.
        level_change: Whether to draw `declutter`'s `level_change_db` beside its image.
        reference_level: The envelope that is shown as 0 dB. Default: the peak of DAS.
        progress: Called with a job's name, the images done, their total and a remark.
        recipe: As `Reconstructor`. A model takes only its grid.
        apodization, interpolate: As `Reconstructor`, for the methods other than `rdas`.
        lines_per_transmit: Default: four to a beam width, or more if a method needs them.
        grid, keep_every, depth_range_m, depth_gain_db_cm, dynamic_range_db,
        mask_faulty_channels: As `Reconstructor`.
    """
    options = Options(**imaging_options)
    refuse_options("compare", options, OMITTED_OPTIONS)
    require_type("recipe", options.recipe, Recipe, optional=True)
    require_type("progress", progress, Callable)
    if reference_level is not None:
        require_between("reference_level", reference_level, 1e-30, 1e30, "sample units")
    region_set = None if regions is None else load_regions(regions)
    region_files = [Path(regions)] if isinstance(regions, str | os.PathLike) else []
    if profiles and not (region_set and region_set.points):
        raise InputError("profiles needs regions with one or more entries under points")
    frame_indices = [] if frames is None else _check_frames(recording, frames, region_set)
    frame = next(iter(frame_indices), 0) if frame is None else frame

    choices = resolve_choices(methods, models, strength)
    compared, unsupported = _prepare_methods(select_frame(recording, frame), choices, options)
    grids = [method.grid for method in compared.values()]
    x_limits_mm = None if lateral_range_m is None else _convert_x_limits(lateral_range_m, grids)
    with add_error_context(region_files[0] if region_files else "regions"):
        sampler = region_set and RegionSampler(region_set, grids)

    points = region_set.points if region_set and profiles else {}
    metrics, curves = [], {name: {} for name in points}
    for index, (label, method) in enumerate(compared.items()):
        progress("Comparing", index, len(compared), label)
        with add_error_context(label):
            _ = method.envelope
            metrics += sampler.measure_method(label, method) if sampler else []
            for name, point in points.items():
                curves[name][label] = method.measure_profiles(point)
    progress("Comparing", len(compared), len(compared), "")
    titles = {label: METHOD_TITLES.get(label, label) for label in compared}
    images = create_images(compared, titles, options, reference_level, level_change)
    if sampler and frame_indices:
        metrics = _measure_frames(recording, frame_indices, compared, sampler, progress)
    return Comparison(
        *(images, metrics, region_set, (*recording.files, *region_files)),
        unsupported=unsupported,
        profiles=curves,
        x_limits_mm=x_limits_mm,
    )


def _prepare_methods(
    recording: Recording, choices: Mapping[str, Method], options: Options
) -> tuple[dict[str, ComparedMethod], dict[str, str]]:
    """Return the methods that support `recording`, and the mismatches of the others."""
    compared, errors = {}, {}
    for label, method in choices.items():
        with add_error_context(label):
            try:
                compared[label] = ComparedMethod(recording, method, options)
            except UnsupportedError as error:
                errors[label] = error
    for label, error in errors.items():
        if not compared:
            raise InputError(f"{label}: {error}")
        logger.warning("%s: %s", label, error)
    return compared, {label: "; ".join(error.mismatches) for label, error in errors.items()}


def _check_frames(recording: Recording, frames: Any, region_set: RegionSet | None) -> list[int]:
    require_type("recording", recording, Recording)
    require_type("frames", frames, list, tuple, range, np.ndarray)
    if not region_set:
        raise InputError("frames needs regions, whose metrics it averages")
    if len(frames) < 2:
        raise InputError(f"frames is {frames}; an SD needs two or more")
    count = len(recording)
    for index in (frames[0], frames[-1]) if isinstance(frames, range) else frames:
        require_between("frame index", index, -count, count - 1, "frames")
    indices = convert_to_array("frames", frames, ndim=1, dtype=int) % count
    if len(set(indices)) < len(indices):
        raise InputError(f"frames is {frames}; expected distinct indices")
    return indices.tolist()


def _measure_frames(
    recording: Recording,
    indices: Sequence[int],
    compared: Mapping[str, ComparedMethod],
    sampler: RegionSampler,
    progress: Progress,
) -> list[dict[str, Any]]:
    tables: list[list[dict[str, Any]]] = []
    for index in indices:
        progress("Measuring frames", len(tables), len(indices), "")
        single_frame, rows = select_frame(recording, index), []
        for label, method in compared.items():
            with add_error_context(f"{label}: frame {index}"):
                method.select_frame(single_frame)
                rows += sampler.measure_method(label, method)
        tables.append(rows)
    progress("Measuring frames", len(indices), len(indices), "")
    return [summarize_frames(rows) for rows in zip(*tables, strict=True)]


def _convert_x_limits(range_m: Any, grids: Sequence[Grid]) -> tuple[float, float]:
    """Return the part of `range_m` that the images cover, in millimetres."""
    limits_m = convert_to_array("lateral_range_m", range_m, ndim=1)
    if len(limits_m) != 2:
        raise InputError(f"lateral_range_m is {range_m}; expected the first and last x")
    require_range_in_metres("lateral range", *limits_m)
    span_m = min(grid.x_m.min() for grid in grids), max(grid.x_m.max() for grid in grids)
    left_m, right_m = limits_m.clip(*span_m)
    if not left_m < right_m:
        raise InputError(
            f"the lateral range, {limits_m[0]:g} to {limits_m[1]:g} m, must increase and overlap "
            f"the image's {span_m[0]:.3g} to {span_m[1]:.3g} m"
        )
    return 1e3 * left_m, 1e3 * right_m


def select_frame(recording: Recording, index: int) -> Recording:
    """Return a recording of that frame alone, so that no other is read for the reference level."""
    require_type("recording", recording, Recording)
    require_type("frame", index, int, np.integer)
    if not -len(recording) <= index < len(recording):
        raise InputError(f"{recording.name}: frame is {index}; expected 0 to {len(recording) - 1}")
    if not (samples := recording[index]).any():
        raise InputError(f"{recording.name}: frame {index} is blank; choose another --frame")
    return dataclasses.replace(recording, n_frames=1, read_frame=lambda _: samples)


def resolve_choices(methods: Any, models: Any, strength: Any) -> dict[str, Method]:
    """Map each label to its method or loaded model."""
    choices = label_choices(methods, models)
    if strength is not None and "declutter" not in [item for _, item in choices.values()]:
        raise InputError("strength needs the model declutter")
    return {label: _resolve_choice(item, kind, strength) for label, (kind, item) in choices.items()}


def label_choices(methods: Any, models: Any) -> dict[str, tuple[str, Any]]:
    """Map each label to `method` or `model`, and to the item as it was given."""
    require_type("methods", methods, list, tuple, Mapping)
    require_type("models", models, list, tuple, Mapping)
    choices: dict[str, tuple[str, Any]] = {}
    for kind, items in (
        ("method", methods or (() if models else DEFAULT_METHODS)),
        ("model", models),
    ):
        pairs = (
            items.items()
            if isinstance(items, Mapping)
            else [(_derive_label(item, kind), item) for item in _drop_duplicates(items)]
        )
        for name, item in pairs:
            require_type(f"a {kind}'s label", name, str)
            labels = (name, *(f"{name} ({index + 2})" for index in range(len(choices))))
            label = next(label for label in labels if label not in choices)
            choices[label] = kind, item
    return choices


def _drop_duplicates(items: Sequence[Any]) -> list[Any]:
    """Functions and models need not be hashable, so they are compared by identity."""
    return list({item if isinstance(item, str) else id(item): item for item in items}.values())


def _derive_label(item: Any, kind: str) -> str:
    if isinstance(item, str | os.PathLike):
        name = Path(os.path.abspath(item)).name  # noqa: PTH100 (a symbolic link keeps its name)
        return f"{name} (model)" if kind == "model" and name in METHOD_TITLES else name
    name = getattr(item, "__name__", "")
    return name if name.isidentifier() else kind


def _resolve_choice(item: Any, kind: str, strength: Any) -> Method:
    if strength is not None and item == "declutter":
        from deepformer_jax.models.storage.loading import load_model  # Flax is slow to import

        return load_model(item, strength=strength)
    return resolve_method(item) if kind == "method" else resolve_method(None, item)
