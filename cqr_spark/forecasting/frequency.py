"""How time is counted in steps, and how that is given by name or inferred from a sample of series."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cqr_spark.errors import CQRError
from cqr_spark.forecasting.calendars import MONTH_END, Listed, best_day_rule, best_listed, day_of, months_of, nearest
from cqr_spark.forecasting.open_times import usually_closed

SECOND, DAY = 1_000_000, 86_400_000_000
_NAMED = {
    "second s": ("microsecond", SECOND),
    "minute min t": ("microsecond", 60 * SECOND),
    "hour hourly h": ("microsecond", 3600 * SECOND),
    "day daily d": ("day", 1),
    "business_day b": ("business_day", 1),
    "week weekly w": ("day", 7),
    "month monthly m ms me": ("month", 1),
    "quarter quarterly q qs qe": ("month", 3),
    "year yearly y ys ye": ("month", 12),
}
_BY_NAME = {name: value for names, value in _NAMED.items() for name in names.split()}
_MONDAY = np.datetime64("1969-12-29")
RULE_FROM = 24
"""A series' day of the month is told from this many of its last dates."""


@dataclass(frozen=True)
class Frequency:
    """A time's *position* is its count of units; a series' positions are a multiple of `every` apart.

    Times are whole numbers: for dates, microseconds on the wall clock.
    """

    unit: str
    """`number`, `microsecond`, `day`, `business_day`, `month`, or `listed` for the days of `listed`."""
    every: int
    day_rule: str = "day 1"
    """The day of the month that most series have."""
    listed: Listed | None = None
    local: bool = True
    """If not, microseconds are counted on a clock that has no daylight saving."""
    closed: list[int] | None = None
    """The steps of the week at which no series has rows. If None, no series ever skips a step."""

    def __str__(self) -> str:
        named = [names.split()[0] for names, value in _NAMED.items() if value == (self.unit, self.every)]
        count, unit = (self.every / SECOND, "second") if self.unit == "microsecond" else (self.every, self.unit)
        return str(self.listed or (named[0] if named else f"{count:g}" + ("" if unit == "number" else f" {unit}s")))

    @property
    def usual_season(self) -> int | None:
        if self.unit == "number" or self.listed:
            return self.listed.season if self.listed else None
        cycle = {"microsecond": DAY, "day": 7 if self.every < 7 else 364, "business_day": 5, "month": 12}[self.unit]
        return cycle // self.every if cycle % self.every == 0 and cycle // self.every <= 10_000 else 1

    @property
    def per_day(self) -> int:
        """Steps in a day, where days and weeks are whole numbers of steps that a series could skip. Otherwise 0."""
        if self.unit == "microsecond":
            return DAY // self.every if DAY % self.every == 0 and self.every >= 60 * SECOND else 0
        return int((self.unit, self.every) == ("day", 1))

    def positions(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each time's position, and whether the frequency has a place for it."""
        days, placed = times // DAY, np.ones(len(times), bool)
        if self.listed:
            return nearest(self.listed.days, days)
        if self.unit == "business_day":
            return np.busday_count(_MONDAY, days.astype("datetime64[D]")), np.is_busday(days.astype("datetime64[D]"))
        return days if self.unit == "day" else months_of(days) if self.unit == "month" else times, placed

    def days(self, positions: np.ndarray, day_rule: str | None = None) -> np.ndarray:
        """Return the day of each position."""
        if self.listed:
            return self.listed.days.take(positions, mode="clip")
        if self.unit == "business_day":
            return np.busday_offset(_MONDAY, positions).astype(np.int64)
        if self.unit == "month":
            return day_of(day_rule or self.day_rule, positions)
        return positions if self.unit == "day" else positions // DAY

    def calendar(self, positions: np.ndarray, season: int) -> dict[str, np.ndarray]:
        features = {"place_in_season": positions // self.every % season}
        if self.unit == "microsecond" or (self.unit, self.every) == ("day", 1):
            features["weekday"] = (self.days(positions) + 3) % 7
        return {name: values.astype(float) for name, values in features.items()}


def choose_frequency(given: int | str | None, sample: pd.DataFrame, is_time: bool) -> Frequency:
    """`sample` has `series`, and `wall` and `instant` as whole numbers, and is sorted."""
    if given is not None:
        found = _named(given, is_time)
        if found.unit == "month":
            uneven = _uneven(sample)[0]
            is_alike = uneven and uneven.usual_season == found.usual_season
            found = uneven if uneven and is_alike else replace(found, day_rule=uneven.day_rule if uneven else "day 1")
    elif not is_time and _are_dates(sample["wall"]):
        raise CQRError(
            f"The times are numbers that look like dates, such as {sample['wall'].iloc[0]}, and would be counted past "
            "the end of a month or year. Turn them into dates; or, if they are plain numbers, set frequency to a step."
        )
    else:
        found = _inferred(sample, is_time)
    if found.unit == "microsecond" and (_gaps(sample, sample["wall"].to_numpy()) % found.every).any():
        found = replace(found, local=False)
    return replace(found, closed=_closed(found, sample))


def _named(given: int | str, is_time: bool) -> Frequency:
    count, name = re.fullmatch(r"(\d*)\s*(.*)", str(given).strip().lower()).groups()  # type: ignore[union-attr]
    name = name.replace(" ", "_")
    unit, every = _BY_NAME.get(name) or _BY_NAME.get(name.removesuffix("s")) or (name or "number", 1)
    if unit not in ({value[0] for value in _NAMED.values()} if is_time else {"number"}) or count == "0":
        choices = "a name such as 'hour', '15 minutes', 'business_day' or 'month'" if is_time else "a whole number"
        raise CQRError(f"For this time_col, frequency must be {choices}, and got {given!r}.")
    return Frequency(unit, every * int(count or 1))


def _inferred(sample: pd.DataFrame, is_time: bool) -> Frequency:
    wall, candidates = sample["wall"].to_numpy(), [("number", "instant")]
    if is_time:
        steady = ((sample["wall"] % DAY).groupby(sample["series"]).nunique() == 1).all()
        candidates = [("day", "wall")] if steady else [("microsecond", "wall"), ("microsecond", "instant")]
    uneven, fit = _uneven(sample) if candidates[0][0] == "day" else (None, 0.0)
    if uneven and fit == 1 and not uneven.listed:
        return uneven
    even = []
    for unit, clock in candidates:
        gaps = _gaps(sample, sample[clock].to_numpy() // (DAY if unit == "day" else 1))
        if every := int(np.gcd.reduce(gaps)) if len(gaps) else 0:
            even.append((Frequency(unit, every, local=clock == "wall" or not is_time), np.mean(gaps == every)))
    found, share = max(even, key=lambda one: one[0].every, default=(None, 0.0))
    if found and found.unit == "day" and found.every == 1 and np.is_busday((wall // DAY).astype("datetime64[D]")).all():
        found = replace(found, unit="business_day") if share >= 0.5 and len(_closed(found, sample)) == 2 else found
    # A step of one unit is plain even where most are missing, as in sales that are listed only when they happen.
    if found and share >= (0.02 if found.every == 1 and found.unit != "microsecond" else 0.2):
        return found
    if uneven:
        return uneven
    if found and _closed(found, sample):
        return found
    if not len(_gaps(sample, wall)):
        raise CQRError(
            "No series has two different times to tell a step from. Give a longer history, or check series_col."
        )
    zone = " If they are days of another time zone, set spark.sql.session.timeZone to it." * is_time
    raise CQRError(f"The times have no plain frequency. Put them on a regular grid, or set frequency.{zone}")


def _uneven(sample: pd.DataFrame) -> tuple[Frequency | None, float]:
    """Return the calendar of months or periods that suits the dates best, and the share of them that it names."""
    days = sample["wall"].to_numpy() // DAY
    gaps, best = _gaps(sample, days), (None, 0.0)
    if not len(gaps) or np.median(gaps) < 7:
        return best
    in_months = _gaps(sample, months_of(days))
    if len(in_months) >= 0.98 * len(gaps):
        last = [tuple(own[-RULE_FROM:]) for _, own in pd.Series(days).groupby(sample["series"].to_numpy())][:20]
        rules, shares = zip(*(best_day_rule(own, MONTH_END) for own in last))
        every, rule = int(np.gcd.reduce(in_months)), max(rules, key=rules.count)
        fit = float(np.mean(shares))
        if fit >= 0.8 or np.mean(np.abs(gaps / (30.4 * every) - 1) < 0.3) >= 0.8:
            best = Frequency("month", every, rule), fit  # type: ignore[assignment]
    listed, fit = best_listed(np.unique(days)[-400:], float(np.mean(gaps[gaps < 1.6 * np.median(gaps)])))
    return (Frequency("listed", 1, listed=listed), fit) if fit >= 0.8 and fit > best[1] else best


def _gaps(sample: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    gaps = np.diff(positions)[np.diff(sample["series"].to_numpy()) == 0]
    return gaps[gaps > 0]


def _closed(frequency: Frequency, sample: pd.DataFrame) -> list[int]:
    if not frequency.per_day:
        return []
    positions = frequency.positions(sample["wall" if frequency.local else "instant"].to_numpy())[0]
    return np.flatnonzero(usually_closed(np.unique(positions // frequency.every), frequency.per_day)).tolist()


def _are_dates(numbers: pd.Series) -> bool:
    """As in 20240131; or in 202401 and 202452, which count months or weeks."""
    short = numbers <= 999_999
    days = numbers.where(~short, numbers * 100 + 1)
    in_year = (days // 100 % 100).between(1, np.where(short, 53, 12))
    return bool((days.between(1800e4, 2200e4) & in_year & (days % 100).between(1, 31)).all())


def find_season(sample: pd.DataFrame, every: int) -> int:
    """For time in plain numbers: the first lag at which changes in `y` clearly repeat, or else 1."""
    most = 400
    correlations = []
    for _, one in sample.dropna(subset="y").groupby("series"):
        values = one.set_index(one["instant"] // every)["y"].groupby(level=0).first()
        changes = values.reindex(range(max(values.index[0], values.index[-1] - 5 * most), values.index[-1] + 1)).diff()
        z = np.nan_to_num((changes - changes.mean()).to_numpy())
        if z.any():
            found = np.full(most, np.nan)
            lags = min(len(z) // 3, most)
            found[:lags] = (
                np.correlate(z, z, "full")[len(z) - 1 :][:lags] / (z @ z) * len(z) / (len(z) - np.arange(lags))
            )
            correlations.append(found)
    typical = pd.DataFrame(correlations, columns=range(most), dtype=float).median().fillna(0).to_numpy()
    peaks = [lag for lag in range(2, most - 1) if typical[lag] > max(typical[lag - 1], typical[lag + 1], 0.3)]
    return next((lag for lag in peaks if typical[lag] > 0.8 * typical[peaks].max()), 1)
