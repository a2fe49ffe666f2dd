"""Exact order statistics of large columns: Spark's sketch brackets each rank, and one count settles it.

The sketch alone errs low, by a different amount for each partitioning, which would void the guarantee. The driver
receives one row for each rank, whatever the table's size.
"""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from cqr_spark.engines.protocol import CHANGING_TABLE
from cqr_spark.engines.spark.exchange import collect, distribute
from cqr_spark.errors import CQRError

COPIES = "cqr_spark copies"
"""The column that says how many rows each counts as."""
_ERROR = 5e-4
_SKETCH_GROUPS_ABOVE, _FEWEST_SAMPLED = 20_000, 500
"""A smaller group is cheaper to sort whole."""


def order_statistics(
    frame: DataFrame,
    measures: list[SparkColumn],
    wanted: pd.DataFrame,
    members: pd.DataFrame | None,
    sample: DataFrame,
    rate: float,
) -> np.ndarray:
    """See `engines.protocol.Table`. The sketch is of `sample`, which has a share `rate` of the rows."""
    if members is None:
        members = pd.DataFrame({"of": wanted["of"], "group": 0, "cell": np.arange(len(wanted))})
        names = [f"s{i}" for i in range(len(measures))]
        brackets = _column_brackets(sample.select(*measures).toDF(*names), rate, wanted)
        frame, measures = frame.select(F.lit(0), COPIES, *measures).toDF("group", COPIES, *names), [*map(F.col, names)]
    else:
        brackets = _group_brackets(sample.withColumn(COPIES, F.lit(1)), rate, measures, wanted, members)
    found = _pick(frame, measures, wanted, members, brackets)
    if np.isinf(found).any():  # The sample misled the sketch, as a row with very many copies can make it.
        brackets[np.isinf(found)] = -np.inf, np.inf
        found = _pick(frame, measures, wanted, members, brackets)
    return found


def _long_form(frame: DataFrame, measures: list[SparkColumn], lookup: pd.DataFrame) -> DataFrame:
    """One row for each `value` that is not null, with the other columns of its ``of, group`` row in `lookup`."""
    stride = int(lookup["of"].max()) + 1
    keyed = lookup.drop(columns=["of", "group"]).assign(key=lookup["group"] * stride + lookup["of"])
    values = frame.select("group", COPIES, F.posexplode(F.array(*measures[:stride])).alias("of", "value"))
    values = values.select("value", COPIES, (F.col("group").cast("long") * stride + F.col("of")).alias("key"))
    table = distribute(frame.sparkSession, pa.Table.from_pandas(keyed, preserve_index=False))
    return values.where(F.col("value").isNotNull()).join(F.broadcast(table), "key")


def _levels(wanted: pd.DataFrame, rate: float) -> np.ndarray:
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


def _column_brackets(sample: DataFrame, rate: float, wanted: pd.DataFrame) -> np.ndarray:
    asked = _inside(levels := _levels(wanted, rate))
    answers = sample.approxQuantile(sample.columns, asked, _ERROR)
    return np.array([_bracket(own, asked, answers[i]) for own, i in zip(levels, wanted["of"])])


def _group_brackets(
    sample: DataFrame, rate: float, measures: list[SparkColumn], wanted: pd.DataFrame, members: pd.DataFrame
) -> np.ndarray:
    brackets = np.tile([-np.inf, np.inf], (len(wanted), 1))
    large = np.flatnonzero((wanted["n"] > _SKETCH_GROUPS_ABOVE) & (wanted["n"] * rate > _FEWEST_SAMPLED))
    if len(large):
        levels = _levels(wanted, rate)
        asked = _inside(levels[large])
        values = _long_form(sample, measures, members[members["cell"].isin(large)])
        sketch = F.percentile_approx("value", asked, round(1 / _ERROR))
        for cell, answers in collect(values.groupBy("cell").agg(sketch)).itertuples(index=False):
            brackets[cell] = _bracket(levels[cell], asked, answers)
    return brackets


def _pick(
    frame: DataFrame, measures: list[SparkColumn], wanted: pd.DataFrame, members: pd.DataFrame, brackets: np.ndarray
) -> np.ndarray:
    """Count the values below the bracket as one, those above as one, and each value inside; then walk up to rank k."""
    cell = members["cell"].to_numpy()
    lookup = members.assign(k=wanted["k"].to_numpy()[cell], low=brackets[cell, 0], high=brackets[cell, 1])
    value = F.col("value")
    lumped = F.when(value < F.col("low"), -math.inf).when(value > F.col("high"), math.inf).otherwise(value)
    values = _long_form(frame, measures, lookup).groupBy("cell", "k", lumped.alias("value"))
    counts = values.agg(F.sum(COPIES).alias("count"))
    so_far = Window.partitionBy("cell").orderBy("value").rowsBetween(Window.unboundedPreceding, Window.currentRow)
    reached = F.min(F.when(F.col("rank") >= F.col("k"), value)).alias("value")
    ranked = counts.withColumn("rank", F.sum("count").over(so_far))
    picked = collect(ranked.groupBy("cell").agg(reached, F.max("rank").alias("n"))).sort_values("cell")
    if not np.array_equal(picked["n"], wanted["n"]):
        raise CQRError(CHANGING_TABLE)
    return picked["value"].to_numpy(float, copy=True)
