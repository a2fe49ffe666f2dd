"""`Forecaster`: one direct model for all series and horizons, which is a `CQR` on rows built from their histories."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.blobs import saved
from cqr_spark.drift import drift_tests
from cqr_spark.errors import CQRError
from cqr_spark.estimator import CQR
from cqr_spark.forecasting.backtest import Backtest, run_backtest
from cqr_spark.forecasting.clock import Clock, own_time_zone
from cqr_spark.forecasting.frequency import Frequency, choose_frequency, find_season
from cqr_spark.forecasting.history import History, known_values, series_id, value
from cqr_spark.forecasting.origins import Origins, plan_origins
from cqr_spark.forecasting.own_units import Limits, in_own_units, pooled_quantiles, status
from cqr_spark.forecasting.rows import LABEL, build_rows, feature_names, with_covariates
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.model import CQRModel
from cqr_spark.results import Drift
from cqr_spark.settings import DriftSettings, IntervalSettings
from cqr_spark.spark.exchange import collect, kept
from cqr_spark.spark.inputs import Table, as_spark
from cqr_spark.spark.monitoring import count_windows
from cqr_spark.spark.session import plain_errors
from cqr_spark.storage import store
from cqr_spark.tasks import Task

log = logging.getLogger("cqr_spark")
_FEW_SERIES = 10
"""With fewer, folds are stretches of time and not sets of series."""


class Forecaster:
    """Takes the keyword settings of `cqr_spark.forecasting.settings.ForecastSettings`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = ForecastSettings(**settings)

    def fit(self, history: Any) -> "FittedForecaster":
        """Train on the earlier part of each series, and calibrate each horizon on its latest origins."""
        with plain_errors():
            return self._fit(*self._read(history))

    def backtest(self, history: Any, *, windows: int = 3, refit: bool = False) -> Backtest:
        """Forecast the last `windows` horizons of each series from what came before each.

        The model is trained before the first, and recalibrated before each later one; with `refit`, trained again.
        """
        if windows < 1:
            raise CQRError(f"A backtest needs at least 1 window, and got {windows}.")
        with plain_errors():
            whole, season = self._read(history)

            def fit(earlier: History, last: "FittedForecaster | None") -> "FittedForecaster":
                return self._fit(earlier, season) if refit or last is None else last.recalibrate(earlier.table.frame)

            return run_backtest(whole, windows, fit)

    def _read(self, data: Any) -> tuple[History, int]:
        s = self.settings
        table = Table(as_spark(data, s.reads), own_time_zone(data, s.time_col))
        clock = Clock(table, s.time_col)
        sample = clock.sample(series_id(table, s), value(table, s))
        frequency = choose_frequency(s.frequency, sample, clock.is_time)
        season = s.season or frequency.usual_season or find_season(sample, frequency.every)
        log.info(f"Frequency: {frequency}. Season: {season} steps")
        return History(table, s, frequency), season

    def _fit(self, history: History, season: int) -> "FittedForecaster":
        s, summary = self.settings, history.summary
        origins = _plan(history, season)
        shared = {name: getattr(s, name) for name in IntervalSettings.model_fields}
        for name in ("floor", "ceiling", "integer"):  # These apply in each series' own units.
            shared.pop(name, None)
        folds = {"split_by": "series"} if summary["started"] >= _FEW_SERIES else {"time_col": "position"}
        estimator = CQR(
            target=LABEL, features=feature_names(s, history.frequency), calibrate_by="horizon", **folds, **shared
        )
        log.info(f"Building rows from {summary['started']:,} series: one for each origin and horizon drawn")
        with kept(_labelled_rows(history, season, origins)) as rows:
            training, calibration = rows.where("calibrates = 0"), rows.where("calibrates = 1")
            if training.isEmpty() or calibration.isEmpty():
                raise CQRError(f"The series are too short to learn from: the longest spans {summary['longest']} steps.")
            model = estimator.fit(training, calibration=calibration)
        pooled = pooled_quantiles(history, model.scorer.quantiles.rule)
        # Were the count chosen again, recalibrating on fewer series would reach back into what trained.
        settings = s.model_dump() | {"calibration_origins": origins.calibration}
        time = history.frequency, history.table.time_zone, season
        return FittedForecaster(settings, *time, Limits.of(history), pooled, model)


@saved("forecaster")
@dataclass(frozen=True, eq=False)
class FittedForecaster:
    """Made by `Forecaster.fit` or `FittedForecaster.load`. Each method takes a history, which may be newer."""

    settings: dict[str, Any]
    frequency: Frequency
    time_zone: str
    season: int
    limits: Limits
    pooled: np.ndarray
    """[level, (lower, centre, upper)]: quantiles of all the values, for a series that has none of its own."""
    model: CQRModel
    """The model of the scaled change from each row's anchor."""

    def predict(self, history: Any, *, future: Any = None) -> Any:
        """The next `horizon` steps after each series' last value, as a frame of the kind that was given.

        Known covariates come from `future`, or from rows of `history` that have no value yet.
        """
        return self._forecast(history, future, self.model.predict_task)

    def explain(self, history: Any, *, future: Any = None, trace: bool = False, alpha: float | None = None) -> Any:
        """`predict`, with the columns of `CQRModel.explain`. Widths are those before any floor or rounding."""
        return self._forecast(history, future, self.model.explain_task(trace, None, alpha))

    def recalibrate(self, history: Any, **settings: Any) -> "FittedForecaster":
        """Calibrate again on the latest origins of `history`, without training."""
        if "match" in settings:
            raise CQRError("A forecaster has no unlabelled rows to match. Recalibrate it on the newer history itself.")
        with plain_errors():
            read = self.read(history)
            origins = replace(_plan(read, self.season), training_rate=0.0)
            with kept(_labelled_rows(read, self.season, origins)) as rows:
                return replace(self, model=self.model.recalibrate(rows, **settings))

    def monitor(self, history: Any, **settings: Any) -> Drift:
        """Test the coverage of each series' last value, from every horizon.

        Its features are not tested: they are all from one part of the season, and calibration's from every part.
        """
        if {"time_col", "window"} & set(settings):
            raise CQRError("A forecaster is monitored horizon by horizon. Leave out time_col and window.")
        # One series' steps miss together, so each horizon is a window of its own.
        s = DriftSettings(**settings, time_col="horizon", window=1)
        with plain_errors():
            read = self.read(history)
            _ = read.summary
            with kept(_labelled_rows(read, self.season, Origins(self._s.horizon, 1))) as rows:
                counts = count_windows(Table(rows), self.model.scorer, [], s)
        return Drift(self.model, drift_tests(counts, self.model.scorer, [], s.false_alarm), s.false_alarm)

    def save(self, path: store.Location, *, overwrite: bool = False) -> None:
        store.save(path, "FittedForecaster", {"model": self}, overwrite)

    @classmethod
    def load(cls, path: store.Location, *, generation: int | None = None) -> "FittedForecaster":
        return store.Saved(path, generation).part("model", "FittedForecaster")

    def __repr__(self) -> str:
        s = self._s
        return f"FittedForecaster({s.target!r}, {s.horizon} steps of {self.frequency}, season {self.season})"

    def _repr_html_(self) -> str:
        return self.model._repr_html_()

    def read(self, history: Any) -> History:
        return History(Table(as_spark(history, self._s.reads), self.time_zone), self._s, self.frequency)

    def scored(self, history: History, future: Table | None, task: Task) -> tuple[DataFrame, dict[str, Expression]]:
        """A row for each series and horizon, and the expressions over it that give the output's columns."""
        s, every = self._s, self.frequency.every
        if s.known and future is None and not history.summary["with_future"]:
            raise CQRError(
                f"The forecasts need future values of {s.known}. Give `future`, or rows with no {s.target!r} yet."
            )
        ahead = np.arange(1, s.horizon + 1)
        built = build_rows(history, self.season, lambda y, _: (np.full(len(ahead), len(y) - 1), ahead, 0 * ahead))
        grid = history.series.withColumn(
            "horizon", F.explode(F.sequence(F.lit(1), F.lit(s.horizon)).cast("array<long>"))
        )
        grid = grid.withColumn("position", F.col("origin") + F.col("horizon") * every)
        rows = grid.join(built.drop("position"), ["series", "horizon"], "left")
        rows = with_covariates(rows, s, _known(history, future), self.season * every)

        steps = (F.col("position") - F.col("anchor_position")) / every
        time = history.clock.later(self.frequency, F.col("anchor_time"), F.col("anchor_position"), steps)
        columns = {name: F.col(key) for key, name in history.keys.items()}
        columns |= {history.clock.name: time, "horizon": F.col("horizon").cast("int")}
        results = in_own_units(task.fields, self.model, self.limits.given(history), self.pooled)
        results["status"] = status(history, self.season)
        if taken := [name for name in list(columns)[:-1] if name.lower() in {"horizon", *results}]:
            raise CQRError(f"The output has a column {taken[0]!r} of its own. Rename the history's.")
        return self.model.apply(task, rows), columns | results

    @cached_property
    def _s(self) -> ForecastSettings:
        return ForecastSettings(**self.settings)

    def _forecast(self, data: Any, future: Any, task: Task) -> Any:
        with plain_errors():
            history = self.read(data)
            if future is not None:
                future = history.alike(as_spark(future, self._s.reads))
                history = history.with_series_of(future)
            rows, columns = self.scored(history, future, task)
            out = [values.alias(name) for name, values in columns.items()]
            *keys, time = list(columns)[: len(self._s.series_col) + 1]
            if not isinstance(data, pd.DataFrame):
                order = [*(columns[key] for key in keys), F.col("horizon")]
                return rows.repartition("series").sortWithinPartitions(*order).select(*out)
            frame = collect(rows.select(*out)).sort_values([*keys, "horizon"], ignore_index=True)
            as_text = history.table.header.kinds[time] == "text"
            return frame if as_text else frame.astype({time: data[time].dtype})


def _plan(history: History, season: int) -> Origins:
    s, summary = history.s, history.summary
    if not summary["started"]:
        raise CQRError(f"In every row, {s.target!r} is null, NaN or infinite. Give a history that has values.")
    plan = plan_origins(
        s.horizon, season, summary["started"], summary["steps"], s.calibration_origins, s.training_rows, s.seed
    )
    density = summary["observed"] / summary["steps"]  # A pair is lost if either end falls in a gap.
    return replace(plan, training_rate=min(plan.training_rate / math.pow(density, 2), 1.0))


def _known(history: History, future: Table | None = None) -> DataFrame | None:
    if not history.s.known:
        return None
    known = known_values(history.table, history.s, history.frequency)
    if future is None:
        return known
    ahead = known_values(future, history.s, history.frequency)
    if not ahead.groupBy("series", "position").count().where("count > 1").isEmpty():
        raise CQRError("`future` has several rows for one series and time. Keep one of each.")
    return ahead.unionByName(known.join(ahead, ["series", "position"], "left_anti"))


def _labelled_rows(history: History, season: int, origins: Origins) -> DataFrame:
    rows, s = build_rows(history, season, origins.draw), history.s
    if s.static:
        rows = rows.join(history.series.select("series", *(f"static_{i}" for i in range(len(s.static)))), "series")
    return with_covariates(rows, s, _known(history), season * history.frequency.every)
