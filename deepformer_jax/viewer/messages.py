"""Collecting errors and warnings, so that the page can show them and keep working."""

import contextlib
import logging
import threading
from collections.abc import Generator

from deepformer_jax._utils.errors import InputError


@contextlib.contextmanager
def collect_errors(messages: list[str], prefix: str = "") -> Generator[None]:
    """Suppress any exception, and append its text to `messages`."""
    try:
        yield
    except (InputError, OSError) as error:
        messages.append(f"{prefix}{error}")
    except Exception as error:  # from a user's beamformer, or out of memory
        messages.append(f"{prefix}{type(error).__name__}: {error}")


class WarningCollector(logging.Handler):
    """A context in which this thread's logged warnings become keys of `messages`."""

    def __init__(self, messages: dict[str, None]) -> None:
        super().__init__(logging.WARNING)
        self._messages, self._thread_id = messages, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self._messages[record.getMessage()] = None

    def __enter__(self) -> None:
        logging.getLogger("deepformer_jax").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("deepformer_jax").removeHandler(self)
