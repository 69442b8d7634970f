"""Finding a bare file's parameters by their names, shapes and plausible values."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax.formats.containers.tree import Array


class Guess(NamedTuple):
    """A sidecar value, and the evidence for it."""

    value: Any
    """None leaves the key blank."""
    reason: str


class Samples(NamedTuple):
    """What the guessed layout implies about the samples."""

    shape: tuple[int, int, int]
    """Of a frame: (transmit, channel, sample)."""
    rf_traces: np.ndarray | None
    """Some (trace, sample) samples, or None for IQ."""
    is_single_element: bool


class Quantity(NamedTuple):
    names: str
    """Patterns between spaces, the most explicit first. See `Metadata.iterate_named`."""
    low: float
    high: float
    scales: tuple[float, ...] = (1.0,)
    """From each likely unit to SI. The first that gives a value from `low` to `high` is used."""


class Match(NamedTuple):
    guess: Guess
    """A reference to the array if its unit is SI, and otherwise the converted numbers."""
    values: np.ndarray
    name: str = ""


COUNT = "(n|num|numof|numberof){0}s? {0}s?count"
COUNT_NAMES = {
    "element": COUNT.format("(el|ele|elem|element)") + " xnumofelements",
    "transmit": COUNT.format("(tx|transmit|angle|wave|shot|line|event)") + " na",
    "frame": COUNT.format("frame"),
}
RADIAN_NAMES = "transmitdirection polarangles"
"""CUBDL and zea store these in radians."""
ANGLE = Quantity(
    f"(tx|transmit|steer|steering|pw|planewave)(angle|theta)s? {RADIAN_NAMES} angles", -90, 90
)
DELAY = Quantity("(tx|transmit|t0)delays? delays", -1e-3, 1e-3, (1, 1e-6))
ELEMENT_X = Quantity(
    "(el|ele|element|probe)(x|pos|positions?|geometry) x(el|element)s? elxc", -0.2, 0.2, (1, 1e-3)
)
PAIR_NAMES = {
    "transmit": "(tx|transmit|transmitter|source)(el|element|idx|index)?s?",
    "receive": "(rx|receive|receiver)(el|element|idx|index)?s?",
}
UNIT_WORDS = {"hz", "mhz", "m", "mm", "s", "us", "deg", "degrees", "rad", "radians"}


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a path, in snake or camel case."""
    return [
        word.lower() for word in re.findall("MHz|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*", name)
    ]


def list_spellings(path: str) -> list[str]:
    """Return an array's name, alone and after its group's, without separators or a unit."""
    group, name = re.split("[/@]", f"/{path}")[-2:]
    words = split_words(name)
    while len(words) > 1 and words[-1] in UNIT_WORDS:
        words.pop()
    return ["".join(words), "".join(split_words(group) + words)]


def round_numbers(values: np.ndarray) -> Any:
    """Return a number, or a list of several, at 8 significant digits."""
    numbers = [float(f"{value:.8g}") for value in np.ravel(values)]
    return numbers if len(numbers) > 1 else numbers[0]


class Metadata:
    """A file's small arrays. A name with `@` is an HDF5 attribute, which YAML cannot cite."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self._spellings = {path: list_spellings(path) for path in arrays}

    def iterate_named(self, names: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the real arrays that match each pattern in `names` in turn, and read only those."""
        for pattern in map(re.compile, names.split()):
            for path, spellings in self._spellings.items():
                if any(map(pattern.fullmatch, spellings)):
                    values = self._arrays[path].read_all()
                    if values.size and np.isrealobj(values):
                        yield path, values.astype(float)

    def find_quantity(self, quantity: Quantity, count: int = 1) -> Match | None:
        """Return the first match with one number or `count`, which may be a matrix's first row."""
        for name, stored in self.iterate_named(quantity.names):
            reference, values = name, stored.squeeze()
            if stored.ndim == 2 and count in stored.shape and min(stored.shape) in (2, 3):
                is_row = stored.shape[1] == count
                reference, values = (
                    (f"{name}[0]", stored[0]) if is_row else (f"{name}[:, 0]", stored[:, 0])
                )
            if values.shape not in ((), (count,)):
                continue
            for scale in quantity.scales:
                if np.all((quantity.low <= scale * values) & (scale * values <= quantity.high)):
                    if scale == 1 and "@" not in name:
                        return Match(Guess(reference, "its name and value"), values, name)
                    reason = name if scale == 1 else f"{name} × {scale:g}"
                    return Match(Guess(round_numbers(scale * values), reason), scale * values, name)
        return None

    def find_count(self, axis: str) -> int | None:
        """Return how many elements, transmits or frames the file states or implies."""
        if match := self.find_quantity(Quantity(COUNT_NAMES[axis], 1, 2**22)):
            return int(match.values)
        # A list has one entry for each, and the delays have a row for each transmit.
        sources = {"element": [(ELEMENT_X, max)], "transmit": [(ANGLE, max), (DELAY, min)]}
        for quantity, select_length in sources.get(axis, []):
            for _, values in self.iterate_named(quantity.names):
                if values.size > 1:
                    return select_length(np.atleast_2d(values).shape)
        return None

    def guess_element_pairs(self, pair_count: int) -> tuple[Guess, int] | None:
        """Return the `element_pairs` section and the element count, if both lists exist."""
        matches = {
            key: match
            for key, pattern in PAIR_NAMES.items()
            if (match := self.find_quantity(Quantity(pattern, 0, 2**16), pair_count))
            and np.ptp(match.values) > 0
        }
        if len(matches) < 2:
            return None
        elements = np.concatenate([match.values for match in matches.values()])
        first_index = int(elements.min() > 0)
        section = {key: match.guess.value for key, match in matches.items()}
        guess = Guess(section | {"first_index": first_index}, "one element number for each trace")
        return guess, int(elements.max()) + 1 - first_index
