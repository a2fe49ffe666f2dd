"""Reading and scoring ranges of cells on Spark's executors, so that counts never pass through the JVM."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame

from cqr_spark.engines.spark.exchange import Parcel, distribute, spark_schema
from cqr_spark.engines.spark.session import get_session


def streamed(table: Callable[[int, slice], pa.Table], ranges: list[tuple[int, slice]], on_disk: bool) -> DataFrame:
    """`table` reads a range of one sample. What executors cannot open, or is only one range, is read here."""
    spark = get_session()
    if not on_disk or len(ranges) == 1:
        return distribute(spark, pa.concat_tables(table(*one) for one in ranges))
    schema, parcel = table(0, slice(0, 1)).schema, Parcel(spark, table)
    safe = pa.schema((f"c{i}", kind) for i, kind in enumerate(schema.types))

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in batches for number in batch["id"].to_pylist()):
            yield from parcel.open()(*ranges[number]).rename_columns(safe.names).cast(safe).to_batches()

    numbers = spark.range(0, len(ranges), 1, max(min(len(ranges), 8), len(ranges) // 4))
    return numbers.mapInArrow(run, spark_schema(safe)).toDF(*schema.names)
