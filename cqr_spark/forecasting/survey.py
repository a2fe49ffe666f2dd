"""One pass over every series, which checks it and counts what a fit or a forecast needs to know."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cqr_spark.engines.protocol import How
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.history import History
from cqr_spark.forecasting.reading import Reading
from cqr_spark.forecasting.series import Series, series_in

_LEADING = 0.1


@dataclass(frozen=True)
class Survey:
    strata: pd.DataFrame
    """For each `stratum_of`: its `level`, and its `series` that have a value, with their `steps` and `values`."""
    end: int
    """The position at which most of the series that are still running have their last value."""
    longest: int
    least: float
    greatest: float
    whole_numbers: bool
    has_future: bool
    past_forecasts: int
    coming_forecasts: int
    """The rows of `forecasts` that are for a step up to their series' origin, and for one after it."""
    running: int
    """The series that are forecast from the `Reading.end`, if there is one."""

    @property
    def series(self) -> int:
        return int(self.strata["series"].sum())


def stratum_of(series: Series, columns: list[int]) -> str:
    """Name the series that are alike in their level, and in these static columns."""
    rows = series.batch
    values = (rows.column(i)[series.first_row(rows.present(i))] for i in columns)
    return "\x1f".join([str(series.level), *(value if isinstance(value, str) else "" for value in values)])


@dataclass(frozen=True)
class _Describe:
    reading: Reading
    strata: list[int]
    fields: ClassVar[dict[str, str]] = {
        "stratum": "string",
        **dict.fromkeys(
            ["level", "last", "steps", "values", "fractions", "future", "past", "coming", "running"], "long"
        ),
        **dict.fromkeys(["least", "greatest"], "double"),
    }

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        found, end = [], self.reading.end
        for one in series_in(self.reading, rows, starts):
            y, given = one.values, np.bincount(one.given[1] > one.origin, minlength=2) if "cutoff" in rows else (0, 0)
            counts = one.last_position, one.origin + 1, len(y), int((y % 1).any()), int(one.has_future), *given
            counts += (int(end is not None and not one.level and one.origin == one.step_at(end)),)
            extremes = (y.min(), y.max()) if len(y) and not one.level else (np.nan, np.nan)
            found.append((stratum_of(one, self.strata), one.level, *counts, *extremes))
        if found:
            columns = {
                name: values.to_numpy() for name, values in pd.DataFrame(found, columns=list(self.fields)).items()
            }
            yield columns | {"row": np.zeros(len(found), np.int64)}


def take_survey(history: History, reading: Reading, strata: list[int]) -> Survey:
    each, s = history.each_series(_Describe(reading, strata), named=True), history.s
    totals: dict[str, tuple[How, Any]] = {"series": ("rows", None), "longest": ("max", each["steps"])}
    totals |= {
        name: ("sum", each[name]) for name in ("steps", "values", "fractions", "future", "past", "coming", "running")
    }
    totals |= {"least": ("min", each["least"]), "greatest": ("max", each["greatest"])}
    found = each.totals(totals, {"started": each["values"] > 0, **{k: each[k] for k in ("stratum", "level", "last")}})
    if found.empty and not reading.hidden:
        raise CQRError("The table has no rows. Check its path and any filter on it.")
    started = found[found["started"]]
    own = started[started["level"] == 0]
    least, greatest = (float(own[name].astype(float).agg(how)) for name, how in (("least", "min"), ("greatest", "max")))
    for limit, worst, outside in (("floor", least, -1), ("ceiling", greatest, 1)):
        if (given := getattr(s, limit)) is not None and (worst - given) * outside > 0:
            raise CQRError(f"The history has {s.target!r} = {worst:g}, beyond {limit}={given:g}. Change that limit.")
    return Survey(
        started.groupby(["stratum", "level"])[["series", "steps", "values"]].sum().reset_index("level"),
        _usual_end(own.groupby("last")["series"].sum(), reading),
        int(started["longest"].max()) if len(started) else 0,
        least,
        greatest,
        not own["fractions"].any(),
        bool(found["future"].any()),
        int(found["past"].sum()),
        int(found["coming"].sum()),
        int(found["running"].sum()),
    )


def _usual_end(counts: pd.Series, reading: Reading) -> int:
    """A few series that run ahead of the rest do not make the rest look ended. `counts` are of last positions."""
    if counts.empty:
        return 0
    total, from_the_top = counts.sum(), counts[::-1].cumsum()
    leaders = from_the_top.index[from_the_top >= max(math.ceil(_LEADING * total), 2 if total > 2 else 1)][0]
    grace = max(reading.horizon, min(reading.season, 7 * reading.frequency.per_day or 4)) * reading.frequency.every
    running = counts[counts.index >= leaders - grace].cumsum()
    return int(running.index[running >= running.iloc[-1] / 2][0])
