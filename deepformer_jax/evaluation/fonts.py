"""Finding installed fonts for the characters that matplotlib's own font lacks."""

import contextlib
import unicodedata

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FAMILY = "DejaVu Sans"


def find_font_families(text: str) -> tuple[list[str], set[str]]:
    """Return the families that draw `text`, in matplotlib's order, and the characters left over."""
    families = [DEFAULT_FAMILY]
    printable = {c for c in text if unicodedata.category(c) not in ("Cc", "Cf")}
    missing = _find_missing(font_manager.get_font(font_manager.findfont(DEFAULT_FAMILY)), printable)
    # matplotlib's cached list lacks the fonts that were installed after its first use.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=lambda p: ("Sans" not in p, "Regular" not in p, len(p), p)):
        with contextlib.suppress(OSError, RuntimeError):  # an unreadable or a bitmap font
            font = FT2Font(path)
            if (remaining := _find_missing(font, missing)) != missing:
                font_manager.fontManager.addfont(path)
                families, missing = [*families, font.family_name], remaining
    return families, missing


def _find_missing(font: FT2Font, characters: set[str]) -> set[str]:
    return characters - set(map(chr, font.get_charmap()))
