"""Splitting rows between training and calibration. A row's side depends on its content, and on nothing else."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import check_limit
from cqr_spark.engines.protocol import How, Table, Value
from cqr_spark.errors import CQRError
from cqr_spark.fitting.copies import with_origins
from cqr_spark.fitting.labels import Labels
from cqr_spark.schema.columns import Column
from cqr_spark.settings import Settings

log = logging.getLogger("cqr_spark")
_DRAW = "cqr_spark draw"
UNIT = Column("cqr_spark unit", "number")
"""With `cross_folds`, calibration rows have their `Split.unit` in this column."""


@dataclass(frozen=True)
class Survey:
    """What one pass over the table shows."""

    labelled: int
    left_out: dict[str, int]
    """For each target, the rows that lack it."""
    repeats: bool
    """Whether any two rows have the same features."""
    width: int
    row_bytes: float
    distinct: dict[str, int]
    """About how many values some columns have."""


@dataclass(frozen=True)
class Split:
    training: Table
    calibration: Table
    order: Value
    """A random order of the training rows."""
    unit: Value
    """Training rows that share this value belong in one fold, and neighbouring values in the same."""
    origin: Value
    """Training rows that share this value and their labels are copies."""
    latest_from: float | None
    """With `time_col`, the time from which rows calibrate. They are among `training` too."""


def split_rows(
    rows: Table,
    calibration: Table | None,
    features: list[Column],
    shared: list[Column],
    coarse: bool,
    labels: Labels,
    survey: Survey,
    s: Settings,
) -> Split:
    """Choose the labelled rows that train. Unless `calibration` is given, the others calibrate.

    `shared` and `coarse` are as `copies.Likeness` says.
    """
    if s.split_by and s.time_col and calibration is None:
        raise CQRError("split_by and time_col each decide the split. Give one, or split yourself and pass calibration.")
    if s.cross_folds and calibration is not None:
        raise CQRError("cross_folds calibrates on the rows that train. Give one table, or leave cross_folds out.")
    n, latest_from = survey.labelled, None
    rows, origin = with_origins(rows, shared, labels, coarse, n, survey.repeats)
    rows = rows.plus(**{_DRAW: rows.ops.uniform(s.seed, "split", *origin)})

    if s.cross_folds:
        calibration = rows.plus(**{UNIT.name: _fold_unit(rows, s)})

    most = max(int(s.max_training_mb * 1e6 / survey.row_bytes), 1)
    if calibration is None and not s.split_by and not s.time_col:
        # Rows that the cap keeps out of training are as good as any for calibration.
        share = min(1 - s.calibration_fraction, most / n)
        training, calibration = rows.where(rows[_DRAW] < share), rows.where(rows[_DRAW] >= share)
        offered = round(n * (1 - s.calibration_fraction))
    else:
        training, offered = rows, n
        if calibration is None and s.time_col:
            latest_from = latest(rows, n, s)
            calibration = rows.where(time_of(rows, s.time_col) >= latest_from)
        elif calibration is None:
            calibrates = some_units(rows, unit_of(rows, s), s)
            training, calibration = rows.where(~calibrates), rows.where(calibrates)
            offered = training.count() if n > most else 0
        if offered > most:
            training = training.where(training[_DRAW] < most / offered)
    if offered > most:
        log.warning(f"Training on a random {most:,} or so of {offered:,} rows: max_training_mb={s.max_training_mb:g}.")

    unit = _fold_unit(training, s)
    own = [unit] if s.split_by or s.time_col else []
    others = training.content([column for column in features if column not in shared])
    order = training.ops.uniform(s.seed, "order", training[_DRAW], *labels.values(training), *others, *own)
    return Split(training, calibration, order, unit, training[_DRAW], latest_from)


def _fold_unit(table: Table, s: Settings) -> Value:
    if s.split_by:
        return unit_of(table, s)
    return time_of(table, s.time_col) if s.time_col else table.ops.uniform(s.seed, "fold", table[_DRAW])


def unit_of(table: Table, s: Settings) -> Value:
    """Give each combination of the `split_by` columns a random number."""
    keys = (table.ops.filled(table.read(Column(name, "text"), "split_by column"), "\0") for name in s.split_by)
    return table.ops.uniform(s.seed, "unit", *keys)


def time_of(table: Table, name: str) -> Value:
    """Read a column of dates as seconds, and a column of numbers as it is."""
    return table.read(table.header.time_column(name), "time_col")


def latest(table: Table, n: int, s: Settings) -> float:
    """Return the time at which the latest share of `n` rows begins. Rows of one instant stay together."""
    time = time_of(table, str(s.time_col))
    cut = _kth(table, time, n, min(n - math.ceil(n * s.calibration_fraction) + 1, n))
    first, last = table.totals({"first": ("min", time), "last": ("max", time)}).iloc[0]
    if first == last:
        raise CQRError(f"time_col {s.time_col!r} has a single value, so no rows are later than others. Leave it out.")
    return cut if first < cut else math.nextafter(cut, math.inf)


def some_units(table: Table, unit: Value, s: Settings) -> Value:
    """Mark the rows of an exact share of the units. With few donors, a coin for each could put all on one side."""
    units = table.only({"unit": unit}).distinct()
    n = units.count()
    if n < 2:
        raise CQRError(f"split_by {s.split_by} has a single value, and each side needs one. Leave it out.")
    return unit <= _kth(units, units["unit"], n, min(max(round(n * s.calibration_fraction), 1), n - 1))


def survey_rows(
    table: Table, features: list[Column], labels: Labels, time_col: str | None, counted: list[str]
) -> Survey:
    """Check a table in one pass, and count the values of the `counted` columns."""
    ops, values = table.ops, labels.values(table)
    labelled = labels.any(table, values)
    totals: dict[str, tuple[How, Value]] = {"rows": ("rows", None), "labelled": ("true", labelled)}
    # Rounding the digest to a float can only show repeats that are none, and numbering those changes nothing.
    totals["distinct"] = "distinct", ops.when(labelled, ops.digest(*table.content(features)))
    totals |= {
        f"values {i}": ("about distinct", table.read(Column(name, table.header.kinds[name])))
        for i, name in enumerate(counted)
    }
    if time_col:
        totals["undated"] = "true", labelled & ~ops.finite(time_of(table, time_col))
    totals |= {f"label {t}": ("count", value) for t, value in enumerate(values)}
    for i, column in enumerate(column for column in features if column.kind in ("array", "text")):
        totals[f"{column.kind} {i}"] = (
            "max" if column.kind == "array" else "sum",
            ops.length(table.read(column), column.kind),
        )
    found = table.totals(totals).astype(float).fillna(0).astype(np.int64).iloc[0]

    def of(kind: str) -> pd.Series:
        return found[found.index.str.startswith(f"{kind} ")]

    left_out = labels.report(found["rows"], of("label").to_numpy())
    if undated := found.get("undated"):
        raise CQRError(f"time_col is missing in {undated:,} rows, so they have no place in time. Fill or remove them.")
    width = len(features) - len(of("array")) + of("array").sum()
    check_limit("features", width)
    row_bytes = 8 * (width + len(values)) + of("text").sum() / found["rows"]
    distinct = dict(zip(counted, of("values").tolist()))
    return Survey(int(found["labelled"]), left_out, found["distinct"] < found["labelled"], width, row_bytes, distinct)


def _kth(table: Table, value: Value, n: int, k: int) -> float:
    return float(table.order_statistics([value], pd.DataFrame({"of": [0], "n": [n], "k": [k]}))[0])
