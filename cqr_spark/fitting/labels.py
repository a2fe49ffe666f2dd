"""Which rows of a table can be learnt from, and how many of them each group has."""

import logging
from dataclasses import dataclass, replace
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
    weight: Column | None = None

    @classmethod
    def of(cls, quantiles: Quantiles) -> "Labels":
        return cls(quantiles.targets, [band.columns for band in quantiles.bands], quantiles.weight)

    def values(self, table: Table) -> list[Value]:
        """Return each target. It is missing where it, or its band, is null, NaN or infinite, or the weight is 0."""
        values, counts = [], [weight > 0 for weight in self.weights(table)]
        for target, given in zip(self.targets, self.given):
            needed = [table.read(Column(target, "number"), "target"), *(table.read(column) for column in given)]
            values.append(table.ops.when(reduce(and_, [*map(table.ops.finite, needed), *counts]), needed[0]))
        return values

    def weights(self, table: Table) -> list[Value]:
        """Return the column of weights, if there is one."""
        return [table.read(self.weight, "weight_col")] if self.weight else []

    def check_weights(self, table: Table) -> None:
        """Refuse a labelled row whose weight is missing, infinite or negative."""
        for weight in self.weights(table):
            labelled, known = replace(self, weight=None).any(table), table.ops.finite(weight)
            faults = {"missing or infinite": labelled & ~known, "negative": labelled & known & (weight < 0)}
            faults["not between 1e-100 and 1e100"] = (
                labelled & known & (weight > 0) & ((weight < 1e-100) | (weight > 1e100))
            )
            for fault, rows in table.totals({name: ("true", own) for name, own in faults.items()}).iloc[0].items():
                if rows and self.weight:
                    raise CQRError(
                        f"The weight_col {self.weight.name!r} is {fault} in {rows:,} labelled rows. Give each a "
                        "weight of 0 or more; a row of weight 0 is left out."
                    )

    def any(self, table: Table, values: list[Value] | None = None) -> Value:
        """Return whether each row has a label for some target. `values` spares reading them again."""
        return table.ops.first(self.values(table) if values is None else values) > -np.inf

    def report(self, rows: int, usable: np.ndarray, table: str = "table") -> dict[str, int]:
        """Say how many rows each target loses, and refuse a table with none."""
        if not rows:
            raise CQRError(f"The {table} has no rows. Check its path and any filter on it.")
        left_out = {target: int(rows - count) for target, count in zip(self.targets, usable) if count < rows}
        for target, count in left_out.items():
            what = f"{target!r} or what its band is read from" if any(self.given) else repr(target)
            what += " is null, NaN or infinite" + (", or the weight is 0" if self.weight else "")
            if count == rows:
                raise CQRError(f"In every row of the {table}, {what}. Give labelled rows.")
            log.warning(f"Left out {count:,} of {rows:,} rows of the {table}, where {what}.")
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
    weights: np.ndarray | None
    """As `Thresholds.weights`."""

    def report(self, labels: Labels, rule: Rule, table: str) -> dict[str, int]:
        """Do as `Labels.report`, and also refuse too few rows for the levels."""
        left_out = labels.report(self.rows, self.counts.sum(axis=0), table)
        require_rows(rule, labels.targets, self.counts.sum(axis=0))
        return left_out


def take_census(table: Table, labels: Labels, calibrate_by: list[str], rule: Rule, weight: Value = None) -> Census:
    """Count the calibration rows, in one pass. `weight` holds whole numbers."""
    by, values = [Column(name, "text") for name in calibrate_by], labels.values(table)
    keys = {f"g{i}": table.read(column, "calibrate_by column") for i, column in enumerate(by)}
    totals: dict[str, tuple[How, Value]] = {"rows": ("rows", None), "labelled": ("true", labels.any(table, values))}
    hows: list[How] = ["count", "min", "max"]
    totals |= {f"{how}_{t}": (how, value) for t, value in enumerate(values) for how in hows}
    for t, value in enumerate(values if weight is not None else []):
        own = table.ops.when(table.ops.present(value), weight)
        totals |= {f"weight_{t}": ("sum", own), f"squares_{t}": ("sum", own * own)}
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

    def by_group(name: str) -> np.ndarray:
        own = np.nan_to_num(found[[f"{name}_{t}" for t in range(len(values))]].to_numpy(float))
        return np.vstack([own, np.zeros((1, len(values)))]) if by else own

    weights = None
    if weight is not None:  # Rounded, since the order in which squares are added changes their last digits.
        effective = by_group("weight") ** 2 / np.maximum(by_group("squares"), 1)
        weights = np.stack([by_group("weight"), effective.round(4)], axis=-1)
    return Census(
        rows=rows,
        labelled=int(found["labelled"].sum()),
        groups=Groups.of(by, found.iloc[: len(found) if by else 0], [table.header.is_typed(column) for column in by]),
        counts=by_group("count").astype(np.int64),
        weights=weights,
    )
