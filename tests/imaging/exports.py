"""Inspecting an exported program."""

import re
import sys
from pathlib import Path

import deepformer_jax as df


def list_local_paths(path):
    """Return the source files and the directories of this machine that the file names."""
    directories = path.parent, Path(df.__file__).parent, sys.prefix
    patterns = [r"\w{4}\.py\b", *(re.escape(str(directory)) for directory in directories)]
    return re.findall("|".join(patterns).encode(), path.read_bytes())
