"""The page's templates and scripts."""

from pathlib import Path
from typing import Any

import jinja2
from bokeh.models import CustomJS

DIRECTORY = Path(__file__).parent
_environment = jinja2.Environment(loader=jinja2.FileSystemLoader(DIRECTORY), autoescape=True)


def load_script(name: str, **arguments: Any) -> CustomJS:
    return CustomJS(code=(DIRECTORY / name).read_text(), args=arguments, module=True)


def render_fragment(name: str, *arguments: Any) -> str:
    """Return the HTML of a macro in `fragments.html`, with `arguments` escaped."""
    return str(getattr(_environment.get_template("fragments.html").module, name)(*arguments))
