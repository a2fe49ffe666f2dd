"""`Forecaster`: one direct model for all series and horizons, which is a `CQR` on rows built from their histories."""

import logging
from typing import Any

from cqr_spark.checks.signatures import takes
from cqr_spark.engines.pandas.frames import as_pandas, is_frame
from cqr_spark.engines.spark.exchange import kept
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError
from cqr_spark.estimator import Unguarded
from cqr_spark.forecasting.backtest import Backtest, run_backtest
from cqr_spark.forecasting.clock import Clock, own_time_zone
from cqr_spark.forecasting.fitted import FittedForecaster, labelled_rows, plan_for
from cqr_spark.forecasting.frequency import choose_frequency, find_season
from cqr_spark.forecasting.history import History, series_id, value
from cqr_spark.forecasting.own_units import Limits, pooled_quantiles
from cqr_spark.forecasting.rows import LABEL, feature_names
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.settings import IntervalSettings

log = logging.getLogger("cqr_spark")
_FEW_SERIES = 10
"""With fewer, folds are stretches of time and not sets of series."""


@takes(ForecastSettings)
class Forecaster:
    """Learn forecast intervals for each series and horizon of a long table of series, time and value. It needs Spark.

    Parameters
    ----------
    {settings}

    Examples
    --------
    >>> forecaster = Forecaster(target="y", series_col="id", time_col="ds", horizon=3)
    >>> list(forecaster.fit(history).predict(history))  # doctest: +SKIP
    ['id', 'ds', 'horizon', 'prediction', 'lower', 'upper', 'status']
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = ForecastSettings(**settings)

    def __repr__(self) -> str:
        return f"Forecaster({self.settings.as_given()})"

    @shown_in_notebooks()
    def fit(self, history: Any) -> FittedForecaster:
        """Train on the earlier part of each series, and calibrate each horizon on the latest.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            One row for each series and time.
        """
        with plain_errors():
            return self._fit(*self._read(history))

    @shown_in_notebooks()
    def backtest(self, history: Any, *, windows: int = 3, refit: bool = False) -> Backtest:
        """Forecast the end of each series from what came before, and measure how the intervals did.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            One row for each series and time.
        windows : int, default 3
            How many horizons to go back.
        refit : bool, default False
            Whether to train again for each window. Otherwise the model trains once, and is then only recalibrated.

        Examples
        --------
        >>> print(forecaster.backtest(history, windows=2).coverage)  # doctest: +SKIP
        """
        if windows < 1:
            raise CQRError(f"A backtest needs at least 1 window, and got {windows}.")
        with plain_errors():
            whole, season = self._read(history)

            def fit(earlier: History, last: FittedForecaster | None) -> FittedForecaster:
                return self._fit(earlier, season) if refit or last is None else last.recalibrate(earlier.table.frame)

            return run_backtest(whole, windows, fit)

    def _read(self, data: Any) -> tuple[History, int]:
        s, data = self.settings, as_pandas(data) if is_frame(data) else data
        table = SparkTable(as_spark(data, s.reads), own_time_zone(data, s.time_col))
        clock = Clock(table, s.time_col)
        sample = clock.sample(series_id(table, s), value(table, s))
        frequency = choose_frequency(s.frequency, sample, clock.is_time)
        season = s.season or frequency.usual_season or find_season(sample, frequency.every)
        log.info(f"Frequency: {frequency}. Season: {season} steps")
        return History(table, s, frequency), season

    def _fit(self, history: History, season: int) -> FittedForecaster:
        s, summary = self.settings, history.summary
        origins = plan_for(history, season)
        shared = {name: getattr(s, name) for name in IntervalSettings.model_fields}
        for name in ("floor", "ceiling", "integer"):  # These apply in each series' own units.
            shared.pop(name, None)
        folds = {"split_by": "series"} if summary["started"] >= _FEW_SERIES else {"time_col": "position"}
        estimator = Unguarded(
            target=LABEL, features=feature_names(s, history.frequency), calibrate_by="horizon", **folds, **shared
        )
        log.info(f"Building rows from {summary['started']:,} series: one for each origin and horizon drawn")
        with kept(labelled_rows(history, season, origins)) as rows:
            training, calibration = rows.where("calibrates = 0"), rows.where("calibrates = 1")
            if training.isEmpty() or calibration.isEmpty():
                raise CQRError(f"The series are too short to learn from: the longest spans {summary['longest']} steps.")
            model = estimator.fit(training, calibration=calibration)
        pooled = pooled_quantiles(history, model.state.scorer.quantiles.rule)
        # Were the count chosen again, recalibrating on fewer series would reach back into what trained.
        settings = s.model_dump() | {"calibration_origins": origins.calibration}
        time = history.frequency, history.table.time_zone, season
        return FittedForecaster(settings, *time, Limits.of(history), pooled, model)
