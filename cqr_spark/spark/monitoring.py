"""Counting, for each window of time, what the tests for drift need."""

import numpy as np
import pandas as pd
from pyspark.sql import Column as Expression
from pyspark.sql import functions as F

from cqr_spark.drift import WindowCounts
from cqr_spark.errors import CQRError
from cqr_spark.limits import check_limit
from cqr_spark.localise.clusters import Clusters
from cqr_spark.scorer import Scorer
from cqr_spark.settings import DriftSettings
from cqr_spark.spark.evaluation import assessed
from cqr_spark.spark.exchange import collect
from cqr_spark.spark.inputs import Table, finite
from cqr_spark.spark.splits import holds_dates, time_of
from cqr_spark.spark.udf import map_batches
from cqr_spark.tasks import Place

_DAY = 86_400
_SECONDS = {"hour": 3600, "day": _DAY, "week": 7 * _DAY, "month": 30 * _DAY, "quarter": 91 * _DAY, "year": 365 * _DAY}
_USUAL_WINDOWS = 60


def count_windows(table: Table, scorer: Scorer, clusters: list[Clusters], s: DriftSettings) -> WindowCounts:
    """Inputs are counted if there are `clusters` to place them in, and misses for the targets that the table has."""
    window, is_time = _windows(table, s)
    parts = _count_inputs(table, scorer, clusters, window), _count_misses(table, scorer, window)
    starts = np.unique(np.concatenate([part["window"] for part in parts]))
    if not len(starts):
        raise CQRError("The table has no rows. Check its path and any filter on it.")
    names = [_name(start, is_time) if s.time_col else "all" for start in starts]
    return WindowCounts(names, *(part.assign(window=pd.Index(starts).get_indexer(part["window"])) for part in parts))


def _count_inputs(table: Table, scorer: Scorer, clusters: list[Clusters], window: Expression) -> pd.DataFrame:
    if not clusters:
        return pd.DataFrame({"window": 0.0, "target": 0, "cluster": 0, "n": 0, "far": 0, "unseen": 0}, index=[])
    placed = map_batches(table, Place(scorer.quantiles, scorer.groups, clusters), window=window)
    each = [
        F.struct(F.col(f"cluster_{t}").alias("cluster"), F.col(f"far_{t}").alias("far")) for t in range(len(clusters))
    ]
    unseen = (F.col("group") == len(scorer.groups)).alias("unseen")
    long = placed.select("window", unseen, F.posexplode(F.array(*each)).alias("target", "at"))
    totals = [F.count(F.lit(1)).alias("n"), F.count_if("at.far").alias("far"), F.count_if("unseen").alias("unseen")]
    return collect(long.groupBy("window", "target", "at.cluster").agg(*totals))


def _count_misses(table: Table, scorer: Scorer, window: Expression) -> pd.DataFrame:
    absent = [target for target in scorer.quantiles.targets if target not in table.header]
    if absent == scorer.quantiles.targets:
        return pd.DataFrame({"window": 0.0, "series": 0, "group": 0, "n": 0, "missed": 0}, index=[])
    labelled = Table(table.frame.select("*", *(F.lit(None).cast("double").alias(t) for t in absent)), table.time_zone)
    totals = [F.count(F.lit(1)).alias("n"), F.sum(F.abs("cqr_miss")).alias("missed")]
    counted = assessed(labelled, scorer, window=window).groupBy("window", "series", "group").agg(*totals)
    misses = collect(counted.limit(5_000_001))
    check_limit("tests (windows × groups × targets × levels)", len(misses), exact=False)
    return misses


def _windows(table: Table, s: DriftSettings) -> tuple[Expression, bool]:
    """The start of each row's window; null for a row with no time."""
    if s.time_col is None:
        if s.window is not None:
            raise CQRError("window needs time_col. Name the column that holds each row's time.")
        return F.lit(0.0), False
    is_time, time = holds_dates(table, s.time_col), time_of(table, s.time_col)
    if s.window is not None and isinstance(s.window, str) != is_time:
        wanted = "a period, such as 'week'" if is_time else "a number"
        raise CQRError(f"For the time_col {s.time_col!r}, window must be {wanted}, and got {s.window!r}.")
    time = F.when(finite(time), time)
    span = table.frame.agg(F.max(time) - F.min(time)).collect()[0][0] or 0.0
    window: str | float
    if is_time:
        window = s.window or next((name for name, size in _SECONDS.items() if span < size * _USUAL_WINDOWS), "year")
    else:
        window = s.window or 10.0 ** np.ceil(np.log10(span / _USUAL_WINDOWS or 1))
    width = _SECONDS[window] if isinstance(window, str) else float(window)
    check_limit("windows", span / width)
    if isinstance(window, str) and width > _DAY:
        day = F.date_from_unix_date(F.floor(time / _DAY).cast("int"))
        return F.unix_date(F.trunc(day, window)).cast("double") * _DAY, True
    return F.floor(time / width).cast("double") * width, is_time


def _name(start: float, is_time: bool) -> str:
    if np.isnan(start):
        return "(no time)"
    return (
        str(np.datetime64(int(start), "s")).replace("T", " ").removesuffix(" 00:00:00") if is_time else f"{start:.12g}"
    )
