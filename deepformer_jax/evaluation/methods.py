"""The methods under evaluation. All receive the same sub-sampled channel data."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.display import to_bmode, to_envelope
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.datasets.dataset import AcquiredFrame, Dataset
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import CLEAN, Envelope
from deepformer_jax.imaging.pipeline import Pipeline
from deepformer_jax.models.model import Model
from deepformer_jax.models.storage.checkpoints import Validation

FULL = Subsampling()
BASELINES = ("slsc", "cf", "rdas", "das", "dmas", "mv")
INTERPOLATED_BASELINES = ("das", "dmas", "mv")
MATCHED_TRAIN_KEYS = ("loss", "ms_ssim_weight", "learning_rate", "momentum", "schedule")


class TrainedRun(NamedTuple):
    name: str
    model: Model
    step: int
    config: dict[str, Any]
    history: list[Validation]
    versions: dict[str, str]
    training_frame_ids: list[FrameId]


class EvaluatedMethod(NamedTuple):
    method: str
    subsampling: Subsampling
    compute_envelope: Callable[[AcquiredFrame], Envelope]
    run: str | None = None
    fully_sampled: "EvaluatedMethod | None" = None
    """The same method without sub-sampling, which is the reference in the paper's Table I."""

    @property
    def is_coherence(self) -> bool:
        return self.method.startswith("slsc")

    @property
    def label(self) -> str:
        return f"{self.method} ({self.run})" if self.run else self.method


def get_baseline_name(target: str) -> str:
    """Return the classical method that a network for `target` is compared with."""
    return target if target in BASELINES else {CLEAN: "rdas"}.get(target, "mv")


def create_network_methods(
    runs: Sequence[TrainedRun], dataset: Dataset, extra_subsamplings: Iterable[Subsampling]
) -> list[EvaluatedMethod]:
    """Return each network at its own sub-sampling, and at the others that it supports.

    Its `fully_sampled` method is the same network if that supports `FULL`, and otherwise a fully
    sampled run with the same model config and `MATCHED_TRAIN_KEYS`.
    """
    requested_subsamplings = [
        *(run.model.spec.subsampling for run in runs),
        *extra_subsamplings,
        FULL,
    ]

    def create_supported_methods(run: TrainedRun) -> dict[Subsampling, EvaluatedMethod]:
        model, trained_subsampling = run.model, run.model.spec.subsampling
        plans = {
            subsampling: dataset.get_plan("test", 0, subsampling)
            for subsampling in [trained_subsampling, *requested_subsamplings]
        }
        supported_subsamplings = [
            subsampling
            for subsampling, plan in plans.items()
            if plan.subsampling != plans[trained_subsampling].subsampling
            and not model.find_mismatches(plan)
        ]
        envelope = functools.partial(_form_envelope, model)
        return {
            subsampling: EvaluatedMethod("model", subsampling, envelope, run.name)
            for subsampling in [trained_subsampling, *supported_subsamplings]
        }

    def get_training_key(run: TrainedRun) -> str:
        return str([run.config["model"], *(run.config["train"][key] for key in MATCHED_TRAIN_KEYS)])

    methods_by_run = [(get_training_key(run), create_supported_methods(run)) for run in runs]
    full_methods = {
        key: run_methods[FULL] for key, run_methods in methods_by_run if FULL in run_methods
    }
    return [
        method
        if subsampling == FULL
        else method._replace(fully_sampled=run_methods.get(FULL, full_methods.get(key)))
        for key, run_methods in methods_by_run
        for subsampling, method in run_methods.items()
    ]


def create_baseline_methods(subsamplings: Iterable[Subsampling]) -> list[EvaluatedMethod]:
    """Return the classical methods at each sub-sampling, and then fully sampled."""
    full_methods = {
        method: EvaluatedMethod(method, FULL, functools.partial(_form_envelope, method))
        for method in BASELINES
    }
    subsampled = [
        EvaluatedMethod(
            f"{method}_{name}",
            subsampling,
            functools.partial(_form_envelope, method, interpolate=name == "interpolated"),
            None,
            full_method,
        )
        for subsampling in dict.fromkeys(subsamplings)
        for method, full_method in reversed(full_methods.items())
        for name in ("multiline", "interpolated")
        if name == "multiline" or method in INTERPOLATED_BASELINES
    ]
    return [*subsampled, *reversed(full_methods.values())]


def create_mean_image_method(dataset: Dataset, subsampling: Subsampling) -> EvaluatedMethod:
    """Return a memorisation baseline, for test frames that show the training scene."""
    range_db = dataset.manifest.recipe.dynamic_range_db
    indices, bmode_sum = range(len(dataset.splits["train"])), 0.0
    for index in indices:
        level = dataset.acquire_frame("train", index, subsampling).reference_level
        bmode_sum += to_bmode(dataset.read_target("train", index), level, range_db)

    def compute_envelope(acquired: AcquiredFrame) -> Envelope:
        return np.asarray(to_envelope(bmode_sum / len(indices), acquired.reference_level, range_db))

    return EvaluatedMethod("mean_training_image", subsampling, compute_envelope)


def _form_envelope(
    method: str | Model, acquired: AcquiredFrame, *, interpolate: bool = False
) -> Envelope:
    pipeline = _replace_method(acquired.pipeline, method, interpolate)
    data = pipeline.prepare_frame(acquired.frame)
    image = np.asarray(pipeline.beamform(data, acquired.reference_level))
    return image if pipeline.traits.output == "coherence" else np.abs(image)


@functools.lru_cache(maxsize=64)
def _replace_method(pipeline: Pipeline, method: str | Model, interpolate: bool) -> Pipeline:
    """A model has its own recipe, and so has retrospective DAS unless it is the target."""
    recipe: Recipe = pipeline.recipe
    if isinstance(method, Model) or (method == "rdas" and recipe.target != "rdas"):
        recipe = Recipe(grid=recipe.grid)
    return pipeline.replace_options(method=method, recipe=recipe, interpolate=interpolate)
