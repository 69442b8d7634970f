"""Guessing which of a file's arrays holds the samples, and how they are arranged."""

import collections
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepformer_jax.formats.bare.samples import find_placeholder_numbers
from deepformer_jax.formats.containers.tree import Array, Group
from deepformer_jax.formats.draft import axis_statistics
from deepformer_jax.formats.draft.metadata import Guess, Metadata, Samples, split_words

CANDIDATE_COUNT, MAX_SLICE_COUNT = 6, 128
IMAGE_WORDS = {"image", "img", "bmode", "envelope", "beamformed", "bf", "mask", "delays"}
AXIS_OF_WORD = dict.fromkeys(["frame", "frames", "fr", "f", "rep"], "frame") | dict.fromkeys(
    ["transmit", "tx", "shot", "angle", "wave", "pw", "event", "line", "firing"], "transmit"
)
REAL_TO_IMAGINARY = {"real": "imag", "Real": "Imag", "re": "im", "Re": "Im", "I": "Q", "i": "q"}
RECIPROCITY = Guess("transmit", "reciprocity")
DIGITS = re.compile("([0-9]+)")


class OuterAxis(NamedTuple):
    """A frame or transmit axis: of the array, or along numbered arrays."""

    slices: Sequence[Array]
    length: int
    hint: Guess | None
    """A label that takes precedence over the other evidence."""


def select_sample_arrays(arrays: dict[str, Array]) -> list[str]:
    """Return the names of the largest set of numbered arrays that resembles echoes, if any."""
    groups = collections.defaultdict(list)
    for name, array in arrays.items():
        if sum(length > 1 for length in array.shape) >= 2:
            groups[DIGITS.sub("0", name), array.shape].append(name)

    def compute_size(names: list[str]) -> float:
        size = len(names) * math.prod(arrays[names[0]].shape)
        return size / 100 if IMAGE_WORDS & set(split_words(names[0])) else size

    def score_candidate(names: list[str]) -> float:
        array = arrays[names[0]]
        if any(
            _has_carrier(axis_statistics.measure_axis(array, axis))
            for axis in range(len(array.shape))
        ):
            return compute_size(names)
        values = axis_statistics.read_lines(array, 0)
        has_both_signs = np.iscomplexobj(values) or values.min() < 0 < values.max()
        return compute_size(names) / (4 if has_both_signs else 1000)

    largest = sorted(groups.values(), key=compute_size, reverse=True)[:CANDIDATE_COUNT]
    names = max(largest, key=score_candidate, default=[])
    real_groups = (group for group in largest if _find_imaginary_name(group[0], arrays) in names)
    return next(real_groups, names)


def guess_layout(
    file: Group, arrays: dict[str, Array], names: list[str], metadata: Metadata
) -> tuple[dict[str, Guess], Samples]:
    """Return guesses for the sidecar keys that locate and arrange the samples in `names`."""
    array, imaginary_name = arrays[names[0]], _find_imaginary_name(names[0], arrays)
    is_complex = bool(imaginary_name) or np.iscomplexobj(axis_statistics.read_lines(array, 0, 1))
    labels, reason = _label_trace_axes(array, metadata, is_complex)
    sample, channel, *iq_axis = labels

    numbered_axes = _find_numbered_axes(file, arrays, names)
    stored_axes = {
        axis: _create_stored_axis(array, axis, channel, sample)
        for axis, length in enumerate(array.shape)
        if axis not in labels and length > 1
    }
    outer_axes = [*numbered_axes.values(), *stored_axes.values()]
    outer_labels, reasons = _label_outer_axes(outer_axes, sample, metadata)
    labels |= dict(zip(stored_axes, outer_labels[len(numbered_axes) :], strict=True))
    unused = (label for label in ("transmit", "frame", "iq") if label not in outer_labels)
    axes = [labels.get(axis) or next(unused, "unknown") for axis in range(len(array.shape))]

    def insert_placeholders(name: str) -> str:
        placeholders = dict(zip(numbered_axes, map("{{{}}}".format, outer_labels), strict=False))
        return "".join(placeholders.get(*item) for item in enumerate(DIGITS.split(name)))

    guesses = {
        "array": Guess(insert_placeholders(names[0]), "the most samples that resemble echoes"),
        "axes": Guess(axes, "; ".join([f"for {array.shape}, {reason}", *reasons])),
    }
    if imaginary_name:
        guesses["imaginary_array"] = Guess(insert_placeholders(imaginary_name), "its name")
    lengths = dict(zip(outer_labels, (axis.length for axis in outer_axes), strict=True))
    shape = [lengths.get("transmit", 1), array.shape[channel], array.shape[sample]]
    if pairs := metadata.guess_element_pairs(shape[1]):
        guesses["element_pairs"], shape[1] = pairs
        axes[channel] = "pair"
    elif shape[0] == 1 and (stack := axis_statistics.find_stacked_transmits(array, sample)):
        shape[::2], section = stack, dict(zip(("count", "samples"), stack, strict=True))
        guesses["stacked_transmits"] = Guess(section, "the envelope repeats along the rows")
    is_single_element = bool(pairs) or any(axis.hint == RECIPROCITY for axis in outer_axes)
    rf_traces = None if is_complex or iq_axis else axis_statistics.read_lines(array, sample)
    return guesses, Samples((shape[0], shape[1], shape[2]), rf_traces, is_single_element)


def _label_trace_axes(
    array: Array, metadata: Metadata, is_complex: bool
) -> tuple[dict[int, str], str]:
    """Return the labels of the sample, channel and any iq axis, in that order, and the reason."""
    shape = array.shape
    statistics = [axis_statistics.measure_axis(array, axis) for axis in range(len(shape))]
    pair_counts = [length for length in shape if metadata.guess_element_pairs(length)]
    counts = pair_counts or [metadata.find_count("element") or 0]
    sample, channel = axis_statistics.find_sample_and_channel_axes(
        shape, statistics, counts, is_complex
    )
    labels = {sample: "sample", channel: "channel"}
    if not is_complex and _has_carrier(statistics[sample]):
        return labels, "sample by its band-pass spectrum"
    short_axes = [axis for axis, length in enumerate(shape) if length == 2 and axis not in labels]
    if short_axes and not is_complex:
        labels[min(short_axes, key=lambda axis: statistics[axis].distant_correlation)] = "iq"
    return labels, "sample by its length"


def _create_stored_axis(array: Array, axis: int, channel_axis: int, sample_axis: int) -> OuterAxis:
    length = array.shape[axis]
    slices = [
        axis_statistics.slice_array(array, {axis: i}) for i in range(length)[:MAX_SLICE_COUNT]
    ]
    is_reciprocal = axis_statistics.is_reciprocal(array, axis, channel_axis, sample_axis)
    return OuterAxis(slices, length, RECIPROCITY if is_reciprocal else None)


def _has_carrier(statistics: axis_statistics.AxisStatistics) -> bool:
    return statistics.band_pass_score > axis_statistics.MIN_BAND_PASS_SCORE


def _find_imaginary_name(name: str, arrays: dict[str, Array]) -> str | None:
    """Return the array that has the name of `name` with imag for real, or Q for I."""
    for real, imaginary in REAL_TO_IMAGINARY.items():
        other = re.sub(rf"(?<![A-Z]){real}(?![a-z])", imaginary, name)
        if other != name and other in arrays and arrays[other].shape == arrays[name].shape:
            return other
    return None


def _find_numbered_axes(
    file: Group, arrays: dict[str, Array], names: list[str]
) -> dict[int, OuterAxis]:
    """Return at most two numbers that vary among `names`, by index into `DIGITS.split(name)`."""
    tokens = DIGITS.split(names[0])
    axes: dict[int, OuterAxis] = {}
    for index in range(1, len(tokens), 2):
        pattern = "".join([*tokens[:index], "{frame}", *tokens[index + 1 :]])
        numbers = find_placeholder_numbers(file, pattern)["frame"]
        # `arrays` has only some members of a long sequence.
        members = [name for n in numbers if (name := pattern.replace("{frame}", n)) in names]
        if len(members) > 1 and len(axes) < 2:
            label = AXIS_OF_WORD.get("".join(split_words(tokens[index - 1])[-1:]))
            hint = Guess(label, "the arrays' names") if label else None
            axes[index] = OuterAxis([arrays[name] for name in members], len(numbers), hint)
    return axes


def _label_outer_axes(
    axes: list[OuterAxis], sample_axis: int, metadata: Metadata
) -> tuple[list[str], list[str]]:
    """Return each axis's label, and the reasons. Hints decide first, then lengths, then echoes."""
    labels, reasons = ["unknown"] * len(axes), {}

    def assign_label(index: int, label: str, reason: str) -> None:
        if label not in labels and labels[index] == "unknown":
            labels[index], reasons[label] = label, f"{label} by {reason}"

    for index, axis in enumerate(axes):
        if axis.hint:
            assign_label(index, *axis.hint)
    for label in ("transmit", "frame"):
        count = metadata.find_count(label)
        matches = [index for index, axis in enumerate(axes) if axis.length == count]
        if len(matches) == 1:
            assign_label(matches[0], label, "a count in the file")
    if len(axes) == 1 and metadata.find_count("transmit") == 1:
        assign_label(0, "frame", "the file's single transmit")
    scores = {
        index: axis_statistics.measure_repetition(axis.slices, sample_axis)
        for index, axis in enumerate(axes)
        if labels[index] == "unknown"
    }
    for index in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[index] > 1 or len(axes) > 1:
            assign_label(index, "frame", "the echoes' similarity")
        assign_label(index, "transmit", "the echoes' differences")
    return labels, list(reasons.values())
