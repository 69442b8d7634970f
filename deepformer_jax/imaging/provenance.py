"""What made an image, as array files record it. It holds no path and no name of a recording."""

import importlib.metadata
import json
import math
from typing import Any

from deepformer_jax.acquisition import Recording
from deepformer_jax.imaging.pipeline import Pipeline

Provenance = dict[str, str | float]


def describe_provenance(pipeline: Pipeline, recording: Recording, **others: Any) -> Provenance:
    """Return `method`, `model`, `strength`, `version`, and the options as applied, in JSON."""
    options, method = pipeline.options, pipeline.method
    applied = {key: value for key, value in options if key not in ("method", "model")} | {
        "recipe": pipeline.recipe.model_dump(exclude={"grid": {"lines_per_transmit"}}),
        "keep_every": pipeline.plan.subsampling.keep_every,
        "lines_per_transmit": None if options.grid else pipeline.lines_per_transmit,
        "dynamic_range_db": pipeline.dynamic_range_db,
        "adjustments": recording.adjustments,
        "has_sound_speed_map": recording.acquisition.sound_speed_map is not None,
        "corrections": recording.conversions + recording.corrections,
    }
    return {
        "method": _get_name(options.method or "das"),
        "model": "",
        "strength": math.nan,
        **method.describe_model(),
        "options": json.dumps(applied | others, default=_get_name),
        "version": importlib.metadata.version("deepformer-jax"),
    }


def _get_name(value: object) -> str:
    """A function or a grid has no JSON form."""
    return value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
