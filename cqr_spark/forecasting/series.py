"""One series as arrays, with a place for each step at which it is open. Both engines hand over rows to make one."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.forecasting.calendars import best_day_rule
from cqr_spark.forecasting.frequency import DAY, RULE_FROM
from cqr_spark.forecasting.open_times import usually_closed
from cqr_spark.forecasting.reading import FORECASTS, FUTURE, Batch, Reading
from cqr_spark.forecasting.timeline import cycles_of, times_after


def series_in(reading: Reading, rows: pd.DataFrame, starts: np.ndarray) -> Iterator["Series"]:
    """`rows` are sorted by series, source and time, and each series begins at one of `starts`."""
    batch = Batch(reading, rows)
    for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(rows)]):
        if (series := Series(batch, start, end)).origin >= 0:
            yield series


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
        batch.check(start, self._given, end)
        seen = start + np.flatnonzero(~np.isnan(batch.y[start : self._own]))
        seen = seen if reading.end is None else seen[batch.positions[seen] <= reading.end]
        at, before = batch.positions[seen], batch.positions[start : self._given].min() - every
        before = before if reading.end is None else reading.end - (reading.end - before) % every
        first, last = (at[0], at[-1]) if len(at) else (before, before)
        self._last_row, self._seen = seen[-1] if len(seen) else start, seen
        batch.refuse_strays(seen)
        self._lay_out(first, last)
        steps = np.searchsorted(self.positions, at)
        is_open = self.positions[steps] == at
        counts = np.bincount(steps[is_open], minlength=len(self.positions))
        with np.errstate(invalid="ignore"):  # When the clocks go back, an hour has two values.
            self.actual = np.bincount(steps[is_open], batch.y[seen[is_open]], len(counts)) / counts

        self.origin = self.step_at(last)
        if reading.end is not None and self.step_at(reading.end) - self.origin < reading.horizon:
            self.origin = self.step_at(reading.end)
        for _ in range(reading.hidden // reading.horizon):
            self.origin = self._cutoff_before(self.origin - reading.horizon)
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
        return (
            len(self.values) > 0 and not self.shut[self.step_at(self.last_position) + 1 : self.step_at(end) + 1].all()
        )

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
        key = (positions.tobytes(), rule, time_of_day, instant, bool(self.shut.any()))
        if key not in batch.next_times:
            batch.next_times[key] = times_after(reading, positions, *key[1:])
        return batch.next_times[key]

    @cached_property
    def shut(self) -> np.ndarray:
        """Whether each step is a holiday, if the series has had several and never a value on one."""
        reading, never = self.batch.reading, np.zeros(len(self.positions), bool)
        if not (reading.holidays and (reading.frequency.per_day or reading.frequency.unit == "business_day")):
            return never
        days = reading.frequency.days(self.positions)
        on, missing = reading.holidays.on(days), np.isnan(self.y)
        past = on[: len(missing)]
        shuts = missing[past].all() and len(np.unique(days[: len(past)][past])) >= 3 and missing[~past].mean() < 0.2
        return on if shuts else never

    def _cutoff_before(self, step: int) -> int:
        """Return the latest step, up to this one, at which the user made a forecast; or else this one."""
        cutoffs = self.batch.cutoffs[self._given : self.end] if self._given < self.end and step >= 0 else np.empty(0)
        earlier = cutoffs[cutoffs <= self.positions[max(step, 0)]]
        return self.step_at(earlier.max()) if len(earlier) else step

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
        self.cycles = cycles_of(frequency, self.season, week)
