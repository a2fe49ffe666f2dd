"""What a calendar means for one series: its seasons, and its coming times on the local clock."""

import datetime

import numpy as np

from cqr_spark.forecasting.frequency import DAY, SECOND, Frequency
from cqr_spark.forecasting.reading import Reading
from cqr_spark.schema.times import time_zone

_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)


def cycles_of(frequency: Frequency, season: int, week: int) -> tuple[int, int]:
    """Return the short and the long season that features use: a day and a week, or a week and a year."""
    week = 5 if frequency.unit == "business_day" else week
    if frequency.unit == "number":
        return season, 364 if season == 7 else 7 * season if season % 24 == 0 and season < 168 else 0
    if frequency.per_day > 1:
        short = frequency.per_day if season == 7 * frequency.per_day else season
        return short, week if short < week <= 2_500 and week % short == 0 else 0
    return (week, 52 * week) if week and (season == week or 52 * week <= season <= 366) else (season, 0)


def times_after(
    reading: Reading, positions: np.ndarray, rule: str | None, time_of_day: int, instant: int | None, shuts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Do as `Series.next_times`. `positions` start at the origin, whose row has `instant`."""
    frequency, steps = reading.frequency, np.arange(len(positions))
    times = positions
    if frequency.unit not in ("number", "microsecond"):
        times = frequency.days(positions, rule) * DAY + time_of_day
    if reading.zone and frequency.local:
        zone = time_zone(reading.zone)
        walls = [(_EPOCH + time * _MICROSECOND).replace(tzinfo=zone) for time in times.tolist()]
        early, late = (
            times - [wall.replace(fold=fold).utcoffset() // _MICROSECOND for wall in walls]  # type: ignore[operator]
            for fold in (0, 1)
        )
        times = early
        if frequency.unit == "microsecond" and frequency.every <= 3600 * SECOND:
            # An hour that the clocks skip is left out, and one that they repeat comes twice.
            times, steps = (
                np.r_[early[late >= early], late[late > early]],
                np.r_[steps[late >= early], steps[late > early]],
            )
            order = np.argsort(times, kind="stable")
            times, steps = times[order], steps[order]
    later = steps > 0 if instant is None else times > instant
    if shuts and reading.holidays:
        later &= ~reading.holidays.on(frequency.days(positions))[steps]
    return times[later][: reading.horizon], np.maximum(steps[later][: reading.horizon], 1)
