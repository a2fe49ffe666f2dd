"""From the model's scaled changes back to each series' own units, with a word on what kind of series it was."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as F

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import conformal_rank, tail_share
from cqr_spark.engines.spark.columns import col
from cqr_spark.forecasting.history import History
from cqr_spark.model import CQRModel


@dataclass(frozen=True)
class Limits:
    floor: float
    ceiling: float
    integer: bool

    @classmethod
    def of(cls, history: History) -> "Limits":
        """Those that were set, and otherwise those that the history keeps to."""
        s, summary = history.s, history.summary
        floor = (0.0 if (summary["least"] or 0) >= 0 else -math.inf) if s.floor is None else s.floor
        integer = not summary["fractions"] if s.integer is None else s.integer
        return cls(floor, math.inf if s.ceiling is None else s.ceiling, integer)

    def given(self, history: History) -> "Limits":
        """An inferred limit lapses once a newer history breaks it."""
        now = Limits.of(history)
        return replace(self, floor=min(self.floor, now.floor), integer=self.integer and now.integer)

    def clip(self, values: SparkColumn) -> SparkColumn:
        return F.least(F.greatest(values, F.lit(self.floor)), F.lit(self.ceiling))


def pooled_quantiles(history: History, rule: Rule) -> np.ndarray:
    n = history.summary["observed"]
    tails = [tail_share(alpha, rule.tails) for alpha in rule.alphas]
    ranks = [k for tail in tails for top in [min(conformal_rank(n, tail), n)] for k in (n + 1 - top, (n + 1) // 2, top)]
    wanted = pd.DataFrame({"of": range(len(ranks)), "n": n, "k": ranks})
    found = history.table.over(history.rows).order_statistics([F.col("y")] * len(ranks), wanted).reshape(-1, 3)
    found[:, [0, 2]] = np.where(np.isinf(rule.open_thresholds((), 0.0)), [-np.inf, np.inf], found[:, [0, 2]])
    return found


def in_own_units(fields: dict[str, str], model: CQRModel, limits: Limits, pooled: np.ndarray) -> dict[str, SparkColumn]:
    """Expressions for a task's `fields`. A series with no value gets the pooled quantiles, and no explanation."""
    scale, new = F.col("scale"), F.col("scale").isNull()

    def restored(name: str, otherwise: float | None) -> SparkColumn:
        return F.when(new, otherwise).otherwise(limits.clip(F.col("anchor") + scale * col(name)))

    out = {name: F.when(~new, col(name)) for name in fields}
    bounds = []
    for level in np.argsort(model.alphas)[::-1]:
        names = {field: model.state.scorer.name(field, 0, level) for field in _FIELDS}
        own = {name: col(name) * scale for field, name in names.items() if field in _WIDTHS}
        own |= {names[field]: F.transform(col(names[field]), lambda width: width * scale) for field in _PATHS}
        for field, otherwise in zip(
            _BOUNDS, [*np.clip(pooled[level, [0, 2]], limits.floor, limits.ceiling), None, None]
        ):
            bound = restored(names[field], None if otherwise is None else float(otherwise))
            own[names[field]] = limits.clip(F.rint(bound) + 0.0) if limits.integer else bound
        own |= {names[field]: F.when(~new, own[names[field]]) for field in _BOUNDS[2:]}
        out |= {name: values for name, values in own.items() if name in fields}
        out.pop(names["calibrated_on"], None)
        bounds += [out[names[field]] for field in _BOUNDS[:2] if names[field] in fields]
    out["prediction"], rule = restored("prediction", float(pooled[0, 1])), model.state.scorer.quantiles.rule
    if rule.centre == "format 1" or len(rule.centred_levels) == len(rule.alphas):  # Rounding may have left it outside.
        out["prediction"] = F.least(F.greatest(out["prediction"], bounds[0]), bounds[1])
    return out


_BOUNDS = ["lower", "upper", "local_lower", "local_upper"]
_WIDTHS = ["reducible", "irreducible", "understated"]
_PATHS = ["width_path", "cluster_contributions"]
_FIELDS = [*_BOUNDS, *_WIDTHS, *_PATHS, "calibrated_on"]


def status(history: History, season: int) -> SparkColumn:
    """Label each forecast with the first condition that its series meets."""
    known = [col(f"{name} (known)").isNull() for name in history.s.known]
    return (
        F.when(F.col("values") == 0, "new")
        .when(F.col("origin") <= (history.summary["end"] or 0) - history.frequency.every, "ended")
        .when(F.col("values") < max(2 * season, 8), "short")
        .when(F.col("least") == F.col("greatest"), "constant")
        .when(F.array_contains(F.array(F.lit(False), *known), True), "missing_covariate")
        .otherwise("ok")
    )
