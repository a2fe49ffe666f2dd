import numpy as np
import pandas as pd
import pytest
from pandas import offsets

from cqr_spark import CQRError
from cqr_spark.forecasting.frequency import choose_frequency, find_season
from cqr_spark.forecasting.reading import Reading
from cqr_spark.forecasting.series import series_in


def every(step, count=80, start="2016-01-01"):
    return pd.date_range(start, periods=count, freq=step)


def retail(year, weeks, shift=0):
    """Period ends, from pandas' own 52-53 week years."""
    ends = pd.date_range("2015-01-01", periods=9, freq=year)
    inner = [end + pd.Timedelta(weeks=int(count)) for end in ends[:-1] for count in np.cumsum(weeks)[:-1]]
    return pd.DatetimeIndex(sorted([*inner, *ends])) + pd.Timedelta(days=shift)


def micros(times):
    return times.to_numpy().astype("datetime64[us]").astype(np.int64)


def following(times, horizon, frequency=None):
    """The frequency that is found, and the next times of the one series."""
    zone, wall = times.tz and str(times.tz), micros(times.tz_localize(None))
    instant = micros(times.tz_convert(None)) if zone else wall
    found = choose_frequency(frequency, pd.DataFrame({"series": 0, "wall": wall, "instant": instant}), True)
    rows = pd.DataFrame({"wall": wall / 1e6, "instant": instant / 1e6}).assign(series=0, source=0, level=0, y=1.0)
    (series,) = series_in(
        Reading(found, found.usual_season, horizon, zone, [], []), rows.assign(has_keys=True), np.array([0])
    )
    return found, series.next_times()[0]


DAYS, HOURS = every(offsets.Day(), 200), every(offsets.Hour(), 24 * 40)
CALENDARS = {
    "15 minutes": (every(offsets.Minute(15)), 96),
    "business days": (every(offsets.BDay()), 5),
    "Wednesdays": (every(offsets.Week(weekday=2)), 52),
    "four weeks": (every(offsets.Week(4, weekday=2)), 13),
    "month ends": (every(offsets.MonthEnd()), 12),
    "quarters": (every(offsets.QuarterBegin()), 4),
    "years": (every(offsets.YearEnd()), 1),
    "the 29th": (pd.DatetimeIndex([pd.Timestamp("2016-01-29") + pd.DateOffset(months=i) for i in range(74)]), 12),
    "the 30th": (pd.DatetimeIndex([pd.Timestamp("2016-01-30") + pd.DateOffset(months=i) for i in range(74)]), 12),
    "last business day": (every(offsets.BMonthEnd()), 12),
    "first business day of a quarter": (every(offsets.BQuarterBegin()), 4),
    "third Friday": (every(offsets.WeekOfMonth(week=2, weekday=4)), 12),
    "last Saturday": (every(offsets.LastWeekOfMonth(weekday=5)), 12),
    "the 10th or the Friday before": (pd.DatetimeIndex(map(offsets.BDay().rollback, every("MS") + offsets.Day(9))), 12),
    "1st and 15th": (every(offsets.SemiMonthBegin()), 24),
    "15th and last": (every(offsets.SemiMonthEnd()), 24),
    "1st, 11th and 21st": ((long := every(offsets.Day(), 900))[long.day.isin([1, 11, 21])], 36),
    "4-4-5": (pd.Timestamp("2019-03-02") + pd.to_timedelta(7 * np.cumsum([4, 4, 5] * 20), "D"), 12),
    "4-5-4 with a 53rd week": (retail(offsets.FY5253(weekday=5, startingMonth=1), [4, 5, 4] * 4), 12),
    "5-4-4 by first days": (retail(offsets.FY5253(weekday=6, startingMonth=8, variation="last"), [5, 4, 4] * 4, 1), 12),
    "13 periods": (retail(offsets.FY5253(weekday=6, startingMonth=12), [4] * 13), 13),
    "Tuesday to Sunday": (DAYS[DAYS.day_of_week > 0], 7),
    "three days a week": (DAYS[DAYS.day_of_week.isin([0, 2, 4])], 7),
    "short Saturdays": (HOURS[(HOURS.hour >= 8) & (HOURS.hour < np.array([*[18] * 5, 13, 0])[HOURS.day_of_week])], 24),
    "twice a day": (HOURS[HOURS.hour.isin([8, 17])], 8),
    "days across a change of clocks": (
        pd.date_range(end="2024-04-03 09:00", periods=40, freq=pd.DateOffset(days=1), tz="Europe/Berlin"),
        7,
    ),
    "hours into winter": (
        pd.date_range(end="2024-10-27 08:00", periods=99, freq=offsets.Hour(), tz="Europe/Berlin"),
        24,
    ),
    "hours from the repeated one": (
        pd.date_range(end="2024-10-27 13:00", periods=99, freq=offsets.Hour(), tz="Europe/Berlin"),
        24,
    ),
    "half hours into summer": (pd.date_range(end="2024-03-31 05:00", periods=99, freq="30min", tz="Europe/Berlin"), 48),
    "six hours of UTC": (pd.date_range(end="2024-04-09", periods=99, freq=offsets.Hour(6), tz="Europe/Berlin"), 4),
    "six hours of the wall clock": (
        pd.date_range(end="2024-04-09", periods=99, freq=offsets.Hour(6)).tz_localize("Europe/Berlin"),
        4,
    ),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_the_next_times_are_the_calendars_own(name):
    times, season = CALENDARS[name]
    found, ahead = following(times[:-12].delete([5, 6, 20]), 12)
    assert ahead.astype("datetime64[us]").tolist() == times[-12:].values.astype("datetime64[us]").tolist()
    assert found.usual_season == season


def test_a_named_frequency_keeps_the_day_of_the_month():
    times = CALENDARS["4-4-5"][0]
    assert following(times[:-3], 3, "month")[1].tolist() == micros(times[-3:]).tolist()
    assert following(pd.DatetimeIndex(["2024-01-05"]), 1, "quarter")[1] == micros(pd.DatetimeIndex(["2024-04-05"]))


def test_irregular_times_and_unknown_names_are_refused():
    times = pd.DatetimeIndex(np.cumsum(np.random.default_rng(0).integers(1, 9999, 50)) * 10**9)
    with pytest.raises(CQRError, match="no plain frequency"):
        following(times, 1)
    with pytest.raises(CQRError, match="no plain frequency"):
        following(pd.to_datetime(np.cumsum(np.random.default_rng(0).integers(5, 60, 50)), unit="D"), 1)
    with pytest.raises(CQRError, match="'fortnight'"):
        following(times, 1, "fortnight")


def test_a_season_is_found_in_numbered_time_only_where_it_is_plain():
    noise, t = np.random.default_rng(0).normal(size=500), np.arange(500)
    frames = (pd.DataFrame({"series": 0, "instant": t, "y": y}) for y in (noise + 9 * (t % 12 < 3), noise.cumsum()))
    assert [find_season(frame, 1) for frame in frames] == [12, 1]
