"""Runs the manual's examples, which are found by their content and so may move between pages."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run_command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    "tour": ("deepformer inspect PWI_disk.mat >", "import iree.runtime"),
    "inspection": ("deepformer inspect scan.uff", "deepformer inspect scan.uff"),
    "reconstruction": ("scan.uff --out das.png", "df.Reconstructor("),
    "comparison": ("comparison = df.compare(", "comparison = df.compare("),
    "doppler": ("flow = df.doppler(", "df.estimate_doppler("),
    "deployment": ("--out imager.stablehlo", "df.save_model("),
    "library": ("# replace with your samples", "df.evaluate_runs("),
    "dataset": ("tfds.builder_from_directory(", "tfds.builder_from_directory("),
    "simulation": ("phantoms.create_cyst_phantom(", "phantoms.create_cyst_phantom("),
    "architecture": ("class ConvNetArchitecture", "class ConvNetArchitecture"),
}
"""Text in the first and in the last code block of each example."""
BLOCK_JAX_IMPORTS = "import sys; sys.modules.update(jax=None, jaxlib=None, deepformer_jax=None)\n"
SAVE_IREE_OUTPUTS = "np.savez('iree.npz', bmode=bmode, envelope=envelope, iq=iq)"


def find_example_blocks(name):
    first_text, last_text = EXAMPLES[name]
    for blocks in map(find_code_blocks, PAGES):
        for start in (index for index, (_, code) in enumerate(blocks) if first_text in code):
            for stop in range(start, len(blocks)):
                if last_text in blocks[stop][1]:
                    return blocks[start : stop + 1]
    pytest.fail(f"no page has code blocks from {first_text!r} to {last_text!r}")


def find_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def split_shell_lines(block):
    block = block.replace("python -m deepformer_jax.", "deepformer ").replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def execute_shell_line(words):
    match words:
        case ["python", "-c", source]:
            exec(source, {})
        case ["deepformer", *arguments, ">", path]:  # a sidecar draft, whose exit status is 1
            with (
                Path(path).open("w") as file,
                contextlib.redirect_stdout(file),
                pytest.raises(SystemExit, match="1"),
            ):
                run_command(*arguments)
        case ["deepformer", *arguments]:
            run_command(*arguments)


def execute_example(name, command_pattern=None, **namespace):
    """Execute the Python blocks of an example in order, and return their shared namespace.

    With `command_pattern`, also execute the shell lines that match it, and write each YAML block
    that starts with its file name. A block that imports IREE runs in a process without JAX.
    """
    namespace["__name__"] = __name__
    for language, block in find_example_blocks(name):
        if language == "python" and "import iree" in block:
            script = BLOCK_JAX_IMPORTS + block + SAVE_IREE_OUTPUTS
            subprocess.run([sys.executable, "-c", script], check=True)
        elif language == "python":
            exec(block, namespace)
        elif command_pattern and language == "sh":
            for words in split_shell_lines(block):
                if re.search(command_pattern, " ".join(words)):
                    execute_shell_line(words)
        elif command_pattern and (header := re.match(r"# (\w+\.yaml)\n", block)):
            Path(header[1]).write_text(block)
    return namespace
