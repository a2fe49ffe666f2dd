"""Showing the stages of long work, each with the seconds so far. The command shows them, and so does a notebook."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

log = logging.getLogger("cqr_spark")


class Stages(logging.Handler):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self.started = self.last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.last = time.monotonic()
        mark = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"[{self.last - self.started:4.0f}s] {mark}{record.getMessage()}", file=self._stream, flush=True)


@contextmanager
def stages_shown(stream: TextIO) -> Iterator[None]:
    """Print the package's log to a stream while the block runs, and then leave logging as it was."""
    handler, level, propagate = Stages(stream), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def shown_in_notebooks() -> Iterator[None]:
    """Show stages under IPython, unless the user has given the `cqr_spark` logger a level. Also a decorator."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None or log.level != logging.NOTSET:
        yield
    else:
        with stages_shown(sys.stdout):
            yield


@contextmanager
def stages_hidden() -> Iterator[None]:
    """Keep a notebook quiet but for warnings, as during a search that fits many models."""
    level = log.level
    log.setLevel(level or logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
