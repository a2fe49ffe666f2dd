"""A rolling backtest: forecasts from earlier origins, judged against what followed, beside simpler methods."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pandas as pd

from cqr_spark.errors import CQRError
from cqr_spark.forecasting.accuracy import MODEL, Judged
from cqr_spark.forecasting.charts import draw_charts
from cqr_spark.forecasting.fitted import FittedForecaster, as_output
from cqr_spark.forecasting.recipe import Prepared, groups_of
from cqr_spark.forecasting.rows import Covariate
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.results import Result

log = logging.getLogger("cqr_spark")
_TABLES = ("overall", "accuracy", "by_horizon", "by_size", "by_covariate", "by_level", "by_series")


@dataclass(frozen=True, eq=False)
class Backtest(Result):
    """How forecasts did. The methods are `cqr`, `seasonal_naive`, `last_value`, and each of your own forecasts.

    WAPE is the sum of absolute errors over the sum of absolute values, and bias the sum of errors over the same. MASE
    and MSIS are a series' mean error and interval score, over its mean absolute change in a season before the origin.

    Attributes
    ----------
    forecasts : a table of the history's kind
        Every forecast that has an `actual`, with its `window` and the other methods' forecasts.
    overall : pandas.DataFrame
        For each alpha, and each method that has intervals: coverage, and the mean and median MSIS over series.
    accuracy : pandas.DataFrame
        For each method: WAPE, MASE and bias.
    by_horizon, by_size, by_covariate : pandas.DataFrame
        Those figures for each horizon; each quarter of the series, by their mean value; and each value of each static
        and known column, or each quarter of a column of many numbers.
    by_level : pandas.DataFrame
        For the series and for each kind of total. Totals are in no other table but `forecasts`.
    by_series : pandas.DataFrame
        The model's own figures for each series, least covered first, and at most 100,000.
    charts : tuple
        The arguments of `report.fan`, for a few series.
    """

    target: str
    forecasts: Any
    overall: pd.DataFrame
    accuracy: pd.DataFrame
    by_horizon: pd.DataFrame
    by_size: pd.DataFrame
    by_covariate: pd.DataFrame
    by_level: pd.DataFrame
    by_series: pd.DataFrame
    charts: tuple[pd.DataFrame, pd.DataFrame, list[tuple[str, str]]]

    @property
    def coverage(self) -> float:
        return self._one("coverage")

    @property
    def msis(self) -> float:
        return self._one("mean_msis")

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).to_dict("records") for name in _TABLES}

    def to_html(self) -> str:
        from cqr_spark.report.backtest_page import backtest_page

        return backtest_page(self.target, {name: getattr(self, name) for name in _TABLES}, self.charts)

    def __repr__(self) -> str:
        tables = (self.overall, self.accuracy)
        return "\n\n".join(table.to_string(index=False, float_format="{:.4g}".format) for table in tables)

    def _one(self, name: str) -> float:
        own = self.overall.loc[self.overall["method"] == MODEL, name]
        if len(own) > 1:
            raise CQRError("There is a figure for each alpha. See `backtest.overall`.")
        return float(own.iloc[0])


def shown_covariates(s: ForecastSettings) -> list[Covariate]:
    return groups_of(s, [*s.static, *s.known])


def run_backtest(
    whole: Prepared, windows: int, fit: Callable[[Prepared, FittedForecaster | None], FittedForecaster]
) -> Backtest:
    history, s, fitted, parts = whole.history, whole.history.s, None, []
    if whole.survey.longest <= windows * s.horizon:
        raise CQRError(f"No series is longer than {windows} windows of {s.horizon} steps. Ask for fewer windows.")
    shown = [one for one in shown_covariates(s) if one.column in history.columns]
    for window in range(windows):
        log.info(f"Backtest window {window + 1} of {windows}")
        fitted = fit(earlier := whole.hiding((windows - window) * s.horizon), fitted)
        rows, task = fitted.rows_for(earlier, shown=[one.name for one in shown], compared=len(history.forecast_names))
        rows = rows.where(rows.ops.finite(rows["actual"]))
        parts.append(
            rows.only(
                {name: rows.original(name) for name in rows.header.kinds} | {"window": rows.ops.constant(window + 1)}
            )
        )
    assert fitted is not None
    scorer = fitted.state.scorer
    bounds = [(scorer.name("lower", 0, i), scorer.name("upper", 0, i)) for i in range(len(s.alphas))]
    with reduce(lambda one, other: one.stacked(other), parts).kept() as rows:
        theirs = {name: f"forecast_{i}" for i, name in enumerate(history.forecast_names)}
        judged = Judged(rows, history, bounds, fitted.limits, theirs, [one.column.name for one in shown])
        tables = judged.tables()
        charts = draw_charts(whole, rows, tables["by_series"], bounds, windows)
        own = {name: name for name in ["window", "actual", *task.results, "last_value", "seasonal_naive"]}
        forecasts = as_output(
            whole, rows, own | {f"own_{name}" if name in own else name: at for name, at in theirs.items()}, ("window",)
        )
    return Backtest(
        s.target, forecasts, **tables | {"by_series": tables["by_series"].drop(columns="id")}, charts=charts
    )
