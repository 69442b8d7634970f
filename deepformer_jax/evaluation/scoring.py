"""Per-frame scores of each method, and their summary statistics."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from deepformer_jax._utils.progress import Progress
from deepformer_jax.acquisition import Acquisition
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.display import to_bmode
from deepformer_jax.core.similarity import compute_similarity
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import Envelope
from deepformer_jax.evaluation.clean_image import (
    CleanImageReader,
    compare_with_clean,
    match_brightness,
)
from deepformer_jax.evaluation.methods import EvaluatedMethod, get_baseline_name

CONFIDENCE = 0.95


class Score(NamedTuple):
    """One method's scores on one frame. `own_*` compare with its own fully sampled output."""

    frame: FrameId
    ssim: float
    psnr: float
    own_ssim: float | None
    own_psnr: float | None
    seconds: float
    acquisition_hz: float
    clean_ssim: float | None
    clean_psnr: float | None


Scores = dict[EvaluatedMethod, list[Score]]


def score_frames(
    dataset: Dataset,
    methods: Sequence[EvaluatedMethod],
    frames: Sequence[FrameId],
    read_clean_image: CleanImageReader | None,
    progress: Progress,
) -> Scores:
    """Score the test split. `frames` holds the label of each test frame, in order."""
    progress("Evaluating", 0, len(frames), "compiling")
    scores: Scores = {method: [] for method in methods}
    compiled_plans = set()
    for index, frame in enumerate(frames):
        if (plan := dataset.get_plan("test", index, methods[0].subsampling)) not in compiled_plans:
            compiled_plans.add(plan)
            for method in methods:  # so that no timing includes compilation
                method.compute_envelope(dataset.acquire_frame("test", index, method.subsampling))
        clean = read_clean_image(index) if read_clean_image else None
        for method, score in _score_frame(dataset, index, frame, methods, clean).items():
            scores[method].append(score)
        progress("Evaluating", index + 1, len(frames), "")
    return scores


def summarize_scores(
    method: EvaluatedMethod, scores_by_method: Scores, plan: Plan
) -> dict[str, Any]:
    """Return the row of `metrics.json` for `method`."""
    scores = scores_by_method[method]
    anatomies = sorted({score.frame.anatomy for score in scores})
    own_metric_names = ("own_ssim", "own_psnr") if method.fully_sampled else ()
    clean_metric_names = () if scores[0].clean_ssim is None else ("clean_ssim", "clean_psnr")
    return {
        **describe_method(method, plan.acquisition),
        **_compute_statistics(scores, "ssim", "psnr", *own_metric_names, *clean_metric_names),
        **_compare_with_baseline(
            method, f"{get_baseline_name(plan.recipe.target)}_multiline", scores_by_method
        ),
        "seconds_per_frame": float(np.median([score.seconds for score in scores])),
        "acquisition_hz": float(np.median([score.acquisition_hz for score in scores])),
        "by_anatomy": {
            anatomy: _compute_statistics(
                [score for score in scores if score.frame.anatomy == anatomy], "ssim", "psnr"
            )
            for anatomy in anatomies
        },
    }


def describe_method(method: EvaluatedMethod, acquisition: Acquisition) -> dict[str, Any]:
    """Return the method's name and run, and its effective sub-sampling for `acquisition`."""
    subsampling = method.subsampling.normalize_for(acquisition)
    return {
        "method": method.method,
        "run": method.run,
        "input": str(subsampling),
        **subsampling.model_dump(exclude={"seed"}),
    }


def compute_frame_rate_hz(acquisition: Acquisition) -> float:
    """Return the maximum frame rate, with one round trip to the maximum depth per transmit."""
    round_trip_s = 2 * acquisition.depth_range_m[1] / acquisition.sound_speed_m_s
    return 1 / (len(acquisition.transmits) * round_trip_s)


def _score_frame(
    dataset: Dataset,
    index: int,
    frame: FrameId,
    methods: Sequence[EvaluatedMethod],
    clean: Envelope | None,
) -> dict[EvaluatedMethod, Score]:
    acquired = {m.subsampling: dataset.acquire_frame("test", index, m.subsampling) for m in methods}
    envelopes, seconds = {}, {}
    for method in methods:
        start = time.perf_counter()
        envelopes[method] = method.compute_envelope(acquired[method.subsampling])
        seconds[method] = time.perf_counter() - start

    def score_method(method: EvaluatedMethod) -> Score:
        pipeline, _, reference_level = acquired[method.subsampling]
        plan = pipeline.plan
        envelope, full_method = envelopes[method], method.fully_sampled

        def compress(image: Envelope) -> np.ndarray:
            return np.asarray(to_bmode(image, reference_level, plan.recipe.dynamic_range_db))

        target = compress(dataset.read_target("test", index))

        def display(image: Envelope) -> np.ndarray:
            return match_brightness(image, target) if method.is_coherence else compress(image)

        bmode = display(envelope)
        own_ssim = own_psnr = clean_ssim = clean_psnr = None
        if full_method:
            own_ssim, own_psnr = compute_similarity(bmode, display(envelopes[full_method]))
        if clean is not None:
            clean_ssim, clean_psnr = compare_with_clean(envelope, clean, method.is_coherence)
        ssim, psnr = compute_similarity(bmode, target)
        speed = seconds[method], compute_frame_rate_hz(plan.acquisition)
        return Score(frame, ssim, psnr, own_ssim, own_psnr, *speed, clean_ssim, clean_psnr)

    return {method: score_method(method) for method in methods}


def _compare_with_baseline(
    method: EvaluatedMethod, baseline: str, scores: Scores
) -> dict[str, Any]:
    """Return statistics of the per-frame SSIM difference between a network and `baseline`."""
    key = baseline, method.subsampling
    baselines = [other for other in scores if (other.method, other.subsampling) == key]
    if not (method.run and baselines):
        return {}
    pairs = zip(scores[method], scores[baselines[0]], strict=True)
    differences = [score._replace(ssim=score.ssim - other.ssim) for score, other in pairs]
    return {"lead": _compute_statistics(differences, "ssim")}


def _compute_statistics(scores: Sequence[Score], *names: str) -> dict[str, Any]:
    """Return the mean and SD over frames, and a confidence interval over subjects."""
    subjects = np.array([score.frame.subject for score in scores])
    statistics: dict[str, Any] = {"frames": len(scores)}
    for name in names:
        values = np.array([getattr(score, name) for score in scores])
        statistics[name] = float(values.mean())
        statistics[f"{name}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else 0.0
        statistics[f"{name}_ci"] = compute_confidence_interval(
            [float(values[subjects == subject].mean()) for subject in np.unique(subjects)]
        )
    return statistics


def compute_confidence_interval(subject_means: Sequence[float]) -> list[float] | None:
    """Return Student's t interval over subjects, since a subject's frames are correlated."""
    if len(subject_means) < 2:
        return None
    quantile = scipy.stats.t.ppf((1 + CONFIDENCE) / 2, len(subject_means) - 1)
    half_width = quantile * np.std(subject_means, ddof=1) / np.sqrt(len(subject_means))
    return [float(np.mean(subject_means) + sign * half_width) for sign in (-1, 1)]
