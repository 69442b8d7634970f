"""Selection of test data, and comparison of trained models with classical methods on it."""

import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.datasets.builder import ChannelDataBuilder
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.datasets.sources import open_test_sources
from deepformer_jax.datasets.split import (
    add_copies,
    get_subject_keys,
    list_frames,
    split_for_testing,
)
from deepformer_jax.datasets.targets import CLEAN, Target
from deepformer_jax.evaluation.anonymization import log_alias, may_name_subject
from deepformer_jax.evaluation.methods import TrainedRun
from deepformer_jax.evaluation.report import check_report_directory, write_report
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.models import SHIPPED_NAMES, shipped
from deepformer_jax.models.model import DISPLAY_KEYS
from deepformer_jax.models.registry import Network
from deepformer_jax.models.storage.checkpoints import Validation
from deepformer_jax.training.run import Run
from deepformer_jax.training.stored_datasets import load_training_frame_ids, open_stored_dataset
from deepformer_jax.workflows.config import Config
from deepformer_jax.workflows.dataset_building import create_builder, open_and_split_sources

logger = logging.getLogger(__name__)


def evaluate_runs(
    runs: Sequence[str | os.PathLike[str]],
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    baselines: Sequence[Subsampling] = (),
    progress: Progress = ignore_progress,
    network: Network | None = None,
    target: Target | None = None,
) -> dict[str, Any]:
    """Compare runs with classical methods, write the report, and return its metrics.

    Args:
        runs: Directories, results of `train_model`, `declutter` or `builtin`. They must share
            a recipe, apart from its grid and dynamic range, which come from the first.
        data: Recordings to test on. Default: the test split of the runs' dataset.
        out: The report's directory. Default: `eval` in the first run.
        baselines: Additional sub-samplings to score at, for the classical methods and for each
            network that supports them.
        progress: Called with the job name, completed count, total count and a status message.
        network: For directories, the module or architecture that `train_model` was given, if any.
        target: Likewise, the target function. It is needed only to build a dataset.
    """
    require_type("runs", runs, list, tuple)
    require_type("baselines", baselines, list, tuple)
    for run in runs:
        require_type("a run", run, str, os.PathLike)
    for baseline in baselines:
        require_type("a baseline", baseline, Subsampling)
    if not runs:
        raise InputError("runs is empty; specify at least one run to evaluate")
    directory = get_report_directory(runs, out)
    check_report_directory(directory)
    stored_runs = [
        run if isinstance(run, Run) else Run(Path(run), network, target)  # a Run has its objects
        for run in runs
        if run not in SHIPPED_NAMES
    ]
    stored_runs = list({run.directory.resolve(): run for run in stored_runs}.values())
    trained_runs = _restore_runs(stored_runs)
    trained_runs += [_load_shipped_run(name) for name in SHIPPED_NAMES if name in runs]
    config = _load_local_config(trained_runs[0])
    target = stored_runs[0].target if stored_runs else None
    # Each model checks that it supports the dataset's grid, and returns a linear envelope.
    recipes = [run.model.spec.recipe.model_dump(exclude=DISPLAY_KEYS) for run in trained_runs]
    for key in recipes[0]:
        if len(set(values := [recipe[key] for recipe in recipes])) > 1:
            raise InputError(f"the runs have different recipes: recipe.{key} is {values}")
    if data is None:
        dataset = _open_run_dataset(stored_runs, config, target, progress)
    else:
        dataset, trained_runs = _build_test_dataset(
            Path(data), trained_runs, config, target, progress
        )
    return write_report(
        trained_runs,
        dataset,
        directory,
        baselines=baselines,
        cohort=config.data.cohort,
        progress=progress,
    )


def get_report_directory(runs: Sequence[str | os.PathLike[str]], out: str | Path | None) -> Path:
    stored_runs = [Path(run) for run in runs if run not in SHIPPED_NAMES]
    return Path(out or (stored_runs[0] / "eval" if stored_runs else f"{runs[0]}_eval"))


def _load_local_config(run: TrainedRun) -> Config:
    """Return the run's config, without `data.cache_dir` if that does not exist on this host."""
    with add_error_context(run.name):
        config = yaml_settings.validate(Config, {**run.config, "recipe": run.model.spec.recipe})
    if config.data.cache_dir and config.data.cache_dir.is_dir():
        return config
    return config.model_copy(update={"data": config.data.model_copy(update={"cache_dir": None})})


def _restore_runs(runs: Sequence[Run]) -> list[TrainedRun]:
    has_unique_names = len({run.name for run in runs} - {*SHIPPED_NAMES}) == len(runs)

    def restore_run(index: int, run: Run) -> TrainedRun:
        name, description = run.name, run.read_description()
        if may_name_subject(description.config) or not has_unique_names:
            name = f"run_{index}"
            log_alias(name, run.directory)
        return TrainedRun(
            name,
            *run.load_model(),
            description.config,
            run.read_history(),
            description.versions,
            load_training_frame_ids(description),
        )

    return [restore_run(index, run) for index, run in enumerate(runs)]


def _load_shipped_run(name: str) -> TrainedRun:
    """Load a shipped model. It was trained only on simulated subjects that no test uses."""
    model, record = shipped.load(name)
    history = [Validation(**entry) for entry in record.pop("history")]
    return TrainedRun(name, model, history=history, training_frame_ids=[], **record)


def _open_run_dataset(
    runs: Sequence[Run], config: Config, target: Target | None, progress: Progress
) -> Dataset:
    descriptions = [run.read_description() for run in runs]
    if not descriptions:
        sources, splits = open_and_split_sources(config)
        manifest = Manifest.from_sources(sources, {"test": splits["test"]}, config.recipe)
        return Dataset(ChannelDataBuilder(sources, manifest).build(progress))
    if len(digests := {description.dataset_fingerprint for description in descriptions}) > 1:
        raise InputError(
            f"the runs have different datasets, {', '.join(sorted(digests))}; "
            "specify common test data with --data"
        )
    if dataset := open_stored_dataset(descriptions[0]):
        return dataset
    with add_error_context(
        f"{runs[0].directory}: the dataset {descriptions[0].dataset_folder} is missing "
        "and cannot be rebuilt (see --data)"
    ):
        return Dataset(
            create_builder(config, descriptions[0].dataset_fingerprint, target).build(progress)
        )


def _build_test_dataset(
    data: Path,
    runs: Sequence[TrainedRun],
    config: Config,
    target: Target | None,
    progress: Progress,
) -> tuple[Dataset, list[TrainedRun]]:
    """Build a test dataset from the frames in `data` that are most independent of training.

    Also return `runs`, with copies found in `data` added to their `training_frame_ids`.
    """
    training_frame_ids = [frame for run in runs for frame in run.training_frame_ids]
    known_subjects = {key for frame in training_frame_ids for key in get_subject_keys(frame)}
    sources = open_test_sources(data, known_subjects, config.data.adjust)
    frames = list_frames(sources)
    splits = split_for_testing(frames, training_frame_ids)
    logger.info(
        "Testing on the %d of %d frames most independent of training",
        len(splits["test"]),
        len(frames),
    )
    recipe = config.recipe
    if recipe.target == CLEAN:  # a recording has no clean image
        recipe = recipe.model_copy(update={"target": "rdas"})
    manifest = Manifest.from_sources(sources, splits, recipe, target)
    builder = ChannelDataBuilder(sources, manifest, config.data.cache_dir, target)
    options = Options(recipe=config.recipe)
    for run, (recording, *_) in itertools.product(runs, sources):
        with add_error_context(recording.name):
            plan = create_pipeline(recording.acquisition, options, run.model.spec.subsampling).plan
        run.model.check_support(plan, recording)
    runs = [
        run._replace(training_frame_ids=add_copies(run.training_frame_ids, frames)) for run in runs
    ]
    return Dataset(builder.build(progress)), runs
