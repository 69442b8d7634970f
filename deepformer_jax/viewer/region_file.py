"""Saving the regions of a page, without replacing any that the page has not seen."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from deepformer_jax._utils import files
from deepformer_jax.evaluation.comparison.regions import RegionSet, load_regions

RegionTree = dict[str, dict[str, dict[str, Any]]]
"""The content of a region file: the entries of `regions` and of `points`, by name."""
COMMENT_PATTERN = re.compile(r"""(?<![^\s{,])(?:(?:'[^'\n]*')+|"[^"\n]*")|(?<!\S)(#[^\r\n]*)""")
"""It also matches a quoted name, which may contain #, with an empty group."""


def convert_to_tree(region_set: RegionSet) -> RegionTree:
    return {
        section: {
            name: entry.model_dump(mode="json", exclude_none=True)
            for name, entry in entries.items()
        }
        for section, entries in region_set._asdict().items()
    }


class RegionFiles:
    """Remembers the content of each file that it loaded or saved."""

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}

    def load_regions(self, path: Path) -> RegionSet:
        region_set = load_regions(path)
        self._contents[path] = path.read_bytes()
        return region_set

    def save_regions(self, path: Path, region_set: RegionSet) -> None:
        """Write `path` atomically. Its earlier comments move to the top."""
        previous = self._contents.get(path, b"")
        files.require_replaceable(
            path,
            lambda _: path.read_bytes() == previous,
            "has content that this page did not load",
            advice="load it first, or choose another name",
        )
        text = io.StringIO()
        comments = COMMENT_PATTERN.findall(previous.decode("utf-8-sig", "replace"))
        text.writelines(f"{comment}\n" for comment in dict.fromkeys(comments) if comment)
        yaml = YAML(pure=True)
        yaml.default_flow_style = None
        yaml.dump({key: value for key, value in convert_to_tree(region_set).items() if value}, text)
        files.write_text(path, text.getvalue())
        self._contents[path] = text.getvalue().encode()
