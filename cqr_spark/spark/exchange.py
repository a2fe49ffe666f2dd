"""Moving data between the driver and the cluster, on classic Spark and on Spark Connect."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from cqr_spark.blobs import pack, unpack
from cqr_spark.limits import check_limit

_OPENED: dict[str, Any] = {}
_MOST_OPEN = 3


def is_connect(spark: SparkSession) -> bool:
    return "connect" in type(spark).__module__


class Parcel:
    """State for executors: a broadcast variable where they exist, and otherwise part of the closure."""

    def __init__(self, spark: SparkSession, state: Any) -> None:
        packed = pack(state)
        self._key = hashlib.sha256(packed).hexdigest()
        # The class is pickled by name, which makes the worker import the modules that `unpack` needs.
        self._type = type(state)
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
        return frame.toArrow().to_pandas()
    batches = [] if is_connect(frame.sparkSession) else frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches).to_pandas() if batches else frame.toPandas()


def distribute(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A time without a zone stays without one. Before version 4, Spark takes no Arrow table, so it gets rows."""
    schema = spark_schema(table.schema)
    if hasattr(DataFrame, "toArrow"):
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


def files_at(spark: SparkSession, uri: str) -> tuple[dict[str, int], Any]:
    """The size of each file under a URI, through Spark's own credentials; and a frame of their `path` and `content`."""
    try:
        files = spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(uri)
        return dict(files.select("path", "length").collect()), files.select("path", "length", "content")  # type: ignore[arg-type]
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        return {}, None


def content_of(files: DataFrame, path: str) -> bytes:
    return bytes(files.where(files["path"] == path).collect()[0]["content"])
