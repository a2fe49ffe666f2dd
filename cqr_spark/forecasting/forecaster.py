"""`Forecaster`: one model for all series and horizons, which is calibrated on rows built from their histories."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from cqr_spark.checks.signatures import takes
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.backtest import Backtest, run_backtest, shown_covariates
from cqr_spark.forecasting.calibration import calibrated
from cqr_spark.forecasting.describers import Smoothed
from cqr_spark.forecasting.fitted import FittedForecaster, draw_rows, past_forecasts
from cqr_spark.forecasting.frequency import choose_frequency, find_season
from cqr_spark.forecasting.history import History, open_history, whole_times
from cqr_spark.forecasting.own_units import Limits, pooled_quantiles
from cqr_spark.forecasting.public_holidays import Holidays, open_calendar
from cqr_spark.forecasting.recipe import Prepared, Recipe, columns_of, features_of, groups_of, reading_of
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.forecasting.slow_movers import learn_mean_factors
from cqr_spark.forecasting.stretches import Stretches
from cqr_spark.forecasting.training import train
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.settings import RecalibrationSettings

log = logging.getLogger("cqr_spark")


@takes(ForecastSettings)
class Forecaster:
    """Learn forecast intervals for each series and horizon of a long table of series, time and value.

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
        for place in self.settings.holidays:
            open_calendar(place)

    def __repr__(self) -> str:
        return f"Forecaster({self.settings.as_given()})"

    @shown_in_notebooks()
    def fit(self, history: Any, *, forecasts: Any = None) -> FittedForecaster:
        """Learn from the series, and calibrate on their latest steps. Only a Spark frame needs Spark.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            One row for each series and time.
        forecasts : table, optional
            With `Around`, your past forecasts: series, time and value, and `cutoff` for the origin of each.
        """
        s, table = self.settings, open_history(history, self.settings)
        past = past_forecasts(s, forecasts)
        with table.plain_errors():
            recipe, sample = self._settle(table)
            return self._fit(Prepared.of(table, s, recipe, [], forecasts=past).hiding(0), recipe, sample)

    @shown_in_notebooks()
    def backtest(self, history: Any, *, windows: int = 3, refit: bool = False, forecasts: Any = None) -> Backtest:
        """Forecast the end of each series from what came before, and measure how the forecasts did.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            One row for each series and time.
        windows : int, default 3
            How many horizons to go back.
        refit : bool, default False
            Whether to train again for each window. Otherwise the model trains once, and is then only recalibrated.
        forecasts : table, optional
            Your own past forecasts, as for `fit`. Each of its columns of numbers is judged beside the model.

        Examples
        --------
        >>> print(forecaster.backtest(history, windows=2).coverage)  # doctest: +SKIP
        """
        if windows < 1:
            raise CQRError(f"A backtest needs at least 1 window, and got {windows}.")
        s, table = self.settings, open_history(history, self.settings)
        forecasts = past_forecasts(s, forecasts) if s.own_forecast else forecasts
        with table.plain_errors():
            recipe, sample = self._settle(table)

            def fit(earlier: Prepared, last: FittedForecaster | None) -> FittedForecaster:
                if refit or last is None:
                    return self._fit(earlier, recipe, sample)
                own = replace(earlier, maker=replace(earlier.maker, describer=last.recipe.describer))
                return last.recalibrated_on(own, RecalibrationSettings())

            whole = Prepared.of(table, s, recipe, shown_covariates(s), forecasts=forecasts, compares=True)
            return run_backtest(whole, windows, fit)

    def _settle(self, table: Table) -> tuple[Recipe, tuple[History, Any]]:
        """Choose the calendar and the season from a sample of the series. Return that sample too."""
        s, covariates = self.settings, features_of(table, self.settings)
        history = History.of(table, s, columns_of(covariates))
        times = whole_times(sample := history.sample(), history.is_time)
        frequency = choose_frequency(s.frequency, times, history.is_time)
        season = s.season or frequency.usual_season or find_season(times, frequency.every)
        log.info(f"Frequency: {frequency}. Season: {season} steps")
        if s.holidays and not history.is_time:
            raise CQRError(f"holidays needs dates, and the time_col {s.time_col!r} holds numbers.")
        holidays = (
            Holidays.seen(s.holidays, frequency, frequency.positions(times["wall"].to_numpy())[0])
            if s.holidays
            else None
        )
        recipe = Recipe(frequency, table.time_zone, season, Smoothed([], False), covariates, Stretches([]), holidays)
        return recipe, (history, sample)

    def _fit(self, prepared: Prepared, recipe: Recipe, sampled: tuple[History, Any]) -> FittedForecaster:
        s, survey, (history, sample) = self.settings, prepared.survey, sampled
        reading = reading_of(history, recipe.frequency, recipe.season, recipe.holidays)
        known = [one.column for one in recipe.covariates if one.role == "known"]
        describer = Smoothed.learn(known, replace(reading, hidden=prepared.maker.reading.hidden), sample)
        log.info(f"Building rows from {survey.series:,} series: one for each origin and horizon drawn")
        maker = replace(prepared.maker, describer=describer)
        rows = draw_rows(replace(prepared, maker=maker), s)
        if not rows["late"].any():
            raise CQRError(f"The series are too short to learn from: the longest spans {survey.longest} steps.")
        features = [one.as_read for one in recipe.covariates]
        plain = draw_rows(replace(prepared, maker=replace(maker, around=False)), s) if maker.around else None
        quantiles, judges = train(rows, features, s, int(survey.strata["values"].sum()), recipe.time_zone, plain)
        usual = np.quantile(rows["mean"][rows["level"] == 0], np.linspace(0, 1, 1_001), method="nearest")
        by = [one.as_read for one in groups_of(s, s.calibrate_by)]
        stretches = Stretches.plan(rows, ["series", *s.totals, "total"] if s.totals else [], by, describer.changes)
        recipe = replace(recipe, describer=describer, stretches=stretches, judges=judges, usual=usual)
        model, pooled = calibrated(rows, quantiles, recipe, s), pooled_quantiles(usual, quantiles.rule)
        recipe = replace(recipe, mean_factors=learn_mean_factors(rows, model.state.scorer, stretches))
        return FittedForecaster(s.model_dump(), recipe, Limits.of(s, survey), pooled, model)
