"""Exact order statistics of large columns: Spark's sketch brackets each rank, and one count settles it.

The sketch alone errs low, by a different amount for each partitioning, which would void the guarantee. The driver
receives one row for each rank, whatever the table's size.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from cqr_spark.errors import CQRError
from cqr_spark.spark.exchange import collect, distribute, kept

_ERROR = 5e-4
_SKETCH_GROUPS_ABOVE = 20_000
"""A smaller group is cheaper to sort whole."""
_SKETCH_ROWS = 1_000_000
"""A longer column is sketched from a sample, with a bracket wide enough for that."""

DRAW = "cqr_spark_sample"
CHANGING_TABLE = (
    "The table gave different rows on two passes. Is it being written to, or does it use limit() or random numbers "
    "without a seed? Save it first, and use the saved copy."
)


@dataclass(frozen=True)
class Sampled:
    """A frame with a `DRAW` in [0, 1) for each row, and those of its rows whose draw is below `rate`."""

    frame: DataFrame
    sample: DataFrame
    rate: float


@contextmanager
def sampled(frame: DataFrame, rows: int, draw: Expression) -> Iterator[Sampled]:
    """The sample is kept, since reading a very large frame costs more than all that is done with a sample of it."""
    frame, rate = frame.withColumn(DRAW, draw), min(max(_SKETCH_ROWS / rows, 0.01), 1.0)
    with kept(frame.where(F.col(DRAW) < rate)) if rate < 1 else nullcontext(frame) as sample:
        yield Sampled(frame, sample, rate)


def order_statistics(
    rows: DataFrame | Sampled, series: list[Expression], wanted: pd.DataFrame, members: pd.DataFrame | None = None
) -> np.ndarray:
    """For each row of `wanted` (``series, n, k``), the k-th smallest of that series' n values that are not null.

    With `members` (``series, group, cell``), row `cell` of `wanted` is over those groups of the frame's `group` column.
    """
    rows = rows if isinstance(rows, Sampled) else Sampled(rows, rows, 1.0)
    frame = rows.frame
    if members is None:
        members = pd.DataFrame({"series": wanted["series"], "group": 0, "cell": np.arange(len(wanted))})
        frame = frame.withColumn("group", F.lit(0))
        brackets = _column_brackets(rows, series, wanted)
    else:
        brackets = _group_brackets(frame, series, wanted, members)
    found = _pick(frame, series, wanted, members, brackets)
    if np.isinf(found).any():  # The sample misled the sketch, as a row with very many copies can make it.
        brackets[np.isinf(found)] = -np.inf, np.inf
        found = _pick(frame, series, wanted, members, brackets)
    return found


def long_form(frame: DataFrame, series: list[Expression], lookup: pd.DataFrame, *keep: str) -> DataFrame:
    """One row for each `value` that is not null, with the other columns of its ``series, group`` row in `lookup`."""
    stride = int(lookup["series"].max()) + 1
    keyed = lookup.drop(columns=["series", "group"]).assign(key=lookup["group"] * stride + lookup["series"])
    values = frame.select("group", *keep, F.posexplode(F.array(*series[:stride])).alias("series", "value"))
    values = values.select(*keep, "value", (F.col("group").cast("long") * stride + F.col("series")).alias("key"))
    table = distribute(frame.sparkSession, pa.Table.from_pandas(keyed, preserve_index=False))
    return values.where(F.col("value").isNotNull()).join(F.broadcast(table), "key")


def _levels(wanted: pd.DataFrame, rate: float = 1.0) -> np.ndarray:
    """``[cell, (low, high)]`` shares on either side of k/n. Outside [0, 1], that end of the bracket is open."""
    share, n = (wanted["k"] / wanted["n"]).to_numpy(), wanted["n"].to_numpy()
    margin = 2 * _ERROR + 2 / n
    if rate < 1:
        margin = margin + 6 * np.sqrt(share * (1 - share) / (n * rate)) + 20 / (n * rate)
    # Rounded outwards, so that many cells share a few levels.
    return np.column_stack([np.floor((share - margin) / _ERROR), np.ceil((share + margin) / _ERROR)]) * _ERROR


def _bracket(levels: np.ndarray, asked: list[float], answers: list[float]) -> list[float]:
    known = dict(zip(asked, answers))
    return [known.get(levels[0], -math.inf), known.get(levels[1], math.inf)]


def _inside(levels: np.ndarray) -> list[float]:
    return [float(level) for level in np.unique(levels) if 0 < level < 1] or [0.5]


def _column_brackets(rows: Sampled, series: list[Expression], wanted: pd.DataFrame) -> np.ndarray:
    levels, names = _levels(wanted, rows.rate), [f"s{i}" for i in range(len(series))]
    asked = _inside(levels)
    answers = rows.sample.select(*series).toDF(*names).approxQuantile(names, asked, _ERROR)
    return np.array([_bracket(own, asked, answers[i]) for own, i in zip(levels, wanted["series"])])


def _group_brackets(
    frame: DataFrame, series: list[Expression], wanted: pd.DataFrame, members: pd.DataFrame
) -> np.ndarray:
    brackets = np.tile([-np.inf, np.inf], (len(wanted), 1))
    large = np.flatnonzero(wanted["n"] > _SKETCH_GROUPS_ABOVE)
    if len(large):
        levels = _levels(wanted)
        asked = _inside(levels[large])
        values = long_form(frame, series, members[members["cell"].isin(large)])
        sketch = F.percentile_approx("value", asked, round(1 / _ERROR))
        for cell, answers in collect(values.groupBy("cell").agg(sketch)).itertuples(index=False):
            brackets[cell] = _bracket(levels[cell], asked, answers)
    return brackets


def _pick(
    frame: DataFrame, series: list[Expression], wanted: pd.DataFrame, members: pd.DataFrame, brackets: np.ndarray
) -> np.ndarray:
    """Count the values below the bracket as one, those above as one, and each value inside; then walk up to rank k."""
    cell = members["cell"].to_numpy()
    lookup = members.assign(k=wanted["k"].to_numpy()[cell], low=brackets[cell, 0], high=brackets[cell, 1])
    value = F.col("value")
    lumped = F.when(value < F.col("low"), -math.inf).when(value > F.col("high"), math.inf).otherwise(value)
    counts = long_form(frame, series, lookup).groupBy("cell", "k", lumped.alias("value")).count()
    so_far = Window.partitionBy("cell").orderBy("value").rowsBetween(Window.unboundedPreceding, Window.currentRow)
    reached = F.min(F.when(F.col("rank") >= F.col("k"), value)).alias("value")
    ranked = counts.withColumn("rank", F.sum("count").over(so_far))
    picked = collect(ranked.groupBy("cell").agg(reached, F.max("rank").alias("n"))).sort_values("cell")
    if not np.array_equal(picked["n"], wanted["n"]):
        raise CQRError(CHANGING_TABLE)
    return picked["value"].to_numpy(float, copy=True)
