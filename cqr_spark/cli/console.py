"""What a person sees while a job runs: stages and progress on stderr, so that stdout holds only the summary."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cqr_spark.runtime.stages import Stages, stages_shown

log = logging.getLogger("cqr_spark")
_QUIET_SECONDS = 15


@contextmanager
def console() -> Iterator[None]:
    with stages_shown(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        yield


def _show_warning(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
    """Other libraries' notes about their future are nothing that a user of the command can act on."""
    if category is UserWarning:
        log.warning(str(message))


@contextmanager
def progress(spark: Any) -> Iterator[None]:
    """Whenever nothing has been said for a while, say how far Spark has got."""
    done = threading.Event()
    stages = [handler for handler in log.handlers if isinstance(handler, Stages)]

    def watch() -> None:
        while stages and not done.wait(1):
            if time.monotonic() - stages[0].last > _QUIET_SECONDS:
                log.info(f"  still working{_tasks(spark)}")

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _tasks(spark: Any) -> str:
    try:
        tracker = spark.sparkContext.statusTracker()
        stage = tracker.getStageInfo(tracker.getActiveStageIds()[0])
        return f": {stage.numCompletedTasks:,} of {stage.numTasks:,} tasks done"
    except Exception:  # No stage is running, or this is Spark Connect, which does not say.
        return ""
