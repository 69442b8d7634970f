"""The panels of a comparison, on one grey scale."""

import logging
from collections.abc import Mapping

import numpy as np

from deepformer_jax.core.recipe import Recipe
from deepformer_jax.evaluation.comparison.compared_method import ComparedMethod
from deepformer_jax.evaluation.comparison.result import ComparedImage
from deepformer_jax.evaluation.panels import Panel, create_decibel_panel
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.output.display import COHERENCE_SCALE, LEVEL_CHANGE_SCALE

logger = logging.getLogger(__name__)


def create_images(
    compared: Mapping[str, ComparedMethod],
    titles: Mapping[str, str],
    options: Options,
    white: float | None,
    has_level_change: bool,
) -> dict[str, ComparedImage]:
    """Show every amplitude at `white`, or else at the first method's, which is the peak of DAS."""
    range_db = options.dynamic_range_db or (options.recipe or Recipe()).resolve().dynamic_range_db
    gains_db = {
        label: 100 * options.depth_gain_db_cm * method.reconstructor.pipeline.plan.depth_m
        for label, method in compared.items()
    }
    first_label, first = next(iter(compared.items()))
    # `white` includes the depth gain, normalised by its maximum on that method's grid.
    white, max_gain_db = (
        white or first.reconstructor.levels.white or 1.0,
        gains_db[first_label].max(),
    )
    is_subsampled = any(method.subsampling.keep_every > 1 for method in compared.values())

    def create_panel(label: str, method: ComparedMethod) -> Panel:
        title = titles[label] + ", interpolated" * method.is_interpolated
        title += f"\n{method.subsampling}" * is_subsampled
        if method.is_coherence:
            return Panel(title, method.envelope, method.grid, COHERENCE_SCALE)
        envelope = method.envelope * 10 ** ((gains_db[label] - max_gain_db) / 20)
        return create_decibel_panel(title, envelope, method.grid, white, range_db)

    def create_change_panel(label: str, method: ComparedMethod) -> Panel | None:
        if not has_level_change or (change_db := method.image.level_change_db) is None:
            return None
        title = f"{titles[label]} − retrospective DAS"
        return Panel(title, np.asarray(change_db), method.grid, LEVEL_CHANGE_SCALE)

    images = {
        label: ComparedImage(m.envelope, create_panel(label, m), create_change_panel(label, m))
        for label, m in compared.items()
    }
    if has_level_change and not any(image.change_panel for image in images.values()):
        logger.warning("No level change is drawn, because only a declutter model gives one")
    return images
