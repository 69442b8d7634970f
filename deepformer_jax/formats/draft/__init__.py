"""The array listing and drafted sidecar for a file of bare arrays."""

import json
import math
import re
from pathlib import Path
from typing import Any

from deepformer_jax.formats import common, containers
from deepformer_jax.formats.containers.tree import Array, Group
from deepformer_jax.formats.draft.layout import guess_layout, select_sample_arrays
from deepformer_jax.formats.draft.metadata import Guess, Metadata
from deepformer_jax.formats.draft.parameters import guess_parameters

MAX_MEMBERS, MAX_LISTED = 4000, 40
MAX_PARAMETER_VALUES = 2**16
HEADER = """\
# Arrays in {file}:
{listing}
#
# Check each guess, fill in the rest, and save this as {sidecar}.
# Units are SI. The name of an array can replace a number or a list."""
KEY_HINTS = {
    "array": "required; {frame} and {transmit} in a name match numbered arrays",
    "imaginary_array": None,
    "axes": "required; from frame, transmit, channel, pair, sample and iq",
    "stacked_transmits": None,
    "element_pairs": None,
    "sampling_frequency_hz": "required",
    "center_frequency_hz": "required",
    "modulation_frequency_hz": None,
    "sound_speed_m_s": "default: 1540",
    "prf_hz": None,
    "probe.elements": "required",
    "probe.pitch_m": "required, or element_x_m",
    "probe.element_x_m": None,
    "probe.radius_m": "of a convex probe",
    "transmits.kind": "required; plane-wave, focused, diverging or single-element",
    "transmits.angle_deg": "one number, a list, or {first: -16, last: 16}",
    "transmits.angle_rad": None,
    "transmits.origin_x_m": "where each wave leaves the probe, whose centre is 0",
    "transmits.focus_m": "of focused and diverging waves",
    "transmits.aperture_m": "the width that fires",
    "transmits.taper": "hann, or a Tukey window's fraction; or give each element's weights",
    "transmits.first_sample_s": "from time zero to the first sample",
    "transmits.time_zero": "when the pulse's peak passes its origin; or first-firing",
}
"""The comment of each key without a guess. None omits the key."""
DEFAULTS = {"transmits.first_sample_s": " 0", "transmits.time_zero": " origin"}
ALTERNATIVE_KEYS = {
    "probe.pitch_m": "probe.element_x_m",
    "transmits.angle_deg": "transmits.angle_rad",
}


def create_sidecar_draft(path: Path) -> dict[str, Any]:
    """Return the array shapes and, under "yaml", a drafted sidecar, as JSON-serialisable data."""
    with common.translate_read_errors(path), containers.open_tree(path) as file:
        arrays = file.find_arrays(MAX_MEMBERS)
        names = sorted(arrays, key=lambda name: -math.prod(arrays[name].shape))
        lines = [_format_array(name, arrays[name]) for name in names[:MAX_LISTED]]
        guesses = _guess_keys(path, file, arrays)
    if len(names) > MAX_LISTED:
        lines.append("#   and more")
    header = HEADER.format(
        file=_escape_text(path.name),
        listing="\n".join(lines) or "#   none",
        sidecar=_escape_text(str(containers.get_sidecar_path(path))),
    )
    shapes = {name: list(arrays[name].shape) for name in names}
    return {
        "file": str(path),
        "arrays": shapes,
        "yaml": "\n".join([header, *_format_keys(guesses)]),
    }


def _guess_keys(path: Path, file: Group, arrays: dict[str, Array]) -> dict[str, Guess]:
    if not (names := select_sample_arrays(arrays)):
        return {}
    parameters = {
        name: array
        for name, array in arrays.items()
        if name not in names and math.prod(array.shape) <= MAX_PARAMETER_VALUES
    }
    metadata = Metadata(parameters | containers.read_numeric_attributes(path, names[0]))
    guesses, samples = guess_layout(file, arrays, names, metadata)
    return guesses | guess_parameters(metadata, samples)


def _format_array(name: str, array: Array) -> str:
    """List a scalar by value, since the sidecar is likely to need it."""
    text = f"{array.read_all().item():.9g}" if math.prod(array.shape) == 1 else array.shape
    return f"#   {_escape_text(name):32} {text}"


def _format_keys(guesses: dict[str, Guess]) -> list[str]:
    lines: list[str] = []
    for key, hint in KEY_HINTS.items():
        section, _, name = key.rpartition(".")
        if section and f"{section}:" not in lines:
            lines.append(f"{section}:")
        prefix = f"{'  ' * bool(section)}{name}:"
        if (guess := guesses.get(key)) and guess.value is None:
            lines.append(f"{prefix}  # {_escape_text(guess.reason)}")
        elif guess:
            reason = _escape_text(guess.reason)
            lines.append(f"{prefix} {_format_value(guess.value)}  # guess: {reason}")
        elif hint and ALTERNATIVE_KEYS.get(key) not in guesses:
            lines.append(f"{prefix}{DEFAULTS.get(key, '')}  # {hint}")
    return lines


def _format_value(value: Any) -> str:
    """Return YAML's flow style, with quotes around any text that YAML might interpret."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_format_value(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if not isinstance(value, str):
        return f"{value:.8g}"
    is_plain = re.fullmatch(r"(?!(true|false|null)$)[a-z][\w/-]*", value, re.IGNORECASE | re.ASCII)
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _escape_text(text: str) -> str:
    return text if text.isprintable() else ascii(text)
