"""`compare`: methods and models side by side on one frame of a recording."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Recording
from deepformer_jax.core.beamformers.method import Beamformer, Method
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.evaluation.comparison.compared_method import ComparedMethod
from deepformer_jax.evaluation.comparison.region_metrics import RegionSampler
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.evaluation.comparison.result import ComparedImage, Comparison
from deepformer_jax.evaluation.panels import Panel, create_decibel_panel
from deepformer_jax.imaging.options import Keywords, Options, expand_options, refuse_options
from deepformer_jax.imaging.output.display import COHERENCE_SCALE
from deepformer_jax.imaging.pipeline import resolve_method

OMITTED_OPTIONS = ("method", "model", "grid")
DEFAULT_METHODS = ("das", "rdas", "mv")
METHOD_TITLES = {
    "das": "DAS",
    "rdas": "Retrospective DAS",
    "dmas": "DMAS",
    "mv": "MV",
    "cf": "CF-weighted DAS",
    "slsc": "SLSC",
}


@expand_options(*OMITTED_OPTIONS)
def compare(
    recording: Recording,
    *,
    methods: Sequence[str | Beamformer] | Mapping[str, str | Beamformer] = (),
    models: Sequence[Any] | Mapping[str, Any] = (),
    strength: float | None = None,
    regions: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    frame: int = 0,
    progress: Progress = ignore_progress,
    **imaging_options: Unpack[Keywords],
) -> Comparison:
    """Image one frame with each method and model on one grey scale, and measure any regions.

    Args:
        recording: The frames.
        methods: Names or functions of `DelayedChannels`; or a mapping from labels to them.
            Default, if there is no model either: `das`, `rdas` and `mv`.
        models: Results or arguments of `load_model`; or a mapping from labels to them.
        strength: Of the model named `declutter`, as in `load_model`.
        regions: A YAML file of regions and point targets, or a mapping with the same keys.
        frame: The index of the frame. A negative one counts from the end.
        progress: Called with a job's name, the images done, their total and a remark.
        recipe: As `Reconstructor`. A model takes only its grid.
        apodization, interpolate: As `Reconstructor`, for the methods other than `rdas`.
        lines_per_transmit: Default: four to a beam width, or more if a method needs them.
        keep_every, depth_range_m, depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As
            `Reconstructor`.
    """
    options = Options(**imaging_options)
    refuse_options("compare", options, OMITTED_OPTIONS)
    require_type("recipe", options.recipe, Recipe, optional=True)
    require_type("progress", progress, Callable)
    region_set = None if regions is None else load_regions(regions)
    region_files = [Path(regions)] if isinstance(regions, str | os.PathLike) else []
    single_frame = _select_frame(recording, frame)

    compared: dict[str, ComparedMethod] = {}
    for label, method in _resolve_choices(methods, models, strength).items():
        with add_error_context(label):
            compared[label] = ComparedMethod(single_frame, method, options)
    with add_error_context(region_files[0] if region_files else "regions"):
        sampler = region_set and RegionSampler(region_set, [m.grid for m in compared.values()])

    metrics = []
    for index, (label, panel_method) in enumerate(compared.items()):
        progress("Comparing", index, len(compared), label)
        with add_error_context(label):
            _ = panel_method.envelope
            metrics += sampler.measure_method(label, panel_method) if sampler else []
    progress("Comparing", len(compared), len(compared), "")
    range_db = options.dynamic_range_db or (options.recipe or Recipe()).resolve().dynamic_range_db
    images = _create_images(compared, options.depth_gain_db_cm, range_db)
    return Comparison(images, metrics, region_set, (*recording.files, *region_files))


def _select_frame(recording: Recording, index: int) -> Recording:
    """Return a recording of that frame alone, so that no other is read for the reference level."""
    require_type("recording", recording, Recording)
    require_type("frame", index, int, np.integer)
    if not -len(recording) <= index < len(recording):
        raise InputError(f"{recording.name}: frame is {index}; expected 0 to {len(recording) - 1}")
    if not (samples := recording[index]).any():
        raise InputError(f"{recording.name}: frame {index} is blank; choose another --frame")
    return dataclasses.replace(recording, n_frames=1, read_frame=lambda _: samples)


def _resolve_choices(methods: Any, models: Any, strength: Any) -> dict[str, Method]:
    """Map each label to its method or loaded model."""
    require_type("methods", methods, list, tuple, Mapping)
    require_type("models", models, list, tuple, Mapping)
    sources = [
        items.values() if isinstance(items, Mapping) else items for items in (methods, models)
    ]
    if strength is not None and not any("declutter" in items for items in sources):
        raise InputError("strength needs the model declutter")
    choices: dict[str, Method] = {}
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
            choices[label] = _resolve_choice(item, kind, strength)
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


def _create_images(
    compared: Mapping[str, ComparedMethod], depth_gain_db_cm: float, range_db: float
) -> dict[str, ComparedImage]:
    """Show every amplitude at the first method's white level, which is the peak of DAS."""
    first = next(iter(compared.values()))
    # `white` includes the depth gain, normalised by its maximum on that method's grid.
    max_gain_db = (100 * depth_gain_db_cm * first.grid.depth_m).max()
    white = first.reconstructor.levels.white or 1.0
    is_subsampled = any(method.subsampling.keep_every > 1 for method in compared.values())

    def create_panel(label: str, method: ComparedMethod) -> Panel:
        title = METHOD_TITLES.get(label, label) + ", interpolated" * method.is_interpolated
        title += f"\n{method.subsampling}" * is_subsampled
        if method.is_coherence:
            return Panel(title, method.envelope, method.grid, COHERENCE_SCALE)
        gain_db = 100 * depth_gain_db_cm * method.grid.depth_m[:, None] - max_gain_db
        envelope = method.envelope * 10 ** (gain_db / 20)
        return create_decibel_panel(title, envelope, method.grid, white, range_db)

    return {
        label: ComparedImage(method.envelope, create_panel(label, method))
        for label, method in compared.items()
    }
