"""The progress callback of long-running jobs."""

from collections.abc import Callable

Progress = Callable[[str, int, int, str], None]
"""Takes the job's name, the steps done, their total, and a remark."""


def ignore_progress(job: str, done: int, total: int, remark: str) -> None:
    """The default callback, which does nothing."""
