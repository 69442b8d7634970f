"""Frame access for one bare array with any axis order, or for a set of numbered arrays."""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import UNUSED, check_frame_size
from deepformer_jax.formats.bare.element_pairs import PairTable, create_pair_table
from deepformer_jax.formats.bare.sidecar import Sidecar, Span
from deepformer_jax.formats.containers import numpy_files
from deepformer_jax.formats.containers.tree import Group

PLACEHOLDER = re.compile(r"\{(frame|transmit)\}")
FRAME_AXES = ("transmit", "channel", "sample")


class Layout:
    """The location of each frame. {frame} and {transmit} in array names match numbers."""

    def __init__(self, sidecar: Sidecar, file: Group) -> None:
        self._pattern = (sidecar.array or numpy_files.NPY_ARRAY_NAME).strip("/")
        self._patterns = [self._pattern, *filter(None, [sidecar.imaginary_array])]
        self._numbers = find_placeholder_numbers(file, self._pattern)
        _check_transmit_numbers(sidecar, self._numbers.get("transmit", []))
        self._stacking = sidecar.stacked_transmits
        array_name = self._format_name(self._pattern, 0, 0)
        if file.get(array_name) is None:
            raise _create_missing_array_error(file, sidecar.array)
        self._stored_shape = file.get_array(array_name).shape

        sizes = _match_axes(sidecar, array_name, self._stored_shape)
        self._axes = tuple(sizes)
        if duplicate_axes := sizes.keys() & self._numbers.keys():
            raise InputError(
                f"{duplicate_axes.pop()} is both in the array's name and among its axes"
            )
        sizes |= {axis: len(numbers) for axis, numbers in self._numbers.items()}
        self.arrays_per_frame = len(self._patterns) * len(self._numbers.get("transmit", [0]))
        self.n_frames = sizes.get("frame", 1)
        self.frame_gap = _find_gap(self._numbers.get("frame", []))
        self.shape = (sizes.get("transmit", 1), sizes["channel"], sizes["sample"])
        check_frame_size(self.shape)

        self.pairs: PairTable | None = None
        if self._stacking and sidecar.element_pairs:
            raise InputError("give either stacked_transmits or element_pairs")
        if self.shape[0] > 1 and (self._stacking or sidecar.element_pairs):
            key = "stacked_transmits" if self._stacking else "element_pairs"
            raise InputError(f"{key} excludes a transmit axis, and {{transmit}} in array")
        if self._stacking:
            count, sample_count = self._stacking.count, self._stacking.samples
            if count * sample_count > sizes["sample"]:
                raise InputError(
                    f"stacked_transmits needs {count} × {sample_count} samples, "
                    f"but the sample axis of {array_name} has {sizes['sample']}"
                )
            self.shape = (count, sizes["channel"], sample_count)
        elif sidecar.element_pairs:
            self.pairs = create_pair_table(sidecar, sizes["channel"], file)
            transmit_count, channel_count = self.pairs.trace_index.shape
            self.shape = (transmit_count, channel_count, sizes["sample"])
        check_frame_size(self.shape)

    def iterate_array_names(self) -> Iterator[str]:
        """Yield the name of each array of samples, in the order in which they are read."""
        frames, transmits = (self._numbers.get(axis, [""]) for axis in ("frame", "transmit"))
        indices = itertools.product(self._patterns, range(len(frames)), range(len(transmits)))
        return itertools.starmap(self._format_name, indices)

    def read_frame(self, file: Group, frame: int, transmit: int | None = None) -> np.ndarray:
        """Return (transmit, channel, sample) samples of one `transmit`, or of all if it is None."""
        transmits = slice(None) if transmit is None else slice(transmit, transmit + 1)
        if self.pairs:
            trace_index = self.pairs.trace_index[transmits]
            samples = self._read_samples(file, frame)[0, trace_index]
            samples[trace_index == UNUSED] = 0
            return samples
        if self._stacking:
            _, channel_count, sample_count = self.shape
            indices = range(self.shape[0])[transmits]
            rows = slice(indices.start * sample_count, indices.stop * sample_count)
            samples = self._read_samples(file, frame, rows=rows)
            samples = samples.reshape(channel_count, len(indices), sample_count)
            return np.ascontiguousarray(samples.swapaxes(0, 1))
        return self._read_samples(file, frame, transmits)

    def _read_samples(
        self, file: Group, frame: int, transmits: slice = slice(None), rows: slice = slice(None)
    ) -> np.ndarray:
        numbers = (
            range(len(self._numbers["transmit"]))[transmits] if "transmit" in self._numbers else [0]
        )
        index = {"frame": slice(frame, frame + 1), "transmit": transmits, "sample": rows}
        components: list[np.ndarray] = []
        for pattern in self._patterns:
            blocks = [
                self._read_block(file, self._format_name(pattern, frame, n), index) for n in numbers
            ]
            components += list(
                np.moveaxis(np.concatenate(blocks) if blocks[1:] else blocks[0], -1, 0)
            )
        samples, *imaginary = components
        if imaginary and any(map(np.iscomplexobj, components)):
            raise InputError("the samples are complex; remove the iq axis or imaginary_array")
        if imaginary:
            samples = samples + np.complex64(1j) * imaginary[0]
        if np.iscomplexobj(samples):
            return np.array(samples, np.complex64, order="C")
        fits_int16 = np.can_cast(samples.dtype, np.int16)
        return np.array(samples, np.int16 if fits_int16 else np.float32, order="C")

    def _read_block(self, file: Group, name: str, index: dict[str, slice]) -> np.ndarray:
        array = file.get_array(name)
        if array.shape != self._stored_shape:
            raise InputError(f"{name} has shape {array.shape}, not {self._stored_shape}")
        values = array.read(tuple(index.get(axis, slice(None)) for axis in self._axes))
        order = ("frame", *FRAME_AXES, "iq")
        axes = [*self._axes, *(axis for axis in order if axis not in self._axes)]
        values = values.reshape(values.shape + (1,) * (len(order) - values.ndim))
        return values.transpose([axes.index(axis) for axis in order])[0]

    def _format_name(self, pattern: str, frame: int, transmit: int) -> str:
        index = {"frame": frame, "transmit": transmit}
        for axis, numbers in self._numbers.items():
            pattern = pattern.replace(f"{{{axis}}}", numbers[index[axis]])
        return pattern


def _check_transmit_numbers(sidecar: Sidecar, numbers: list[str]) -> None:
    """Reject a gap if a span is stated, since it would be spread over the remaining transmits."""
    spans = [key for key, value in sidecar.transmits if isinstance(value, Span)]
    if spans and (gap := _find_gap(numbers)):
        raise InputError(
            f"{{transmit}} skips from {gap[0]} to {gap[1]}, but "
            f"transmits.{spans[0]} has even steps; add the missing transmit, or give a list"
        )


def _find_gap(numbers: list[str]) -> tuple[str, str] | None:
    """Return the two consecutive numbers that are furthest apart, unless all steps are equal."""
    steps = {pair: int(pair[1]) - int(pair[0]) for pair in itertools.pairwise(numbers)}
    return max(steps, key=steps.__getitem__) if len(set(steps.values())) > 1 else None


def _match_axes(sidecar: Sidecar, name: str, shape: tuple[int, ...]) -> dict[str, int]:
    """Return the length of each stored axis, in order. A pair axis is returned as channel."""
    # MATLAB drops trailing axes of length 1.
    axes, dropped_axes = sidecar.axes[: len(shape)], sidecar.axes[len(shape) :]
    if len(axes) < len(shape) or set(dropped_axes) - {"frame", "transmit"}:
        raise InputError(f"axes names {len(sidecar.axes)} axes, but {name} has shape {shape}")
    if ("pair" in axes) != bool(sidecar.element_pairs) or {"pair", "channel"} <= set(axes):
        raise InputError(
            f"axes is {list(axes)}; element_pairs and a pair axis require each other, "
            "and exclude channel"
        )
    sizes: dict[str, int] = {
        "channel" if axis == "pair" else axis: length
        for axis, length in zip(axes, shape, strict=True)
    }
    if "channel" not in sizes:
        raise InputError(f"axes is {list(axes)}; expected a channel axis, not beamformed lines")
    if sizes.get("iq", 2) > 2 or ("iq" in sizes and sidecar.imaginary_array):
        raise InputError(
            f"the iq axis has length {sizes['iq']}; expected 2, or 1 for RF, and no imaginary_array"
        )
    return sizes


def find_placeholder_numbers(file: Group, pattern: str) -> dict[str, list[str]]:
    """Return the digit strings that each placeholder matches, in numerical order."""
    axes = PLACEHOLDER.findall(pattern)
    if len(set(axes)) < len(axes):
        raise InputError(f"array is {pattern!r}, which repeats a placeholder")
    if not axes:
        return {}
    matches = set(_iterate_matches(file, pattern.split("/")))
    if not matches:
        raise _create_missing_array_error(file, pattern)
    numbers = [sorted(set(column), key=int) for column in zip(*matches, strict=True)]
    if len(matches) < math.prod(map(len, numbers)):
        missing = next(
            combination for combination in itertools.product(*numbers) if combination not in matches
        )
        raise InputError(f"{pattern.format_map(dict(zip(axes, missing, strict=True)))} is missing")
    return dict(zip(axes, numbers, strict=True))


def _iterate_matches(group: Group, segments: list[str]) -> Iterator[tuple[str, ...]]:
    expression = re.compile("([0-9]+)".join(map(re.escape, PLACEHOLDER.split(segments[0])[::2])))
    for member in group.members:
        if not (match := expression.fullmatch(member)):
            continue
        if len(segments) == 1:
            yield match.groups()
        elif isinstance(subgroup := group.load(member), Group):
            yield from (match.groups() + rest for rest in _iterate_matches(subgroup, segments[1:]))


def _create_missing_array_error(file: Group, name: str | None) -> InputError:
    arrays = file.find_arrays(limit=200)
    largest = sorted(arrays, key=lambda name: -math.prod(arrays[name].shape))[:3]
    problem = f"the file has no array {name}" if name else "array is not given"
    return InputError(f"{problem}; its largest are {', '.join(largest) or 'none'}")
