"""Running a function over whole files: on the driver if they are small and local, and otherwise in Spark's tasks."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from cqr_spark.engines.spark.exchange import collect, distribute, spark_schema
from cqr_spark.tables.locations import Listing

Opened = tuple[str, str]
"""A file's name, and the path at which this process can read it."""
Work = Callable[[Iterable[Opened]], Iterator[pa.RecordBatch]]
_DRIVER_BYTES, _DRIVER_FILES, _TASK_BYTES = 8_000_000, 200, 32_000_000


def map_files(spark: SparkSession, listing: Listing, work: Work, schema: pa.Schema) -> DataFrame:
    """The rows that `work` makes of the files."""
    paths, result = list(listing.files), spark_schema(schema)
    if _is_small(listing):
        return distribute(spark, pa.Table.from_batches(work(zip(paths, paths)), schema))
    if listing.is_local:
        numbers = spark.range(0, len(paths), 1, min(len(paths), max(int(listing.size) // _TASK_BYTES, 8)))
        return numbers.mapInArrow(lambda ids: work((paths[i],) * 2 for b in ids for i in b[0].to_pylist()), result)
    # Only the JVM can open a URI. It cuts the bytes at line ends, and a task puts a file together on its own disk.
    lines = spark.read.text(listing.location, lineSep="\n", recursiveFileLookup=True).selectExpr(
        "_metadata.file_path", "_metadata.file_block_start", "monotonically_increasing_id() id", "binary(value) line"
    )
    in_order = lines.repartition(min(len(paths), 2_000), "file_path").sortWithinPartitions(*lines.columns[:3])
    return in_order.select("file_path", "line").mapInArrow(lambda batches: work(_copies(batches)), result)


def ask_files(spark: SparkSession, listing: Listing, ask: Callable[[Iterable[Opened]], str]) -> list[str]:
    """What `ask` answers for each task's files."""
    if _is_small(listing):
        return [ask(zip(listing.files, listing.files))]
    schema = pa.schema([("answer", pa.string())])
    answers = map_files(spark, listing, lambda files: iter([pa.record_batch([[ask(files)]], schema=schema)]), schema)
    return collect(answers)["answer"].tolist()


def _is_small(listing: Listing) -> bool:
    return len(listing.files) <= _DRIVER_FILES and listing.size <= _DRIVER_BYTES


def _copies(batches: Iterable[pa.RecordBatch]) -> Iterator[Opened]:
    rows = (row for batch in batches for row in zip(*(column.to_numpy(False) for column in batch.columns)))
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in groupby(rows, key=lambda row: row[0]):
            with Path(folder, "copy").open("wb") as copy:
                copy.writelines(b"\n" * (i > 0) + line for i, (_, line) in enumerate(lines))
            yield unquote(name), copy.name
