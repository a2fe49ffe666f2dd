"""One series as arrays, with a place for each step at which it is open. Both engines hand over rows to make one."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import check_limit
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.calendars import best_day_rule
from cqr_spark.forecasting.frequency import DAY, RULE_FROM, SECOND, Frequency
from cqr_spark.forecasting.open_times import usually_closed
from cqr_spark.forecasting.public_holidays import Holidays
from cqr_spark.schema.columns import Column
from cqr_spark.schema.times import spelt, time_zone

HISTORY, FUTURE, FORECASTS = range(3)
"""The table that a row came from, in the column `source`."""
_STRAY_STEPS, _STRAY_FACTOR = 10_000, 20
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)


@dataclass(frozen=True)
class Reading:
    """How rows become series."""

    frequency: Frequency
    season: int
    horizon: int
    zone: str | None
    """The time zone of the clock, if the times have one."""
    columns: list[Column]
    typed: list[bool]
    """As in `History`."""
    holidays: Holidays | None = None
    end: int | None = None
    """If given, every series that is still running is read up to this position, and forecast from it."""
    hidden: int = 0
    """So many last steps are hidden, for a backtest."""

    def series(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator["Series"]:
        """`rows` are sorted by series, source and time, and each series begins at one of `starts`."""
        batch = Batch(self, rows)
        for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(rows)]):
            if (series := Series(batch, start, end)).origin >= 0:
                yield series


class Batch:
    """The rows of several series, and what is worked out for all of them at once."""

    def __init__(self, reading: Reading, rows: pd.DataFrame) -> None:
        self.reading, self.rows, frequency = reading, rows, reading.frequency
        self.ids, self.source, self.y = (rows[name].to_numpy() for name in ("series", "source", "y"))
        self.instant, has_time = self.whole("instant")
        self.time = self.whole("wall")[0] if frequency.local else self.instant
        self.positions, self.placed = frequency.positions(self.time)
        self.placed &= has_time
        self.level, self.has_keys = rows["level"].to_numpy(np.int64), rows["has_keys"].to_numpy(bool)
        self.forecast_count = sum(name.startswith("forecast_") for name in rows)
        self.drivers: np.ndarray | None = None
        self._columns: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.next_times: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}

    def column(self, place: int) -> np.ndarray:
        """Return one of the `columns`, and after its last row a missing value, which row -1 therefore has."""
        if place not in self._columns:
            is_number = self.reading.columns[place].kind in ("number", "time")
            missing, values = np.nan if is_number else None, self.rows[f"c{place}"]
            values = np.append(values.to_numpy(float if is_number else object, na_value=missing), missing)  # type: ignore[arg-type]
            self._columns[place] = values, ~pd.isna(values)
        return self._columns[place][0]

    def present(self, place: int) -> np.ndarray:
        self.column(place)
        return self._columns[place][1]

    def whole(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return as_whole(self.rows[name].to_numpy(float), self.reading.frequency.unit != "number")

    @cached_property
    def cutoffs(self) -> np.ndarray:
        """The position of each forecast's origin. One that has none is as late as can be."""
        times, given = self.whole("cutoff")
        positions, placed = self.reading.frequency.positions(times)
        if self.reading.frequency.unit == "business_day":
            positions -= ~placed
        return np.where(given, positions, np.iinfo(np.int64).max)

    def spelt(self, row: int) -> str:
        seconds = self.rows["wall"].iloc[row]
        if self.reading.frequency.unit == "number":
            return f"{seconds:.16g}"
        return spelt(np.array([round(seconds * SECOND)], "datetime64[us]"))[0].removesuffix(" 00:00:00")

    def fault(self, row: int, what: str, way_out: str) -> CQRError:
        keys = [self.rows[name].iloc[row : row + 1].tolist()[0] for name in self.rows if name.startswith("key_")]
        name = "Series " + ", ".join(map(repr, keys)) if keys else "The series"
        name += ["", " of `future`", " of `forecasts`"][self.source[row]]
        return CQRError(f"{name} has {what} (frequency: {self.reading.frequency}). {way_out}")


def as_whole(values: np.ndarray, are_seconds: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return times as whole numbers, and which of them are usable."""
    times = np.rint(values * SECOND) if are_seconds else values
    with np.errstate(invalid="ignore"):
        usable = (np.abs(times) < 9e18) & (times == np.floor(times))
    return np.where(usable, times, 0).astype(np.int64), usable


class Series:
    """Steps are numbered from its first value.

    Attributes
    ----------
    positions : array
        The position of each step, until well past the horizon.
    actual : array
        The value at each step, or NaN.
    origin : int
        The step that forecasts start from. With no value yet, that is a step before the first row.
    y : array
        `actual`, up to the origin.
    """

    def __init__(self, batch: Batch, start: int, end: int) -> None:
        self.batch, self.start, self.end, self.id = batch, start, end, int(batch.ids[start])
        reading, every = batch.reading, batch.reading.frequency.every
        self._own, self._given = start + np.searchsorted(batch.source[start:end], [FUTURE, FORECASTS])
        self.origin, self.level = -1, int(batch.level[start])
        if self._given == start:  # Only `forecasts` has it.
            return
        self._check()
        seen = start + np.flatnonzero(~np.isnan(batch.y[start : self._own]))
        seen = seen if reading.end is None else seen[batch.positions[seen] <= reading.end]
        at, before = batch.positions[seen], batch.positions[start : self._given].min() - every
        before = before if reading.end is None else reading.end - (reading.end - before) % every
        first, last = (at[0], at[-1]) if len(at) else (before, before)
        self._last_row, self._seen = seen[-1] if len(seen) else start, seen
        self._refuse_strays(at, seen)
        self._lay_out(first, last)
        steps = np.searchsorted(self.positions, at)
        is_open = self.positions[steps] == at
        counts = np.bincount(steps[is_open], minlength=len(self.positions))
        with np.errstate(invalid="ignore"):  # When the clocks go back, an hour has two values.
            self.actual = np.bincount(steps[is_open], batch.y[seen[is_open]], len(counts)) / counts

        self.origin = self.step_at(last)
        if reading.end is not None and self.step_at(reading.end) - self.origin < reading.horizon:
            self.origin = self.step_at(reading.end)
        self.origin -= reading.hidden
        if reading.hidden and self._given < end and self.origin >= 0:
            cutoffs = batch.cutoffs[self._given : end]
            earlier = cutoffs[cutoffs <= self.positions[self.origin]]
            self.origin = self.step_at(earlier.max()) if len(earlier) else self.origin
        self.y = self.actual[: self.origin + 1]
        self.values = self.y[~np.isnan(self.y)]
        self.origin = self.origin if len(self.values) or not reading.hidden else -1

    def step_at(self, position: int) -> int:
        """Return the last step that is no later than a position."""
        return int(self.positions.searchsorted(position, "right")) - 1

    @property
    def has_future(self) -> bool:
        """Whether it has a row after its last value."""
        return self._given - 1 > self._last_row or not len(self._seen)

    @property
    def last_position(self) -> int:
        """The position of the last value that is not hidden."""
        if self.batch.reading.hidden:
            return int(self.positions[np.flatnonzero(~np.isnan(self.y))[-1]])
        return int(self.batch.positions[self._last_row])

    def has_ended(self, end: int) -> bool:
        """Whether it has been open since its last value, up to a position."""
        return len(self.values) > 0 and self.step_at(end) > self.step_at(self.last_position)

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the batch's row for each position, or -1. A row of `future` comes before one of the history."""
        found = np.full(len(positions), -1)
        for start, end in ((self.start, self._own), (self._own, self._given)):
            if end > start:
                rows = np.minimum(start + np.searchsorted(self.batch.positions[start:end], positions), end - 1)
                found = np.where(self.batch.positions[rows] == positions, rows, found)
        return found

    def first_row(self, present: np.ndarray) -> int:
        """Return its earliest row in which something is present, so that no later row changes what an origin saw."""
        return self.start + int(present[self.start : self._given].argmax())

    @cached_property
    def given(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its rows of `forecasts`: the step that each was made at, the step that it is for, and the batch's row."""
        rows = np.arange(self._given, self.end)
        origins, steps = (
            np.searchsorted(self.positions, own[rows], "right") - 1
            for own in (self.batch.cutoffs, self.batch.positions)
        )
        kept = (steps >= 0) & (self.positions[steps] == self.batch.positions[rows])
        origins = np.where(self.batch.cutoffs[rows] == np.iinfo(np.int64).max, self.origin, origins)
        kept &= (origins >= 0) & (origins < steps)
        return origins[kept], steps[kept], rows[kept]

    def next_times(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the next `horizon` times at which it is open, and how many steps after the origin each is."""
        batch, reading, frequency = self.batch, self.batch.reading, self.batch.reading.frequency
        positions = self.positions[self.origin : self.origin + 1 + self._ahead]
        rule, row, instant = None, self._last_row, None
        if frequency.unit == "month":
            days = batch.time[self._seen[-RULE_FROM:] if len(self._seen) else slice(row, row + 1)] // DAY
            rule = best_day_rule(tuple(days.tolist()), frequency.day_rule)[0]
        if frequency.unit == "microsecond" and batch.positions[row] == positions[0]:
            instant = int(batch.instant[row])
        time_of_day = 0 if frequency.unit in ("number", "microsecond") else int(batch.time[row] % DAY)
        key = (positions.tobytes(), rule, time_of_day, instant, self._shuts_on_holidays())
        if key not in batch.next_times:
            batch.next_times[key] = _next_times(reading, positions, *key[1:])
        return batch.next_times[key]

    def _shuts_on_holidays(self) -> bool:
        reading = self.batch.reading
        if not (reading.holidays and (reading.frequency.per_day or reading.frequency.unit == "business_day")):
            return False
        days = reading.frequency.days(self.positions[: self.origin + 1])
        on, missing = reading.holidays.on(days), np.isnan(self.y)
        return bool(missing[on].all() and len(np.unique(days[on])) >= 3 and missing[~on].mean() < 0.2)

    def _check(self) -> None:
        batch, every, rows = self.batch, self.batch.reading.frequency.every, slice(self.start, self.end)
        if not batch.placed[rows].all():
            row = self.start + int(batch.placed[rows].argmin())
            has_time = not np.isnan(batch.rows["wall"].iloc[row])
            what = f"the time {batch.spelt(row)}, which is not on the grid" if has_time else "no time"
            raise batch.fault(row, f"a row with {what}", "Mend the row, or set frequency.")
        gaps = np.diff(batch.positions[rows])
        if every > 1 and (off := gaps % every).any():
            row = self.start + 1 + int(off.astype(bool).argmax())
            what = f"times that are not a whole number of steps apart, such as {batch.spelt(row)}"
            raise batch.fault(row, what, "Mend the row, or set frequency.")
        if gaps.all():
            return
        same = (gaps == 0) & (np.diff(batch.source[rows]) == 0)
        if batch.reading.frequency.unit == "microsecond":
            same &= np.diff(batch.instant[rows]) == 0
        if self._given < self.end:
            same &= (np.diff(batch.cutoffs[rows]) == 0) | (batch.source[rows][1:] != FORECASTS)
        if same.any():
            row = self.start + int(same.argmax())
            count = 2 + int(np.append(same[row - self.start + 1 :], False).argmin())
            way_out = "Add them up, or add the column that tells them apart to series_col."
            way_out = way_out if batch.source[row] == HISTORY else "Keep one of each."
            raise batch.fault(row, f"{count} rows for the time {batch.spelt(row)}", way_out)

    def _refuse_strays(self, at: np.ndarray, seen: np.ndarray) -> None:
        every = self.batch.reading.frequency.every
        steps = int(at[-1] - at[0]) // every if len(at) else 0
        if steps > max(_STRAY_STEPS, _STRAY_FACTOR * len(at)):
            gap = int(np.diff(at).argmax())
            if (length := int(at[gap + 1] - at[gap]) // every) > max(_STRAY_STEPS, steps / 2) or steps > 1e6:
                before, after = self.batch.spelt(seen[gap]), self.batch.spelt(seen[gap + 1])
                what = f"{len(at):,} values, and a gap of {length:,} steps from {before} to {after}"
                raise self.batch.fault(seen[gap], what, "Remove the stray time, or set a coarser frequency.")
        check_limit("steps in a series", steps)

    def _lay_out(self, first: int, last: int) -> None:
        """Set the `positions`, the `season`, and the `long_season`, in which only open steps count."""
        reading, frequency = self.batch.reading, self.batch.reading.frequency
        every, per_day, season, horizon = frequency.every, frequency.per_day, reading.season, reading.horizon
        self._ahead = horizon + (horizon // 2 + 4 * per_day + 4 if reading.holidays else 0) + 62 * (per_day > 1)
        count, more = (last - first) // every + 1, self._ahead + horizon * (reading.end is not None)
        is_open = None
        if per_day and frequency.closed is not None:
            steps = self.batch.positions[self.start : self._own if len(self._seen) else self._given] // every
            steps = steps[steps <= last // every] if len(self._seen) else steps
            if frequency.closed or len(steps) < count:
                steps = np.unique(steps)
                closed = usually_closed(steps, per_day) if len(steps) < count else np.zeros(7 * per_day, bool)
                closed[np.setdiff1d(frequency.closed, steps % len(closed)).astype(np.int64)] = True
                is_open = ~closed if closed.any() else None
        self.season, week = season, 7 * per_day
        if is_open is None:
            self.positions = first + every * np.arange(count + more)
        else:
            week, days = int(is_open.sum()), set(is_open.reshape(7, -1).sum(axis=1).tolist()) - {0}
            positions = first + every * np.arange(count + (more // week + 1) * len(is_open))
            kept = is_open[positions // every % len(is_open)]
            kept[0] = True
            self.positions = positions[kept]
            if season % len(is_open) == 0:
                self.season = season // len(is_open) * week
            elif season == per_day > 1:
                self.season = days.pop() if len(days) == 1 else week
        self.cycles = _cycles(frequency, self.season, week)


def _cycles(frequency: Frequency, season: int, week: int) -> tuple[int, int]:
    """Return the short and the long season that features use: a day and a week, or a week and a year."""
    week = 5 if frequency.unit == "business_day" else week
    if frequency.unit == "number":
        return season, 364 if season == 7 else 7 * season if season % 24 == 0 and season < 168 else 0
    if frequency.per_day > 1:
        short = frequency.per_day if season == 7 * frequency.per_day else season
        return short, week if short < week <= 2_500 and week % short == 0 else 0
    return (week, 52 * week) if week and (season == week or 52 * week <= season <= 366) else (season, 0)


def _next_times(
    reading: Reading, positions: np.ndarray, rule: str | None, time_of_day: int, instant: int | None, shuts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`positions` start at the origin, whose row has `instant`."""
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
