"""Calendars whose steps differ in length: a day of each month, parts of a month, and retail periods such as 4-4-5.

A day is a count from 1970-01-01, and a month a count from January 1970. Each calendar is found by trying its rules.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product

import numpy as np

_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_ROLLS = {
    "": None,
    " or the next business day": "modifiedfollowing",
    " or the business day before": "modifiedpreceding",
}
MONTH_END = "day 31"
DAY_RULES = [
    *(f"day {day}{roll}" for roll in _ROLLS for day in range(1, 32)),
    *(f"business day {count}" for count in (2, 3, 4, 5, 10, -2)),
    *(f"{weekday} {count}" for weekday in _WEEKDAYS for count in (1, 2, 3, 4, -1)),
]
"""Ways to name one day of every month, plainest first. A month's last day stands in for any that it lacks."""
_WEEKS_IN_PERIODS = [[4, 4, 5] * 4, [4, 5, 4] * 4, [5, 4, 4] * 4, [4] * 13, [13] * 4]
_YEARS = np.arange(1800, 2262) - 1970
_NEAR, _DAY = 4, np.timedelta64(1, "D")


def months_of(days: np.ndarray) -> np.ndarray:
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def day_of(rule: str, months: np.ndarray) -> np.ndarray:
    """Return the day that one of the `DAY_RULES` names in each month."""
    first, after = ((months + i).astype("datetime64[M]").astype("datetime64[D]") for i in (0, 1))
    if rule.startswith("day"):
        day = rule.split()[1]
        days, roll = np.minimum(first + (int(day) - 1) * _DAY, after - _DAY), _ROLLS[rule.removeprefix(f"day {day}")]
        return (np.busday_offset(days, 0, roll) if roll else days).astype(np.int64)  # type: ignore[call-overload]
    kind, _, place = rule.rpartition(" ")
    count, mask = int(place), kind if kind in _WEEKDAYS else "1111100"
    return np.busday_offset(first if count > 0 else after, count - (count > 0), "forward", mask).astype(np.int64)


@lru_cache(4096)
def best_day_rule(days: tuple[int, ...], usual: str) -> tuple[str, float]:
    """Return the rule that names most of these days, and the share that it names. Of equals, `usual` comes first."""
    given, best = np.array(days), (usual, -1.0)
    months = months_of(given)
    for rule in [usual, *DAY_RULES]:
        if (share := float(np.mean(day_of(rule, months) == given))) > best[1]:
            best = rule, share
        if share == 1:
            break
    return best


@dataclass(frozen=True)
class PartsOfMonth:
    """Several days of each month, such as the 1st and the 15th."""

    rules: list[str]

    def __str__(self) -> str:
        return f"parts of a month ({', '.join(self.rules)})"

    @property
    def season(self) -> int:
        return 12 * len(self.rules)

    @cached_property
    def days(self) -> np.ndarray:
        return self.within(_YEARS)

    def within(self, years: np.ndarray) -> np.ndarray:
        months = np.arange(12 * years[0], 12 * years[-1] + 12)
        return np.sort(np.concatenate([day_of(rule, months) for rule in self.rules]))


@dataclass(frozen=True)
class RetailPeriods:
    """Years of whole weeks, cut into periods. A 53rd week joins the last period."""

    weeks: list[int]
    year_end: int
    """Any day on which a year ends."""
    latest: list[int] | None
    """A month from 0, and days after its end. A year ends in the week up to then; or, if None, after 52 weeks."""
    label: int
    """Days from a period's last day to the date that a table gives it: 1 where it gives the first day of the next."""

    def __str__(self) -> str:
        return f"retail periods ({'-'.join(map(str, self.weeks[:3]))})"

    @property
    def season(self) -> int:
        return len(self.weeks)

    @cached_property
    def days(self) -> np.ndarray:
        return self.within(_YEARS)

    def within(self, years: np.ndarray) -> np.ndarray:
        if self.latest is None:
            ends = self.year_end + 364 * np.arange(*(np.array([years[0], years[-1] + 1]) * 365 - self.year_end) // 364)
        else:
            ends = day_of(MONTH_END, 12 * years + self.latest[0]) + self.latest[1]
            ends -= (ends - self.year_end) % 7
        inner = ends[:-1, None] + 7 * np.cumsum(self.weeks[:-1])
        return np.column_stack([inner, ends[1:]]).ravel() + self.label


Listed = PartsOfMonth | RetailPeriods


def nearest(listed: np.ndarray, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each day's place among the listed ones, and whether it is near enough to stand for that one."""
    place = np.clip(np.searchsorted(listed, days - _NEAR), 0, len(listed) - 2)
    place += np.abs(listed[place + 1] - days) < np.abs(listed[place] - days)
    return place, np.abs(listed[place] - days) <= _NEAR


def best_listed(days: np.ndarray, usual_gap: float) -> tuple[Listed | None, float]:
    """Return the calendar that has most of these distinct days, in order; and the share that it has."""
    candidates: list[Listed] = []
    if 6 < usual_gap < 20:
        in_month = days - day_of("day 1", months := months_of(days)) + 1
        counts = np.bincount(np.where(days == day_of(MONTH_END, months), 31, in_month), minlength=32)
        common = np.sort(np.argsort(-counts, kind="stable")[: round(30.4 / usual_gap)].clip(1))
        candidates = [PartsOfMonth([f"day {day}{roll}" for day in common]) for roll in _ROLLS]
    elif 27 < usual_gap < 99 and not (np.diff(days) % 7).any():
        candidates = _retail_candidates(int(days[0]), usual_gap > 60)
    years = np.arange(days[0] // 366 - 3, days[-1] // 365 + 4)
    shares = [float(np.isin(days, one.within(years)).mean()) for one in candidates]
    return (candidates[int(np.argmax(shares))], max(shares)) if candidates else (None, 0.0)


@cache
def _retail_candidates(day: int, quarters: bool) -> list[Listed]:
    """Those without a 53rd week come first, so that none is foretold unless the history has one."""
    patterns = [weeks for weeks in _WEEKS_IN_PERIODS if (len(weeks) == 4) == quarters]
    leaping = product(patterns, (0, 1, -6), (3, 0), range(12))
    return [
        *(RetailPeriods(weeks, day, None, 0) for weeks in patterns),
        *(RetailPeriods(weeks, day - label, [month, after], label) for weeks, label, after, month in leaping),
    ]
