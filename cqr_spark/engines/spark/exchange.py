"""Moving data between the driver and the cluster, on classic Spark and on Spark Connect."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from cqr_spark.checks.limits import check_limit
from cqr_spark.runtime.blobs import from_arrow, pack, to_arrow, unpack

_OPENED: dict[str, Any] = {}
_MOST_OPEN = 3
_TAKES_ARROW = "pa.Table" in str(SparkSession.createDataFrame.__annotations__.get("data"))
"""Neither the version nor `toArrow` tells: Databricks added the two directions in different releases."""


def is_connect(spark: SparkSession) -> bool:
    return "connect" in type(spark).__module__


def task_slots(spark: SparkSession) -> int:
    """Return how many tasks run at once. Spark Connect does not say, so there it is a guess."""
    return 16 if is_connect(spark) else spark.sparkContext.defaultParallelism


class Parcel:
    """State for executors: a broadcast variable where they exist, and otherwise part of the closure."""

    def __init__(self, spark: SparkSession, state: Any) -> None:
        packed = pack(state)
        self._key = hashlib.sha256(packed).hexdigest()
        if is_connect(spark):
            check_limit("megabytes of model on Spark Connect", len(packed) / 1e6)
        self._packed: Any = packed if is_connect(spark) else spark.sparkContext.broadcast(packed)

    def open(self) -> Any:
        """Unpacked once in each worker, not once for each task."""
        if self._key not in _OPENED:
            while len(_OPENED) >= _MOST_OPEN:
                del _OPENED[next(iter(_OPENED))]
            _OPENED[self._key] = unpack(self._packed if isinstance(self._packed, bytes) else self._packed.value)
        return _OPENED[self._key]


def collect(frame: DataFrame) -> pd.DataFrame:
    """Through Arrow, whatever the session's settings."""
    if hasattr(type(frame), "toArrow"):
        return to_pandas(frame.toArrow())

    def serialised(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.RecordBatch.from_pydict({"batch": [to_arrow(pa.Table.from_batches([batch]))]})

    # Spark 3.5 has only `toPandas`, whose types depend on the session's settings.
    plain = frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))
    parts = [from_arrow(bytes(row[0])) for row in plain.mapInArrow(serialised, "batch binary").collect()]
    table = pa.concat_tables(parts) if parts else to_arrow_schema(plain.schema).empty_table()
    return to_pandas(table.rename_columns(frame.columns))


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Instants come in UTC, since pandas knows only some of Spark's names for zones."""
    for i, field in enumerate(table.schema):
        if getattr(field.type, "tz", None):
            table = table.set_column(i, field.name, table[i].cast(pa.timestamp("us", "UTC")))
    try:
        return table.to_pandas()
    except pa.ArrowInvalid:  # pandas 1 holds no time after 2262.
        return table.to_pandas(timestamp_as_object=True)


def distribute(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A time without a zone stays without one. A pyspark that takes no Arrow table gets rows."""
    schema = spark_schema(table.schema)
    if _TAKES_ARROW:
        return spark.createDataFrame(table, schema)
    return spark.createDataFrame(list(zip(*(column.to_pylist() for column in table.columns))), schema)


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


@contextmanager
def kept(frame: DataFrame) -> Iterator[DataFrame]:
    """`frame`, computed once where the platform allows `persist`, and on every pass where it does not."""
    try:
        frame.persist()
    except Exception:  # Serverless refuses, with a class of its own.
        yield frame
        return
    try:
        yield frame
    finally:
        frame.unpersist()
