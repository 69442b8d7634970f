"""Parsing YAML and validating it as settings, with one-line error messages."""

import difflib
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError

from deepformer_jax._utils.errors import InputError

_value_repr = reprlib.Repr()
_value_repr.maxlevel, _value_repr.maxstring = 2, 200


def parse(text: str | bytes) -> Any:
    """Parse YAML 1.2. A duplicate key is an error."""
    try:
        # The optional C extension is a YAML 1.1 parser.
        return YAML(typ="safe", pure=True).load(text)
    except Exception as error:  # Malformed tags and directives raise assorted built-in types.
        problem = str(error)
        if isinstance(error, MarkedYAMLError) and error.problem_mark:
            causes = ", ".join(filter(None, [error.context, error.problem]))
            problem = f"line {error.problem_mark.line + 1}: {causes}"
        raise InputError(f"not valid YAML: {' '.join(problem.split())}") from error


def validate[Model: pydantic.BaseModel](model: type[Model], tree: object) -> Model:
    try:
        return model.model_validate(tree)
    except pydantic.ValidationError as error:
        raise InputError(
            "; ".join(_format_error(model, detail) for detail in error.errors())
        ) from error


def _format_error(model: type[pydantic.BaseModel], error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        value = error["input"]
        given = "" if isinstance(value, dict | None) else f" (got {_value_repr.repr(value)})"
        return f"{key}: {error['msg'].removeprefix('Value error, ')}{given}"

    def score_key(candidate: str) -> float:
        # The last part counts by itself too, for a key that is right but in the wrong section.
        pairs = (key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return f"unknown key {key}; did you mean {max(sorted(list_keys(model)), key=score_key)}?"


def list_keys(model: type[pydantic.BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each section and setting."""
    for name, field in model.model_fields.items():
        yield prefix + name
        if hasattr(field.annotation, "model_fields"):
            yield from list_keys(field.annotation, f"{prefix}{name}.")  # type: ignore[arg-type]
