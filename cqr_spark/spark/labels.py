"""Which rows of a table can be learnt from, and what a calibration table holds."""

import logging
from dataclasses import dataclass
from functools import reduce
from operator import and_

import numpy as np
from pyspark.sql import Column as Expression
from pyspark.sql import functions as F

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.thresholds import require_rows
from cqr_spark.errors import CQRError
from cqr_spark.limits import LIMITS, check_limit
from cqr_spark.quantile_models.categories import Groups
from cqr_spark.quantile_models.columns import Column
from cqr_spark.spark.exchange import collect
from cqr_spark.spark.inputs import Table, finite

log = logging.getLogger("cqr_spark")


@dataclass(frozen=True)
class Labels:
    targets: list[str]
    given: list[list[Column]]
    """For each target, the columns of its precomputed band, if it has one."""

    def values(self, table: Table) -> list[Expression]:
        """Each target, or null where it or its precomputed band is null, NaN or infinite."""
        values = []
        for target, given in zip(self.targets, self.given):
            needed = [table.read(Column(target, "number"), "target"), *(table.read(column) for column in given)]
            values.append(F.when(reduce(and_, map(finite, needed)), needed[0]))
        return values

    def any(self, table: Table) -> Expression:
        return F.coalesce(*self.values(table)).isNotNull()

    def report(self, rows: int, usable: np.ndarray, table: str = "table") -> dict[str, int]:
        """Say how many rows each target loses, and refuse a table with none."""
        if not rows:
            raise CQRError(f"The {table} has no rows. Check its path and any filter on it.")
        left_out = {target: int(rows - count) for target, count in zip(self.targets, usable) if count < rows}
        for target, count in left_out.items():
            what = f"{target!r} or its precomputed band" if any(self.given) else repr(target)
            if count == rows:
                raise CQRError(f"In every row of the {table}, {what} is null, NaN or infinite. Give labelled rows.")
            log.warning(f"Left out {count:,} of {rows:,} rows of the {table}, where {what} is null, NaN or infinite.")
        return left_out


@dataclass(frozen=True)
class Census:
    rows: int
    labelled: int
    """Rows with at least one label."""
    groups: Groups
    counts: np.ndarray
    """[group, target], with a last row for the common pool."""

    def report(self, labels: Labels, rule: Rule, table: str) -> dict[str, int]:
        """`Labels.report`, which also refuses too few rows."""
        left_out = labels.report(self.rows, self.counts.sum(axis=0), table)
        require_rows(rule, labels.targets, self.counts.sum(axis=0))
        return left_out


def take_census(table: Table, labels: Labels, by: list[Column], rule: Rule) -> Census:
    """One pass over the calibration rows, made before any training so that a table that will not do fails early."""
    values = labels.values(table)
    keys = [table.read(column, "calibrate_by column").alias(f"g{i}") for i, column in enumerate(by)]
    names = [f"y{i}" for i in range(len(values))]
    narrow = table.frame.select(
        *keys,
        *(value.alias(name) for value, name in zip(values, names)),
    )
    totals = ["count(1) AS rows", f"count(coalesce({', '.join(names)})) AS labelled"]
    totals += [f"{how}({name}) AS {how}_{name}" for name in names for how in ("count", "min", "max")]
    most = min(LIMITS["groups"][0], LIMITS["thresholds (groups × targets × levels)"][0] // len(names))
    grouped = narrow.groupBy(*narrow.columns[: len(by)]).agg(*map(F.expr, totals))
    found = collect(grouped.limit(most + 1) if by else grouped)
    check_limit("groups", len(found), exact=False)
    check_limit("thresholds (groups × targets × levels)", len(found) * len(names) * len(rule.alphas), exact=False)

    for target, name, floor, ceiling in zip(labels.targets, names, rule.floor, rule.ceiling):
        least, greatest = found[f"min_{name}"].astype(float).min(), found[f"max_{name}"].astype(float).max()
        if least < floor or greatest > ceiling:
            fault = f"{least:g}, below floor={floor:g}" if least < floor else f"{greatest:g}, above ceiling={ceiling:g}"
            raise CQRError(f"A calibration row has {target!r} = {fault}. Mend the row, or change that limit.")

    rows = int(found["rows"].sum())
    if by:
        found = found[found["labelled"] > 0].sort_values(narrow.columns[: len(by)])
    counts = found[[f"count_{name}" for name in names]].to_numpy(np.int64)
    return Census(
        rows=rows,
        labelled=int(found["labelled"].sum()),
        groups=Groups.of(by, found.iloc[: len(found) if by else 0], [table.is_typed(column) for column in by]),
        counts=np.vstack([counts, np.zeros((1, len(names)), np.int64)]) if by else counts,
    )
