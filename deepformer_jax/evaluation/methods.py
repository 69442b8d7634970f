"""The methods under evaluation. All receive the same sub-sampled channel data."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.beamformers import resolve_method, retrospective
from deepformer_jax.core.delays.plan import Plan, create_plan
from deepformer_jax.core.display import to_bmode, to_envelope
from deepformer_jax.datasets.dataset import AcquiredFrame, Dataset
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import CLEAN, Envelope
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.imaging.interpolation import beamform_and_interpolate
from deepformer_jax.models.model import Model
from deepformer_jax.training.checkpoints import Validation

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
        envelope = functools.partial(_apply_model, model)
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
        method: EvaluatedMethod(method, FULL, functools.partial(_beamform_multiline, method))
        for method in BASELINES
    }
    subsampled = [
        EvaluatedMethod(
            f"{method}_{name}",
            subsampling,
            functools.partial(form_envelope, method),
            None,
            full_method,
        )
        for subsampling in dict.fromkeys(subsamplings)
        for method, full_method in reversed(full_methods.items())
        for name, form_envelope in (
            ("multiline", _beamform_multiline),
            ("interpolated", _beamform_interpolated),
        )
        if name == "multiline" or method in INTERPOLATED_BASELINES
    ]
    return [*subsampled, *reversed(full_methods.values())]


def create_mean_image_method(dataset: Dataset, subsampling: Subsampling) -> EvaluatedMethod:
    """Return a memorisation baseline, for test frames that show the training scene."""
    range_db = dataset.manifest.recipe.dynamic_range_db
    indices = range(len(dataset.splits["train"]))
    bmode_sum = sum(
        to_bmode(
            dataset.read_target("train", i),
            dataset.acquire_frame("train", i, subsampling).reference_level,
            range_db,
        )
        for i in indices
    )

    def compute_envelope(acquired: AcquiredFrame) -> Envelope:
        return np.asarray(to_envelope(bmode_sum / len(indices), acquired.reference_level, range_db))

    return EvaluatedMethod("mean_training_image", subsampling, compute_envelope)


def _apply_model(model: Model, acquired: AcquiredFrame) -> Envelope:
    data = acquired.prepare_channel_data()
    return np.abs(model.form_image(acquired.plan, data, acquired.reference_level, execute_eagerly))


def _beamform_multiline(method: str, acquired: AcquiredFrame) -> Envelope:
    plan, data = acquired.plan, acquired.prepare_channel_data()
    resolved = resolve_method(method, plan.recipe)
    if method == "rdas" and plan.recipe.target != "rdas":
        plan = _plan_retrospective(plan)
    image = np.asarray(resolved.form_image(data, plan.geometry, execute_eagerly))
    return image if resolved.is_coherence else np.abs(image)


@functools.lru_cache(maxsize=8)
def _plan_retrospective(plan: Plan) -> Plan:
    """Return `plan` with retrospective DAS's own f-number, whatever the recipe's is."""
    recipe = plan.recipe.model_copy(update={"f_number": retrospective.F_NUMBER})
    return create_plan(plan.acquisition, recipe, grid=plan.grid)


def _beamform_interpolated(method: str, acquired: AcquiredFrame) -> Envelope:
    plan, data = acquired.plan, acquired.prepare_channel_data()
    resolved = resolve_method(method, plan.recipe)
    return np.asarray(beamform_and_interpolate(resolved, data, plan, execute_eagerly))
