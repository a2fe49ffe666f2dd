"""Opening the table that a job names."""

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
    if kind == "csv":
        sizes = {name: size for name, size in sizes.items() if size and format_of(name) == kind} or sizes
        with plain_errors():
            return read_csv(spark, root, sizes, remote, csv or CsvSettings(), wanted, as_written)
    if kind not in ("parquet", "json", "orc", "delta"):
        raise CQRError(f"{location!r} is in a format ({kind}) that this job cannot read. Save it as CSV or Parquet.")
    if kind == "parquet" and sizes:
        return _read_parquet(spark, location, min(sizes))
    return spark.read.format(kind).option("mode", "FAILFAST").load(for_spark(location, reading=True))


def table_exists(spark: SparkSession, location: str) -> bool:
    try:
        return spark.catalog.tableExists(location.removeprefix(TABLE))
    except AnalysisException:
        raise CQRError(f"{location!r} does not name a table. Write table:catalog.schema.name.") from None


def _read_parquet(spark: SparkSession, location: str, first: str) -> DataFrame:
    try:
        schema = pq.read_schema(first)
    except (pa.ArrowException, OSError):
        raise CQRError(f"{first} is not a whole Parquet file. If it is delimited text, end its name in .csv.") from None
    # pandas saves times in nanoseconds, which Spark reads only as integers.
    fine = [field for field in schema if pa.types.is_timestamp(field.type) and field.type.unit == "ns"]
    physical = pq.ParquetFile(first).schema if fine else []
    fine = [field for field in fine if any(c.path == field.name and c.physical_type == "INT64" for c in physical)]
    if fine:
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    frame = spark.read.parquet(for_spark(location, reading=True))
    times = {}
    for field in fine:
        if dict(frame.dtypes)[field.name] == "bigint":
            seconds = (col(field.name).cast("decimal(19, 0)") / 10**9).cast("decimal(16, 6)")
            epoch = F.lit("1970-01-01T00:00:00Z").cast("timestamp" if field.type.tz else "timestamp_ntz")
            times[field.name] = epoch + seconds.cast("interval second")
    return frame.withColumns(times) if times else frame
