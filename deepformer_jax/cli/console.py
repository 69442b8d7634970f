"""Console output, progress bars and parameter types that the commands share."""

import contextlib
import logging
import time
from collections.abc import Generator
from pathlib import Path
from typing import Annotated

import rich.console
import rich.progress
from cyclopts import Parameter

from deepformer_jax._utils.progress import Progress

console = rich.console.Console(
    stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
)

LOG_INTERVAL_S = 30
PRESET_NAMES = sorted(path.stem for path in Path(__file__).parents[1].glob("presets/*.yaml"))
CONFIG_HELP = f"A YAML file, or one of the presets {', '.join(PRESET_NAMES)}."

ConfigName = Annotated[str, Parameter(help=CONFIG_HELP)]
Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set", consume_multiple=True, help="Config overrides, such as train.steps=20."
    ),
]


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


@contextlib.contextmanager
def show_progress_bars() -> Generator[Progress]:
    if not console.is_interactive:  # rich would print each bar only when it ends
        yield _create_progress_log()
        return
    columns = (
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        rich.progress.TextColumn("{task.fields[status]}"),
    )
    bars = rich.progress.Progress(*columns, console=console, refresh_per_second=2)
    tasks: dict[str, rich.progress.TaskID] = {}

    def update_progress(job: str, completed: int, total: int, status: str) -> None:
        if job not in tasks:
            bars.start()
            tasks[job] = bars.add_task(job, total=total, completed=completed, status=status)
        bars.update(tasks[job], total=total, completed=completed, status=status)

    try:
        yield update_progress
    finally:
        if tasks:
            bars.stop()


def _create_progress_log() -> Progress:
    """Return a callback that prints a line at each tenth of a job, or after `LOG_INTERVAL_S`."""
    last_reports: dict[str, tuple[int, float]] = {}

    def log_progress(job: str, completed: int, total: int, status: str) -> None:
        tenth, now_s = 10 * completed // max(total, 1), time.monotonic()
        last_tenth, last_s = last_reports.get(job, (-1, now_s))
        if tenth != last_tenth or now_s - last_s >= LOG_INTERVAL_S:
            last_reports[job] = tenth, now_s
            console.print(f"{job} {completed}/{total} {status}".rstrip())

    return log_progress
