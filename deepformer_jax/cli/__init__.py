"""The `deepformer` command. Subcommands import lazily, so that `--help` is fast."""

import atexit
import contextlib
import gc
import logging
import os
import platform
import signal
import sys
from collections.abc import Generator, Sequence

import cyclopts
import platformdirs

from deepformer_jax._utils import program_cache
from deepformer_jax._utils.allocator import keep_freed_memory
from deepformer_jax._utils.errors import InputError
from deepformer_jax.cli import (
    comparison,
    deployment,
    doppler,
    imaging,
    learning,
    sound_speed,
    viewer,
)
from deepformer_jax.cli.console import ConsoleHandler, console

app = cyclopts.App(
    name="deepformer",
    help="Learned ultrasound beamforming from sub-sampled channel data.",
    default_parameter=cyclopts.Parameter(negative=()),
    result_action="return_none",
)
app.command(imaging.inspect)
app.command(imaging.reconstruct)
app.command(imaging.simulate)
app.command(sound_speed.sound_speed)
app.command(viewer.view)
app.command(comparison.compare)
app.command(doppler.doppler)
app.command(learning.train)
app.command(learning.evaluate)
app.command(learning.build_dataset)
app.command(deployment.export)


def main(arguments: Sequence[str] | None = None) -> None:
    keep_freed_memory()
    _enable_compilation_cache()
    if arguments is None:  # a Python caller may have modified the package
        program_cache.enable_cache()
    _defer_garbage_collection()
    logging.getLogger("absl").setLevel(logging.ERROR)
    logger = logging.getLogger("deepformer_jax")
    logger.handlers = [ConsoleHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        with _exit_on_signals():
            app(arguments)
    except (InputError, OSError) as error:
        console.print(f"error: {error}")
        sys.exit(1)


@contextlib.contextmanager
def _exit_on_signals() -> Generator[None]:
    """SystemExit runs the cleanup that deletes temporary files and restores the terminal."""
    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as stack:
        for number in numbers:
            previous = signal.signal(number, lambda received, _: sys.exit(128 + received))
            stack.callback(signal.signal, number, previous)
        yield


def _enable_compilation_cache() -> None:
    """Enable JAX's compilation cache, per host, since hosts may share a home directory."""
    directory = platformdirs.user_cache_path("deepformer-jax") / platform.node()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(directory))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _defer_garbage_collection() -> None:
    """Imports create many long-lived objects, which are slow to scan then and again at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
