"""Writing a job's table, so that an earlier one stays whole until the new one is."""

import logging
from collections.abc import Callable
from pathlib import Path

import pyspark
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, DataFrameWriter, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.engines.spark.caveat_counts import CaveatCounts
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import is_connect
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError
from cqr_spark.storage.files import can_rename, check_target, open_files, refuse_existing, refuse_nested, staged
from cqr_spark.storage.paths import TABLE, for_spark, is_ordinary
from cqr_spark.tables import text_output
from cqr_spark.tables.catalog import CatalogTable
from cqr_spark.tables.locations import format_of, is_delta
from cqr_spark.tables.reading import needing_delta, read_table

log = logging.getLogger("cqr_spark")
WRITTEN_BY_SPARK = (
    r"(?!(.*/)?generation=\d+/)([^/]+=[^/]*/)*"
    r"(part-\d{5}[\w.-]*|part-\d+\.parquet|\.[^/]*\.crc|\.DS_Store|_SUCCESS|_(common_)?metadata"
    r"|_(committed|started)_[^/]*)|_temporary/.*"
)


def check_output(spark: SparkSession, location: str, overwrite: bool) -> None:
    """Refuse now what `write_table` would refuse after the work."""
    if location.startswith(TABLE):
        table = CatalogTable(spark, location)
        table.check(overwrite)
        if (folder := table.folder_to_empty()) and can_rename(open_files(folder)[0]):
            check_target(folder, overwrite, WRITTEN_BY_SPARK)
        return
    kind, (files, path) = output_format(location), open_files(location)
    if kind not in ("parquet", "csv", "json", "orc", "delta") or location.lower().endswith((".bz2", ".zst")):
        raise CQRError(f"This job cannot write {location!r}. End the name in .parquet, .csv or .csv.gz.")
    refuse_nested(location)
    if is_delta(location):
        refuse_existing(location, True, overwrite)
        read_table(spark, location)
    elif kind != "delta" and can_rename(files):
        check_target(location, overwrite, WRITTEN_BY_SPARK)
    elif any(True for _ in files.walk(path)) or (kind != "delta" and files.exists(path)):
        refuse_existing(location, True, overwrite)
        why = "it is not a Delta table" if kind == "delta" else "Spark Connect would have to delete it before writing"
        raise CQRError(
            f"{location!r} cannot be replaced safely: {why}. Write to a new folder, a Delta table or a Volume."
        )


def write_table(
    frame: DataFrame, location: str, partition_by: list[str], overwrite: bool, caveats: CaveatCounts | None = None
) -> int:
    """Write the rows, and return their number. `caveats` are counted, and may stop it before anything is replaced.

    Unpartitioned CSV at an ordinary path becomes one file, and all else a folder.
    """
    spark, header = frame.sparkSession, SparkTable(frame).header
    partition_by = [header.find(name, "column to partition by") for name in partition_by]
    check_output(spark, location, overwrite)
    is_staged = output_format(location) not in ("table", "delta") and can_rename(open_files(location)[0])
    if caveats and caveats.most is not None and not is_staged:  # Only scoring the rows twice can tell in time.
        caveats.check(frame)
        caveats = None
    if location.startswith(TABLE):
        CatalogTable(spark, location).write(frame, partition_by, overwrite)
    elif output_format(location) == "delta":  # Its log makes the change in one step, and keeps the versions before.
        replace = {"mode": "overwrite", "overwriteSchema": "true", "partitionOverwriteMode": "static"}
        with needing_delta(location):
            frame.write.save(for_spark(location), "delta", partitionBy=partition_by, **replace if overwrite else {})
    else:
        return _write_files(frame, location, partition_by, overwrite, caveats)
    written = read_table(spark, location)
    if caveats:
        caveats.check(written)
    return written.count()


def output_format(location: str) -> str:
    if location.startswith(TABLE):
        return "table"
    return "delta" if is_delta(location) else format_of(location) or "parquet"


def _write_files(
    frame: DataFrame, location: str, partition_by: list[str], overwrite: bool, caveats: CaveatCounts | None
) -> int:
    kind, files = output_format(location), open_files(location)[0]
    frame = text_output.as_text(frame) if kind == "csv" else frame
    formulas = text_output.formulas_in(frame, partition_by) if kind == "csv" else F.lit(0)
    names = sorted(frame.columns, key=partition_by.__contains__)
    doubted = F.count(col(caveats.column) if caveats else F.lit(None))
    frame, totals = _observed(frame, rows=F.count(F.lit(1)), formulas=F.sum(formulas), doubted=doubted)
    frame = text_output.without_formulas(frame, partition_by) if kind == "csv" else frame
    options = text_output.options(location, kind)
    writer: DataFrameWriter = frame.write.format(kind).options(**options)
    writer = writer.partitionBy(*partition_by) if partition_by else writer

    def save(folder: str, header: bool) -> tuple[int, int]:
        writer.option("header", header).save(for_spark(folder))
        rows, marked, doubted = totals()
        if rows and can_rename(files) and not any("part-" in name for name in files.walk(folder)):
            raise CQRError(f"Executors wrote {location!r} to disks of their own. Give a shared path, or a URI.")
        if caveats and doubted:  # Reading one column back is far quicker than scoring again.
            schema = T.StructType(
                [T.StructField(name, T.StringType()) for name in names if kind == "csv" or name == caveats.column]
            )
            reader = frame.sparkSession.read.options(**options | {"header": header, "multiLine": kind == "csv"})
            caveats.check(reader.load(for_spark(folder, reading=True), kind, schema))
        return rows, marked

    if not can_rename(files):
        rows, marked = save(location, True)
    else:
        one_file = kind == "csv" and not partition_by and is_ordinary(location)
        with staged(location, overwrite, WRITTEN_BY_SPARK) as new:
            folder = f"{new} parts" if one_file else new
            rows, marked = save(folder, not one_file)
            if one_file:
                text_output.join_parts(Path(folder), Path(new), frame.columns, str(options["sep"]))
    if marked:
        log.warning(f"Put ' before {marked:,} value{'s' * (marked > 1)} that a spreadsheet would run as a formula.")
    return rows


def _observed(frame: DataFrame, **totals: SparkColumn) -> tuple[DataFrame, Callable[[], tuple]]:
    """The frame, and a way to get totals once it has been written. Before Spark 4, Connect needs another pass."""
    named = [total.alias(name) for name, total in totals.items()]
    if is_connect(frame.sparkSession) and min(pyspark.__version__, frame.sparkSession.version) < "4":
        return frame, lambda: tuple(frame.agg(*named).collect()[0])
    observation = Observation()
    return frame.observe(observation, *named), lambda: tuple(observation.get[name] for name in totals)
