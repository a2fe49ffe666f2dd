"""Arguments, timing, and printing the results."""

import argparse
import logging
import tempfile
import time
from contextlib import suppress

import pandas as pd
import psutil

from cqr_spark.engines.spark.session import SMALL_JOB, get_session


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work, repeats=3):
    return min(seconds(work) for _ in range(repeats))


def show(rows):
    print(pd.DataFrame(rows).to_string(index=False, float_format=lambda value: f"{value:,.3f}"), flush=True)


def data_and_seeds(description, parts=None):
    """The arguments of a benchmark on the public tables. It then logs nothing but errors."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data")
    if parts:
        parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=5)
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    return parser.parse_args()


def quick_session():
    """For benchmarks of quality, which fit many small tables and time nothing."""
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    return get_session(SMALL_JOB)


def _role(process, driver):
    if "java" in psutil.Process(process.pid).exe():  # Asked afresh, since spark-submit's shell turns into the JVM.
        return "JVM"
    return "driver" if process is driver else "worker"


def watched(command, **options):
    """A command's seconds, and the peak resident gigabytes of its Python, its JVM and its largest worker."""
    start, peaks = time.perf_counter(), {"driver": 0, "JVM": 0, "worker": 0}
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, stdout=log, stderr=log, **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                for one in [process, *process.children(recursive=True)]:
                    with suppress(psutil.Error):  # It may have just ended.
                        role = _role(one, process)
                        peaks[role] = max(peaks[role], one.memory_info().rss / 1e9)
            time.sleep(0.02 if time.perf_counter() - start < 1 else 0.25)
        log.seek(0)
        assert process.returncode == 0, log.read().decode()[-3000:]
    return {"seconds": time.perf_counter() - start} | {f"{role} GB": peak for role, peak in peaks.items()}
