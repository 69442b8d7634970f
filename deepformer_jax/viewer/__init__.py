"""`view`: an interactive page, served by Bokeh, which is imported only when it is called."""

import functools
import importlib.util
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

from deepformer_jax._utils.errors import InputError, require_type
from deepformer_jax.acquisition import Recording
from deepformer_jax.core.beamformers.method import Beamformer
from deepformer_jax.imaging.adjustment import adjust
from deepformer_jax.imaging.options import Keywords, Options, expand_options
from deepformer_jax.viewer.source import Source
from deepformer_jax.workflows.comparison import OMITTED_OPTIONS


@expand_options(*OMITTED_OPTIONS)
def view(
    recording: Recording,
    *,
    methods: Sequence[str | Beamformer] | Mapping[str, str | Beamformer] = (),
    models: Sequence[Any] | Mapping[str, Any] = (),
    strength: float | None = None,
    regions: str | os.PathLike[str] | None = None,
    port: int = 0,
    **imaging_options: Unpack[Keywords],
) -> Any:
    """Serve an interactive page on this machine, from a background thread.

    It needs the `viewer` extra. A notebook displays the result, which has `url` and `close()`.

    Args:
        recording: The frames.
        methods, models, strength: As in `compare`. The page offers the shipped ones too.
        regions: The YAML file of regions to load, if it exists, and to save to.
        port: On the loopback interface. Default: a free one.
        recipe, grid, apodization, keep_every, interpolate, lines_per_transmit, depth_range_m,
        depth_gain_db_cm, dynamic_range_db, mask_faulty_channels: As in `compare`.
    """
    require_type("recording", recording, Recording)

    def open_recording(sound_speed: Any, _: int | None) -> Recording:
        return adjust(recording, sound_speed_m_s=sound_speed)

    format_call = functools.partial(_format_compare_call, dict(imaging_options))
    options = Options(**imaging_options)
    source = Source(open_recording, format_call, None, options, methods, models, strength, regions)
    return start_viewer(source, port)


def start_viewer(source: Source, port: int) -> Any:
    if not importlib.util.find_spec("bokeh"):
        raise InputError("the viewer needs Bokeh; install deepformer-jax with its viewer extra")
    from deepformer_jax.viewer.page import Page
    from deepformer_jax.viewer.server import Viewer

    require_type("port", port, int)
    worker = ThreadPoolExecutor(1)  # so that two tabs never read the recording at once
    return Viewer(lambda document: Page(source, worker, document), port)


def _format_compare_call(initial: dict[str, Any], changes: dict[str, Any]) -> str:
    def format_value(key: str, value: Any) -> str:
        """An object stands for a variable, by its own name or else by `key`."""
        if isinstance(value, list):
            return f"[{', '.join(format_value(key.removesuffix('s'), item) for item in value)}]"
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        is_literal = isinstance(value, str | int | float | tuple)
        return repr(value) if is_literal else getattr(value, "__name__", key)

    keywords, arguments = initial | changes, ["recording"]
    if speed := keywords.pop("sound_speed_m_s"):
        arguments = [f"df.adjust(recording, sound_speed_m_s={speed!r})"]
    arguments += [
        f"{key}={format_value(key, value)}" for key, value in keywords.items() if value is not None
    ]
    return f"df.compare({', '.join(arguments)})"
