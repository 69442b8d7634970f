"""The description of a dataset, whose digest names its build."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.acquisition.default_grid import (
    GridConfig,
    choose_trapezoid_rad,
    create_default_grid,
    select_line_origins_m,
)
from deepformer_jax.acquisition.firing import has_ideal_delays
from deepformer_jax.core.recipe import Recipe, ResolvedRecipe
from deepformer_jax.core.signal.demodulation import plan_demodulation
from deepformer_jax.datasets import example
from deepformer_jax.datasets.sources import Source, hash_text
from deepformer_jax.datasets.split import Splits
from deepformer_jax.datasets.targets import Target, compute_target

FORMAT_VERSION = "1.0.0"
"""Increment when the layout changes."""
TARGET_REVISIONS = {"rdas": 1, "clean": 1}
"""Increment when the same recipe gives another image, so that no new run reuses an old build."""
ALWAYS_HASHED = {
    "format_version",
    "recipe.grid",
    "recipe.grid.start_m",
    "recipe.grid.stop_m",
    "recipe.grid.depths",
    "recipe.grid.lines_per_transmit",
    "recipe.grid.sector_deg",
    "recipe.f_number",
    "recipe.subarray_fraction",
    "recipe.depth_averaging_wavelengths",
    "recipe.loading",
    "recipe.dynamic_range_db",
}
"""The fields that stored fingerprints include even at their defaults. Never change this set."""


class Manifest(Settings):
    """The contents of a dataset, stored as TFDS metadata. Its digest names the build."""

    format_version: str = FORMAT_VERSION
    recipe: ResolvedRecipe
    simulated: bool
    splits: Splits
    geometry_of: dict[str, str]
    """For each recording's digest, a key that recordings with the same acquisition share."""
    target_digest: str = ""
    """Digest of a target function passed in Python, so that each function has its own build."""
    corrections: dict[str, list[str]] = Field(default_factory=dict)
    """For each recording's digest, what its targets depend on beyond its files and geometry."""
    target_revision: int = 0

    @classmethod
    def from_sources(
        cls,
        sources: Sequence[Source],
        splits: Splits,
        recipe: Recipe,
        target: Target | None = None,
    ) -> "Manifest":
        require_type("target", target, Callable, optional=True)
        used_digests = {frame.digest for frames in splits.values() for frame in frames}
        recordings = {
            source.digest: source.recording for source in sources if source.digest in used_digests
        }
        return cls(
            recipe=recipe.resolve(),
            simulated=not any(recording.files for recording in recordings.values()),
            splits=splits,
            geometry_of={
                key: _hash_geometry(recording.acquisition) for key, recording in recordings.items()
            },
            target_digest=_hash_target(target, recordings[min(recordings)], recipe)
            if target
            else "",
            target_revision=TARGET_REVISIONS.get(recipe.target, 0),
            corrections={
                key: names
                for key in sorted(recordings)
                if (names := _list_corrections(recordings[key]))
            },
        )

    @property
    def fingerprint(self) -> str:
        """The digest of the manifest. Adding a field with a default does not change it."""
        excluded = _find_unhashed_fields(self)
        # The recording's digest already determines `samples_digest`, and the hardware's digest.
        excluded["splits"] = {"__all__": {"__all__": {"samples_digest"}}}
        geometry_of = {digest: key.split()[0] for digest, key in self.geometry_of.items()}
        hashed = self.model_copy(update={"geometry_of": geometry_of})
        return hash_text(hashed.model_dump_json(exclude=excluded))


def _list_corrections(recording: Recording) -> list[str]:
    """Return nothing for a simulated recording, whose digest includes the simulator's version."""
    if not recording.files:
        return []
    acquisition = recording.acquisition
    probe, transmits = acquisition.probe, acquisition.transmits
    is_applied = {
        "lens": probe.lens_thickness_m > 0,
        "element delays": not has_ideal_delays(acquisition),
        "IQ upsampling": acquisition.is_iq and plan_demodulation(acquisition).upsampling > 1,
        "lines within the receive aperture": not transmits.are_scan_lines
        and len(select_line_origins_m(acquisition)) < len(probe.element_x_m),
        "lines beyond the probe": choose_trapezoid_rad(acquisition, GridConfig()) > 0,
    }
    return [*recording.corrections, *(name for name, applies in is_applied.items() if applies)]


def _hash_target(target: Target, recording: Recording, recipe: Recipe) -> str:
    """Hash statistics of one output to 3 significant digits, since rounding varies by CPU."""
    grid = create_default_grid(recording.acquisition, recipe.grid)
    index = len(recording) // 2
    image = compute_target(target, recording, index, recording[index], grid)
    statistics = image.mean(), image.std(), np.abs(np.diff(image)).mean(), np.median(image)
    return hash_text(" ".join(f"{value:.2e}" for value in statistics))


def _find_unhashed_fields(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Return pydantic's `exclude` tree for default-valued fields outside `ALWAYS_HASHED`."""
    excluded: dict[str, Any] = {}
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        is_default = value == field.get_default(call_default_factory=True)
        if is_default and prefix + name not in ALWAYS_HASHED:
            excluded[name] = True
        elif isinstance(value, Settings):
            excluded[name] = _find_unhashed_fields(value, f"{prefix}{name}.")
    return excluded


def _hash_geometry(acquisition: Acquisition) -> str:
    """Return a digest of the geometry and pass band, a space, and one of the lens and firing."""
    arrays = [*example.encode_geometry(acquisition).values(), np.array(acquisition.shape)]
    if acquisition.bandwidth_hz:
        arrays.append(np.array(acquisition.bandwidth_hz))
    return f"{_hash_arrays(arrays)} {_hash_arrays(example.encode_hardware(acquisition).values())}"


def _hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Hash at 12 decimals and float32, since the last bits vary by platform."""
    return hash_text(
        " ".join((np.round(array, 12) + 0.0).astype(np.float32).tobytes().hex() for array in arrays)
    )
