"""`FittedForecaster`."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import fold
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.forecasts import Forecasts
from cqr_spark.forecasting.frequency import Frequency
from cqr_spark.forecasting.history import open_history
from cqr_spark.forecasting.origins import Draw
from cqr_spark.forecasting.own_units import Limits
from cqr_spark.forecasting.recipe import Prepared, Recipe, groups_of
from cqr_spark.forecasting.rows import Rows, labelled_rows
from cqr_spark.forecasting.settings import CUTOFF, ForecastSettings
from cqr_spark.forecasting.totals import AddUp
from cqr_spark.model import BuiltOnTable, CQRModel
from cqr_spark.quantile_models.choice import Trained
from cqr_spark.results import Drift
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.outputs import Outputs
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings


@dataclass(frozen=True, eq=False, repr=False)
class FittedForecaster(BuiltOnTable):
    """Forecast intervals from any history, which may be newer than the one that it learnt from.

    `Forecaster.fit` and `cqr_spark.load` make one. Each method takes a Spark, pandas, Polars or Arrow table, and only
    a Spark frame needs Spark.

    Examples
    --------
    >>> fitted = Forecaster(target="y", series_col="id", time_col="ds", horizon=3).fit(history)  # doctest: +SKIP
    >>> fitted.predict(newer_history)  # doctest: +SKIP
    """

    settings: dict[str, Any]
    recipe: Recipe
    limits: Limits
    pooled: np.ndarray
    """[level, (lower, centre, upper)]: quantiles of all the values, for a series that has none of its own."""
    model: CQRModel
    """The model of the scaled change from each row's anchor."""
    file_memory: dict[str, Any] = field(default_factory=dict)
    keywords: ClassVar[frozenset[str]] = frozenset(["future", "forecasts"])

    @property
    def targets(self) -> list[str]:
        return [self.settings["target"]]

    @property
    def columns(self) -> list[Column]:
        return [Column(*pair) for pair in self._s.columns.items()]

    @property
    def frequency(self) -> Frequency:
        """The step between times, in words, such as ``month``."""
        return self.recipe.frequency

    @property
    def season(self) -> int:
        """The steps in a season, for a series with no regular closures, such as Sundays."""
        return self.recipe.season

    @takes(OutputSettings)
    def predict(
        self, history: Any, *, future: Any = None, forecasts: Any = None, prefix: str = "", **outputs: Any
    ) -> Any:
        """Forecast the next `horizon` steps after each series' last value.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            One row for each series and time. The result is a table of the same kind.
        future : table, optional
            Future values of the `known` columns. They may also be rows of `history` that have no value yet.
        forecasts : table, optional
            With `Around`, your own forecasts of those steps.
        prefix : str, optional
            Put before the name of each result.
        {settings}

        Examples
        --------
        >>> fitted.predict(history, quantiles=[0.5, 0.95], mean=True)  # doctest: +SKIP
        """
        asked = OutputSettings(**outputs)
        if named := [one for one in asked.above if isinstance(one, str)]:
            raise CQRError(f"For a forecaster, above takes numbers, and got {named[0]!r}.")
        return self._forecast(history, future, forecasts, prefix, outputs=Outputs([], **dict(asked)))

    def transform(self, data: Any, *, prefix: str = "", **settings: Any) -> Any:
        """Do as `predict`, under the name that every model has."""
        return self.predict(data, prefix=prefix, **settings)

    def explain(
        self,
        history: Any,
        *,
        future: Any = None,
        forecasts: Any = None,
        trace: bool = False,
        target: str | None = None,
        alpha: float | None = None,
        prefix: str = "",
    ) -> Any:
        """Return what `predict` does, with the columns of `CQRModel.explain`. Its widths precede any rounding.

        Parameters
        ----------
        history, future, forecasts, prefix
            As for `predict`.
        trace, target, alpha
            As for `CQRModel.explain`.
        """
        task = self.state.explain_task(trace, self._own_name(target), alpha)
        return self._forecast(history, future, forecasts, prefix, explain=task)

    def evaluate(self, data: Any, *, by: str | list[str] | None = None) -> NoReturn:
        """Refuse, since this model has seen the history. `Forecaster.backtest` measures coverage."""
        raise CQRError(
            "A forecaster is judged by a backtest. Call `Forecaster.backtest`, or run `forecast` with --backtest."
        )

    @takes(RecalibrationSettings)
    @shown_in_notebooks()
    def recalibrate(self, history: Any, *, forecasts: Any = None, **settings: Any) -> "FittedForecaster":
        """Return a new forecaster that is calibrated on the latest steps of a history, without training.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            A history that is newer than the one that trained.
        forecasts : table, optional
            With `Around`, your past forecasts.
        {settings}
        """
        if "match" in settings:
            raise CQRError("A forecaster has no unlabelled rows to match. Recalibrate it on the newer history itself.")
        how, table = RecalibrationSettings(**settings), self._open(history)
        changed = replace(self, settings=self.settings | {"calibrate_by": how.calibrate_by})
        new = self if how.calibrate_by is None else changed
        with table.plain_errors():
            past = past_forecasts(new._s, forecasts)
            prepared = Prepared.of(table, new._s, self.recipe, groups_of(self._s, self._s.calibrate_by), forecasts=past)
            return new.recalibrated_on(prepared.hiding(0), how)

    @takes(DriftSettings, without=["time_col", "window"])
    @shown_in_notebooks()
    def monitor(self, history: Any, *, forecasts: Any = None, **settings: Any) -> Drift:
        """Test the coverage of each series' last value, from every horizon, allowing for series that move together.

        Its features are not tested: they are all from one part of the season, and calibration's from every part.

        Parameters
        ----------
        history : Spark, pandas, Polars or Arrow table
            A history that is newer than the one that calibrated.
        forecasts : table, optional
            With `Around`, your past forecasts, up to those of the last values.
        {settings}
        """
        from cqr_spark.forecasting.monitoring import coverage_tests

        if {"time_col", "window"} & set(settings):
            raise CQRError("A forecaster is monitored horizon by horizon. Leave out time_col and window.")
        false_alarm, table = DriftSettings(**settings).false_alarm, self._open(history)
        with table.plain_errors():
            prepared = Prepared.of(table, self._s, self.recipe, [], forecasts=past_forecasts(self._s, forecasts))
            tests = coverage_tests(prepared, self.state.scorer, self.recipe, self.targets[0], false_alarm)
        if tests.empty:
            raise CQRError("No series' last value has a forecast to test it against. Give a longer history.")
        return Drift(self.model, tests, pd.DataFrame(columns=["window", "feature", "finding"]), false_alarm, {})

    def __repr__(self) -> str:
        return (
            f"FittedForecaster({self._s.target!r}, {self._s.horizon} steps of {self.frequency}, season {self.season})"
        )

    def recalibrated_on(self, prepared: Prepared, how: RecalibrationSettings) -> "FittedForecaster":
        from cqr_spark.forecasting.calibration import recalibrated

        s = self._s
        return replace(self, model=recalibrated(draw_rows(prepared, s), self.model, self.recipe, s, how))

    def rows_for(self, prepared: Prepared, **how: Any) -> tuple[Table, Forecasts]:
        """Return the engine's table of forecasts, and the task that made it. `how` are settings of that task."""
        history, survey, recipe = prepared.history, prepared.survey, self.recipe
        maker, limits = replace(prepared.maker, describer=recipe.describer), self.limits.given(history.s, survey)
        task = Forecasts(
            maker,
            self.state.scorer,
            recipe.stretches,
            limits,
            self.pooled,
            recipe.usual,
            recipe.mean_factors,
            survey.end,
            **how,
        )
        rows = history.each_series(task, carried=list(history.keys))
        if history.totals and "mean" in task.results:
            others = [name for name in rows.header.kinds if name != "mean"]
            reads = ["level", "mean", "status", "scale", *history.totals]
            # Series may name one month by different days, and an hour that the clocks repeat is two times.
            moment = "time" if recipe.frequency.unit == "microsecond" else "position"
            add_up = AddUp(history.totals, limits.floor, prepared.hiding(0).survey.running if maker.cumulative else 0)
            rows = rows.each_group(add_up, [moment, "series"], reads, others)
        return rows, task

    @property
    def _s(self) -> ForecastSettings:
        model = self.settings["quantile_model"]
        with warnings.catch_warnings(action="ignore"):  # What there was to say of these settings was said at fit.
            return ForecastSettings(
                **self.settings | {"quantile_model": model and (model if "center" in model else model["kind"])}
            )

    def _open(self, history: Any) -> Table:
        return open_history(history, self._s, self.recipe.time_zone)

    def _forecast(self, data: Any, future: Any, forecasts: Any, prefix: str, **how: Any) -> Any:
        s, table = self._s, self._open(data)
        _check_forecasts(s, forecasts, "your own forecasts of the coming steps")
        with table.plain_errors():
            prepared = Prepared.of(table, s, self.recipe, [], future=future, forecasts=forecasts)
            if s.known and future is None and not prepared.survey.has_future:
                raise CQRError(
                    f"The forecasts need future values of {s.known}. Give `future`, or rows with no {s.target!r} yet."
                )
            if s.own_forecast and not prepared.survey.coming_forecasts:
                raise CQRError(
                    "No row of `forecasts` is for a step after its series' last value. Give your newest forecasts."
                )
            rows, task = self.rows_for(prepared, **how)
            return as_output(prepared, rows, {prefix + name: name for name in task.results})


def as_output(prepared: Prepared, rows: Table, results: dict[str, str], order: tuple[str, ...] = ()) -> Any:
    """Return keys, time and horizon, and then the `results` under their new names, in a table like the user's."""
    history = prepared.history
    columns = {name: rows.original(key) for key, name in history.keys.items()}
    first, by = [*columns, history.time_col], list(history.keys.values())
    ours = {"level": "level_name"} if history.totals else {}
    if taken := [name for name in first if fold(name) in map(fold, ["horizon", *ours, *results])]:
        raise CQRError(f"The output has a column {taken[0]!r} of its own. Rename the history's.")
    columns |= {name: rows.original(own) for name, own in ours.items()}
    columns |= {history.time_col: history.table.as_times(rows["time"], history.time_col), "horizon": rows["horizon"]}
    columns |= {name: rows.original(own) for name, own in results.items()}
    return rows.as_frame(columns, [*by, *ours, *order, "horizon"], history.table)


def draw_rows(prepared: Prepared, s: ForecastSettings) -> Rows:
    """Draw and build the past forecasts that train and calibrate."""
    survey = prepared.survey
    if not survey.series:
        raise CQRError(f"In every row, {s.target!r} is null, NaN or infinite. Give a history that has values.")
    if s.own_forecast and not survey.past_forecasts:
        raise CQRError(
            f"No row of `forecasts` has a {CUTOFF!r} before its time, and a series and time that the history has. "
            "Give a table of past forecasts, such as a cross-validation's."
        )
    # Trees must learn everything from the early rows. The network needs fewer, and can spare more to calibrate.
    most = 1 / 3 if isinstance(s.quantile_model, Trained) else 0.7
    draw = Draw.plan(survey, prepared.maker.reading, prepared.strata, s, most, prepared.maker.around)
    return labelled_rows(prepared.history, prepared.maker, draw)


def past_forecasts(s: ForecastSettings, forecasts: Any) -> Any:
    _check_forecasts(s, forecasts, f"your past forecasts, with a column {CUTOFF!r} for the origin of each")
    return forecasts


def _check_forecasts(s: ForecastSettings, forecasts: Any, what: str) -> None:
    if s.own_forecast and forecasts is None:
        raise CQRError(f"Intervals around {s.own_forecast[0]!r} need `forecasts`: a table of {what}.")
    if forecasts is not None and not s.own_forecast:
        raise CQRError(
            "`forecasts` is for intervals around your own. Name their column: quantile_model=Around('yhat')."
        )
