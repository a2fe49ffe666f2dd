"""Reading and scoring ranges of cells on Spark's executors, so that counts never pass through the JVM."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame

from cqr_spark.engines.spark.exchange import Parcel, distribute, spark_schema
from cqr_spark.engines.spark.session import get_session


def streamed(
    read: Callable[..., pa.Table], batch: Callable[[int, slice], tuple], ranges: list[tuple[int, slice]], on_disk: bool
) -> DataFrame:
    """Return ``read(*batch(sample, rows))`` of each range. `read` is a dataclass, and is broadcast.

    What executors cannot open, or is only one range, is read here.
    """
    spark = get_session()
    if not on_disk or len(ranges) == 1:
        return distribute(spark, pa.concat_tables(read(*batch(*one)) for one in ranges))
    schema, parcel = read(*batch(0, slice(0, 1))).schema, Parcel(spark, read)
    safe = pa.schema((f"c{i}", kind) for i, kind in enumerate(schema.types))

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for own in batches for number in own["id"].to_pylist()):
            yield from parcel.open()(*batch(*ranges[number])).rename_columns(safe.names).cast(safe).to_batches()

    numbers = spark.range(0, len(ranges), 1, max(min(len(ranges), 8), len(ranges) // 4))
    return numbers.mapInArrow(run, spark_schema(safe)).toDF(*schema.names)
