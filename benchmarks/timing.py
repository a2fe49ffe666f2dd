"""Timing, and printing the results."""

import time

import pandas as pd


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work, repeats=3):
    return min(seconds(work) for _ in range(repeats))


def show(rows):
    print(pd.DataFrame(rows).to_string(index=False, float_format=lambda value: f"{value:,.3f}"), flush=True)
