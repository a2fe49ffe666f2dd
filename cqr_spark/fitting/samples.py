"""Bounded samples of a table. Rows are drawn by their content, so no engine or partitioning changes a sample."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np

from cqr_spark.engines.protocol import Sampled, Table, Value
from cqr_spark.fitting.labels import Census, Labels
from cqr_spark.schema.columns import Column, Inputs, missing_places, take
from cqr_spark.scoring.scorer import Quantiles, unique

DRAW = "cqr_spark_sample"
_ROWS, _VALUES = 20_000, 8_000_000
_SKETCH_ROWS = 1_000_000


@dataclass(frozen=True)
class Sample:
    """Different rows in random order, with how many copies the table has of each."""

    inputs: Inputs
    copies: np.ndarray
    rate: float
    """The share of the table's different rows that it has."""

    def as_often(self, seed: int) -> np.ndarray:
        """Choose rows, in random order, each about as often as the table has it."""
        ends = np.cumsum(self.copies)
        count = int(min(ends[-1], max(len(ends), 2_000)))
        return np.searchsorted(ends, (np.random.default_rng(seed).permutation(count) + 0.5) * ends[-1] / count)


@dataclass(frozen=True)
class LabelledSample:
    """Rows in random order, each about as often as the table has it."""

    inputs: Inputs
    x: np.ndarray
    y: np.ndarray
    """[row, target], with NaN for a missing label."""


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
    return Sample(take(inputs, order), found["copies"].to_numpy(float)[order], min(rate, 1.0))


def labelled_sample(table: Table, quantiles: Quantiles, census: Census, seed: int) -> LabelledSample:
    columns = unique([*quantiles.required, *census.groups.columns, *quantiles.labels])
    sample = sample_rows(
        table.where(Labels.of(quantiles).any(table)), census.labelled, columns, quantiles.encoder.width, seed
    )
    inputs = take(sample.inputs, rows := sample.as_often(seed))
    y = np.array([inputs[label] for label in quantiles.labels]).T
    return LabelledSample(inputs, quantiles.encoder.encode(inputs, len(rows)), np.where(np.isfinite(y), y, np.nan))


@contextmanager
def sampled(table: Table, rows: int, draw: Value) -> Iterator[Sampled]:
    """Keep about a million of a table's rows at hand. Reading a very large table costs more than all else."""
    table, rate = table.plus(**{DRAW: draw}), min(max(_SKETCH_ROWS / rows, 0.01), 1.0)
    with table.where(table[DRAW] < rate).kept() if rate < 1 else nullcontext(table) as sample:
        yield Sampled(table, sample, rate)
