"""A long table, checked and summarised series by series."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.checks.limits import check_limit
from cqr_spark.engines.spark.columns import col, finite
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.clock import Clock
from cqr_spark.forecasting.frequency import Frequency
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.schema.columns import Column


def series_id(table: SparkTable, s: ForecastSettings) -> SparkColumn:
    keys = [F.coalesce(table.read(Column(name, "text"), "series_col"), F.lit("\0")) for name in s.series_col]
    return F.xxhash64(F.lit(0), *keys)


def value(table: SparkTable, s: ForecastSettings) -> SparkColumn:
    y = table.read(Column(s.target, "number"), "target")
    return F.when(finite(y), y)


def known_values(table: SparkTable, s: ForecastSettings, frequency: Frequency) -> DataFrame:
    known = {f"known_{i}": col(table.header.find(name, "known covariate")) for i, name in enumerate(s.known)}
    return table.select([], series=series_id(table, s), position=Clock(table, s.time_col).position(frequency), **known)


@dataclass(frozen=True)
class History:
    table: SparkTable
    s: ForecastSettings
    frequency: Frequency

    @cached_property
    def clock(self) -> Clock:
        return Clock(self.table, self.s.time_col)

    @cached_property
    def keys(self) -> dict[str, str]:
        """The table's own name for each series column of `rows`."""
        return {f"key_{i}": self.table.header.find(name, "series_col") for i, name in enumerate(self.s.series_col)}

    @cached_property
    def rows(self) -> DataFrame:
        table, s = self.table, self.s
        static = {f"static_{i}": table.header.find(name, "static covariate") for i, name in enumerate(s.static)}
        own = {"series": series_id(table, s), "position": self.clock.position(self.frequency), "y": value(table, s)}
        return table.select(
            [], **own, time=self.clock.time, **{k: col(name) for k, name in (self.keys | static).items()}
        )

    @cached_property
    def series(self) -> DataFrame:
        """One row for each series. Its origin is its last value, or with none, the step before its first row."""
        every = self.frequency.every
        seen = "CASE WHEN y IS NOT NULL THEN position END"
        totals = {
            "start": f"min({seen})",
            "origin": f"coalesce(max({seen}), min(position) - {every})",
            "last_row": "max(position)",
            "anchor_position": f"coalesce(max({seen}), min(position))",
            "anchor_time": f"coalesce(max_by(time, {seen}), min_by(time, position))",
            "values": "count(y)",
            "least": "min(y)",
            "greatest": "max(y)",
            "fractions": "count_if(y % 1 != 0)",
            "unplaced": "count_if(position IS NULL)",
            "off_grid": f"min(pmod(position, {every})) != max(pmod(position, {every}))",
            "repeated": "count(position) - size(collect_set(position))",
        }
        totals |= {key: f"first({key})" for key in self.keys}
        # The earliest, so that a later row cannot change what an earlier origin saw.
        statics = (f"static_{i}" for i in range(len(self.s.static)))
        totals |= {name: f"min_by({name}, CASE WHEN {name} IS NOT NULL THEN position END)" for name in statics}
        return self.rows.groupBy("series").agg(*(F.expr(total).alias(name) for name, total in totals.items()))

    @cached_property
    def summary(self) -> Any:
        """Totals over the series. Computing them checks the table."""
        steps = f"(origin - start) div {self.frequency.every} + 1"
        found = self.series.selectExpr(
            *["count(1) AS series", "count(start) AS started", f"sum({steps}) AS steps", f"max({steps}) AS longest"],
            *["sum(`values`) AS observed", "min(least) AS least", "max(greatest) AS greatest"],
            *["sum(fractions) AS fractions", "max(CASE WHEN start IS NOT NULL THEN origin END) AS `end`"],
            "count_if(last_row > origin) AS with_future",
            "min(CASE WHEN unplaced > 0 OR off_grid OR repeated > 0 THEN series END) AS faulty",
        ).collect()[0]
        if not found["series"]:
            raise CQRError("The table has no rows. Check its path and any filter on it.")
        if found["faulty"] is not None:
            raise self._fault(found["faulty"])
        check_limit("steps in a series", found["longest"] or 0)
        for limit, worst, outside in (("floor", found["least"], -1), ("ceiling", found["greatest"], 1)):
            if None not in (given := getattr(self.s, limit), worst) and (worst - given) * outside > 0:
                raise CQRError(
                    f"The history has {self.s.target!r} = {worst:g}, beyond {limit}={given:g}. Change that limit."
                )
        return found

    def alike(self, future: DataFrame) -> SparkTable:
        """`future`, with the series' keys in this table's types, so that 7.0 there is 7 here."""
        header = SparkTable(future).header
        keys = {header.find(name, "series_col"): self.table.types[name] for name in self.keys.values()}
        columns = [col(name).cast(keys[name]).alias(name) if name in keys else col(name) for name in future.columns]
        return SparkTable(future.select(*columns), self.table.time_zone)

    def with_series_of(self, future: SparkTable) -> "History":
        """With the series that `future` alone has, as rows with no value yet."""
        table, ours = self.table, self.rows.select(F.col("series").alias("cqr_spark series"))
        new = future.frame.join(ours.distinct(), series_id(future, self.s) == F.col("cqr_spark series"), "left_anti")
        shared = [name for name in (*self.s.series_col, self.s.time_col, *self.s.static) if name in future.header]
        names = {table.header.find(name): future.header.find(name) for name in shared}
        columns = [
            (col(names[name]) if name in names else F.lit(None)).cast(kind).alias(name)
            for name, kind in table.types.items()
        ]
        return replace(self, table=table.over(table.frame.union(new.select(*columns))))

    def _fault(self, series: int) -> CQRError:
        rows = self.rows.where(F.col("series") == series)
        keys = rows.select(*self.keys, "series").first()
        assert keys is not None
        name = "Series " + ", ".join(repr(key) for key in keys[:-1]) if self.keys else "The series"
        time = F.col("time").cast("string")
        if unplaced := rows.where("position IS NULL").select(time).first():
            what = "no time" if unplaced[0] is None else f"the time {unplaced[0]}, which is not on the grid"
            return CQRError(
                f"{name} has a row with {what} (frequency: {self.frequency}). Mend the row, or set frequency."
            )
        if (
            repeated := rows.groupBy("position")
            .agg(F.count("*").alias("n"), F.min(time))
            .where("n > 1")
            .orderBy("position")
            .first()
        ):
            return CQRError(
                f"{name} has {repeated[1]} rows for the time {repeated[2]} (frequency: {self.frequency}). "
                "Add them up, or add the column that tells them apart to series_col."
            )
        return CQRError(
            f"{name} has times that are not a whole number of steps apart (frequency: {self.frequency}). Set frequency."
        )
