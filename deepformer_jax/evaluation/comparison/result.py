"""The result of `compare`, and its files."""

import functools
import itertools
import logging
import math
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from deepformer_jax._utils import files
from deepformer_jax._utils.csv_format import format_csv
from deepformer_jax._utils.errors import require_type
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.core.recipe import DYNAMIC_RANGE_DB
from deepformer_jax.evaluation import panels
from deepformer_jax.evaluation.comparison.frame_statistics import ADDED_COLUMNS
from deepformer_jax.evaluation.comparison.profiles import ProfilePlots, Profiles
from deepformer_jax.evaluation.comparison.region_metrics import COLUMNS
from deepformer_jax.evaluation.comparison.regions import RegionSet
from deepformer_jax.evaluation.fonts import find_font_families
from deepformer_jax.imaging.output import check_destination

logger = logging.getLogger(__name__)

CSV_MARKER = ",".join(COLUMNS).encode()
"""The header identifies a table that `compare` wrote."""
FRAMES_HEADER = ",".join([*COLUMNS, *ADDED_COLUMNS]).encode()
SIGNIFICANT_DIGITS = 5
NOTEBOOK_DPI = 130


class ComparedImage(NamedTuple):
    """One method's image.

    Attributes:
        envelope: Linear, in the units of the samples. For `slsc`, the coherence.
        panel: What the figure shows: its `title`, and its `values` in dB.
        change_panel: The same for the level change, if that was requested and the method has one.
    """

    envelope: Float[np.ndarray, "depth line"]
    panel: panels.Panel
    change_panel: panels.Panel | None = None

    @property
    def grid(self) -> Grid:
        return self.panel.grid


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several methods' images of one frame, and their metrics.

    Attributes:
        images: By each method's label, with `envelope` and `grid`.
        metrics: The rows of the CSV file. Empty without regions.
        region_set: The regions and points, if any.
        sources: The input files, which saving never replaces.
        unsupported: By the label of each model without an image, how the recording is unsuitable.
        profiles: By a point's name and a method's label, `lateral_mm`, `lateral_db`, `axial_mm` and
            `axial_db`, relative to the peak.
        x_limits_mm: Of the panels. Default: the images'.
    """

    images: dict[str, ComparedImage]
    metrics: list[dict[str, Any]]
    region_set: RegionSet | None
    sources: tuple[Path, ...]
    _: KW_ONLY
    unsupported: dict[str, str] = field(default_factory=dict)
    profiles: dict[str, dict[str, Profiles]] = field(default_factory=dict)
    x_limits_mm: tuple[float, float] | None = None

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.images)}, with {len(self.metrics)} rows of metrics>"

    def _repr_png_(self) -> bytes:
        """What a notebook displays."""
        return panels.encode_figure(self.plot_figure(), "png", dpi=NOTEBOOK_DPI)

    def plot_figure(self) -> Figure:
        """Return a new matplotlib figure, whose first axes are the first method's."""
        rows, outlines = self._arrange_panels(), []
        if self.region_set:
            outlines = self.region_set.list_outlines()
        texts = [panel.title for row in rows for panel in row] + [name for name, _ in outlines]
        families, missing = find_font_families("".join(texts))
        names = {
            name: _choose_legible_name(name, number, missing)
            for number, (name, _) in enumerate(outlines, 1)
        }
        titles = {label: image.panel.title.split("\n")[0] for label, image in self.images.items()}
        profiles = {
            names[name]: {titles[label]: curve for label, curve in curves.items()}
            for name, curves in self.profiles.items()
        }
        range_db = -min(image.panel.scale.low for image in self.images.values()) or DYNAMIC_RANGE_DB
        return panels.plot_panels(
            rows,
            [(names[name], polygons) for name, polygons in outlines],
            x_limits_mm=self.x_limits_mm,
            profile_plots=ProfilePlots(profiles, range_db) if profiles else None,
            font_families=families,
        )

    def save(self, path: Any) -> list[Path]:
        """Write the figure, and any metrics beside it as CSV. Return the paths written.

        Without metrics, a CSV file that an earlier comparison wrote there is deleted.

        Args:
            path: Its suffix selects the format: pdf, svg or png.
        """
        require_type("path", path, str, os.PathLike)
        paths = check_output_paths(Path(path), self.sources, has_metrics=bool(self.metrics))
        content = panels.encode_figure(self.plot_figure(), paths[0].suffix[1:].lower())
        with files.translate_write_errors(paths[0]), files.write_atomically(paths[0]) as temporary:
            temporary.write_bytes(content)
            # Before the figure is renamed, so that a failure leaves the old figure and table.
            if self.metrics:
                rows = [{key: _round_cell(row[key]) for key in row} for row in self.metrics]
                files.write_text(paths[1], format_csv(rows))
            else:
                _delete_stale_table(paths[0].with_suffix(".csv"))
        return paths

    def _arrange_panels(self) -> list[list[panels.Panel]]:
        images = list(self.images.values())
        all_panels = [p for image in images for p in (image.panel, image.change_panel) if p]
        all_panels += [
            images[0].panel._replace(
                title=label, message=f"Does not support this recording: {text}"
            )
            for label, text in self.unsupported.items()
        ]
        rows = panels.wrap_panels(all_panels)
        for previous, row in itertools.pairwise(rows):  # a change stays beside its image
            if any(row[0] is image.change_panel for image in images):
                row.insert(0, previous.pop())
        return rows


def _choose_legible_name(name: str, number: int, missing_characters: set[str]) -> str:
    if missing_characters.isdisjoint(name):
        return name
    logger.warning(
        "No installed font can draw %r, so the figure calls it #%d; install one, such as Noto Sans",
        *(name, number),
    )
    return f"#{number}"


def check_output_paths(path: Path, sources: Iterable[Path], *, has_metrics: bool) -> list[Path]:
    """Return the paths of the figure and of any table, or raise `InputError` if one is refused."""
    check_destination(path, sources, tuple(f".{name}" for name in panels.FORMATS))
    if not has_metrics:
        return [path]
    is_table = functools.partial(files.has_marker, marker=CSV_MARKER)
    files.require_replaceable(path.with_suffix(".csv"), is_table, is_derived=True)
    return [path, path.with_suffix(".csv")]


def _delete_stale_table(path: Path) -> None:
    """Delete `path` if it is a regular file whose first line is exactly the header of `save`."""
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return
    with path.open("rb") as file:
        header = file.readline(len(FRAMES_HEADER) + 2).rstrip(b"\r\n")
    if header in (CSV_MARKER, FRAMES_HEADER):
        path.unlink()
        logger.warning("Deleted %s, which held the metrics of an earlier figure", path)


def _round_cell(value: object) -> object:
    """Spreadsheets have no NaN, and read -inf as a formula, so both become empty cells."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None
