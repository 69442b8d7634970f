"""Finding a bare file's parameters by their names, shapes and plausible values."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Guess(NamedTuple):
    """A sidecar value, and the evidence for it."""

    value: Any
    reason: str


class Samples(NamedTuple):
    """What the guessed layout implies about the samples."""

    shape: tuple[int, int, int]
    """Of a frame: (transmit, channel, sample)."""
    rf_traces: np.ndarray | None
    """Some (trace, sample) samples, or None for IQ."""
    is_single_element: bool


class Quantity(NamedTuple):
    pattern: str
    """Matches a whole name, in lower case and without separators or a unit."""
    low: float
    high: float
    scales: tuple[float, ...] = (1.0,)
    """From each likely unit to SI. The first that gives a value from `low` to `high` is used."""


class Match(NamedTuple):
    guess: Guess
    """A reference to the array if its unit is SI, and otherwise the converted numbers."""
    values: np.ndarray


COUNT = "(n|num|numof|numberof){0}s?|{0}s?count"
COUNT_PATTERNS = {
    "element": COUNT.format("(el|ele|elem|element)") + "|xnumofelements",
    "transmit": COUNT.format("(tx|transmit|angle|wave|shot|line|event)") + "|na",
    "frame": COUNT.format("frame"),
}
ANGLE = Quantity(".*(angle|theta|steer|tilt).*|(tx|transmit)direction", -90, 90)
DELAY = Quantity("(tx|transmit|t0)?delays?", -1e-3, 1e-3, (1, 1e-6))
ELEMENT_X = Quantity(
    "elxc|x(el|element)s?|(el|ele|element|probe)(x|pos|positions?|geometry)", -0.2, 0.2, (1, 1e-3)
)
PAIR_PATTERNS = {
    "transmit": "(tx|transmit|transmitter|source)(el|element|idx|index)?s?",
    "receive": "(rx|receive|receiver)(el|element|idx|index)?s?",
}
UNIT_WORDS = {"hz", "mhz", "m", "mm", "s", "us", "deg", "rad"}


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a path, in snake or camel case."""
    return [
        word.lower() for word in re.findall("MHz|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*", name)
    ]


def round_numbers(values: np.ndarray) -> Any:
    """Return a number, or a list of several, at 8 significant digits."""
    numbers = [float(f"{value:.8g}") for value in np.ravel(values)]
    return numbers if len(numbers) > 1 else numbers[0]


class Metadata:
    """A file's small real arrays. A name with `@` is an HDF5 attribute, which YAML cannot cite."""

    def __init__(self, values: dict[str, np.ndarray]) -> None:
        self.values = values

    def iterate_named(self, pattern: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the arrays whose own name, without its groups, matches `pattern`."""
        for name, values in self.values.items():
            words = split_words(re.split("[/@]", name)[-1])
            while len(words) > 1 and words[-1] in UNIT_WORDS:
                words.pop()
            if values.size and re.fullmatch(pattern, "".join(words)):
                yield name, values

    def find_quantity(self, quantity: Quantity, count: int = 1) -> Match | None:
        """Return the first match with one number or `count`, which may be a matrix's first row."""
        for name, stored in self.iterate_named(quantity.pattern):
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
                        return Match(Guess(reference, "its name and value"), values)
                    reason = name if scale == 1 else f"{name} × {scale:g}"
                    return Match(Guess(round_numbers(scale * values), reason), scale * values)
        return None

    def find_count(self, axis: str) -> int | None:
        """Return how many elements, transmits or frames the file states or implies."""
        if match := self.find_quantity(Quantity(COUNT_PATTERNS[axis], 1, 2**22)):
            return int(match.values)
        # A list has one entry for each, and the delays have a row for each transmit.
        sources = {"element": [(ELEMENT_X, max)], "transmit": [(ANGLE, max), (DELAY, min)]}
        for quantity, select_length in sources.get(axis, []):
            for _, values in self.iterate_named(quantity.pattern):
                if values.size > 1:
                    return select_length(np.atleast_2d(values).shape)
        return None

    def guess_element_pairs(self, pair_count: int) -> tuple[Guess, int] | None:
        """Return the `element_pairs` section and the element count, if both lists exist."""
        matches = {
            key: match
            for key, pattern in PAIR_PATTERNS.items()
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
