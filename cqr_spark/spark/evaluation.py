"""Coverage and sharpness, aggregated in Spark. No row reaches the driver, but for the report's bounded sample."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.conformal.metrics import wilson_interval
from cqr_spark.limits import check_limit
from cqr_spark.quantile_models.columns import Column
from cqr_spark.scorer import Scorer
from cqr_spark.spark.calibration import labels_of
from cqr_spark.spark.exchange import collect, distribute, kept
from cqr_spark.spark.inputs import Table, col
from cqr_spark.spark.splits import uniform
from cqr_spark.spark.udf import map_batches
from cqr_spark.tasks import METHODS, Assess

_DECILES = [i / 10 for i in range(1, 10)]
_MOST_VALUES = 50
"""A column of numbers or dates with more values than this is cut into deciles."""
_SAMPLE_ROWS, _SAMPLE_VALUES = 3_000, 3_000_000


def assessed(table: Table, scorer: Scorer, **keep: Expression) -> DataFrame:
    for column in scorer.quantiles.required:
        table.header.bind(column)
    for label in scorer.quantiles.labels:
        table.header.bind(label, "target")
    return map_batches(table, Assess(scorer), **keep)


def miss_rates(table: Table, scorer: Scorer) -> np.ndarray:
    """``[target, level]``, with NaN for a target that has no label."""
    found = collect(assessed(table, scorer).groupBy("series").agg(F.avg(F.abs("cqr_miss")).alias("rate")))
    shape = scorer.thresholds.alphas.shape
    return found.set_index("series")["rate"].reindex(range(np.prod(shape))).to_numpy(float).reshape(shape)


def evaluate(table: Table, scorer: Scorer, by: list[str]) -> tuple[pd.DataFrame, dict[str, int]]:
    """A row of metrics for each target, level, slice and method; and the rows that each target lacks a label in."""
    labels, asked = labels_of(scorer.quantiles), [table.read(Column(name, "text"), "column to slice by") for name in by]
    totals = [
        F.count(F.lit(1)),
        *map(F.count, labels.values(table)),
        *(F.approx_count_distinct(v, 0.01) for v in asked),
    ]
    rows, *counts = table.frame.agg(*totals).collect()[0]
    left_out = labels.report(rows, np.array(counts[: len(labels.targets)]))

    keep, names = {}, {"overall": "overall", "group": "group", "zero": "target"}
    cut = {"cqr_width": "number", "prediction": "number"}
    names |= {"cqr_width": "width decile", "prediction": "prediction decile"}
    for i, (name, text, distinct) in enumerate(zip(by, asked, counts[len(labels.targets) :])):
        kind = table.header.kinds[table.header.find(name)]
        if kind != "text" and distinct > _MOST_VALUES:
            cut[f"by{i}"], keep[f"by{i}"] = kind, table.read(Column(name, kind))
        else:
            check_limit("groups", distinct * 0.97, exact=False)  # The count is an estimate.
            keep[f"by{i}"] = text
        names[f"by{i}"] = f"{name} (column)" if name in names.values() else name

    with kept(assessed(table, scorer, **keep)) as scored:
        edges = collect(scored.groupBy("series").agg(*(_deciles(name) for name in cut)))
        slices = {"overall": F.lit("all"), "zero": F.when(F.col("y") == 0, "zero").otherwise("non-zero")}
        slices |= {"group": F.col("group")} if len(scorer.groups) else {}
        slices |= {name: F.col(name) for name in keep} | {name: _decile(name) for name in cut}
        lookup = pa.table({"series": edges["series"]} | {f"{name}_edges": edges[name].map(_listed) for name in cut})
        found = _aggregate(scored.join(F.broadcast(distribute(table.spark, lookup)), "series"), list(slices.values()))

    found["by"] = np.array(list(slices), dtype=object)[found["slice"]]
    found["place"] = pd.to_numeric(found["value"], errors="coerce")
    found = found.sort_values(["series", "slice", "place", "value"], ignore_index=True)
    in_groups = found["by"] == "group"
    group_names = np.array([*scorer.groups.names, "(unseen)"], dtype=object)
    found.loc[in_groups, "value"] = group_names[found.loc[in_groups, "place"].astype(int)]
    for name in set(cut) & set(keep):
        own, limits = (found["by"] == name) & found["place"].notna(), edges.set_index("series")[name]
        pairs = zip(found.loc[own, "series"], found.loc[own, "place"])
        found.loc[own, "value"] = [_range(limits[series], int(decile), cut[name]) for series, decile in pairs]
    return _tidy(found.assign(by=found["by"].map(names), value=found["value"].fillna("(null)")), scorer), left_out


def _deciles(name: str) -> Expression:
    return F.percentile_approx(F.when(~F.isnan(name), F.col(name)), _DECILES).alias(name)


def _listed(edges: np.ndarray | None) -> list[float]:
    return [np.nan] * len(_DECILES) if edges is None else list(edges)


def _decile(name: str) -> Expression:
    """From 1 to 10. Tied values share one."""
    above = [(F.col(name) > F.col(f"{name}_edges")[i]).cast("int") for i in range(len(_DECILES))]
    return F.when(~F.isnan(name), sum(above, F.lit(1)))


def _range(edges: np.ndarray, decile: int, kind: str) -> str:
    shown = [str(np.datetime64(int(edge), "s")) if kind == "time" else f"{edge:.6g}" for edge in edges]
    return f"up to {shown[decile - 1]}" if decile <= len(shown) else f"above {shown[-1]}"


def _aggregate(scored: DataFrame, slices: list[Expression]) -> pd.DataFrame:
    measures = [f"{method}_{name}" for method in METHODS for name in ("miss", "width", "score")]
    labels = F.posexplode(F.array(*(label.cast("string") for label in slices))).alias("slice", "value")
    totals = ["count(1) AS n", "count_if(crossed) AS crossed", "count_if(collapsed) AS collapsed"]
    for method in METHODS:
        totals += [f"count_if({method}_miss < 0) AS {method}_below", f"count_if({method}_miss > 0) AS {method}_above"]
        totals += [f"avg({method}_width) AS {method}_width", f"avg({method}_score) AS {method}_score"]
        totals += [f"percentile_approx({method}_width, 0.5) AS {method}_median"]
    long = scored.select("series", "crossed", "collapsed", *measures, labels)
    return collect(long.groupBy("series", "slice", "value").agg(*map(F.expr, totals)))


def _tidy(found: pd.DataFrame, scorer: Scorer) -> pd.DataFrame:
    alphas, n = np.array(scorer.quantiles.rule.alphas), found["n"]
    target, level = np.divmod(found["series"], len(alphas))
    shared = {"target": np.array(scorer.quantiles.targets, dtype=object)[target], "alpha": alphas[level]}
    parts = []
    for method in METHODS:
        below, above = found[f"{method}_below"], found[f"{method}_above"]
        low, high = wilson_interval(n - below - above, n.astype(float))
        own = {"method": method, "by": found["by"], "value": found["value"], "n": n}
        own |= {"coverage": (n - below - above) / n, "coverage_low": low, "coverage_high": high}
        own |= {"miss_below": below / n, "miss_above": above / n, "mean_width": found[f"{method}_width"]}
        own |= {"median_width": found[f"{method}_median"], "interval_score": found[f"{method}_score"]}
        own |= {
            "crossed": found["crossed"] * (method != "fixed_width"),
            "collapsed": found["collapsed"] * (method == "cqr"),
        }
        parts.append(pd.DataFrame(shared | own))
    return pd.concat(parts, ignore_index=True)


def sample_for_report(table: Table, scorer: Scorer) -> pd.DataFrame:
    """A few thousand labelled rows, in the columns that the model reads."""
    quantiles = scorer.quantiles
    columns = {column.name: column for column in [*scorer.groups.columns, *quantiles.required, *quantiles.labels]}
    rows = table.where(labels_of(quantiles).any(table))
    order = uniform(0, "report", *rows.send(list(columns.values()))[0])
    most = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // max(quantiles.encoder.width, 1), 200))
    values = [
        rows.read(c) if c.kind in ("number", "array") else col(rows.header.find(c.name)) for c in columns.values()
    ]
    sample = collect(rows.select(values, order=order).orderBy("order").limit(most))
    return sample.sort_values("order", ignore_index=True).drop(columns="order").set_axis(list(columns), axis=1)
