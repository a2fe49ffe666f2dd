"""Running a function over files: on the driver if they are small and local, and otherwise in Spark's tasks."""

import os
import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from cqr_spark.engines.spark.exchange import collect, distribute, spark_schema
from cqr_spark.tables.locations import Listing


class Opened(NamedTuple):
    name: str
    path: str
    """Where this process can read it."""
    span: tuple[int, int] | None = None
    """The bytes to read, from the start of one line to that of another, if not all."""


Work = Callable[[Iterable[Opened]], Iterator[pa.RecordBatch]]
_DRIVER_BYTES, _DRIVER_FILES, _TASK_BYTES = 8_000_000, 200, 32_000_000
_SPAN_BYTES = 16_000_000


def in_spans(listing: Listing) -> list[Opened] | None:
    """Cut large, local, uncompressed files at line ends, so that several tasks can read each. None if none is cut."""
    parts = []
    for path in listing.files if listing.is_local else []:
        size, starts = os.path.getsize(path), [0]
        with open(path, "rb") as file:
            count = 0 if path.lower().endswith((".gz", ".bz2", ".zst")) else size // _SPAN_BYTES
            for i in range(1, count):
                file.seek(size * i // count)
                at_line = file.readline(_SPAN_BYTES // 4).endswith(b"\n")
                if at_line and not file.peek().startswith(BOM_UTF8):  # Arrow would drop that from a span's start.
                    starts.append(file.tell())
        parts += [Opened(path, path, span if starts[1:] else None) for span in pairwise([*starts, size])]
    return parts if len(parts) > len(listing.files) else None


def map_files(
    spark: SparkSession, listing: Listing, work: Work, schema: pa.Schema, spans: list[Opened] | None
) -> DataFrame:
    """Return the rows that `work` makes of the files, or of their `spans`."""
    paths, result = spans or [Opened(path, path) for path in listing.files], spark_schema(schema)
    if _is_small(listing):
        return distribute(spark, pa.Table.from_batches(work(paths), schema))
    if listing.is_local:
        numbers = spark.range(0, len(paths), 1, min(len(paths), max(int(listing.size) // _TASK_BYTES, 8)))
        return numbers.mapInArrow(lambda ids: work(paths[i] for b in ids for i in b[0].to_pylist()), result)
    # Only the JVM can open a URI. It cuts the bytes at line ends, and a task puts a file together on its own disk.
    lines = spark.read.text(listing.location, lineSep="\n", recursiveFileLookup=True).selectExpr(
        "_metadata.file_path", "_metadata.file_block_start", "monotonically_increasing_id() id", "binary(value) line"
    )
    in_order = lines.repartition(min(len(paths), 2_000), "file_path").sortWithinPartitions(*lines.columns[:3])
    return in_order.select("file_path", "line").mapInArrow(lambda batches: work(_copies(batches)), result)


def ask_files(
    spark: SparkSession, listing: Listing, ask: Callable[[Iterable[Opened]], str], spans: list[Opened] | None
) -> list[str]:
    """What `ask` answers for each task's files."""
    if _is_small(listing):
        return [ask(spans or [Opened(path, path) for path in listing.files])]
    schema = pa.schema([("answer", pa.string())])
    answers = map_files(
        spark, listing, lambda files: iter([pa.record_batch([[ask(files)]], schema=schema)]), schema, spans
    )
    return collect(answers)["answer"].tolist()


def _is_small(listing: Listing) -> bool:
    return len(listing.files) <= _DRIVER_FILES and listing.size <= _DRIVER_BYTES


def _copies(batches: Iterable[pa.RecordBatch]) -> Iterator[Opened]:
    rows = (row for batch in batches for row in zip(*(column.to_numpy(False) for column in batch.columns)))
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in groupby(rows, key=lambda row: row[0]):
            with Path(folder, "copy").open("wb") as copy:
                copy.writelines(b"\n" * (i > 0) + line for i, (_, line) in enumerate(lines))
            yield Opened(unquote(name), copy.name)
