"""The command that opens a recording in the browser."""

import contextlib
import dataclasses
import functools
import logging
import os
import shlex
import tempfile
import webbrowser
from pathlib import Path
from typing import Annotated, Any

from deepformer_jax.cli.comparison import ComparisonOptions
from deepformer_jax.cli.imaging import MULTIPLE_VALUES

FLAG_NAMES = {
    "methods": "method",
    "models": "model",
    "sound_speed_m_s": "sound_speed",
    "depth_gain_db_cm": "depth_gain",
    "dynamic_range_db": "dynamic_range",
    "lateral_range_m": "lateral_range",
    "overrides": "set",
}
"""Of the keywords and fields whose option has another name."""


def view(
    file: Path,
    /,
    *,
    model: Annotated[tuple[str, ...], MULTIPLE_VALUES] = (),
    regions: Path | None = None,
    port: int = 0,
    prf_hz: float | None = None,
    no_browser: bool = False,
    imaging_options: ComparisonOptions | None = None,
) -> None:
    """Explore a recording in the browser: compare methods, play frames, and measure regions.

    Args:
        file: A recording in any format that inspect takes.
        model: declutter, builtin or trained runs.
        regions: The YAML file of regions to load, if it exists, and to save to.
        port: On the loopback interface. Default: a free one.
        prf_hz: The frame rate, for Doppler. Default: the file's.
        no_browser: Only print the page's address.
    """
    from deepformer_jax.imaging.options import Options
    from deepformer_jax.viewer import Source, start_viewer

    initial = imaging_options or ComparisonOptions()

    def open_recording(sound_speed: Any, keep_every: int | None) -> Any:
        changed = dataclasses.replace(initial, sound_speed=sound_speed, keep_every=keep_every)
        recording = changed.open_recording(file)
        return recording if prf_hz is None else dataclasses.replace(recording, prf_hz=prf_hz)

    options = dataclasses.replace(initial, strength=None).create_api_options(None)
    source = Source(
        open_recording,
        functools.partial(format_compare_command, file, initial),
        initial.sound_speed,
        Options(**options | {"method": None}),
        *(initial.method, model, initial.strength, regions),
    )
    viewer = start_viewer(source, port)
    logging.getLogger("deepformer_jax").handlers = []  # the page shows the warnings
    print(f"Open {viewer.url}")
    print(f"From another machine, first: ssh -L {viewer.port}:127.0.0.1:{viewer.port} THIS_HOST")
    print("Press Ctrl-C to stop.", flush=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(KeyboardInterrupt):
        if not no_browser and {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            # Through a private file, because other users can read a process's arguments.
            redirect = Path(directory, "viewer.html")
            redirect.write_text(f'<meta http-equiv="refresh" content="0; url={viewer.url}">')
            webbrowser.open(redirect.as_uri())
        viewer.wait_until_closed()


def format_compare_command(file: Path, initial: ComparisonOptions, changes: dict[str, Any]) -> str:
    """Return the shell command with the `initial` options, and `changes` to them by keyword."""
    values = {FLAG_NAMES.get(key, key): value for key, value in changes.items()}
    for key, value in vars(initial).items():
        values.setdefault(FLAG_NAMES.get(key, key), value)
    words, defaults = ["deepformer", "compare", file], vars(ComparisonOptions())
    for name, value in values.items():
        if value not in (defaults.get(name), None, (), []):
            arguments = value if isinstance(value, list | tuple) else [value] * (value is not True)
            words += [f"--{name.replace('_', '-')}", *arguments]
    return shlex.join(map(str, [*words, "--out", "figure.pdf"]))
