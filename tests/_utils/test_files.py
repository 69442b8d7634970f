"""The overwrite guard."""

import pytest

import deepformer_jax as df
from deepformer_jax._utils import files

CREATORS = {
    "absent": lambda path: None,
    "marked": lambda path: path.write_bytes(files.OUTPUT_MARKER),
    "unmarked": lambda path: path.write_bytes(b"notes"),
    "empty": lambda path: path.touch(),
    "directory": lambda path: path.mkdir(),
    "dangling symlink": lambda path: path.symlink_to(path.with_name("absent")),
}


@pytest.mark.parametrize(
    ("is_derived", "expected"),
    [(False, ["unmarked"]), (True, ["unmarked", "empty", "directory", "dangling symlink"])],
)
def test_guard_is_stricter_for_a_derived_path(tmp_path, is_derived, expected):
    refused = []
    for name, create in CREATORS.items():
        create(tmp_path / name)
        try:
            files.require_replaceable(tmp_path / name, files.has_marker, is_derived=is_derived)
        except df.InputError:
            refused.append(name)
    assert refused == expected
