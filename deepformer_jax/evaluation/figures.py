"""The report's figures."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.evaluation import panels
from deepformer_jax.evaluation.methods import EvaluatedMethod, TrainedRun
from deepformer_jax.evaluation.scoring import Score
from deepformer_jax.imaging.output.figure_style import StyledFigure, use_style

DIFFERENCE_SCALE = panels.ColorScale("Image − target (dB)", -15, 15, "RdBu_r")
IDENTICAL_RMS_DB = 0.01
"""Images that differ by less are one image, computed with different rounding."""
REPORT_DPI = 200


def plot_comparison(
    dataset: Dataset, index: int, scores: Mapping[EvaluatedMethod, Score]
) -> Figure:
    """Plot a test frame's target and each distinct image on one scale, with their differences.

    A method whose image is already shown is named in that panel's title.
    """
    acquired = {
        method: dataset.acquire_frame("test", index, method.subsampling) for method in scores
    }
    pipeline, _, reference_level = next(iter(acquired.values()))
    plan = pipeline.plan
    create_panel = functools.partial(
        panels.create_decibel_panel,
        grid=plan.get_line_grid(),
        reference_level=reference_level,
        range_db=plan.recipe.dynamic_range_db,
    )
    target = create_panel(f"Target: {plan.recipe.target}", dataset.read_target("test", index))
    images = [target]
    for method, score in scores.items():
        title = (
            f"{method.label}\n{acquired[method].pipeline.plan.subsampling}\nSSIM {score.ssim:.3f}"
        )
        _add_distinct_panel(images, create_panel(title, method.compute_envelope(acquired[method])))

    def subtract_target(panel: panels.Panel) -> panels.Panel | None:
        if panel is images[0]:
            return None
        return panels.Panel("", panel.values - target.values, panel.grid, DIFFERENCE_SCALE)

    rows: list[Sequence[panels.Panel | None]] = []
    for row in panels.wrap_panels(images):
        rows += [row, [subtract_target(panel) for panel in row]]
    return panels.plot_panels([row for row in rows if any(row)])


def _add_distinct_panel(images: list[panels.Panel], panel: panels.Panel) -> None:
    for index, other in enumerate(images):
        if np.sqrt(np.mean((panel.values - other.values) ** 2)) < IDENTICAL_RMS_DB:
            name, *details = other.title.splitlines()
            title = "\n".join([f"{name} = {panel.title.splitlines()[0]}", *details])
            images[index] = other._replace(title=title)
            return
    images.append(panel)


@use_style()
def plot_training_curves(runs: Sequence[TrainedRun]) -> Figure:
    figure = StyledFigure((12, 3.6), layout="constrained")
    labels = {"loss": "Training loss", "ssim": "Validation SSIM", "psnr": "Validation PSNR (dB)"}
    for axes, (name, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for run in runs:
            steps = [entry.step for entry in run.history]
            axes.plot(steps, [getattr(entry, name) for entry in run.history], ".-")
        axes.set(xlabel="Step", ylabel=label)
        axes.grid(alpha=0.3)
    axes.legend(axes.get_lines(), [run.name for run in runs])
    return figure


def encode_png(figure: Figure) -> bytes:
    return panels.encode_figure(figure, "png", dpi=REPORT_DPI)
