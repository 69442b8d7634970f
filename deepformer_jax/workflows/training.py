"""Training a model from a config, or resuming its run."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path

import optax

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.plugins import CUSTOM
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.datasets.batches import assign_subsamplings
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.sources import hash_text
from deepformer_jax.datasets.split import (
    FrameId,
    Splits,
    add_copies,
    classify_independence,
    includes_test_directory,
)
from deepformer_jax.datasets.targets import Target
from deepformer_jax.models import SHIPPED_NAMES
from deepformer_jax.models.coverage import summarize_scan
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import Network, resolve_architecture
from deepformer_jax.models.spec import ModelSpec
from deepformer_jax.models.storage import weights
from deepformer_jax.models.storage.checkpoints import Record
from deepformer_jax.models.storage.loading import load_model
from deepformer_jax.models.storage.migration import keep_migrated_settings
from deepformer_jax.training import parallel
from deepformer_jax.training.loop import run_training_loop
from deepformer_jax.training.objectives import Loss, resolve_loss, resolve_optimizer
from deepformer_jax.training.run import Description, Run, get_library_versions
from deepformer_jax.training.step import TrainingSetup
from deepformer_jax.training.stored_datasets import load_training_frame_ids
from deepformer_jax.workflows.config import Config, flatten_settings, replace_settings
from deepformer_jax.workflows.dataset_building import create_builder

LOCAL_KEYS = ("data.path", "data.cache_dir", "train.cache_gb")
"""Keys that may differ between hosts. The dataset fingerprint must still match."""
WEIGHT_KEYS = ("model.network", "model.filters", "model.features", "recipe.subarray_fraction")

logger = logging.getLogger(__name__)


def train_model(
    config: Config,
    workdir: str | Path,
    progress: Progress = ignore_progress,
    *,
    network: Network | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    target: Target | None = None,
) -> Run:
    """Train a model, or resume the run in `workdir`. Resuming needs the same objects again.

    After `jax.distributed.initialize`, call it in every process.

    Args:
        config: From `load_config`.
        workdir: The run's directory.
        progress: Called with the job name, completed count, total count and a status message.
        network: A Flax module or an `Architecture`, in place of `model.network`.
        loss: A function of the predicted and the target B-modes, in place of `train.loss`.
        optimizer: An optax optimiser, in place of `train.optimiser` and its settings.
        target: A function from a frame, its `Acquisition` and the `Grid` to the image to learn, in
            place of `recipe.target`.

    Returns:
        The run, which `load_model` and `evaluate_runs` take in place of its directory.
    """
    require_type("config", config, Config)
    require_type("workdir", workdir, str, os.PathLike)
    parallel.disable_compilation_cache_if_distributed()
    custom_objects = {
        "model.network": network,
        "train.loss": loss,
        "train.optimiser": optimizer,
        "recipe.target": target,
    }
    config = replace_settings(
        config, {key: CUSTOM for key in custom_objects if custom_objects[key] is not None}
    )
    config = replace_settings(config, {"recipe": config.recipe.resolve()})
    architecture = resolve_architecture(config.model.network, network)
    architecture.check_config(config.model)
    resolve_loss(config.train, loss), resolve_optimizer(config.train, optimizer)  # fail early
    run, devices = Run(Path(workdir), network, target), parallel.Devices(config.train.batch_size)
    start: Record | Model | None = None
    with contextlib.ExitStack() as stack:
        with parallel.synchronize_processes():
            if parallel.is_primary_process():
                run.require_own_files()
            stored = run.read_description() if run.checkpoints.list_steps() else None
            if stored:
                config = Config(**keep_migrated_settings(config.model_dump(), stored.config))
            builder = create_builder(config, stored.dataset_fingerprint if stored else None, target)
            fingerprint = builder.manifest.fingerprint
            if parallel.is_primary_process():
                stack.enter_context(run.acquire_lock())
                resume_point = _find_resume_point(run, config, fingerprint)
                start, training_frame_ids = resume_point or _load_initial_model(config, network)
                _log_subjects(builder.manifest.splits)
        shared_settings = {
            key: value for key, value in flatten_settings(config).items() if key not in LOCAL_KEYS
        }
        parallel.require_same_digest(hash_text(f"{shared_settings} {fingerprint}"))
        with parallel.synchronize_processes():
            dataset = Dataset(builder.build(progress))
            spec = _create_spec(config, dataset)
            if isinstance(start, Model):
                channels = f"{start.spec.channels} channels, and the data {spec.channels}"
                with add_error_context(f"train.start_from has {channels}"):
                    weights.check_variable_shapes(dataclasses.replace(start, spec=spec))
            if parallel.is_primary_process():
                is_finished = isinstance(start, Record) and start.step == config.train.steps
                if not (stored and is_finished):
                    run.write_description(
                        _create_description(config, dataset, spec, training_frame_ids)
                    )
                elif stored.model != spec:  # a finished run keeps the versions that trained it
                    run.write_description(stored.model_copy(update={"model": spec}))
        # The step does not depend on `geometries`, and hashes its setup at every call.
        spec = spec.model_copy(update={"geometries": ()})
        setup = TrainingSetup(architecture, spec, config.train, loss, optimizer)
        run_training_loop(run, dataset, setup, devices, start, progress)
    return run


def _log_subjects(splits: Splits) -> None:
    for split, frames in splits.items():
        subjects = sorted({frame.subject for frame in frames})
        logger.info("Subjects for %s (%d): %s", split, len(subjects), ", ".join(subjects))
    if includes_test_directory([*splits["train"], *splits["validation"]]):
        logger.warning(
            "This run's stored splits train or validate on the test directory; "
            "use a new --workdir to hold it out"
        )


def _create_description(
    config: Config, dataset: Dataset, spec: ModelSpec, training_frame_ids: list[FrameId]
) -> Description:
    splits = {
        split: dataset.add_samples_digests(frames) for split, frames in dataset.splits.items()
    }
    dataset_frame_ids = [*splits["train"], *splits["validation"]]
    training_frame_ids = list(
        {
            (frame.recording, frame.digest, frame.frame): frame
            for frame in [*training_frame_ids, *dataset_frame_ids]
        }.values()
    )
    for split, compared_frame_ids in (
        ("validation", splits["train"]),
        ("test", add_copies(training_frame_ids, dataset_frame_ids)),
    ):
        level = min(classify_independence(splits[split], compared_frame_ids))
        logger.info("Frames for %s: %d, from %s", split, len(splits[split]), level.description)
    grid = dataset.get_plan("train", 0, config.subsampling).get_line_grid()
    depth_range_mm = 1e3 * grid.depth_m[[0, -1]]
    logger.info("Images are %d × %d, %.1f to %.1f mm deep", *grid.shape, *depth_range_mm)
    return Description(
        config=config.model_dump(mode="json"),
        model=spec,
        dataset_folder=dataset.directory.absolute(),
        dataset_fingerprint=dataset.manifest.fingerprint,
        seen=training_frame_ids,
        versions=get_library_versions(),
    )


def _create_spec(config: Config, dataset: Dataset) -> ModelSpec:
    plans = [
        plan for split in dataset.splits for plan in dataset.list_plans(split, config.subsampling)
    ]
    assignments = assign_subsamplings(len(dataset.splits["train"]), config.subsamplings)
    supported_plans = [dataset.get_plan("train", *assignment) for assignment in assignments]
    if config.train.start_from and not dataset.manifest.simulated:
        supported_plans += plans  # an adapted model must accept every recording in data.path
    else:
        supported_plans += dataset.list_plans("validation", config.subsampling)
    return ModelSpec(
        config=config.model,
        recipe=config.recipe.resolve(),
        subsampling=config.subsampling,
        channels=max(plan.geometry.channel_count for plan in plans),
        depth_half_width=max(plan.geometry.depth_half_width for plan in plans),
        geometries=tuple(dict.fromkeys(map(summarize_scan, dict.fromkeys(supported_plans)))),
    )


def _load_initial_model(
    config: Config, network: Network | None
) -> tuple[Model | None, list[FrameId]]:
    """Return the model of `train.start_from`, if any, and its training frames."""
    if (name := config.train.start_from) is None:
        return None, []
    with add_error_context("train.start_from"):
        model = load_model(name, network=network)
        expected = flatten_settings(Config(model=model.spec.config, recipe=model.spec.recipe))
        actual = flatten_settings(config)
        if keys := [key for key in WEIGHT_KEYS if expected[key] != actual[key]]:
            changes = " ".join(f"{key}={expected[key]}" for key in keys)
            raise InputError(f"the weights of {name} need {changes}")
    if name in SHIPPED_NAMES or weights.is_weights_path(name):
        return model, []
    return model, load_training_frame_ids(Run(Path(name)).read_description())


def _find_resume_point(
    run: Run, config: Config, fingerprint: str
) -> tuple[Record, list[FrameId]] | None:
    """Return the latest record and the run's training frames, or None without a checkpoint."""
    if not run.checkpoints.list_steps():
        return None
    description, latest = run.read_description(), run.read_latest_record()
    with add_error_context(run.directory):
        stored_settings = flatten_settings(yaml_settings.validate(Config, description.config))
    changes = [
        f"{key} was {stored_settings[key]}, and is {value}"
        for key, value in flatten_settings(config).items()
        if value != stored_settings[key] and key not in (*LOCAL_KEYS, "train.steps")
    ]
    if latest.step > config.train.steps:
        changes.append(
            f"train.steps is {config.train.steps}, and the run has trained for {latest.step} steps"
        )
    if not changes and fingerprint != description.dataset_fingerprint:
        changes = [
            f"the data has changed: digest {description.dataset_fingerprint} is now {fingerprint}"
        ]
    if changes:
        raise InputError(
            f"{run.directory} contains a different run ({'; '.join(changes)}); "
            "choose a new --workdir"
        )
    return latest, description.seen
