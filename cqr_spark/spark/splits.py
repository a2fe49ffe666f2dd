"""Splitting rows between training and calibration, the same way for any partitioning and on every pass."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from cqr_spark.errors import CQRError
from cqr_spark.limits import check_limit
from cqr_spark.quantile_models.columns import Column
from cqr_spark.settings import Settings
from cqr_spark.spark.inputs import Table, finite
from cqr_spark.spark.labels import Labels
from cqr_spark.spark.order_statistics import order_statistics

log = logging.getLogger("cqr_spark")
_DRAW = "cqr_spark draw"


def uniform(seed: int, purpose: str, *content: Expression) -> Expression:
    """A number in [0, 1) that depends on nothing but its arguments."""
    return F.shiftrightunsigned(F.xxhash64(F.lit(f"{purpose} {seed}"), *content), 11) / 2.0**53


@dataclass(frozen=True)
class Survey:
    """What one pass over the table shows."""

    rows: int
    labelled: int
    left_out: dict[str, int]
    repeats: bool
    row_bytes: float


@dataclass(frozen=True)
class Split:
    training: Table
    calibration: Table
    order: Expression
    """A random order of the training rows."""
    unit: Expression
    """Training rows that share this value belong in one fold, and neighbouring values in the same."""
    survey: Survey


def split_rows(table: Table, calibration: Table | None, features: list[Column], labels: Labels, s: Settings) -> Split:
    by = [Column(name, "text") for name in s.split_by]
    time = time_of(table, s.time_col) if s.time_col else None
    if by and time is not None and calibration is None:
        raise CQRError("split_by and time_col each decide the split. Give one, or split yourself and pass calibration.")
    groups = [Column(name, "text") for name in s.calibrate_by if calibration is None]
    content = [*table.send(features + groups + by)[0], *labels.values(table), *([] if time is None else [time])]
    survey = _survey(table, features, labels, content, time)

    rows = _with_draws(table.where(labels.any(table)), content, survey.repeats, s.seed)
    draw, order = F.col(_DRAW), uniform(s.seed, "order", F.col(_DRAW))
    unit = unit_of(rows, s.split_by, s.seed)
    most = max(int(s.max_training_mb * 1e6 / survey.row_bytes), 1)
    if calibration is None and not by and time is None:
        # Rows that the cap keeps out of training are as good as any for calibration.
        share = min(1 - s.calibration_fraction, most / survey.labelled)
        training, calibration = rows.where(draw < share), rows.where(draw >= share)
        offered = round(survey.labelled * (1 - s.calibration_fraction))
    else:
        training, offered = rows, survey.labelled
        if calibration is None:
            calibrates = some_units(rows, unit, s) if time is None else latest(rows, time, survey.labelled, s)
            training, calibration = rows.where(~calibrates), rows.where(calibrates)
            offered = training.frame.count() if survey.labelled > most else 0
        if offered > most:
            training = training.where(draw < most / offered)
    if offered > most:
        log.warning(f"Training on a random {most:,} or so of {offered:,} rows: max_training_mb={s.max_training_mb:g}.")
    return Split(training, calibration, order, unit if by else order if time is None else time, survey)


def unit_of(table: Table, names: list[str], seed: int) -> Expression:
    """A random number for each combination of these columns' values."""
    keys = (F.coalesce(table.read(Column(name, "text"), "split_by column"), F.lit("\0")) for name in names)
    return uniform(seed, "unit", *keys)


def holds_dates(table: Table, time_col: str) -> bool:
    """Anything but numbers is read as dates, or refused then."""
    return table.header.kinds[table.header.find(time_col, "time_col")] != "number"


def time_of(table: Table, name: str) -> Expression:
    """A column of dates as seconds, or a column of numbers as it is."""
    return table.read(Column(name, "time" if holds_dates(table, name) else "number"), "time_col")


def _survey(
    table: Table, features: list[Column], labels: Labels, content: list[Expression], time: Expression | None
) -> Survey:
    labelled = labels.any(table)
    arrays = [table.read(column) for column in features if column.kind == "array"]
    texts = [table.read(column) for column in features if column.kind == "text"]
    totals = [
        [F.count(F.lit(1)), F.count_if(labelled), F.count_distinct(F.when(labelled, F.xxhash64(*content)))],
        [F.count_if(labelled & ~finite(F.lit(0.0) if time is None else time))],
        [F.count(value) for value in labels.values(table)],
        [F.max(F.size(value)) for value in arrays],
        [F.sum(F.length(value)) for value in texts],
    ]
    found = iter(table.frame.agg(*(total for part in totals for total in part)).collect()[0])
    (rows, usable, distinct), (undated,), counts, sizes, letters = ([next(found) or 0 for _ in part] for part in totals)
    left_out = labels.report(rows, np.array(counts))
    if undated:
        raise CQRError(f"time_col is missing in {undated:,} rows, so they have no place in time. Fill or remove them.")
    width = len(features) - len(arrays) + sum(sizes)
    check_limit("features", width)
    return Survey(rows, usable, left_out, distinct < usable, 8 * (width + len(counts)) + sum(letters) / rows)


def _with_draws(table: Table, content: list[Expression], repeats: bool, seed: int) -> Table:
    """Copies of a row are numbered, or they would all fall on one side. Only tables with repeats pay that shuffle."""
    digest = F.xxhash64(*content)
    # Rows with equal digests may still differ, in where their nulls are.
    copy = F.row_number().over(Window.partitionBy(digest).orderBy(*content)) if repeats else F.lit(1)
    return table.over(table.frame.select("*", uniform(seed, "split", digest, copy).alias(_DRAW)))


def _kth(frame: DataFrame, value: Expression, n: int, k: int) -> float:
    wanted = pd.DataFrame({"series": [0], "n": [n], "k": [k]})
    return float(order_statistics(frame.select(value.alias("v")), [F.col("v")], wanted)[0])


def latest(table: Table, time: Expression, n: int, s: Settings) -> Expression:
    """Rows of one instant stay together."""
    cut = _kth(table.frame, time, n, min(n - math.ceil(n * s.calibration_fraction) + 1, n))
    if not table.frame.where(time < cut).isEmpty():
        return time >= cut
    if table.frame.where(time > cut).isEmpty():
        raise CQRError(f"time_col {s.time_col!r} has a single value, so no rows are later than others. Leave it out.")
    return time > cut


def some_units(table: Table, unit: Expression, s: Settings) -> Expression:
    """An exact share of the units: with few donors, a coin for each could put them all on one side."""
    units = table.frame.select(unit.alias("unit")).distinct()
    n = units.count()
    if n < 2:
        raise CQRError(f"split_by {s.split_by} has a single value, and each side needs one. Leave it out.")
    return unit <= _kth(units, F.col("unit"), n, min(max(round(n * s.calibration_fraction), 1), n - 1))
