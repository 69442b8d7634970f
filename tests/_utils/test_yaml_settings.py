"""Aliases and encodings, in every kind of YAML file."""

import re

import pytest

from deepformer_jax import InputError, load_config
from deepformer_jax._utils import yaml_settings
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.formats.bare.sidecar import load_sidecar


def create_nested_aliases(template):
    """Return 9 levels, each of which has 9 aliases of the previous level."""
    levels = [
        f"  a{level}: &a{level} {template % ', '.join([f'*a{level - 1}'] * 9)}"
        for level in range(1, 10)
    ]
    return "\n".join(["regions:", "  a0: &a0 {x: 1}", *levels]).encode()


@pytest.mark.parametrize("load", [load_regions, load_sidecar, load_config])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_nested_aliases("[%s]"), "YAML aliases"),
        (create_nested_aliases("{<<: [%s]}"), "YAML aliases"),
        (b"regions: &a [*a]", "YAML aliases"),
        ("# 5 µs\nregions:".encode("cp1252"), "not UTF-8 text: found 0xb5 at offset 4"),
        ("regions:".encode("utf-16-le"), "not UTF-8 text: found 0x00 at offset 1"),
    ],
    ids=["lists", "merges", "cycle", "cp1252", "utf-16 without a BOM"],
)
def test_unusable_file_gives_one_short_line(tmp_path, load, content, message):
    path = tmp_path / "a.yaml"
    path.write_bytes(content)
    with pytest.raises(InputError, match=re.escape(message) + ".{,150}$"):
        load(path)


def test_aliases_and_merge_keys_are_expanded():
    tree = yaml_settings.parse("a: &disc {radius_mm: 2}\nb: {<<: *disc, x: 1}\nc: *disc")
    assert tree == {"a": {"radius_mm": 2}, "b": {"radius_mm": 2, "x": 1}, "c": {"radius_mm": 2}}


def test_error_count_is_bounded(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(f"axes: {['x'] * 100}")
    with pytest.raises(InputError, match=r"^.{,1200}; and 96 more errors$"):
        load_sidecar(path)
