"""Which rows of a table can be learnt from, and how many of them each group has."""

import logging
from dataclasses import dataclass
from functools import reduce
from operator import and_

import numpy as np

from cqr_spark.checks.limits import LIMITS, check_limit
from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.thresholds import require_rows
from cqr_spark.engines.protocol import How, Table, Value
from cqr_spark.errors import CQRError
from cqr_spark.schema.categories import Groups
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.scorer import Quantiles

log = logging.getLogger("cqr_spark")


@dataclass(frozen=True)
class Labels:
    """A model's targets, as a table holds them."""

    targets: list[str]
    given: list[list[Column]]
    """For each target, the columns that its band is read from, if any."""

    @classmethod
    def of(cls, quantiles: Quantiles) -> "Labels":
        return cls(quantiles.targets, [band.columns for band in quantiles.bands] or [[] for _ in quantiles.targets])

    def values(self, table: Table) -> list[Value]:
        """Return each target. It is missing where it, or its band, is null, NaN or infinite."""
        values = []
        for target, given in zip(self.targets, self.given):
            needed = [table.read(Column(target, "number"), "target"), *(table.read(column) for column in given)]
            values.append(table.ops.when(reduce(and_, map(table.ops.finite, needed)), needed[0]))
        return values

    def any(self, table: Table, values: list[Value] | None = None) -> Value:
        """Return whether each row has a label for some target. `values` spares reading them again."""
        return table.ops.first(self.values(table) if values is None else values) > -np.inf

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
    """The counts of a calibration table."""

    rows: int
    labelled: int
    """Rows with at least one label."""
    groups: Groups
    counts: np.ndarray
    """[group, target], with a last row for the common pool."""

    def report(self, labels: Labels, rule: Rule, table: str) -> dict[str, int]:
        """Do as `Labels.report`, and also refuse too few rows for the levels."""
        left_out = labels.report(self.rows, self.counts.sum(axis=0), table)
        require_rows(rule, labels.targets, self.counts.sum(axis=0))
        return left_out


def take_census(table: Table, labels: Labels, calibrate_by: list[str], rule: Rule) -> Census:
    """Count the calibration rows, in one pass."""
    by, values = [Column(name, "text") for name in calibrate_by], labels.values(table)
    keys = {f"g{i}": table.read(column, "calibrate_by column") for i, column in enumerate(by)}
    totals: dict[str, tuple[How, Value]] = {"rows": ("rows", None), "labelled": ("true", labels.any(table, values))}
    hows: list[How] = ["count", "min", "max"]
    totals |= {f"{how}_{t}": (how, value) for t, value in enumerate(values) for how in hows}
    most = min(LIMITS["groups"][0], LIMITS["thresholds (groups × targets × levels)"][0] // len(values))
    found = table.totals(totals, keys, most=most + 1)
    check_limit("groups", len(found), exact=False)
    check_limit("thresholds (groups × targets × levels)", len(found) * len(values) * len(rule.alphas), exact=False)

    for t, (target, floor, ceiling) in enumerate(zip(labels.targets, rule.floor, rule.ceiling)):
        least, greatest = found[f"min_{t}"].astype(float).min(), found[f"max_{t}"].astype(float).max()
        if least < floor or greatest > ceiling:
            fault = f"{least:g}, below floor={floor:g}" if least < floor else f"{greatest:g}, above ceiling={ceiling:g}"
            raise CQRError(f"A calibration row has {target!r} = {fault}. Mend the row, or change that limit.")

    rows = int(found["rows"].sum())
    if by:
        found = found[found["labelled"] > 0].sort_values(list(keys))
    counts = found[[f"count_{t}" for t in range(len(values))]].to_numpy(np.int64)
    return Census(
        rows=rows,
        labelled=int(found["labelled"].sum()),
        groups=Groups.of(by, found.iloc[: len(found) if by else 0], [table.header.is_typed(column) for column in by]),
        counts=np.vstack([counts, np.zeros((1, len(values)), np.int64)]) if by else counts,
    )
