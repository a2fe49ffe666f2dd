"""Times as positions, and positions as times, in Spark expressions."""

from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.engines.spark.columns import lasting, wall_time
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError
from cqr_spark.fitting.splits import time_of
from cqr_spark.forecasting.frequency import DAY, SECOND, Frequency

_SERIES, _ROWS = 50, 100_000


def own_time_zone(data: Any, name: str) -> str | None:
    """A pandas column can say whose days it counts. A Spark column cannot, and they are the session's."""
    if not isinstance(data, pd.DataFrame):
        return None
    times = data[PandasTable(data, "UTC").header.find(name, "time_col")]
    return pa.array(times[:0]).type.tz if isinstance(times.dtype, pd.DatetimeTZDtype) else None


class Clock:
    """A table's time column."""

    def __init__(self, table: SparkTable, name: str) -> None:
        self._table, self.name = table, table.header.find(name, "time_col")
        self.time, self.type = table.times(self.name)
        seconds = time_of(table, name)
        self.is_time = table.header.time_column(name).kind == "time"
        whole = F.when((F.abs(seconds) < 9e18) & (seconds % 1 == 0), self.time).cast("long")
        self._wall = F.round(seconds * SECOND).cast("long") if self.is_time else whole
        self._instant = F.unix_micros(self.time) if isinstance(self.type, T.TimestampType) else self._wall

    def sample(self, series: SparkColumn, y: SparkColumn) -> pd.DataFrame:
        """The latest rows of a few series, from which to infer the frequency and the season."""
        rows = self._table.select([], series=series, wall=self._wall, instant=self._instant, y=y).dropna(subset="wall")
        chosen = [row[0] for row in rows.select("series").distinct().orderBy("series").limit(_SERIES).collect()]
        if not chosen:
            raise CQRError(f"The table has no row with a date or a whole number in {self.name!r}.")
        latest = rows.where(F.col("series").isin(chosen)).orderBy(F.desc("instant"), "series").limit(_ROWS)
        return collect(latest).sort_values(["series", "instant"], ignore_index=True)

    def position(self, frequency: Frequency) -> SparkColumn:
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
            date = F.date_from_unix_date(day.cast("int"))
            return (F.year(date) * 12 + F.month(date) - 1).cast("long")
        return self._instant

    def later(self, frequency: Frequency, time: SparkColumn, position: SparkColumn, steps: SparkColumn) -> SparkColumn:
        """`steps` after `time`, whose position is `position`, in the column's own type."""
        units = steps.cast("long") * frequency.every
        zoned, zone = isinstance(self.type, T.TimestampType), F.lit(self._table.time_zone)
        if frequency.unit == "number":
            return (time + units).cast(self.type)
        if frequency.unit == "microsecond":
            return F.timestamp_micros(position + units) if zoned else (time + lasting(units)).cast(self.type)
        if zoned:
            time = wall_time(time, self._table.time_zone)
        if frequency.unit == "month":
            moved = time + F.make_interval(months=units.cast("int"))
            if frequency.month_end:
                moved = moved + F.make_interval(days=F.datediff(F.last_day(moved), moved))
        else:
            weekends = (
                F.floor((position + units) / 5) - F.floor(position / 5) if frequency.unit == "business_day" else 0
            )
            moved = time + F.make_interval(days=(units + 2 * weekends).cast("int"))
        if zoned:
            parts = (F.extract(F.lit(part), moved) for part in ("year", "month", "day", "hour", "minute", "second"))
            return F.make_timestamp(*parts, zone)  # type: ignore[call-overload]
        return moved.cast(self.type)
