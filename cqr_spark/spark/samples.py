"""Bounded samples of a table, chosen by content so that they are the same for any partitioning."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import functions as F

from cqr_spark.quantile_models.columns import Column, Inputs
from cqr_spark.quantile_models.encoding import Encoder, learn_encoder
from cqr_spark.spark.exchange import collect
from cqr_spark.spark.inputs import Table
from cqr_spark.spark.splits import uniform

_ROWS, _VALUES = 20_000, 8_000_000


@dataclass(frozen=True)
class Sample:
    """Distinct rows in random order, with how many copies the table has of each."""

    inputs: Inputs
    copies: np.ndarray


def sample_rows(table: Table, rows: int, columns: list[Column], width: int, seed: int) -> Sample:
    """At most about 20,000 different rows of `width` values, from a table of `rows`."""
    expressions, receiver = table.send(columns)
    drawn = table.select(expressions, draw=uniform(seed, "sample", *expressions))
    wanted = min(_ROWS, max(_VALUES // max(width, 1), 1_000))
    rate = wanted / max(rows, 1)
    while True:
        sample = collect(drawn.where(F.col("draw") < rate).groupBy(*drawn.columns).count())
        if rate >= 1 or len(sample) > wanted / 4:
            break
        rate *= wanted / (len(sample) + 1)  # Most rows are copies of a few.
    sample = sample.sort_values(["draw", "count"])
    return Sample(receiver.from_frame(sample), sample["count"].to_numpy(float))


def array_sizes(table: Table, columns: list[Column]) -> list[int]:
    """The length of each array column, and 1 for any other."""
    sizes = []
    for column in columns:
        value = table.read(column)
        first = table.frame.where(value.isNotNull()).select(F.size(value)).first() if column.kind == "array" else [1]
        sizes.append(first[0] if first else 0)
    return sizes


def describe_features(table: Table, columns: list[Column], seed: int) -> Encoder:
    """An encoder for features that only clusters will read, so that no score depends on it."""
    if not columns:
        return Encoder([])
    sample = sample_rows(table, table.frame.count(), columns, sum(array_sizes(table, columns)), seed)
    return learn_encoder(columns, sample.inputs, {column.name for column in columns}, sample.copies)[0]
