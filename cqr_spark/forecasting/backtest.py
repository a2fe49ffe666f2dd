"""A rolling backtest: forecasts from earlier origins, judged against what followed, beside seasonal naive."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.conformal.metrics import interval_score
from cqr_spark.conformal.ranks import tail_share
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import collect, kept
from cqr_spark.engines.spark.table import SPARK_OPS, SparkTable
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.fitted import FittedForecaster, forecast_rows
from cqr_spark.forecasting.history import History, series_id, value
from cqr_spark.results import Result

log = logging.getLogger("cqr_spark")
_MOST_SERIES, _CHARTS = 100_000, 6


@dataclass(frozen=True, eq=False)
class Backtest(Result):
    """MSIS is a series' mean interval score over its in-sample mean absolute seasonal difference."""

    target: str
    overall: pd.DataFrame
    """For each alpha and method (`cqr`, `seasonal_naive`): coverage, and the mean and median MSIS over series."""
    by_horizon: pd.DataFrame
    by_series: pd.DataFrame
    """The model's own figures, least covered first; of very many series, the first 100,000."""
    charts: tuple[pd.DataFrame, pd.DataFrame, list[tuple[str, str]]]
    """The arguments of `report.fan`, for a few series."""

    @property
    def coverage(self) -> float:
        return self._one("coverage")

    @property
    def msis(self) -> float:
        return self._one("mean_msis")

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).to_dict("records") for name in ("overall", "by_horizon", "by_series")}

    def to_html(self) -> str:
        from cqr_spark.report.backtest_page import backtest_page

        return backtest_page(self.target, self.overall, self.by_horizon, self.by_series, self.charts)

    def __repr__(self) -> str:
        return self.overall.to_string(index=False, float_format="{:.4g}".format)

    def _one(self, name: str) -> float:
        own = self.overall.loc[self.overall["method"] == "cqr", name]
        if len(own) > 1:
            raise CQRError("There is a figure for each alpha. See `backtest.overall`.")
        return float(own.iloc[0])


def run_backtest(
    whole: History, windows: int, fit: Callable[[History, FittedForecaster | None], FittedForecaster]
) -> Backtest:
    s, fitted, parts = whole.s, None, []
    if (whole.summary["longest"] or 0) <= windows * s.horizon:
        raise CQRError(f"No series is longer than {windows} windows of {s.horizon} steps. Ask for fewer windows.")
    for window in range(windows):
        log.info(f"Backtest window {window + 1} of {windows}")
        earlier = _until(whole, (windows - window) * s.horizon)
        fitted = fit(earlier, fitted)
        rows, columns = forecast_rows(fitted, earlier, None, fitted.state.predict_task)
        bounds = [
            (fitted.state.scorer.name("lower", 0, i), fitted.state.scorer.name("upper", 0, i))
            for i in range(len(s.alphas))
        ]
        name = F.concat_ws(" | ", *(F.col(key).cast("string") for key in whole.keys)) if whole.keys else F.lit(s.target)
        results = [columns[field].alias(field) for field in ("prediction", *sum(bounds, ()))]
        named = [name.alias("name"), F.lit(window).alias("window"), columns[whole.clock.name].alias("time"), *results]
        frame = ["series", "position", "horizon", "naive", "seasons_ahead", "in_sample_mae", "in_sample_rms"]
        parts.append(rows.where("scale IS NOT NULL").select(*frame, *named))
    assert fitted is not None
    together = parts[0]
    for part in parts[1:]:
        together = together.unionByName(part)
    actual = whole.rows.where("y IS NOT NULL").select("series", "position", "y")
    with kept(together.join(actual, ["series", "position"])) as forecasts:
        return _summarise(whole, forecasts, _judged(forecasts, fitted, bounds, s.tails), bounds)


def _until(whole: History, steps: int) -> History:
    """The table as it stood `steps` before each series' last value. Known covariates stay."""
    table, s = whole.table, whole.s
    cuts = whole.series.select(F.col("series").alias("cqr_spark series"), F.col("origin").alias("cqr_spark origin"))
    joined = table.frame.join(cuts, series_id(table, s) == F.col("cqr_spark series"))
    past = whole.clock.position(whole.frequency) <= F.col("cqr_spark origin") - steps * whole.frequency.every
    target = table.header.find(s.target)
    columns = [
        F.when(past, value(table, s)).alias(name) if name == target else col(name) for name in table.frame.columns
    ]
    return History(SparkTable(joined.select(*columns), table.time_zone), s, whole.frequency)


def _judged(forecasts: DataFrame, fitted: FittedForecaster, bounds: list[tuple[str, str]], tails: str) -> DataFrame:
    y, methods = F.col("y"), []
    for alpha, (lower, upper) in zip(fitted.alphas, bounds):
        z = NormalDist().inv_cdf(1 - tail_share(alpha, tails))
        reach = z * F.coalesce("in_sample_rms", F.lit(0.0)) * F.sqrt("seasons_ahead")
        down, up = (F.lit(np.inf) if tails == other else reach for other in ("upper", "lower"))
        naive = fitted.limits.clip(F.col("naive") - down), fitted.limits.clip(F.col("naive") + up)
        for method, (low, high) in (("cqr", (F.col(lower), F.col(upper))), ("seasonal_naive", naive)):
            score = F.try_divide(interval_score(y, low, high, alpha, tails, SPARK_OPS), F.col("in_sample_mae"))
            own = {
                "alpha": F.lit(alpha),
                "method": F.lit(method),
                "covered": y.between(low, high).cast("double"),
                "score": score,
            }
            methods.append(F.struct(*(values.alias(name) for name, values in own.items())))
    return forecasts.select("series", "name", "horizon", F.inline(F.array(*methods)))


def _summarise(whole: History, forecasts: DataFrame, judged: DataFrame, bounds: list[tuple[str, str]]) -> Backtest:
    totals = [F.count("*").alias("n"), F.avg("covered").alias("coverage"), F.avg("score").alias("msis")]
    by_horizon = collect(judged.groupBy("alpha", "method", "horizon").agg(*totals))
    series = judged.groupBy("alpha", "method", "series", "name").agg(*totals)
    overall = series.groupBy("alpha", "method").agg(
        *map(F.expr, ["sum(n) AS n", "sum(n * coverage) / sum(n) AS coverage", "avg(msis) AS mean_msis"]),
        *map(F.expr, ["median(msis) AS median_msis", "count_if(msis IS NULL) AS series_without_msis"]),
    )
    own = series.where("method = 'cqr'").orderBy(F.col("coverage") + F.col("alpha"), "name", "alpha")
    by_series = collect(own.limit(_MOST_SERIES))

    shown = by_series.drop_duplicates("series")
    shown = shown.iloc[np.unique(np.linspace(0, len(shown) - 1, _CHARTS).astype(int))].set_index("series")["name"]
    among = F.col("series").isin(shown.index.tolist())
    ahead = collect(
        forecasts.where(among).select("series", "position", "window", "time", "prediction", *sum(bounds, ()))
    )
    since = whole.series.where(among).select("series", "origin").join(whole.rows.where(among), "series")
    span = (ahead["window"].max() + 4) * max(whole.s.horizon, 8) * whole.frequency.every
    past = collect(since.where(F.col("position") > F.col("origin") - int(span)).select("series", "time", "y"))
    ahead = ahead.iloc[np.argsort(shown.index.get_indexer(ahead["series"]), kind="stable")]
    return Backtest(
        whole.s.target,
        collect(overall).sort_values(["alpha", "method"], ignore_index=True),
        by_horizon.sort_values(["alpha", "method", "horizon"], ignore_index=True),
        by_series.drop(columns=["series", "method"]).rename(columns={"name": "series"}),
        (past.assign(series=past["series"].map(shown)), ahead.assign(series=ahead["series"].map(shown)), bounds),
    )
