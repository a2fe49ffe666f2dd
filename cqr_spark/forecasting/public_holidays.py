"""A country's public holidays, from the `holidays` package, as columns that are known ahead."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from cqr_spark.errors import CQRError
from cqr_spark.forecasting.frequency import Frequency

COUNTS = ["holidays", "holidays in the step before", "holidays in the step after"]
_MOST_NAMES = 24


def open_calendar(place: str) -> Any:
    """`place` is a country such as ``DE``, or a part of one such as ``DE-BY``."""
    import holidays

    country, _, part = place.strip().partition("-")
    try:
        spelt = country.upper() if len(country) <= 3 else country.title().replace(" ", "")
        return holidays.country_holidays(spelt, part.upper() or None, language="en_US")
    except NotImplementedError as error:
        raise CQRError(
            f"holidays must be a country's code such as 'DE' or 'US-CA', and got {place!r}: {error}."
        ) from None


@cache
def _in_year(place: str, year: int) -> dict[int, str]:
    calendar = open_calendar(place)
    calendar.get(f"{year:04}-01-01")  # A year is filled in when it is first asked for.
    return {int(np.datetime64(day, "D").astype(int)): name for day, name in calendar.items() if day.year == year}


@dataclass(frozen=True)
class Holidays:
    places: list[str]
    names: list[str]
    """The holidays that have an effect of their own."""

    @classmethod
    def seen(cls, places: list[str], frequency: Frequency, positions: np.ndarray) -> "Holidays":
        """Name the holidays that came more than once, if steps are no longer than a day."""
        if not (frequency.per_day or frequency.unit == "business_day"):
            return cls(places, [])
        days = np.unique(frequency.days(positions))
        found = cls(places, [])._between(days[0], days[-1])
        names, counts = np.unique([found[day] for day in days.tolist() if day in found], return_counts=True)
        return cls(places, names[counts > 1][:_MOST_NAMES].tolist())

    def on(self, days: np.ndarray) -> np.ndarray:
        return np.isin(days, list(self._between(days[0], days[-1])))

    def columns(self, frequency: Frequency, positions: np.ndarray) -> np.ndarray:
        """Return ``[step, COUNTS + names]``. A step of less than a day counts as its day."""
        if frequency.unit == "microsecond":
            edges = [frequency.days(positions) + i for i in (-1, 0, 1, 2)]
        else:
            edges = [frequency.days(positions + i * frequency.every) for i in (-1, 0, 1, 2)]
        found = self._between(edges[0][0], edges[-1][-1])
        days = np.array([*sorted(found), np.iinfo(np.int64).max])
        before, start, end, after = (np.searchsorted(days, edge) for edge in edges)
        names = np.array([found.get(day, "") for day in days.tolist()])
        named = (names[:, None] == np.array(self.names, str))[start] & (days[start] == edges[1])[:, None]
        return np.column_stack([end - start, start - before, after - end, named]).astype(float)

    def _between(self, first: int, last: int) -> dict[int, str]:
        start, end = np.clip(
            np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970, 1, 9999
        )
        years = [_in_year(place, year) for place in self.places for year in range(start, end + 1)]
        return {day: name for year in years for day, name in year.items()}
