"""Reader for SUPRA raw data: `NAME.mock` or `NAME.json`, with int16 samples in `NAME_0.raw`.

Lengths are in millimetres, and y is depth.
"""

import contextlib
import functools
import io
import json
import lzma
import math
import os
import re
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import (
    UNUSED,
    Acquisition,
    Probe,
    Recording,
    Transmits,
    check_frame_size,
)
from deepformer_jax.formats import common
from deepformer_jax.formats.parts import Part

METADATA_SUFFIXES = (".mock", ".json")
SUFFIXES = (*METADATA_SUFFIXES, ".raw", ".xz")
SAMPLES_NAME = re.compile(
    r"(?P<base>(?P<stem>.+?)(_(?P<sequence>\d+))?)\.raw(\.xz)?", re.IGNORECASE
)
SAMPLE_DTYPE = np.dtype("<i2")
MM = 1e-3
MAX_METADATA_BYTES = 2**26
SHAPE_KEYS = ("numTxScanlines", "numReceivedChannels", "numSamples")
TRANSMIT_PARAMETER_KEYS = (
    "firstActiveElementIndex.x",
    "lastActiveElementIndex.x",
    "txScanlineIdx",
    "initialDelay",
    "txWeights",
)


class _Metadata(NamedTuple):
    """The fields common to the text and JSON formats."""

    shape: tuple[int, int, int]
    sampling_frequency_hz: float
    sound_speed_mm_s: float
    element_xy_mm: np.ndarray
    line_x_mm: np.ndarray
    line_direction_x: np.ndarray
    transmit_parameters: np.ndarray
    """(line, 4, field): first and last receive element, transmit, initial delay, weight."""


def is_metadata(path: Path) -> bool:
    """Return whether `path` is a .mock file, or a .json file with matching sample files."""
    suffix = path.suffix.lower()
    return suffix == ".mock" or (suffix == ".json" and bool(_find_sample_files(path)))


def read(path: Path) -> list[Part]:
    """Read all sequences if `path` is a metadata file, or one if it is a sample file."""
    is_metadata_file = path.suffix.lower() in METADATA_SUFFIXES
    metadata_file = path if is_metadata_file else _find_metadata_file(path)
    if (size := metadata_file.stat().st_size) > MAX_METADATA_BYTES:
        raise InputError(f"the metadata has {size} bytes; the limit is {MAX_METADATA_BYTES}")
    text = metadata_file.read_text(encoding="utf-8-sig").strip()
    # SUPRA can write JSON under either suffix.
    metadata = _parse_json(text) if text.startswith("{") else _parse_text(text)
    check_frame_size(metadata.shape)
    sample_files = _find_sample_files(path) if is_metadata_file else [path]
    if not sample_files:
        raise InputError(f"the samples are missing: expected {path.stem}_0.raw beside this file")
    frame_bytes = math.prod(metadata.shape) * SAMPLE_DTYPE.itemsize
    frames = [
        (file, offset) for file in sample_files for offset in _list_frame_offsets(file, frame_bytes)
    ]

    def read_frame(index: int) -> np.ndarray:
        file, offset = frames[index]
        with _open_samples(file) as samples:
            samples.seek(offset)
            return np.frombuffer(samples.read(frame_bytes), SAMPLE_DTYPE).reshape(metadata.shape)

    center_hz = common.estimate_center_frequency_hz(
        read_frame, metadata.shape, metadata.sampling_frequency_hz
    )
    acquisition = _create_acquisition(metadata, center_hz)
    files = (metadata_file, *sample_files)
    inferred = ("centre frequency", "focus", "transmit aperture")
    return [
        Part(
            "",
            Recording(
                str(path), acquisition, len(frames), read_frame, SAMPLE_DTYPE, files, inferred
            ),
        )
    ]


def _find_sample_files(metadata_file: Path) -> list[Path]:
    by_sequence: dict[int, Path] = {}
    metadata_files = _list_metadata_files(metadata_file)
    for file in sorted(metadata_file.parent.iterdir()):  # NAME.raw comes before NAME.raw.xz
        name = SAMPLES_NAME.fullmatch(file.name)
        if name and _resolve_metadata_stem(name, metadata_files) == metadata_file.stem:
            by_sequence.setdefault(int(name["sequence"] or -1), file)
    return [by_sequence[sequence] for sequence in sorted(by_sequence)]


def _find_metadata_file(samples_file: Path) -> Path:
    name = SAMPLES_NAME.fullmatch(samples_file.name)
    if name is None:
        raise InputError("SUPRA's samples are named NAME_0.raw or NAME_0.raw.xz")
    metadata_files = _list_metadata_files(samples_file)
    stem = _resolve_metadata_stem(name, metadata_files)
    if stem not in metadata_files:
        raise InputError(f"the metadata is missing: expected {stem}.mock or .json beside this file")
    return metadata_files[stem]


def _list_metadata_files(path: Path) -> dict[str, Path]:
    files = sorted(path.parent.iterdir())
    return {file.stem: file for file in files if file.suffix.lower() in METADATA_SUFFIXES}


def _resolve_metadata_stem(name: re.Match[str], metadata_files: dict[str, Path]) -> str:
    """Match `scan_2.raw` to `scan_2.mock` if that exists, else to `scan.mock`."""
    return name["base"] if name["base"] in metadata_files else name["stem"]


@contextlib.contextmanager
def _open_samples(file: Path) -> Generator[io.BufferedIOBase]:
    if file.suffix.lower() == ".xz":
        stream, lock = _open_xz_stream(file, common.get_file_signature(file), os.getpid())
        with lock:
            yield stream
    else:
        with file.open("rb") as stream:
            yield stream


@functools.lru_cache(maxsize=1)
def _open_xz_stream(
    file: Path, file_signature: object, process_id: int
) -> tuple[io.BufferedIOBase, Any]:
    """Cache the last stream, because xz decompresses only sequentially from its start."""
    return lzma.open(file), threading.Lock()


def _list_frame_offsets(file: Path, frame_bytes: int) -> range:
    with _open_samples(file) as samples:
        size = samples.seek(0, os.SEEK_END)
    if size == 0 or size % frame_bytes:
        raise InputError(f"{file.name} has {size} bytes, not a multiple of {frame_bytes} per frame")
    return range(0, size, frame_bytes)


def _parse_text(text: str) -> _Metadata:
    tokens = text.split()
    if tokens[:1] != ["rawDataMockMetadata"]:
        raise InputError(f"the file starts with {text[:20]!r}; expected SUPRA's text or JSON")
    header, body = np.split(_parse_numbers(tokens[3:]), [12])
    if len(header) < 12 or not all(0 <= count < 2**31 for count in header[[*range(8), 10]]):
        raise InputError(f"the header is {header.tolist()}; expected 12 numbers, with valid counts")
    n_elements, _, _, n_channels, n_samples, n_transmits, lines_x, lines_y = map(int, header[:8])
    _, sampling_hz, n_depths, sound_speed_mm_s = header[8:].tolist()
    n_line_values = 36 * lines_x * lines_y
    expected_count = n_line_values + int(n_depths) + 2 * n_elements
    if len(body) != expected_count or not n_line_values * n_elements:
        raise InputError(f"the header declares {expected_count} numbers, but {len(body)} follow")
    lines = body[:n_line_values].reshape(-1, 36)
    return _Metadata(
        shape=(n_transmits, n_channels, n_samples),
        sampling_frequency_hz=sampling_hz,
        sound_speed_mm_s=sound_speed_mm_s,
        element_xy_mm=body[-2 * n_elements :].reshape(2, -1).T,
        line_x_mm=lines[:, 0],
        line_direction_x=lines[:, 3],
        transmit_parameters=lines[:, 8:].reshape(-1, 4, 7)[..., [0, 2, 4, 5, 6]],
    )


def _parse_numbers(tokens: Any) -> np.ndarray:
    try:
        return np.array(tokens, np.float64)
    except ValueError as error:
        raise InputError(f"the metadata is damaged ({error!s:.80})") from error


def _parse_json(text: str) -> _Metadata:
    document = json.loads(text, parse_int=lambda text: int(text) if len(text) < 19 else float(text))
    lines = _get_json_value(document, "rxScanlines", list)
    elements = _get_json_value(document, "rxElementPosition", list)
    transmit_parameters = [
        [_get_json_number(entry, key) for key in TRANSMIT_PARAMETER_KEYS]
        for line in lines
        for entry in _get_json_value(line, "txParameters", list)
    ]
    if not lines or len(transmit_parameters) != 4 * len(lines):
        raise InputError(
            f"{len(lines)} lines have {len(transmit_parameters)} txParameters; expected 4 each"
        )
    return _Metadata(
        shape=tuple(_get_json_value(document, key, int) for key in SHAPE_KEYS),
        sampling_frequency_hz=_get_json_number(document, "samplingFrequency"),
        sound_speed_mm_s=_get_json_number(document, "speedOfSoundMMperS"),
        element_xy_mm=np.array(
            [[_get_json_number(element, axis) for axis in "xy"] for element in elements]
        ),
        line_x_mm=np.array([_get_json_number(line, "position.x") for line in lines]),
        line_direction_x=np.array([_get_json_number(line, "direction.x") for line in lines]),
        transmit_parameters=np.array(transmit_parameters).reshape(len(lines), 4, 5),
    )


def _get_json_value(node: Any, dotted_key: str, *types: type) -> Any:
    """Return the value at `dotted_key`, which must have one of the `types`."""
    for key in dotted_key.split("."):
        if not isinstance(node, dict) or key not in node:
            raise InputError(f"the JSON metadata has no {dotted_key}")
        node = node[key]
    if type(node) not in types:
        raise InputError(
            f"{dotted_key} has type {type(node).__name__}; expected {types[0].__name__}"
        )
    return node


def _get_json_number(node: Any, dotted_key: str) -> float:
    """Return the number at `dotted_key`. JSON has no NaN, so null is read as NaN."""
    value = _get_json_value(node, dotted_key, float, int, bool, str, type(None))
    return math.nan if value is None else _parse_numbers(value).item()


def _create_acquisition(metadata: _Metadata, center_hz: float) -> Acquisition:
    n_transmits, n_channels, n_samples = metadata.shape
    probe, center_m = common.create_centered_probe(
        np.pad(metadata.element_xy_mm.reshape(-1, 2) * MM, ((0, 0), (0, 1)))
    )
    sound_speed_m_s = metadata.sound_speed_mm_s * MM

    # Each transmit's axis is the receive line that weights it most.
    transmit_parameters = metadata.transmit_parameters.reshape(-1, 5)
    weights = np.where(
        transmit_parameters[:, 2] == np.arange(n_transmits)[:, None], transmit_parameters[:, 4], 0
    )
    if not weights.any(axis=1).all():
        raise InputError(f"transmit {weights.any(axis=1).argmin()} has zero weight on every line")
    entry_indices = weights.argmax(axis=1)
    first, last, _, delay_s, _ = transmit_parameters[entry_indices].T
    if (steering := np.abs(metadata.line_direction_x).max()) > 1e-3:
        raise InputError(
            f"a line's direction has x = {steering:.3g}; steered lines are unsupported"
        )
    origin_x_m = metadata.line_x_mm[entry_indices // 4] * MM - center_m
    aperture_m, focus_m, weights = _fit_beam(probe, origin_x_m, delay_s * sound_speed_m_s)

    # Element e is wired to channel e modulo the channel count.
    elements = first[:, None] + (np.arange(n_channels) - first[:, None]) % n_channels
    return Acquisition(
        probe=probe,
        transmits=Transmits(
            origin_x_m=origin_x_m,
            angle_rad=np.zeros(n_transmits),
            focus_m=np.full(n_transmits, focus_m),
            aperture_m=np.full(n_transmits, aperture_m),
            first_sample_s=-delay_s,
            element_weights=weights,
        ),
        channel_element=np.where(elements <= last[:, None], elements, UNUSED).astype(int),
        n_samples=n_samples,
        sampling_frequency_hz=metadata.sampling_frequency_hz,
        center_frequency_hz=center_hz,
        sound_speed_m_s=sound_speed_m_s,
    )


def _fit_beam(
    probe: Probe, origin_x_m: np.ndarray, lead_m: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Fit the transmit aperture, focus and element weights, which SUPRA does not store.

    `lead_m` is how long the outermost element fires before the line origin, as a distance. It is
    larger at the ends of the array, where the aperture shifts inward, which determines both.
    """
    if not lead_m.min() > 0:
        raise InputError(
            f"an initialDelay is {lead_m.min():g}; unfocused transmits are unsupported"
        )
    last = len(probe.element_x_m) - 1
    span = np.arange(1, last + 1)[:, None]
    origin = (origin_x_m - probe.element_x_m.min()) / probe.pitch_m
    first = np.clip(np.rint(origin - span / 2), 0, last - span)
    half_width_m = np.maximum(origin - first, first + span - origin) * probe.pitch_m
    focus_m = np.abs(np.mean((half_width_m**2 - lead_m**2) / (2 * lead_m), axis=1, keepdims=True))
    best_index = np.argmin(
        np.sum((np.hypot(half_width_m, focus_m) - focus_m - lead_m) ** 2, axis=1)
    )
    offsets = np.argsort(np.argsort(probe.element_x_m)) - first[best_index, :, None]
    weights = 1.0 * ((offsets >= 0) & (offsets <= span[best_index]))
    return (span[best_index].item() + 1) * probe.pitch_m, focus_m[best_index].item(), weights
