"""Bounded samples of a table. Rows are drawn by their content, so no engine or partitioning changes a sample."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np

from cqr_spark.engines.protocol import Sampled, Table, Value
from cqr_spark.schema.columns import Column, Inputs, missing_places, take

DRAW = "cqr_spark_sample"
_ROWS, _VALUES = 20_000, 8_000_000
_SKETCH_ROWS = 1_000_000


@dataclass(frozen=True)
class Sample:
    """Different rows in random order, with how many copies the table has of each."""

    inputs: Inputs
    copies: np.ndarray


def sample_rows(table: Table, rows: int, columns: list[Column], width: int, seed: int) -> Sample:
    """Fetch at most about 20,000 different rows of `width` values, from a table of `rows`."""
    drawn = table.plus(**{"cqr_spark drawn": table.ops.uniform(seed, "sample", *table.content(columns))})
    wanted = min(_ROWS, max(_VALUES // max(width, 1), 1_000))
    rate = wanted / max(rows, 1)
    while True:
        some = drawn.where(drawn["cqr_spark drawn"] < rate)
        inputs, found = some.fetch_distinct(columns, draw=some["cqr_spark drawn"])
        if rate >= 1 or len(found) > wanted / 4:
            break
        rate *= wanted / (len(found) + 1)  # Most rows are copies of a few.
    # Rows that differ only in which values are missing have the same draw.
    ties = [] if found["draw"].is_unique else missing_places(inputs[column] for column in columns)
    order = np.lexsort([*ties, found["copies"], found["draw"]])
    return Sample(take(inputs, order), found["copies"].to_numpy(float)[order])


@contextmanager
def sampled(table: Table, rows: int, draw: Value) -> Iterator[Sampled]:
    """Keep about a million of a table's rows at hand. Reading a very large table costs more than all else."""
    table, rate = table.plus(**{DRAW: draw}), min(max(_SKETCH_ROWS / rows, 0.01), 1.0)
    with table.where(table[DRAW] < rate).kept() if rate < 1 else nullcontext(table) as sample:
        yield Sampled(table, sample, rate)
