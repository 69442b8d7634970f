"""Schema of the YAML sidecar of a bare array. docs/recordings.md documents its keys."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
from pydantic import Field

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.settings import Settings
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.iq.conversion import IqKeys

MAX_BYTES = 2**20
ARRAY_SLICE_PATTERN = re.compile(r"(?P<name>.+)\[(?P<column>:, ?)?(?P<index>\d+)\]")
NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
MATLAB_RANGE = re.compile(
    rf"(?P<first>{NUMBER_PATTERN}):(?:(?P<step>{NUMBER_PATTERN}):)?(?P<limit>{NUMBER_PATTERN})"
)
FLOAT_ADAPTER = pydantic.TypeAdapter(float)


class Span(NamedTuple):
    """Evenly spaced numbers."""

    first: float
    last: float


def _validate_numbers(value: object) -> object:
    """Validate all forms at once, since a union would report one error per form."""
    if value is None:
        raise ValueError("a value is required")
    is_span = isinstance(value, dict) and set(value) == set(Span._fields)
    items: Any = value if isinstance(value, list) else [value]
    if isinstance(value, dict) and is_span:
        items = [value["first"], value["last"]]
    items = [_parse_quoted_number(item) for item in items]
    if all(type(item) in (int, float) and abs(item) < 1e30 for item in items):
        return Span(*items) if is_span else tuple(items)
    for item in items:
        _reject_matlab_range(item)
    if isinstance(value, str) and isinstance(items[0], str):
        return value
    raise ValueError("expected a number, a list, {first: A, last: B} or an array's name")


def _parse_quoted_number(value: object) -> Any:
    """Convert a string by the rule of a config's float fields. Return other values unchanged."""
    if isinstance(value, str):
        with contextlib.suppress(pydantic.ValidationError):
            return FLOAT_ADAPTER.validate_python(value)
    return value


def _reject_matlab_range(value: object) -> None:
    if not isinstance(value, str) or not re.match(rf"[\[( ]*{NUMBER_PATTERN} *:", value):
        return
    first, last = "A", "B"
    if match := MATLAB_RANGE.fullmatch(re.sub(r"[][() ]", "", value)):
        start, step, limit = (float(text or 1) for text in match.groups())
        if step and 0 <= (step_count := (limit - start) / step) < 1e9:
            # As in MATLAB, the range ends at the last step that does not exceed the limit.
            stop = round(start + step * int(step_count + 1e-9), 15)
            first, last = f"{start:.12g}", f"{stop:.12g}"
    raise ValueError(
        f"MATLAB ranges are not supported; write {{first: {first}, last: {last}}}, "
        "which gives one evenly spaced value per transmit or element"
    )


def _validate_matrix(value: object) -> object:
    if not (isinstance(value, list) and value and all(isinstance(row, list) for row in value)):
        return None if value is None else _validate_numbers(value)
    if len(lengths := sorted(set(map(len, value)))) > 1:
        raise ValueError(
            f"the rows have {lengths[0]} to {lengths[-1]} numbers; expected one length"
        )
    return tuple(map(_validate_numbers, value))


def _validate_taper(value: object) -> float | None:
    fraction = 1.0 if value == "hann" else _parse_quoted_number(value)
    if fraction is None or (isinstance(fraction, int | float) and 0 <= fraction <= 1):
        return fraction
    raise ValueError("expected hann, or a Tukey window's fraction from 0 to 1")


def _validate_sign(value: int) -> int:
    if value not in (1, -1):
        raise ValueError("expected 1 or -1")
    return value


Sign = Annotated[int, pydantic.AfterValidator(_validate_sign)]
Numbers = Annotated[Any, pydantic.PlainValidator(_validate_numbers)]
OptionalNumbers = Annotated[
    Any, pydantic.PlainValidator(lambda value: None if value is None else _validate_numbers(value))
]
Axis = Literal["frame", "transmit", "channel", "pair", "sample", "iq"]


class ProbeSection(Settings):
    elements: int = Field(ge=2, le=2**16)
    pitch_m: OptionalNumbers = None
    element_x_m: OptionalNumbers = None
    radius_m: OptionalNumbers = None

    @pydantic.model_validator(mode="after")
    def _validate_required_keys(self) -> "ProbeSection":
        if (self.pitch_m is None) == (self.element_x_m is None):
            raise ValueError("give either pitch_m or element_x_m")
        return self


class TransmitsSection(Settings):
    kind: Literal["plane-wave", "focused", "diverging", "single-element"]
    angle_rad: OptionalNumbers = None
    angle_deg: OptionalNumbers = None
    origin_x_m: OptionalNumbers = None
    focus_m: OptionalNumbers = None
    aperture_m: OptionalNumbers = None
    taper: Annotated[float | None, pydantic.PlainValidator(_validate_taper)] = None
    weights: Annotated[Any, pydantic.PlainValidator(_validate_matrix)] = None
    first_element: OptionalNumbers = None
    first_sample_s: Numbers = (0.0,)
    time_zero: Literal["origin", "first-firing"] = "origin"

    @pydantic.model_validator(mode="after")
    def _validate_kind_keys(self) -> "TransmitsSection":
        if self.angle_rad is not None and self.angle_deg is not None:
            raise ValueError("give either angle_rad or angle_deg")
        has_focus = self.kind in ("focused", "diverging")
        if has_focus != (self.focus_m is not None):
            raise ValueError(f"{self.kind} transmits {'need' if has_focus else 'have no'} focus_m")
        if self.is_aperture_assumed and self.time_zero == "first-firing":
            raise ValueError("give aperture_m, which determines the first element to fire")
        if self.kind == "single-element" and (self.taper, self.weights) != (None, None):
            raise ValueError("single-element transmits have no taper or weights")
        return self

    @property
    def is_aperture_assumed(self) -> bool:
        return self.kind == "focused" and self.aperture_m is None and self.weights is None


class StackedTransmitsSection(Settings):
    count: int = Field(ge=1)
    samples: int = Field(ge=1)


class ElementPairsSection(Settings):
    transmit: Numbers
    receive: Numbers
    first_index: Literal[0, 1]


class Sidecar(Settings):
    array: str | None = None
    imaginary_array: str | None = None
    axes: tuple[Axis, ...]
    stacked_transmits: StackedTransmitsSection | None = None
    element_pairs: ElementPairsSection | None = None
    sampling_frequency_hz: Numbers
    center_frequency_hz: Numbers
    modulation_frequency_hz: OptionalNumbers = None
    q_sign: Sign | None = None
    sound_speed_m_s: OptionalNumbers = None
    prf_hz: OptionalNumbers = None
    probe: ProbeSection
    transmits: TransmitsSection

    @pydantic.field_validator("axes")
    @classmethod
    def _validate_axes(cls, axes: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(axes)) < len(axes) or "sample" not in axes:
            raise ValueError("axes must be distinct and include sample")
        return axes


class IqOverrides(Settings):
    """The sidecar of a self-describing file, which corrects only its IQ convention."""

    modulation_frequency_hz: float | None = None
    q_sign: Sign | None = None


def load_sidecar(path: Path) -> Sidecar:
    return yaml_settings.validate(Sidecar, _read_mapping(path))


def load_iq_keys(path: Path) -> IqKeys | None:
    """Return the overrides in a sidecar, or None if it describes a bare array instead."""
    mapping = _read_mapping(path)
    if mapping.keys() & (Sidecar.model_fields.keys() - IqOverrides.model_fields.keys()):
        return None
    return IqKeys(**yaml_settings.validate(IqOverrides, mapping).model_dump())


def _read_mapping(path: Path) -> dict[Any, Any]:
    if (byte_count := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"the file has {byte_count} bytes; the limit is {MAX_BYTES}")
    tree = yaml_settings.parse(path.read_bytes())
    if not isinstance(tree, dict):
        raise InputError(
            f"the YAML has type {type(tree).__name__}; expected a mapping, such as "
            "`axes: [channel, sample]`"
        )
    return tree


def resolve_key(value: Any, key: str, count: int, file: Group) -> np.ndarray:
    """Return `count` numbers from a span, list or array name. A scalar is broadcast."""
    if isinstance(value, Span):
        if count == 1 and value.first != value.last:
            raise InputError(
                f"{key} runs from {value.first:g} to {value.last:g}; expected one number"
            )
        return np.linspace(float(value.first), float(value.last), count)
    numbers = _read_numbers(value, key, file)
    if numbers.size != 1 and numbers.squeeze().shape != (count,):
        shape_text = " × ".join(map(str, numbers.shape))
        raise InputError(f"{key} has {shape_text} numbers, not {count}{' or one' * (count > 1)}")
    return np.broadcast_to(numbers.ravel(), count).copy()


def resolve_matrix(value: Any, key: str, shape: tuple[int, ...], file: Group) -> np.ndarray:
    """Return (transmit, element) numbers from that matrix, its transpose, or one row for all."""
    if isinstance(value, Span) or (numbers := _read_numbers(value, key, file)).squeeze().ndim < 2:
        return np.broadcast_to(resolve_key(value, key, shape[1], file), shape)
    if numbers.shape not in (shape, shape[::-1]):
        raise InputError(f"{key} has shape {numbers.shape}; expected (transmit, element) = {shape}")
    return numbers if numbers.shape == shape else numbers.T


def iterate_array_names(section: Settings) -> Iterator[str]:
    """Yield the name of each array that stands for numbers."""
    for key, value in section:
        if isinstance(value, Settings):
            yield from iterate_array_names(value)
        elif isinstance(value, str) and type(section).model_fields[key].annotation is Any:
            yield value.partition("[")[0]


def _read_numbers(value: Any, key: str, file: Group) -> np.ndarray:
    if not isinstance(value, str):
        return np.array(value, float)
    match = ARRAY_SLICE_PATTERN.fullmatch(value)
    name = match["name"] if match else value
    if file.get(name) is None:
        raise InputError(
            f"{key}: {value!r} is neither a number in SI units nor an array in the file"
        )
    numbers = file.read_numbers(name)
    if match is None:
        return numbers
    axis, index = int(bool(match["column"])), int(match["index"])
    if numbers.ndim <= axis or index >= numbers.shape[axis]:
        raise InputError(f"{key}: there is no {value}, since {name} has shape {numbers.shape}")
    return np.asarray(numbers.take(index, axis))
