"""Opening the table that a job names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import spark_schema
from cqr_spark.engines.spark.frames import spark_can_hold
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.errors import CQRError
from cqr_spark.storage.paths import TABLE, for_spark
from cqr_spark.tables.catalog import CatalogTable
from cqr_spark.tables.csv_table import read_csv
from cqr_spark.tables.locations import Listing, Wanted, list_table, unescaped
from cqr_spark.tables.settings import CsvSettings

_MIXED = (
    "The files of {!r} give a column different types, or times in different units. "
    "Save them alike, or give a pattern that takes one kind."
)


def read_table(
    spark: SparkSession,
    location: str,
    csv: CsvSettings | None = None,
    wanted: Wanted = lambda name: "any",
    as_written: bool = False,
    memory: dict[str, Any] | None = None,
) -> DataFrame:
    """Open a path or URI (Parquet unless it shows otherwise), or ``table:catalog.schema.name``.

    The other arguments matter to CSV, and are described at `csv_table.read_csv`.
    """
    if location.startswith(TABLE):
        return CatalogTable(spark, location).read()
    listing = list_table(location)
    if listing.kind == "csv":
        with plain_errors():
            return read_csv(spark, listing, csv or CsvSettings(), wanted, as_written, {} if memory is None else memory)
    if listing.kind == "delta":
        with needing_delta(location):
            frame = spark.read.format("delta").load(for_spark(location))
            _ = frame.schema  # Spark Connect finds a fault only now.
            return frame
    if listing.kind not in ("parquet", "json", "orc"):
        raise CQRError(
            f"{location!r} is in a format ({listing.kind}) that this job cannot read. Save it as CSV or Parquet."
        )
    return _read_every_file(spark, location, listing, wanted)


@contextmanager
def needing_delta(location: str) -> Iterator[None]:
    """Say plainly that the session lacks Delta, if that is why the block fails."""
    try:
        yield
    except Exception as error:  # Its class differs between versions, and on Connect.
        if not re.search("DATA_SOURCE_NOT_FOUND|DELTA_CONFIGURE_SPARK_SESSION", str(error)):
            raise
        raise CQRError(
            f"{location!r} is a Delta table, and this Spark session is not set up for Delta. Set spark.jars.packages, "
            "spark.sql.extensions and spark.sql.catalog.spark_catalog for it, as docs/storage.md shows."
        ) from None


def _read_every_file(spark: SparkSession, location: str, listing: Listing, wanted: Wanted) -> DataFrame:
    """Left to itself, Spark takes the columns of one file, and passes over folders not named ``name=value``."""
    layouts = {re.sub("=[^/]*", "=", os.path.dirname(name)) for name in listing.files.values()}
    partitioned = any("=" in layout for layout in layouts)
    if partitioned and len(layouts) > 1:
        raise CQRError(f"{location!r} has files both inside and outside name=value folders. Lay them out alike.")
    if listing.kind == "parquet" and listing.is_local:
        _schemas(listing, list(listing.files)[:1])

    def load(schema: T.StructType | None) -> DataFrame:
        reader: DataFrameReader = spark.read.format(listing.kind)
        reader = reader.options(mode="FAILFAST", mergeSchema=True, recursiveFileLookup=not partitioned)
        return reader.load(for_spark(location, reading=True), schema=schema)

    in_nanoseconds: list[pa.Field] = []
    try:
        schema = (frame := load(None)).schema
    except Exception as error:  # Its class differs between versions, and on Connect.
        if re.search("CANNOT_MERGE|Failed merging", str(error)):
            raise CQRError(_MIXED.format(location)) from error
        if not re.search("PARQUET_TYPE_ILLEGAL|Illegal Parquet type", str(error)):
            raise
        schema, in_nanoseconds = _with_nanoseconds_as_integers(location, listing)
        schema = (frame := load(schema)).schema
    if as_text := {name for name, kind in listing.partition_types(wanted).items() if kind == pa.string()}:
        frame = load(T.StructType([T.StructField(f.name, T.StringType()) if f.name in as_text else f for f in schema]))
    mended = {field.name: _as_time(field) for field in in_nanoseconds} | _accented_folders(listing)
    return frame.withColumns(mended) if mended else frame


def _accented_folders(listing: Listing) -> dict[str, Any]:
    """pandas names a folder ``town=K%C3%B6ln``, and Spark takes each of those bytes for a letter."""
    misread: dict[str, set[str]] = {}
    for folder in {folder for name in listing.files.values() for folder in name.split("/")[:-1]}:
        name, _, value = folder.partition("=")
        if (found := unquote(value, "latin-1")) != unescaped(value):
            misread.setdefault(unescaped(name), set()).add(found)
    return {
        name: F.when(col(name).isin(sorted(own)), F.encode(col(name), "ISO-8859-1").cast("string")).otherwise(col(name))
        for name, own in misread.items()
    }


def _schemas(listing: Listing, files: list[str]) -> list[pa.Schema]:
    try:
        footers = (pa.BufferReader(footer) for footer in listing.system.footers(files))
        return [pq.ParquetFile(footer, coerce_int96_timestamp_unit="us").schema_arrow for footer in footers]
    except (pa.ArrowException, OSError):
        what = files[0] if len(files) == 1 else f"A file beside {files[0]}"
        raise CQRError(f"{what} is not a whole Parquet file. If it is delimited text, end its name in .csv.") from None


def _with_nanoseconds_as_integers(location: str, listing: Listing) -> tuple[T.StructType, list[pa.Field]]:
    """pandas saves times in nanoseconds, which Spark reads only as integers, and only if it is given the schema."""
    try:
        merged = pa.unify_schemas(_schemas(listing, list(listing.files)))
    except pa.ArrowException:
        raise CQRError(_MIXED.format(location)) from None
    fine = [field for field in merged if pa.types.is_timestamp(field.type) and field.type.unit == "ns"]
    for field in merged:
        if field not in fine and re.search(r"timestamp\[ns|time(32|64)\[", str(field.type)):
            raise CQRError(f"Spark cannot read column {field.name!r} of {location!r} ({field.type}). Save it as text.")
    types = [pa.int64() if f in fine or pa.types.is_duration(f.type) else spark_can_hold(f.type) for f in merged]
    narrow = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32()}  # Spark 3 cannot widen them further as it reads.
    types = [narrow.get(field.type, kind) for field, kind in zip(merged, types)]
    return spark_schema(pa.schema(zip(merged.names, types))), fine


def _as_time(field: pa.Field) -> Any:
    seconds = (col(field.name).cast("decimal(19, 0)") / 10**9).cast("decimal(16, 6)")
    epoch = F.lit("1970-01-01T00:00:00Z").cast("timestamp" if field.type.tz else "timestamp_ntz")
    return epoch + seconds.cast("interval second")
