"""All that a fit settles about how a history becomes rows, and the steps that every use of a history begins with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cqr_spark.checks.validation import fold
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.describers import Describer
from cqr_spark.forecasting.frequency import Frequency
from cqr_spark.forecasting.history import History
from cqr_spark.forecasting.public_holidays import Holidays
from cqr_spark.forecasting.reading import Reading
from cqr_spark.forecasting.rows import Covariate, RowMaker
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.forecasting.stretches import Stretches
from cqr_spark.forecasting.survey import Survey, take_survey
from cqr_spark.forecasting.totals import with_totals
from cqr_spark.forecasting.training import Judges
from cqr_spark.schema.columns import Column


@dataclass(frozen=True)
class Recipe:
    frequency: Frequency
    time_zone: str
    season: int
    describer: Describer
    covariates: list[Covariate]
    """Those that are features."""
    stretches: Stretches
    holidays: Holidays | None = None
    judges: Judges | None = None
    usual: np.ndarray | None = None
    """Evenly spaced quantiles of all the values, for a series that has none of its own."""
    mean_factors: np.ndarray | None = None
    """As `slow_movers.learn_mean_factors` gives them."""


def features_of(table: Table, s: ForecastSettings) -> list[Covariate]:
    """Read each static and known column as what it holds."""
    found = []
    for role, name in [*(("static", name) for name in s.static), *(("known", name) for name in s.known)]:
        own = table.header.find(name, f"{role} covariate")
        kind = "text" if own in table.header.categories else table.header.kinds[own]
        found.append(
            Covariate(f"{name} ({role})", Column(name, kind if kind in ("text", "time", "array") else "number"), role)
        )
    return found


def groups_of(s: ForecastSettings, names: list[str]) -> list[Covariate]:
    """Read some static or known columns as text, to tell groups of rows apart."""
    known, own = set(map(fold, s.known)), [name for name in names if fold(name) in map(fold, s.columns)]
    return [
        Covariate(f"{name} (group)", Column(name, "text"), "known" if fold(name) in known else "static") for name in own
    ]


def columns_of(covariates: list[Covariate]) -> list[Column]:
    return list(dict.fromkeys(one.column for one in covariates))


@dataclass(frozen=True)
class Prepared:
    """A history that has been checked, with any totals among its series."""

    history: History
    maker: RowMaker
    strata: list[int]
    """The places of the static columns that it is calibrated by."""
    survey: Survey

    @classmethod
    def of(cls, table: Table, s: ForecastSettings, recipe: Recipe, more: list[Covariate], **tables: Any) -> "Prepared":
        """`more` covariates are read besides the features and the groups. `tables` are as for `History.of`."""
        groups = groups_of(s, s.calibrate_by)
        covariates = list({one.name: one for one in [*recipe.covariates, *groups, *more]}.values())
        history = History.of(table, s, columns_of(covariates), **tables)
        if (recipe.frequency.unit != "number") != history.is_time:
            raise CQRError(
                f"The time_col {history.time_col!r} must hold {'numbers' if history.is_time else 'dates'}, as at fit."
            )
        reading = reading_of(history, recipe.frequency, recipe.season, recipe.holidays)
        strata = [history.columns.index(one.column) for one in groups if one.role == "static"]
        survey = take_survey(history, reading, strata)
        if s.totals and survey.series:
            history = with_totals(history, reading := replace(reading, end=survey.end))
        maker = RowMaker(reading, recipe.describer, covariates, s.cumulative, bool(s.own_forecast))
        return cls(history, maker, strata, survey)

    def hiding(self, steps: int) -> "Prepared":
        """Return it as it stood some steps before each series' end, and count its totals too."""
        if not (steps or self.history.s.totals):
            return self
        reading = replace(self.maker.reading, hidden=steps)
        survey = take_survey(self.history, reading, self.strata)
        return replace(self, maker=replace(self.maker, reading=reading), survey=survey)


def reading_of(history: History, frequency: Frequency, season: int, holidays: Holidays | None) -> Reading:
    return Reading(frequency, season, history.s.horizon, history.zone, history.columns, history.typed, holidays)
