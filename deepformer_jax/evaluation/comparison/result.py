"""The result of `compare`, and its files."""

import functools
import logging
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from deepformer_jax._utils import files
from deepformer_jax._utils.csv_format import format_csv
from deepformer_jax._utils.errors import require_type
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.evaluation import panels
from deepformer_jax.evaluation.comparison.region_metrics import COLUMNS
from deepformer_jax.evaluation.comparison.regions import RegionSet
from deepformer_jax.imaging.output import check_destination

logger = logging.getLogger(__name__)

CSV_MARKER = ",".join(COLUMNS).encode()
"""The header identifies a table that `compare` wrote."""
SIGNIFICANT_DIGITS = 5


class ComparedImage(NamedTuple):
    """One method's image.

    Attributes:
        envelope: Linear, in the units of the samples. For `slsc`, the coherence.
        panel: What the figure shows: its `title`, and its `values` in dB.
    """

    envelope: Float[np.ndarray, "depth line"]
    panel: panels.Panel

    @property
    def grid(self) -> Grid:
        return self.panel.grid


@dataclass(frozen=True, eq=False)
class Comparison:
    """Several methods' images of one frame, and their metrics.

    Attributes:
        images: By each method's label, with `envelope` and `grid`.
        metrics: The rows of the CSV file. Empty without regions.
        region_set: The regions and points, if any.
        sources: The input files, which saving never replaces.
    """

    images: dict[str, ComparedImage]
    metrics: list[dict[str, Any]]
    region_set: RegionSet | None
    sources: tuple[Path, ...]

    def plot_figure(self) -> Figure:
        """Return a new matplotlib figure, whose first axes are the first method's."""
        all_panels = [image.panel for image in self.images.values()]
        outlines = self.region_set.list_outlines() if self.region_set else []
        return panels.plot_panels(panels.wrap_panels(all_panels), outlines)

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
        header = file.readline(len(CSV_MARKER) + 2).rstrip(b"\r\n")
    if header == CSV_MARKER:
        path.unlink()
        logger.warning("Deleted %s, which held the metrics of an earlier figure", path)


def _round_cell(value: object) -> object:
    """Spreadsheets have no NaN, and read -inf as a formula, so both become empty cells."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None
