"""Times as positions, and positions as times, in Spark expressions."""

import pandas as pd
from pyspark.sql import Column as Expression
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.errors import CQRError
from cqr_spark.forecasting.frequency import DAY, SECOND, Frequency
from cqr_spark.spark.exchange import collect
from cqr_spark.spark.inputs import Table, col
from cqr_spark.spark.splits import time_of

_SERIES, _ROWS = 50, 100_000


class Clock:
    """A table's time column."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self.name = table, table.header.find(name, "time_col")
        self.time, self.type = col(self.name), table.types[self.name]
        seconds = time_of(table, name)
        self.is_time = table.header.kinds[self.name] == "time"
        whole = F.when((F.abs(seconds) < 9e18) & (seconds % 1 == 0), self.time).cast("long")
        self._wall = F.round(seconds * SECOND).cast("long") if self.is_time else whole
        self._instant = F.unix_micros(self.time) if isinstance(self.type, T.TimestampType) else self._wall

    def sample(self, series: Expression, y: Expression) -> pd.DataFrame:
        """The latest rows of a few series, from which to infer the frequency and the season."""
        rows = self._table.select([], series=series, wall=self._wall, instant=self._instant, y=y).dropna(subset="wall")
        chosen = [row[0] for row in rows.select("series").distinct().orderBy("series").limit(_SERIES).collect()]
        if not chosen:
            raise CQRError(f"The table has no row with a date or a whole number in {self.name!r}.")
        latest = rows.where(F.col("series").isin(chosen)).orderBy(F.desc("instant"), "series").limit(_ROWS)
        return collect(latest).sort_values(["series", "instant"], ignore_index=True)

    def position(self, frequency: Frequency) -> Expression:
        """Null for a time that is missing, or that the frequency has no place for."""
        if (frequency.unit != "number") != self.is_time:
            raise CQRError(f"The time_col {self.name!r} must hold {'numbers' if self.is_time else 'dates'}, as at fit.")
        day = F.floor(self._wall / DAY)
        if frequency.unit == "day":
            return day
        if frequency.unit == "business_day":
            weekday = F.pmod(day + 3, F.lit(7))
            return F.when(weekday < 5, F.floor((day + 3) / 7) * 5 + weekday)
        if frequency.unit == "month":
            return (F.year(self.time) * 12 + F.month(self.time) - 1).cast("long")
        return self._instant

    def later(self, frequency: Frequency, time: Expression, position: Expression, steps: Expression) -> Expression:
        """`steps` after `time`, whose position is `position`, in the column's own type."""
        units = steps.cast("long") * frequency.every
        if frequency.unit == "number":
            moved = time + units
        elif frequency.unit == "microsecond" and isinstance(self.type, T.TimestampType):
            moved = F.timestamp_micros(position + units)
        elif frequency.unit == "microsecond":
            moved = time + F.make_dt_interval(secs=units.cast("decimal(18, 0)") / SECOND)
        elif frequency.unit == "month":
            moved = time + F.make_interval(months=units.cast("int"))
            if frequency.month_end:
                moved = moved + F.make_interval(days=F.datediff(F.last_day(moved), moved))
        else:
            weekends = (
                F.floor((position + units) / 5) - F.floor(position / 5) if frequency.unit == "business_day" else 0
            )
            moved = time + F.make_interval(days=(units + 2 * weekends).cast("int"))
        return moved.cast(self.type)
