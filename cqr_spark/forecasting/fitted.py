"""`FittedForecaster`, and the rows that it builds from a history."""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn

import numpy as np
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.checks.signatures import takes
from cqr_spark.engines.pandas.frames import as_pandas, is_frame, like
from cqr_spark.engines.spark.exchange import collect, kept
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError
from cqr_spark.fitting.drift import drift_tests
from cqr_spark.fitting.monitoring import count_windows
from cqr_spark.forecasting.frequency import Frequency
from cqr_spark.forecasting.history import History, known_values
from cqr_spark.forecasting.origins import Origins, plan_origins
from cqr_spark.forecasting.own_units import Limits, in_own_units, status
from cqr_spark.forecasting.rows import build_rows, with_covariates
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.model import BuiltOnTable, CQRModel
from cqr_spark.results import Drift
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.tasks import Task
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings


@dataclass(frozen=True, eq=False, repr=False)
class FittedForecaster(BuiltOnTable):
    """Forecast intervals from any history, which may be newer than the one that it learnt from.

    `Forecaster.fit` and `cqr_spark.load` make one. Its `thresholds` are in units of each series' own scale.

    Examples
    --------
    >>> fitted = Forecaster(target="y", series_col="id", time_col="ds", horizon=3).fit(history)  # doctest: +SKIP
    >>> fitted.predict(newer_history)  # doctest: +SKIP
    """

    settings: dict[str, Any]
    frequency: Frequency
    time_zone: str
    season: int
    limits: Limits
    pooled: np.ndarray
    """[level, (lower, centre, upper)]: quantiles of all the values, for a series that has none of its own."""
    model: CQRModel
    """The model of the scaled change from each row's anchor."""
    file_memory: dict[str, Any] = field(default_factory=dict)
    keywords: ClassVar[frozenset[str]] = frozenset(["future"])

    @property
    def targets(self) -> list[str]:
        return [self.settings["target"]]

    @property
    def columns(self) -> list[Column]:
        return [Column(*pair) for pair in _settings(self).columns.items()]

    def predict(self, history: Any, *, future: Any = None, prefix: str = "") -> Any:
        """Forecast the next `horizon` steps after each series' last value.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            One row for each series and time. The result is a table of the same kind.
        future : table, optional
            Future values of the `known` columns. They may also be rows of `history` that have no value yet.
        prefix : str, optional
            Put before the name of each result.
        """
        return self._forecast(history, future, self.state.predict_task, prefix)

    def transform(self, data: Any, *, future: Any = None, prefix: str = "", **outputs: Any) -> Any:
        """Do as `predict`, under the name that every model has."""
        if asked := [name for name, value in OutputSettings(**outputs) if value]:
            raise CQRError(f"A forecaster cannot give {asked[0]}. For one more bound, fit it with one more alpha.")
        return self.predict(data, future=future, prefix=prefix)

    def explain(
        self,
        history: Any,
        *,
        future: Any = None,
        trace: bool = False,
        target: str | None = None,
        alpha: float | None = None,
        prefix: str = "",
    ) -> Any:
        """Do as `predict`, and add the columns of `CQRModel.explain`. Its widths precede any floor or rounding.

        Parameters
        ----------
        history, future, prefix
            As for `predict`.
        trace, target, alpha
            As for `CQRModel.explain`.
        """
        return self._forecast(history, future, self.state.explain_task(trace, self._own_name(target), alpha), prefix)

    def evaluate(self, data: Any, *, by: str | list[str] | None = None) -> NoReturn:
        """Refuse, since this model has seen the history. `Forecaster.backtest` measures coverage."""
        raise CQRError(
            "A forecaster is judged by a backtest. Call `Forecaster.backtest`, or run `forecast` with --backtest."
        )

    @takes(RecalibrationSettings)
    @shown_in_notebooks()
    def recalibrate(self, history: Any, **settings: Any) -> "FittedForecaster":
        """Return a new forecaster that is calibrated on the latest steps of a history, without training.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            A history that is newer than the one that trained.
        {settings}
        """
        if "match" in settings:
            raise CQRError("A forecaster has no unlabelled rows to match. Recalibrate it on the newer history itself.")
        with plain_errors():
            read = self._read(history)
            origins = replace(plan_for(read, self.season), training_rate=0.0)
            with kept(labelled_rows(read, self.season, origins)) as rows:
                return replace(self, model=self.model.recalibrate(rows, **settings))

    @takes(DriftSettings, without=["time_col", "window"])
    @shown_in_notebooks()
    def monitor(self, history: Any, **settings: Any) -> Drift:
        """Test the coverage of each series' last value, from every horizon.

        Its features are not tested: they are all from one part of the season, and calibration's from every part.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            A history that is newer than the one that calibrated.
        {settings}
        """
        if {"time_col", "window"} & set(settings):
            raise CQRError("A forecaster is monitored horizon by horizon. Leave out time_col and window.")
        # One series' steps miss together, so each horizon is a window of its own.
        s = DriftSettings(**settings, time_col="horizon", window=1)
        with plain_errors():
            read = self._read(history)
            _ = read.summary
            with kept(labelled_rows(read, self.season, Origins(_settings(self).horizon, 1))) as rows:
                counts = count_windows(SparkTable(rows), self.state.scorer, [], s)
        return Drift(self.model, *drift_tests(counts, self.state, s.false_alarm), s.false_alarm, {})

    def __repr__(self) -> str:
        s = _settings(self)
        return f"FittedForecaster({s.target!r}, {s.horizon} steps of {self.frequency}, season {self.season})"

    def _read(self, history: Any) -> History:
        s = _settings(self)
        return History(SparkTable(as_spark(history, s.reads), self.time_zone), s, self.frequency)

    def _forecast(self, given: Any, future: Any, task: Task, prefix: str) -> Any:
        data = as_pandas(given) if is_frame(given) else given
        with plain_errors():
            history = self._read(data)
            if future is not None:
                future = history.alike(as_spark(future, history.s.reads))
                history = history.with_series_of(future)
            rows, columns = forecast_rows(self, history, future, task, prefix)
            out = [values.alias(name) for name, values in columns.items()]
            *keys, time = list(columns)[: len(history.s.series_col) + 1]
            if not is_frame(data):
                order = [*(columns[key] for key in keys), F.col("horizon")]
                return rows.repartition("series").sortWithinPartitions(*order).select(*out)
            frame = collect(rows.select(*out)).sort_values([*keys, "horizon"], ignore_index=True)
            as_text = history.table.header.kinds[time] == "text"
            return like(given, frame if as_text else frame.astype({time: data[time].dtype}))


def forecast_rows(
    fitted: FittedForecaster, history: History, future: SparkTable | None, task: Task, prefix: str = ""
) -> tuple[DataFrame, dict[str, SparkColumn]]:
    """Return a row for each series and horizon, and the expressions over it that give the output's columns."""
    s, every = history.s, fitted.frequency.every
    if s.known and future is None and not history.summary["with_future"]:
        raise CQRError(
            f"The forecasts need future values of {s.known}. Give `future`, or rows with no {s.target!r} yet."
        )
    ahead = np.arange(1, s.horizon + 1)
    built = build_rows(history, fitted.season, lambda y, _: (np.full(len(ahead), len(y) - 1), ahead, 0 * ahead))
    grid = history.series.withColumn("horizon", F.explode(F.sequence(F.lit(1), F.lit(s.horizon)).cast("array<long>")))
    grid = grid.withColumn("position", F.col("origin") + F.col("horizon") * every)
    rows = grid.join(built.drop("position"), ["series", "horizon"], "left")
    rows = with_covariates(rows, s, _known(history, future), fitted.season * every)

    steps = (F.col("position") - F.col("anchor_position")) / every
    time = history.clock.later(fitted.frequency, F.col("anchor_time"), F.col("anchor_position"), steps)
    columns = {name: F.col(key) for key, name in history.keys.items()}
    columns |= {history.clock.name: time, "horizon": F.col("horizon").cast("int")}
    results = in_own_units(task.fields, fitted.model, fitted.limits.given(history), fitted.pooled)
    results = {prefix + name: value for name, value in (results | {"status": status(history, fitted.season)}).items()}
    if taken := [name for name in list(columns)[:-1] if name.lower() in {"horizon", *results}]:
        raise CQRError(f"The output has a column {taken[0]!r} of its own. Rename the history's.")
    return SparkTable(rows, fitted.state.time_zone).with_results(task, fitted.state.columns, ""), columns | results


def _settings(fitted: FittedForecaster) -> ForecastSettings:
    with warnings.catch_warnings(action="ignore"):  # What there was to say of these settings was said at fit.
        return ForecastSettings(**fitted.settings | {"quantile_model": None})


def plan_for(history: History, season: int) -> Origins:
    s, summary = history.s, history.summary
    if not summary["started"]:
        raise CQRError(f"In every row, {s.target!r} is null, NaN or infinite. Give a history that has values.")
    plan = plan_origins(
        s.horizon, season, summary["started"], summary["steps"], s.calibration_origins, s.training_rows, s.seed
    )
    density = summary["observed"] / summary["steps"]  # A pair is lost if either end falls in a gap.
    return replace(plan, training_rate=min(plan.training_rate / math.pow(density, 2), 1.0))


def _known(history: History, future: SparkTable | None = None) -> DataFrame | None:
    if not history.s.known:
        return None
    known = known_values(history.table, history.s, history.frequency)
    if future is None:
        return known
    ahead = known_values(future, history.s, history.frequency)
    if not ahead.groupBy("series", "position").count().where("count > 1").isEmpty():
        raise CQRError("`future` has several rows for one series and time. Keep one of each.")
    return ahead.unionByName(known.join(ahead, ["series", "position"], "left_anti"))


def labelled_rows(history: History, season: int, origins: Origins) -> DataFrame:
    rows, s = build_rows(history, season, origins.draw), history.s
    if s.static:
        rows = rows.join(history.series.select("series", *(f"static_{i}" for i in range(len(s.static)))), "series")
    return with_covariates(rows, s, _known(history), season * history.frequency.every)
