"""A batch of rows from the engine: their positions in time, and the faults that they can have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import check_limit
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.frequency import SECOND, Frequency
from cqr_spark.forecasting.public_holidays import Holidays
from cqr_spark.schema.columns import Column
from cqr_spark.schema.times import spelt

HISTORY, FUTURE, FORECASTS = range(3)
"""The table that a row came from, in the column `source`."""
_STRAY_STEPS, _STRAY_FACTOR = 10_000, 20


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
    """So many last steps are hidden, for a backtest. They are whole horizons."""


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
        self.y = self._steady(self.y)
        self.forecast_count = sum(name.startswith("forecast_") for name in rows)
        self.drivers: np.ndarray | None = None
        self._columns: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.next_times: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}

    def column(self, place: int) -> np.ndarray:
        """Return one of the `columns`, and after its last row a missing value, which row -1 therefore has."""
        if place not in self._columns:
            is_number = self.reading.columns[place].kind in ("number", "time")
            missing, values = np.nan if is_number else None, self.rows[f"column_{place}"]
            values = values.to_numpy(float if is_number else object, na_value=missing)
            values = np.append(self._steady(values) if is_number else values, np.array([missing]))
            self._columns[place] = values, ~pd.isna(values)
        return self._columns[place][0]

    def present(self, place: int) -> np.ndarray:
        self.column(place)
        return self._columns[place][1]

    def _steady(self, values: np.ndarray) -> np.ndarray:
        """Round the totals to 40 bits. The last ones depend on the order of adding, and training would amplify that."""
        if not self.level.any():
            return values
        fractions, exponents = np.frexp(values)
        return np.where(self.level > 0, np.ldexp(np.rint(fractions * 2.0**40), exponents - 40), values)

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
        if self.level[row]:
            return CQRError(
                f"A total would have {what}, because its series are on different grids. Give them the same times."
            )
        keys = [self.rows[name].iloc[row : row + 1].tolist()[0] for name in self.rows if name.startswith("key_")]
        name = "Series " + ", ".join(map(repr, keys)) if keys else "The series"
        name += ["", " of `future`", " of `forecasts`"][self.source[row]]
        return CQRError(f"{name} has {what} (frequency: {self.reading.frequency}). {way_out}")

    def check(self, start: int, given: int, end: int) -> None:
        """Refuse a series whose times are off the grid or repeated. Its rows of `forecasts` begin at `given`."""
        every, rows = self.reading.frequency.every, slice(start, end)
        if not self.placed[rows].all():
            row = start + int(self.placed[rows].argmin())
            has_time = not np.isnan(self.rows["wall"].iloc[row])
            what = f"the time {self.spelt(row)}, which is not on the grid" if has_time else "no time"
            raise self.fault(row, f"a row with {what}", "Mend the row, or set frequency.")
        gaps = np.diff(self.positions[rows])
        if every > 1 and (off := gaps % every).any():
            row = start + 1 + int(off.astype(bool).argmax())
            what = f"times that are not a whole number of steps apart, such as {self.spelt(row)}"
            raise self.fault(row, what, "Mend the row, or set frequency.")
        if gaps.all():
            return
        same = (gaps == 0) & (np.diff(self.source[rows]) == 0)
        if self.reading.frequency.unit == "microsecond":
            same &= np.diff(self.instant[rows]) == 0
        if given < end:
            same &= (np.diff(self.cutoffs[rows]) == 0) | (self.source[rows][1:] != FORECASTS)
        if same.any():
            row = start + int(same.argmax())
            count = 2 + int(np.append(same[row - start + 1 :], False).argmin())
            way_out = "Add them up, or add the column that tells them apart to series_col."
            way_out = way_out if self.source[row] == HISTORY else "Keep one of each."
            raise self.fault(row, f"{count} rows for the time {self.spelt(row)}", way_out)

    def refuse_strays(self, seen: np.ndarray) -> None:
        """Refuse a series whose values, in these rows, span far more steps than they fill."""
        at, every = self.positions[seen], self.reading.frequency.every
        steps = int(at[-1] - at[0]) // every if len(at) else 0
        if steps > max(_STRAY_STEPS, _STRAY_FACTOR * len(at)):
            gap = int(np.diff(at).argmax())
            if (length := int(at[gap + 1] - at[gap]) // every) > max(_STRAY_STEPS, steps / 2) or steps > 1e6:
                before, after = self.spelt(seen[gap]), self.spelt(seen[gap + 1])
                what = f"{len(at):,} values, and a gap of {length:,} steps from {before} to {after}"
                raise self.fault(seen[gap], what, "Remove the stray time, or set a coarser frequency.")
        check_limit("steps in a series", steps)


def as_whole(values: np.ndarray, are_seconds: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return times as whole numbers, and which of them are usable."""
    times = np.rint(values * SECOND) if are_seconds else values
    with np.errstate(invalid="ignore"):
        usable = (np.abs(times) < 9e18) & (times == np.floor(times))
    return np.where(usable, times, 0).astype(np.int64), usable
