"""Coverage and sharpness on labelled rows, overall and by slice."""

import logging
from contextlib import nullcontext

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import check_limit
from cqr_spark.conformal.distributions import Distribution
from cqr_spark.conformal.metrics import wilson_interval
from cqr_spark.doubt.caveats import CAVEAT, NO_CAVEAT
from cqr_spark.engines import in_memory
from cqr_spark.engines.protocol import DECILES, How, Table, Value
from cqr_spark.fitting.labels import Labels
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.scorer import Scorer
from cqr_spark.scoring.tasks import METHODS, Assess

log = logging.getLogger("cqr_spark")
_MOST_VALUES = 50
"""A column of numbers or dates with more values than this is cut into deciles."""
_ON_THE_DRIVER = 200_000
"""Up to this many results are added up on the driver, where that is quicker, and medians and deciles are exact."""
_SAMPLE_ROWS, _SAMPLE_VALUES = 3_000, 3_000_000


def evaluate(
    table: Table, scorer: Scorer, distributions: list[Distribution] | None, by: list[str]
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return a row of metrics for each target, level, slice and method; and the rows that lack each target."""
    labels, by = Labels.of(scorer.quantiles), [name for name in by if name != CAVEAT or name in table.header]
    asked = [table.read(Column(name, "text"), "column to slice by") for name in by]
    totals: list[tuple[How, Value]] = [("rows", None), *(("count", value) for value in labels.values(table))]
    totals += [("about distinct", value) for value in asked]
    rows, *counts = table.totals({str(i): total for i, total in enumerate(totals)}).iloc[0]
    left_out = labels.report(rows, np.array(counts[: len(labels.targets)]))
    for column in scorer.quantiles.required:
        table.header.bind(column)

    keep, names = {}, {"overall": "overall", "group": "group", "zero": "target", CAVEAT: CAVEAT}
    cut = {"cqr_width": "number", "prediction": "number"}
    names |= {"cqr_width": "width decile", "prediction": "prediction decile"}
    for i, (name, text, distinct) in enumerate(zip(by, asked, counts[len(labels.targets) :])):
        kind = table.header.kinds[table.header.find(name)]
        if kind != "text" and abs(distinct - _MOST_VALUES) < 5:  # Too near for an estimate to decide.
            distinct = table.totals({"n": ("distinct", text)})["n"][0]
        if kind != "text" and distinct > _MOST_VALUES:
            cut[f"by{i}"], keep[f"by{i}"] = kind, table.read(Column(name, kind))
        else:
            check_limit("groups", distinct * 0.97, exact=False)
            keep[f"by{i}"] = text
        names[f"by{i}"] = f"{name} (column)" if name in names.values() else name

    log.info(f"Evaluating on {rows:,} rows")
    results = table.map(Assess(scorer, distributions), **keep)
    is_small = rows * scorer.thresholds.alphas.size <= _ON_THE_DRIVER
    with nullcontext(in_memory(results)) if is_small else results.kept() as results:
        sliced = ["overall", "zero", *(["group"] if len(scorer.groups) else []), *dict.fromkeys([*keep, *cut, CAVEAT])]
        edges = _decile_edges(results, list(cut))
        found = _aggregate(results.lookup("interval", edges), sliced, cut)
    found = _name_slices(found, scorer, edges.set_index("interval"), {n: kind for n, kind in cut.items() if n in keep})
    found = found.assign(by=found["by"].map(names), crps=np.nan if distributions is None else found["crps"])
    return _tidy(found, scorer), left_out


def sample_for_report(table: Table, scorer: Scorer) -> pd.DataFrame:
    """Return a few thousand labelled rows, in the columns that the model reads."""
    quantiles = scorer.quantiles
    columns = list(
        {
            c.name: c for c in [*scorer.groups.columns, *quantiles.required, *quantiles.labels, *quantiles.weights]
        }.values()
    )
    rows = table.where(Labels.of(quantiles).any(table))
    most = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // max(quantiles.encoder.width, 1), 200))
    return rows.first_by(rows.ops.uniform(0, "report", *rows.content(columns)), most, columns)


def _decile_edges(results: Table, cut: list[str]) -> pd.DataFrame:
    """Return a row for each interval, with the nine edges of each column in `cut`."""
    ops = results.ops
    totals: dict[str, tuple[How, Value]] = {n: ("deciles", ops.when(ops.present(results[n]), results[n])) for n in cut}
    found = results.totals(totals, {"interval": results["interval"]})
    edges = {"interval": found["interval"]}
    for name in cut:
        own = np.array([[np.inf] * len(DECILES) if listed is None else listed for listed in found[name]])
        edges |= {f"{name}_edge_{i}": values for i, values in enumerate(own.T)}
    return pd.DataFrame(edges)


def _aggregate(results: Table, sliced: list[str], cut: dict[str, str]) -> pd.DataFrame:
    ops = results.ops

    def slice_of(name: str) -> Value:
        if name in cut:  # The decile, from 1 to 10. Tied values share one.
            above = [results[name] > results[f"{name}_edge_{i}"] for i in range(len(DECILES))]
            return ops.when(ops.present(results[name]), 1 + ops.count(above))
        return (
            ops.constant(0)
            if name == "overall"
            else ops.count([results["y"] == 0])
            if name == "zero"
            else results[name]
        )

    weight, error = results["weight"], results["prediction"] - results["y"]
    summed = {"weight": 1.0, "squares": weight, "crps": results["crps"], "bias": error}
    summed |= {"mae": ops.maximum(error, -error), "mse": error * error}
    totals: dict[str, tuple[How, Value]] = {"n": ("rows", None)}
    totals |= {name: ("true", results[name]) for name in ("crossed", "collapsed")}
    for method in METHODS:
        miss, width, score = (results[f"{method}_{name}"] for name in ("miss", "width", "score"))
        summed |= {f"{method}_below": ops.count([miss < 0]), f"{method}_above": ops.count([miss > 0])}
        summed |= {f"{method}_width": width, f"{method}_score": score}
        totals[f"{method}_median"] = "median", width
    totals |= {name: ("sum", value * weight) for name, value in summed.items()}
    found = results.totals(totals, {"interval": results["interval"]}, slices=list(map(slice_of, sliced)))
    return found.assign(by=np.array(sliced, dtype=object)[found["slice"]])


def _name_slices(found: pd.DataFrame, scorer: Scorer, edges: pd.DataFrame, ranged: dict[str, str]) -> pd.DataFrame:
    """Sort the slices, and put words for the numbers that stood for them."""
    found["place"] = pd.to_numeric(found["value"], errors="coerce")
    found = found.sort_values(["interval", "slice", "place", "value"], ignore_index=True)
    words = {"overall": ["all"], "zero": ["non-zero", "zero"], "group": [*scorer.groups.names, "(unseen)"]}
    for name, own_words in words.items():
        own = found["by"] == name
        found.loc[own, "value"] = np.array(own_words, dtype=object)[found.loc[own, "place"].astype(int)]
    for name, kind in ranged.items():
        own, limits = (found["by"] == name) & found["place"].notna(), edges.filter(like=f"{name}_edge_")
        pairs = zip(found.loc[own, "interval"], found.loc[own, "place"])
        found.loc[own, "value"] = [_range(limits.loc[interval], int(decile), kind) for interval, decile in pairs]
    return found.assign(value=found["value"].fillna(found["by"].map({CAVEAT: NO_CAVEAT})).fillna("(null)"))


def _range(edges: pd.Series, decile: int, kind: str) -> str:
    shown = [str(np.datetime64(int(edge), "s")) if kind == "time" else f"{edge:.6g}" for edge in edges]
    return f"up to {shown[decile - 1]}" if decile <= len(shown) else f"above {shown[-1]}"


def _tidy(found: pd.DataFrame, scorer: Scorer) -> pd.DataFrame:
    alphas, weight = np.array(scorer.quantiles.rule.alphas), found["weight"]
    effective = weight**2 / found["squares"]
    target, level = np.divmod(found["interval"], len(alphas))
    shared = {"target": np.array(scorer.quantiles.targets, dtype=object)[target], "alpha": alphas[level]}
    parts = []
    for method in METHODS:
        below, above = found[f"{method}_below"], found[f"{method}_above"]
        coverage = ((weight - below - above) / weight).clip(0, 1)
        low, high = wilson_interval(coverage * effective, effective)
        own = {"method": method, "by": found["by"], "value": found["value"], "n": found["n"]}
        own |= {"effective_n": effective} if scorer.quantiles.weight else {}
        own |= {"coverage": coverage, "coverage_low": low, "coverage_high": high}
        own |= {"miss_below": below / weight, "miss_above": above / weight}
        own |= {"mean_width": found[f"{method}_width"] / weight, "median_width": found[f"{method}_median"]}
        own |= {"interval_score": found[f"{method}_score"] / weight}
        own |= {"crps": found["crps"] / weight if method == "cqr" else np.nan, "mae": found["mae"] / weight}
        own |= {"rmse": np.sqrt(found["mse"] / weight), "bias": found["bias"] / weight}
        own |= {
            "crossed": found["crossed"] * (method != "fixed_width"),
            "collapsed": found["collapsed"] * (method == "cqr"),
        }
        parts.append(pd.DataFrame(shared | own))
    return pd.concat(parts, ignore_index=True)
