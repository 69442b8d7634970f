"""Evaluation of runs on a dataset's test split, and the report files."""

import base64
import dataclasses
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jinja2
import numpy as np
from ruamel.yaml import YAML

from deepformer_jax._utils import files
from deepformer_jax._utils.csv_format import format_csv
from deepformer_jax._utils.progress import Progress
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.split import (
    Independence,
    add_copies,
    classify_independence,
    includes_test_directory,
)
from deepformer_jax.evaluation import figures, methods
from deepformer_jax.evaluation.anonymization import anonymize_frames, redact_paths
from deepformer_jax.evaluation.clean_image import create_clean_image_reader
from deepformer_jax.evaluation.methods import FULL, EvaluatedMethod, TrainedRun, get_baseline_name
from deepformer_jax.evaluation.phantom_study import measure_phantoms
from deepformer_jax.evaluation.scoring import Scores, score_frames, summarize_scores
from deepformer_jax.evaluation.tables import create_tables
from deepformer_jax.models.coverage import summarize_scan
from deepformer_jax.simulation.cohort import Cohort
from deepformer_jax.training.run import get_library_versions

FORMAT_VERSION = 1
REPORT_FILES = ("metrics.json", "report.html", "tables.md", "frames.csv", "comparison.png")


def check_report_directory(directory: Path) -> None:
    """Raise `InputError` if the report would replace files that are not an earlier report's."""
    is_report = files.has_marker(directory / "metrics.json", b'"tested_on": ')
    for path in map(directory.joinpath, REPORT_FILES):
        files.require_replaceable(
            path, lambda _: is_report, "is not part of a report", is_derived=True
        )


def write_report(
    runs: Sequence[TrainedRun],
    dataset: Dataset,
    directory: Path,
    *,
    baselines: Sequence[Subsampling],
    cohort: Cohort,
    progress: Progress,
) -> dict[str, Any]:
    """Write the report's files into `directory`, and return the content of `metrics.json`.

    Classical methods are scored at each run's sub-sampling and at those in `baselines`.
    `cohort` is used only if `dataset` was simulated from it.
    """
    frames = dataset.splits["test"]
    tested_on, is_held_out = _describe_test_split(runs, dataset)
    if not dataset.manifest.simulated:
        frames = anonymize_frames(frames)
    networks = methods.create_network_methods(runs, dataset, baselines)
    subsamplings = [network.subsampling for network in networks if network.subsampling != FULL]
    subsamplings = subsamplings or [FULL]
    beamformers = [*networks, *methods.create_baseline_methods([*subsamplings, *baselines])]
    scored_methods = list(beamformers)
    digests = {frame.digest for split in dataset.splits.values() for frame in split}
    if len(digests) == 1 and "train" in dataset.splits:
        scored_methods.append(methods.create_mean_image_method(dataset, subsamplings[0]))
    read_clean_image = create_clean_image_reader(dataset, cohort)
    scores = score_frames(dataset, scored_methods, frames, read_clean_image, progress)
    scanner = cohort.scanner if dataset.manifest.simulated and not cohort.varied else None
    full_plan = dataset.get_plan("test", 0, FULL)
    recipe = dataset.manifest.recipe
    metrics = {
        "format_version": FORMAT_VERSION,
        "tested_on": tested_on,
        "data": "simulated" if dataset.manifest.simulated else "read from files",
        "target": recipe.target,
        "frames": len(frames),
        "subjects": sorted({frame.subject for frame in frames}),
        "recordings": list(dict.fromkeys(frame.recording for frame in frames)),
        "dataset": dataset.manifest.fingerprint,
        "results": [summarize_scores(method, scores, full_plan) for method in scores],
        "phantoms": measure_phantoms(scanner, recipe, beamformers, runs) if scanner else [],
        "runs": {run.name: _describe_run(run, dataset) for run in runs},
        "device": jax.local_devices()[0].device_kind,
        "versions": get_library_versions(),
    }
    comparison_pngs = _plot_example_frames(dataset, scores, networks)
    curves_png = figures.encode_png(figures.plot_training_curves(runs))
    files.write_text(directory / "metrics.json", json.dumps(metrics, indent=1, allow_nan=False))
    with files.write_atomically(directory / "comparison.png") as temporary_path:
        temporary_path.write_bytes(next(iter(comparison_pngs.values())))
    files.write_text(directory / "frames.csv", _format_csv(scores, metrics))
    for name in ("report.html", "tables.md"):
        page = _TEMPLATES.get_template(name).render(
            metrics=metrics,
            tables=create_tables(metrics),
            pictures=comparison_pngs,
            curves=curves_png,
            is_held_out=is_held_out,
        )
        files.write_text(directory / name, page)
    return metrics


def _describe_test_split(runs: Sequence[TrainedRun], dataset: Dataset) -> tuple[str, bool]:
    """Return the value of `tested_on`, and whether all test subjects are held out."""
    training_frame_ids = [frame for run in runs for frame in run.training_frame_ids]
    dataset_frame_ids = [*dataset.splits.get("train", []), *dataset.splits.get("validation", [])]
    frames = dataset.add_samples_digests(dataset.splits["test"])
    level = min(classify_independence(frames, add_copies(training_frame_ids, dataset_frame_ids)))
    if includes_test_directory(dataset_frame_ids):
        return f"{level.description}; the data's test directory was used in training", False
    return level.description, level == Independence.NEW_SUBJECT


def _find_training_mismatches(run: TrainedRun, dataset: Dataset) -> list[str]:
    """List mismatches with the training geometries, excluding those adapted only for testing."""
    spec = run.model.spec
    plans = dataset.list_plans("test", spec.subsampling)
    if "train" in dataset.splits and run.config["train"]["start_from"]:
        test_only = set(map(summarize_scan, plans))
        for split in ("train", "validation"):
            test_only -= set(map(summarize_scan, dataset.list_plans(split, spec.subsampling)))
        geometries = tuple(geometry for geometry in spec.geometries if geometry not in test_only)
        spec = spec.model_copy(update={"geometries": geometries})
    model = dataclasses.replace(run.model, spec=spec)
    return sorted({text for plan in plans for text in model.find_mismatches(plan)})


def _describe_run(run: TrainedRun, dataset: Dataset) -> dict[str, Any]:
    return {
        "step": run.step,
        "unlike_training": _find_training_mismatches(run, dataset),
        "config": redact_paths(run.config),
        "history": [entry.model_dump() for entry in run.history],
        "versions": run.versions,
    }


def _plot_example_frames(
    dataset: Dataset, scores: Scores, networks: Sequence[EvaluatedMethod]
) -> dict[str, bytes]:
    """Return figures of the first network's median, best and worst frames, keyed by caption."""
    first_network, target = networks[0], dataset.manifest.recipe.target
    baseline_name = get_baseline_name(target)
    names = ["das_multiline", f"{baseline_name}_multiline", f"{baseline_name}_interpolated"]
    if first_network.subsampling == FULL:
        names = [name for name in ("das", baseline_name) if name != target]
    baselines = [
        method
        for name in dict.fromkeys(names)
        for method in scores
        if method.method == name and method.subsampling == first_network.subsampling
    ]
    # One image for each run, at the first network's sub-sampling if the run supports it.
    methods_by_run = {method.run: method for method in networks if method.run}
    methods_by_run |= {
        method.run: method
        for method in networks
        if method.run and method.subsampling == first_network.subsampling
    }
    order = np.argsort([score.ssim for score in scores[first_network]]).tolist()
    captions: dict[int, str] = {}
    for rank, index in (
        ("Median", order[len(order) // 2]),
        ("Best", order[-1]),
        ("Worst", order[0]),
    ):
        frame = scores[first_network][index].frame
        captions.setdefault(
            index, f"{rank} for {first_network.run}: {frame.recording}, frame {frame.frame}"
        )
    shown_methods = [*methods_by_run.values(), *baselines]
    captions_by_png: dict[bytes, str] = {}  # the frames of a static scene give one figure
    for index, caption in captions.items():
        frame_scores = {method: scores[method][index] for method in shown_methods}
        figure = figures.plot_comparison(dataset, index, frame_scores)
        captions_by_png.setdefault(figures.encode_png(figure), caption)
    return {caption: png for png, caption in captions_by_png.items()}


def _format_csv(scores: Scores, metrics: Mapping[str, Any]) -> str:
    rows = [
        {
            **{
                key: result[key]
                for key in ("method", "run", "keep_every", "pattern", "keep_every_channel")
            },
            **score.frame.model_dump(exclude={"digest", "samples_digest"}),
            **{key: value for key, value in score._asdict().items() if key != "frame"},
            "tested_on": metrics["tested_on"],
        }
        for result, method_scores in zip(metrics["results"], scores.values(), strict=True)
        for score in method_scores
    ]
    return format_csv(rows)


def _dump_yaml(tree: Mapping[str, Any]) -> str:
    text = io.StringIO()
    YAML().dump(tree, text)
    return text.getvalue()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("deepformer_jax.evaluation"),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS: dict[str, Any] = _TEMPLATES.filters
_FILTERS.update(
    base64=lambda data: base64.b64encode(data).decode(),
    yaml=_dump_yaml,
    markdown=lambda text: re.sub(r"([\\`*\[\]<>|&])", r"\\\1", text),
)
