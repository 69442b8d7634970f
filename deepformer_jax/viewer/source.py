"""What a viewer shows: a recording, the methods on offer, and the controls' initial values."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from deepformer_jax._utils.errors import require_type
from deepformer_jax.acquisition import Recording
from deepformer_jax.core.beamformers.classical import METHODS
from deepformer_jax.core.beamformers.method import Method
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.imaging.options import Options, refuse_options
from deepformer_jax.imaging.pipeline import resolve_method
from deepformer_jax.models import SHIPPED_NAMES
from deepformer_jax.viewer.messages import WarningCollector
from deepformer_jax.workflows import comparison

CACHED_SPEED_COUNT = 8
"""So that returning to `auto` or `map` does not estimate it again."""

OpenedRecording = tuple[Recording, dict[str, None]]
"""With the warnings from opening it, such as that a map's estimate was rejected."""


@dataclasses.dataclass(eq=False)
class Source:
    """All tabs of a viewer share one. Its arguments are checked before the server starts.

    Args:
        open_recording: Takes a `sound_speed_m_s` of `adjust`, and the `keep_every` of its estimate.
        format_command: Returns the command for keywords of `compare`, and `sound_speed_m_s`.
        sound_speed: The initial argument of `open_recording`.
        options, methods, models, strength, regions: As in `view`.
    """

    open_recording: Callable[[Any, int | None], Recording]
    format_command: Callable[[dict[str, Any]], str]
    sound_speed: float | str | Path | None
    options: Options
    methods: Any
    models: Any
    strength: float | None
    regions: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        refuse_options("view", self.options, comparison.OMITTED_OPTIONS)
        require_type("recipe", self.options.recipe, Recipe, optional=True)
        require_type("regions", self.regions, str, os.PathLike, optional=True)
        if self.regions and Path(self.regions).exists():
            load_regions(self.regions)
        recipe = (self.options.recipe or Recipe()).resolve()
        self.dynamic_range_db = self.options.dynamic_range_db or recipe.dynamic_range_db
        self._methods = comparison.resolve_choices(self.methods, self.models, self.strength)
        self.initial_labels = list(self._methods)
        given = comparison.label_choices(self.methods, self.models)
        choices = comparison.label_choices(list(METHODS), list(SHIPPED_NAMES)) | given
        self.choices: Mapping[str, tuple[str, Any]] = dict(
            sorted(choices.items(), key=lambda choice: choice[1][0])
        )
        self._open_cached = functools.lru_cache(CACHED_SPEED_COUNT)(self._open_with_warnings)
        self.recording, _ = self.get_recording(self.sound_speed, self.options.keep_every)

    def get_recording(self, sound_speed: Any, keep_every: int | None) -> OpenedRecording:
        """Only a map's estimate depends on the transmits that are kept."""
        return self._open_cached(sound_speed, keep_every if sound_speed == "map" else None)

    def _open_with_warnings(self, sound_speed: Any, keep_every: int | None) -> OpenedRecording:
        warnings: dict[str, None] = {}
        with WarningCollector(warnings):
            return self.open_recording(sound_speed, keep_every), warnings

    def load_method(self, label: str) -> Method:
        if label not in self._methods:
            self._methods[label] = resolve_method(self.choices[label][1])
        return self._methods[label]

    def has_strength(self, label: str) -> bool:
        """As in `compare`, the strength applies to the model named `declutter`."""
        return self.choices[label][1] == "declutter"
