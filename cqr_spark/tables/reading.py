"""Opening the table that a job names."""

import os
import re

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from cqr_spark.errors import CQRError
from cqr_spark.paths import TABLE, absolute, for_spark, is_ordinary
from cqr_spark.spark.exchange import files_at
from cqr_spark.spark.inputs import col
from cqr_spark.spark.session import plain_errors
from cqr_spark.tables.csv_table import Wanted, read_csv
from cqr_spark.tables.locations import format_among, format_of, local_files
from cqr_spark.tables.settings import CsvSettings


def read_table(
    spark: SparkSession,
    location: str,
    csv: CsvSettings | None = None,
    wanted: Wanted = lambda name: "any",
    as_written: bool = False,
) -> DataFrame:
    """A path (Parquet unless its ending says otherwise), a URI, or ``table:catalog.schema.name``.

    `wanted` and `as_written` matter only to CSV: see `csv_types.decide_types` and `csv_table.read_csv`.
    """
    if location.startswith(TABLE):
        if not table_exists(spark, location):
            raise CQRError(f"The catalog has no table {location.removeprefix(TABLE)!r}.")
        return spark.table(location.removeprefix(TABLE))

    remote = None
    if is_ordinary(location):
        sizes, root = local_files(location), str(absolute(location))
        kind = "delta" if (absolute(location) / "_delta_log").is_dir() else format_among(location, list(sizes))
    else:
        sizes, root, kind = {}, location.split(":", 1)[1].lstrip("/"), format_of(location) or "parquet"
        if kind == "csv":
            sizes, remote = files_at(spark, location)
            if not sizes:
                raise CQRError(f"There are no files at {location!r}.")
    sizes = {name: size for name, size in sizes.items() if size} or sizes
    if kind == "csv":
        if 0 < len(others := [name for name in sizes if format_of(name) != kind]) < len(sizes):
            raise CQRError(
                f"Among its CSV files, {location!r} has {others[0]}. Rename that if it holds rows too, or give a "
                "pattern, such as *.csv."
            )
        with plain_errors():
            return read_csv(spark, root, sizes, remote, csv or CsvSettings(), wanted, as_written)
    if kind not in ("parquet", "json", "orc", "delta"):
        raise CQRError(f"{location!r} is in a format ({kind}) that this job cannot read. Save it as CSV or Parquet.")
    if kind == "delta":
        return spark.read.format(kind).load(for_spark(location, reading=True))
    fine = _in_nanoseconds(min(sizes)) if kind == "parquet" and sizes else []
    if fine:
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    return _with_times(_read_every_file(spark, location, kind, list(sizes)), fine)


def table_exists(spark: SparkSession, location: str) -> bool:
    try:
        return spark.catalog.tableExists(location.removeprefix(TABLE))
    except AnalysisException:
        raise CQRError(f"{location!r} does not name a table. Write table:catalog.schema.name.") from None


def _read_every_file(spark: SparkSession, location: str, kind: str, files: list[str]) -> DataFrame:
    """Left to itself, Spark takes the columns of one file, and passes over folders not named ``name=value``."""
    layouts = {re.sub("=[^/]*", "=", os.path.dirname(file)) for file in files}
    partitioned = not files or any("=" in layout for layout in layouts)
    if partitioned and len(layouts) > 1 and absolute(location).is_dir():
        raise CQRError(f"{location!r} has files both inside and outside name=value folders. Lay them out alike.")
    reader = spark.read.format(kind).options(mode="FAILFAST", mergeSchema=True, recursiveFileLookup=not partitioned)
    try:
        return reader.load(for_spark(location, reading=True))
    except Exception as error:  # Its class differs between versions, and on Connect.
        if not re.search("CANNOT_MERGE|PARQUET_TYPE_ILLEGAL|Illegal Parquet type|Failed merging", str(error)):
            raise
        raise CQRError(
            f"The files of {location!r} give a column different types, or times in different units. "
            "Save them alike, or give a pattern that takes one kind."
        ) from error


def _in_nanoseconds(file: str) -> list[pa.Field]:
    """pandas saves times so, and Spark reads those only as integers."""
    try:
        schema = pq.read_schema(file)
    except (pa.ArrowException, OSError):
        raise CQRError(f"{file} is not a whole Parquet file. If it is delimited text, end its name in .csv.") from None
    fine = [field for field in schema if pa.types.is_timestamp(field.type) and field.type.unit == "ns"]
    physical = pq.ParquetFile(file).schema if fine else []
    return [field for field in fine if any(c.path == field.name and c.physical_type == "INT64" for c in physical)]


def _with_times(frame: DataFrame, fine: list[pa.Field]) -> DataFrame:
    times = {}
    for field in fine:
        if dict(frame.dtypes)[field.name] == "bigint":
            seconds = (col(field.name).cast("decimal(19, 0)") / 10**9).cast("decimal(16, 6)")
            epoch = F.lit("1970-01-01T00:00:00Z").cast("timestamp" if field.type.tz else "timestamp_ntz")
            times[field.name] = epoch + seconds.cast("interval second")
    return frame.withColumns(times) if times else frame
