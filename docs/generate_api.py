"""Write api.md from the signatures and docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import deepformer_jax as df

INTRODUCTION = """# API reference

Every public name of `import deepformer_jax as df`. `help(df.NAME)` documents each argument, and
[The Python library](library.md) has examples. `python docs/generate_api.py` generates this page."""


def format_signature(name: str, target: Any) -> str:
    """Omit annotations and `self`. A default that is not a literal becomes an ellipsis."""
    if inspect.isclass(target) and issubclass(target, Exception):
        return f"class {name}({target.__bases__[0].__name__})"
    parameters = []
    for parameter in inspect.signature(target).parameters.values():
        default = parameter.default
        if not (
            default is parameter.empty or isinstance(default, str | float | int | tuple | None)
        ):
            default = ...
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def extract_description(target: Any) -> str:
    """Return the docstring up to its first section, such as `Args:`."""
    return re.split(r"\n\n\w+:\n", inspect.getdoc(target) or "")[0]


def format_entry(name: str) -> Iterator[str]:
    """Yield the paragraphs for a public name, with a class's documented public methods."""
    target = getattr(df, name)
    signature = textwrap.fill(format_signature(name, target), 100, subsequent_indent="    ")
    yield from (f"## {name}", f"```text\n{signature}\n```", extract_description(target))
    owners = [owner for owner in getattr(target, "__mro__", ()) if "deepformer" in owner.__module__]
    keys = [key for owner in owners for key in vars(owner) if key[0] != "_"]
    members = {key: getattr(target, key, None) for key in keys}
    if rows := [
        f"- `{format_signature(key, member)}`: {extract_description(member).splitlines()[0]}"
        for key, member in members.items()
        if inspect.isclass(target) and inspect.isroutine(member) and member.__doc__
    ]:
        yield "\n".join(rows)


def format_page() -> str:
    paragraphs = (paragraph for name in df.__all__ for paragraph in format_entry(name))
    return "\n\n".join([INTRODUCTION, *paragraphs]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(format_page(), encoding="utf-8")
