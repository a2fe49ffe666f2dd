"""Timing, and printing the results."""

import logging
import time

import pandas as pd

from cqr_spark.spark.session import SMALL_JOB, get_session


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work, repeats=3):
    return min(seconds(work) for _ in range(repeats))


def show(rows):
    print(pd.DataFrame(rows).to_string(index=False, float_format=lambda value: f"{value:,.3f}"), flush=True)


def quick_session():
    """For benchmarks of quality, which fit many small tables and time nothing."""
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    return get_session(SMALL_JOB)
