"""Figures that are independent of the user's matplotlibrc, `rcParams` and styles."""

import contextlib
import threading
from collections.abc import Generator, Mapping
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

BASE_STYLE = {
    "text.parse_math": False,  # titles and labels are users' names
    "pdf.fonttype": 42,  # TrueType; publishers reject the default, Type 3
    "svg.fonttype": "none",  # text elements, not paths
    "svg.hashsalt": "deepformer",  # reproducible element ids
}
_STYLE_LOCK = threading.RLock()
"""`rcParams` is global: contexts that overlap in two threads would restore each other's values."""


@contextlib.contextmanager
def use_style(style: Mapping[str, Any] | None = None) -> Generator[None]:
    """Set `rcParams` to matplotlib's defaults, `BASE_STYLE` and `style`; restore them on exit."""
    with _STYLE_LOCK, matplotlib.style.context(["default", {**BASE_STYLE, **(style or {})}]):
        yield


class StyledFigure(Figure):
    """Applies `style` whenever it is drawn or saved, since matplotlib reads `rcParams` then too.

    The figure and its artists must be created inside `use_style(style)`.
    """

    def __init__(self, *args: Any, style: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        self._style = style
        super().__init__(*args, **kwargs)

    def draw(self, renderer: Any) -> None:
        with use_style(self._style):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with use_style(self._style):
            super().savefig(*args, **kwargs)
