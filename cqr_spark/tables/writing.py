"""Writing a job's table, so that an earlier one stays whole until the new one is."""

import csv
import gzip
import io
import re
import shutil
import uuid
from pathlib import Path

from pyspark.sql import DataFrame, DataFrameWriter, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.errors import CQRError
from cqr_spark.paths import TABLE, absolute, check_writable, for_spark, is_ordinary, refuse_existing, replacing
from cqr_spark.spark.exchange import files_at
from cqr_spark.spark.inputs import Table, col
from cqr_spark.tables.csv_file import ROW_NAME
from cqr_spark.tables.csv_table import AS_WRITTEN
from cqr_spark.tables.locations import format_of
from cqr_spark.tables.reading import read_table, table_exists

_WRITTEN_BY_SPARK = re.compile(
    r"([^/]+=[^/]*/)*(part-[^/]*|\.[^/]*\.crc|\.DS_Store|_SUCCESS|_(common_)?metadata|_(committed|started)_[^/]*)"
    r"|(_temporary|_delta_log|_change_data)/.*"
)


def check_output(spark: SparkSession, location: str, overwrite: bool) -> None:
    """Refuse now what `write_table` would refuse after the work."""
    if location.startswith(TABLE):
        return refuse_existing(location, table_exists(spark, location), overwrite)
    if format_of(location) not in (None, "parquet", "csv", "json", "orc", "delta") or location.lower().endswith(
        (".bz2", ".zst")
    ):
        raise CQRError(f"This job cannot write {location!r}. End the name in .parquet, .csv or .csv.gz.")
    if not is_ordinary(location):
        return refuse_existing(location, bool(files_at(spark, location)[0]), overwrite)
    path = absolute(location)
    check_writable(path)
    refuse_existing(location, path.is_file() or (path.is_dir() and any(path.iterdir())), overwrite)
    for file in path.rglob("*") if path.is_dir() else []:
        relative = file.relative_to(path).as_posix()
        if file.is_file() and (not _WRITTEN_BY_SPARK.fullmatch(relative) or "generation=" in relative):
            raise CQRError(f"{location!r} holds {relative!r}, which is no part of an output. Choose another folder.")


def write_table(frame: DataFrame, location: str, partition_by: list[str], overwrite: bool) -> int:
    """Returns the number of rows. Unpartitioned CSV at an ordinary path becomes one file, and all else a folder."""
    header, counted = Table(frame).header, Observation()
    partition_by = [header.find(name, "column to partition by") for name in partition_by]
    if location.startswith(TABLE) or format_of(location) == "delta":  # Not every table format reports what it wrote.
        _write(frame, location, partition_by, overwrite)
        return read_table(frame.sparkSession, location).count()
    _write(frame.observe(counted, F.count(F.lit(1)).alias("rows")), location, partition_by, overwrite)
    return counted.get["rows"]


def _write(frame: DataFrame, location: str, partition_by: list[str], overwrite: bool) -> None:
    if location.startswith(TABLE):
        return _write_catalog(frame, location.removeprefix(TABLE), partition_by, overwrite)
    kind = format_of(location) or "parquet"
    if kind == "csv":
        frame = _as_text(frame)
    sep = "\t" if location.lower().removesuffix(".gz").endswith((".tsv", ".tab")) else ","
    writer = _partitioned(frame, partition_by).format(kind)
    if kind == "csv":
        writer = writer.options(sep=sep, escape='"', ignoreLeadingWhiteSpace=False, ignoreTrailingWhiteSpace=False)
    if location.lower().endswith(".gz"):
        writer = writer.option("compression", "gzip")

    if not is_ordinary(location) or kind == "delta":
        return writer.option("header", True).mode("overwrite" if overwrite else "error").save(for_spark(location))
    with replacing(absolute(location)) as target:
        if kind != "csv" or partition_by:
            return writer.option("header", True).save(for_spark(target))
        writer.save(for_spark(target.with_name("parts")))
        _join_parts(target.with_name("parts"), target, frame.columns, sep)


def _partitioned(frame: DataFrame, partition_by: list[str]) -> DataFrameWriter:
    return frame.write.partitionBy(*partition_by) if partition_by else frame.write


def _write_catalog(frame: DataFrame, name: str, partition_by: list[str], overwrite: bool) -> None:
    spark = frame.sparkSession
    if not spark.catalog.tableExists(name):
        return _partitioned(frame, partition_by).saveAsTable(name)
    # Outside Delta, Spark drops a table before it writes the new one. So the rows are first made safe in another.
    spare = f"{name.removesuffix('`')}_writing_{uuid.uuid4().hex[:8]}{'`' if name.endswith('`') else ''}"
    frame.write.saveAsTable(spare)
    writer = _partitioned(spark.table(spare), partition_by).option("overwriteSchema", True)
    writer.mode("overwrite" if overwrite else "error").saveAsTable(name)
    spark.sql("DROP TABLE IDENTIFIER(:name)", args={"name": spare})


def _as_text(frame: DataFrame) -> DataFrame:
    """Columns that came from text go back as they were written. Arrays become JSON."""
    columns = []
    for field in frame.schema:
        value = col(AS_WRITTEN + field.name if AS_WRITTEN + field.name in frame.columns else field.name)
        if isinstance(field.dataType, T.ArrayType | T.StructType | T.MapType):
            value = F.to_json(value)
        elif isinstance(field.dataType, T.UserDefinedType | T.NullType):
            value = value.cast("string")
        if not field.name.startswith(AS_WRITTEN):
            columns.append(value.alias(field.name))
    return frame.select(*columns)


def _join_parts(folder: Path, target: Path, names: list[str], sep: str) -> None:
    text = io.StringIO()
    csv.writer(text, delimiter=sep, lineterminator="\n").writerow("" if name == ROW_NAME else name for name in names)
    header = text.getvalue().encode()
    with target.open("wb") as out:
        out.write(gzip.compress(header) if target.suffix.lower() == ".gz" else header)  # gzip members may be joined.
        for part in sorted(folder.glob("part-*"), key=lambda part: (int(part.name.split("-")[1]), part.name)):
            with part.open("rb") as rows:
                shutil.copyfileobj(rows, out)
