"""How time is counted in steps: given by name, or inferred from a sample of series."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cqr_spark.errors import CQRError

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


@dataclass(frozen=True)
class Frequency:
    """A time's *position* is its count of units; a series' positions are a multiple of `every` apart.

    Days and months are read off the wall clock, and microseconds off the instant, so daylight saving moves neither.
    """

    unit: str
    every: int
    month_end: bool = False

    def __str__(self) -> str:
        named = [names.split()[0] for names, value in _NAMED.items() if value == (self.unit, self.every)]
        count, unit = (self.every / SECOND, "second") if self.unit == "microsecond" else (self.every, self.unit)
        return named[0] if named else f"{count:g}" + ("" if unit == "number" else f" {unit}s")

    @property
    def usual_season(self) -> int | None:
        if self.unit == "number":
            return None
        cycle = {"microsecond": DAY, "day": 7 if self.every < 7 else 364, "business_day": 5, "month": 12}[self.unit]
        return cycle // self.every if cycle % self.every == 0 and cycle // self.every <= 10_000 else 1

    def calendar(self, position: np.ndarray, season: int) -> dict[str, np.ndarray]:
        features = {"place_in_season": position // self.every % season}
        if self.unit == "microsecond" or (self.unit, self.every) == ("day", 1):
            features["weekday"] = (position // (DAY if self.unit == "microsecond" else 1) + 3) % 7
        return {name: values.astype(float) for name, values in features.items()}


def choose_frequency(given: int | str | None, sample: pd.DataFrame, is_time: bool) -> Frequency:
    """`sample` has `series`, and `wall` and `instant` as numbers (microseconds, for times), sorted."""
    dates = pd.to_datetime(sample["wall"], unit="us") if is_time else None
    month_end = dates is not None and bool(dates.dt.is_month_end.all())
    if given is not None:
        count, name = re.fullmatch(r"(\d*)\s*(.*)", str(given).strip().lower()).groups()  # type: ignore[union-attr]
        name = name.replace(" ", "_")
        unit, every = _BY_NAME.get(name) or _BY_NAME.get(name.removesuffix("s")) or (name or "number", 1)
        if unit not in ({value[0] for value in _NAMED.values()} if is_time else {"number"}) or count == "0":
            choices = "a name such as 'hour', '15 minutes', 'business_day' or 'month'" if is_time else "a whole number"
            raise CQRError(f"For this time_col, frequency must be {choices}, and got {given!r}.")
        return Frequency(unit, every * int(count or 1), month_end and unit == "month")

    if not is_time and _are_dates(sample["wall"]):
        raise CQRError(
            f"The times are numbers that look like dates, such as {sample['wall'].iloc[0]}, and would be counted past "
            "each month's end. Turn them into dates; or, if they are plain numbers, set frequency to their step."
        )

    def steady(values: pd.Series) -> bool:
        return bool((values.groupby(sample["series"]).nunique() == 1).all())

    unit, position = "microsecond" if is_time else "number", sample["instant"]
    if dates is not None and steady(sample["wall"] % DAY):
        unit, position = "day", sample["wall"] // DAY
        if month_end or steady(dates.dt.day):
            unit, position = "month", dates.dt.year * 12 + dates.dt.month
    gaps = np.diff(position.to_numpy(np.int64))[sample["series"].to_numpy()[1:] == sample["series"].to_numpy()[:-1]]
    gaps = gaps[gaps > 0]
    every = int(np.gcd.reduce(gaps)) if len(gaps) else 0
    # A step of one unit is plain even where most are missing, as in sales that are listed only when they happen.
    if not every or np.mean(gaps == every) < (0.02 if every == 1 and unit != "microsecond" else 0.2):
        zone = " If they are days of another time zone, set spark.sql.session.timeZone to it." * is_time
        raise CQRError(f"The times have no plain frequency. Put them on a regular grid, or set frequency.{zone}")
    if dates is not None and (unit, every) == ("day", 1) and dates.dt.day_of_week.max() < 5 and np.sum(gaps >= 3) >= 2:
        unit = "business_day"
    return Frequency(unit, every, month_end and unit == "month")


def _are_dates(numbers: pd.Series) -> bool:
    """As in 20240131 or 202401."""
    days = numbers.where(numbers > 999_999, numbers * 100 + 1)
    return bool((days.between(1800e4, 2200e4) & (days // 100 % 100).between(1, 12) & (days % 100).between(1, 31)).all())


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
    typical = pd.DataFrame(correlations, columns=range(most)).median().fillna(0).to_numpy()
    peaks = [lag for lag in range(2, most - 1) if typical[lag] > max(typical[lag - 1], typical[lag + 1], 0.3)]
    return next((lag for lag in peaks if typical[lag] > 0.8 * typical[peaks].max()), 1)
