"""Parsing YAML and validating it as settings, with one-line error messages."""

import difflib
import itertools
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from deepformer_jax._utils.errors import InputError

MAX_ALIAS_SIZE = 100_000
"""The nodes and characters that aliases may add to a document."""
MAX_REPORTED_ERRORS = 8

_value_repr = reprlib.Repr(maxlevel=2, maxstring=200)


def parse(text: str | bytes, *, retag_nodes: Callable[[Node], None] | None = None) -> Any:
    """Parse YAML 1.2. A duplicate key is an error.

    `retag_nodes` gets the root node, and may change scalars' tags before they become values.
    """
    yaml = YAML(typ="safe", pure=True)  # The optional C extension is a YAML 1.1 parser.
    try:
        if (root := yaml.compose(text)) is None:
            return None
        # Without aliases, the size is at most 3 for each character, as in `[?, ?]`.
        _check_expanded_size(root, 3 * len(text) + MAX_ALIAS_SIZE)
        if retag_nodes:
            retag_nodes(root)
        return yaml.constructor.construct_document(root)
    except InputError:
        raise
    except ReaderError as error:
        raise InputError(
            f"not UTF-8 text: found 0x{error.character:02x} at offset {error.position}; "
            "save the file as UTF-8, without control characters"
        ) from error
    except Exception as error:  # Malformed tags and directives raise assorted built-in types.
        problem = str(error)
        if isinstance(error, MarkedYAMLError) and error.problem_mark:
            causes = ", ".join(filter(None, [error.context, error.problem]))
            problem = f"line {error.problem_mark.line + 1}: {causes}"
        raise InputError(f"not valid YAML: {' '.join(problem.split())}") from error


def _check_expanded_size(root: Node, max_size: int) -> None:
    """Count nodes and characters with each alias expanded. A cycle also exceeds `max_size`."""
    pending, size = [root], 1
    while pending:
        node = pending.pop()
        if isinstance(node, MappingNode):
            children = list(itertools.chain.from_iterable(node.value))
        else:
            children = [] if isinstance(node, ScalarNode) else node.value
        pending += children
        if (size := size + len(children or node.value)) > max_size:
            raise InputError(
                f"YAML aliases (*name) expand the document to more than {max_size} values and "
                "characters; write the values without aliases"
            )


def validate[Model: pydantic.BaseModel](model: type[Model], tree: object) -> Model:
    try:
        return model.model_validate(tree)
    except pydantic.ValidationError as error:
        details = error.errors()
        messages = [_format_error(model, detail) for detail in details[:MAX_REPORTED_ERRORS]]
        if omitted_count := len(details) - len(messages):
            messages.append(f"and {omitted_count} more errors")
        raise InputError("; ".join(messages)) from error


def _format_error(model: type[pydantic.BaseModel], error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        value = error["input"]
        given = "" if isinstance(value, dict | None) else f" (got {_value_repr.repr(value)})"
        return f"{key}: {error['msg'].removeprefix('Value error, ')}{given}"

    def score_key(candidate: str) -> float:
        # The last name counts by itself too, for a key that is right but in the wrong section.
        pairs = (key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return f"unknown key {key}; did you mean {max(sorted(list_keys(model)), key=score_key)}?"


def list_keys(model: type[pydantic.BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each section and setting."""
    for name, field in model.model_fields.items():
        yield prefix + name
        if hasattr(field.annotation, "model_fields"):
            yield from list_keys(field.annotation, f"{prefix}{name}.")  # type: ignore[arg-type]
