"""Formatting tables as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return `rows` under a header of the first row's keys. None is an empty cell."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """Prefix a quote to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if is_formula else value
