"""Write api.md from the signatures and docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import deepformer_jax as df

INTRODUCTION = """# API reference

Every public name of `import deepformer_jax as df`. [The Python library](library.md) has examples.
`python docs/generate_api.py` generates this page."""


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


def format_docstring(target: Any) -> str:
    """Return the docstring, with each section such as `Args:` as a list."""
    description, *sections = re.split(r"\n\n(\w+):\n", inspect.getdoc(target) or "")
    paragraphs = [description]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        text = re.sub(r"\n +|(?<=,)\n", " ", textwrap.dedent(body))
        items = re.sub(r"^([\w, *]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
        paragraphs.append(items if title == "Args" else f"{title}:\n\n{items}")
    return "\n\n".join(paragraphs)


def format_entry(name: str, target: Any, heading: str = "##") -> Iterator[str]:
    """Yield the paragraphs for a public name, and for a class's documented public methods."""
    signature = textwrap.fill(format_signature(name, target), 100, subsequent_indent="    ")
    yield from (f"{heading} {name}", f"```text\n{signature}\n```", format_docstring(target))
    # `show` is inherited, and is listed once.
    keys = [*vars(target), *["show"] * (name == "Image")] if inspect.isclass(target) else []
    for key in keys:
        member = getattr(target, key, None)
        if key[0] != "_" and inspect.isroutine(member) and member.__doc__:
            yield from format_entry(f"{name}.{key}", member, "###")


def format_page() -> str:
    paragraphs = (text for name in df.__all__ for text in format_entry(name, getattr(df, name)))
    return "\n\n".join([INTRODUCTION, *paragraphs]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(format_page(), encoding="utf-8")
