"""The two engines that hold rows, pandas and Spark, and the few verbs that both offer."""

import sys
from typing import Any

from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.engines.protocol import Table


def open_table(data: Any, time_zone: str | None = None) -> Table:
    """Wrap a Spark, pandas, Polars or Arrow frame. Only a Spark frame imports Spark.

    Times that have a zone are read on the wall clock of `time_zone`. By default that is the Spark session's if one is
    running, and otherwise this machine's, which is what a new session would take.
    """
    if is_spark(data):
        from cqr_spark.engines.spark.table import SparkTable

        return SparkTable(data, time_zone)
    return PandasTable(data, time_zone or _usual_time_zone())


def open_beside(table: Table, data: Any) -> Table:
    """Wrap a frame of any kind in the engine that holds `table`."""
    if is_spark(data) == isinstance(table, PandasTable):
        from cqr_spark.engines.spark.exchange import collect
        from cqr_spark.engines.spark.frames import as_spark

        data = collect(data) if is_spark(data) else as_spark(data)
    return open_table(data, table.time_zone)


def in_memory(table: Table, *added: str) -> Table:
    """Bring a small table that `map` or `only` made into this process, with its columns and the `added` ones."""
    if isinstance(table, PandasTable):
        return table
    return PandasTable(
        table.fetch([], **{name: table[name] for name in [*table.header.kinds, *added]})[1], table.time_zone
    )


def is_spark(data: Any) -> bool:
    return hasattr(type(data), "sparkSession")


def _usual_time_zone() -> str:
    if sys.modules.get("pyspark.sql"):
        from cqr_spark.engines.spark.session import running_session

        if spark := running_session():
            return str(spark.conf.get("spark.sql.session.timeZone"))
    from tzlocal import get_localzone_name

    return get_localzone_name() or "UTC"
