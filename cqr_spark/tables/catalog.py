"""Catalog tables: finding one, what a view is made of, and replacing one."""

import re
import uuid
from contextlib import suppress
from urllib.parse import unquote

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from cqr_spark.errors import CQRError
from cqr_spark.storage.files import refuse_existing
from cqr_spark.storage.paths import TABLE

_REPLACED_IN_ONE_STEP = ("delta", "iceberg")
_WITHOUT_OPTIONS = (*_REPLACED_IN_ONE_STEP, "parquet", "orc")
"""Formats whose files can be written again without knowing a separator or the like."""


class CatalogTable:
    """What ``table:catalog.schema.name`` names."""

    def __init__(self, spark: SparkSession, location: str) -> None:
        self._spark, self.location, self.name = spark, location, location.removeprefix(TABLE)

    def exists(self) -> bool:
        try:
            return self._spark.catalog.tableExists(self.name)
        except AnalysisException:
            raise CQRError(f"{self.location!r} does not name a table. Write table:catalog.schema.name.") from None

    def read(self) -> DataFrame:
        if not self.exists():
            raise CQRError(f"The catalog has no table {self.name!r}.")
        return self._spark.table(self.name)

    def details(self) -> dict[str, str]:
        """The `Type`, `Provider` and `Location` that the catalog gives, where it has them."""
        rows = [row[:2] for row in self._sql("DESCRIBE TABLE EXTENDED").collect()] if self.exists() else []
        start = next((i for i, row in enumerate(rows) if row[0] == "# Detailed Table Information"), len(rows))
        return dict(rows[start:])  # type: ignore[arg-type]

    def folders(self) -> list[str]:
        """The folder that holds its files, if it has one."""
        return [unquote(folder)] if (folder := self.details().get("Location")) else []

    def sources(self) -> list[str]:
        """Every table, folder and file that a query of it reads, through any depth of views."""
        frame, plan = self.read(), self._sql("EXPLAIN EXTENDED SELECT * FROM").collect()[0][0]
        name = r"(?:`[^`]+`|\w+)"
        tables = {TABLE + found for found in re.findall(rf"SubqueryAlias ({name}(?:\.{name}){{2,}})", plan)}
        found = [*tables, *(folder for table in tables for folder in CatalogTable(self._spark, table).folders())]
        # `inputFiles` knows nothing of what is cached, or read by a subquery.
        scans = self._sql("EXPLAIN FORMATTED SELECT * FROM").collect()[0][0]
        found += re.findall(r"^Location: \w+ \[(.+?)(?:, \.\.\. \d+ entries)?\]$", scans, re.MULTILINE)
        with suppress(PySparkException):  # Unity Catalog may keep a table's files to itself.
            found += {unquote(file) for file in frame.inputFiles()}
        return found

    def whole_name(self) -> str:
        """Its location with the catalog and schema filled in."""
        table = self._spark.catalog.getTable(self.name)
        return TABLE + ".".join(filter(None, [table.catalog, *(table.namespace or []), table.name]))

    def check(self, overwrite: bool) -> None:
        """Refuse now what `write` would refuse after the work."""
        refuse_existing(self.location, exists := self.exists(), overwrite)
        if exists and self._spark.catalog.getTable(self.name).tableType in ("VIEW", "TEMPORARY"):
            raise CQRError(f"{self.location!r} is a view, which cannot be written to. Choose another name.")

    def folder_to_empty(self) -> str | None:
        """The folder whose files `write` would delete, for a table that is kept as plain files."""
        in_one_step = self.details().get("Provider", "").lower() in _REPLACED_IN_ONE_STEP
        return None if in_one_step else next(iter(self.folders()), None)

    def write(self, frame: DataFrame, partition_by: list[str], overwrite: bool) -> None:
        """Write the rows. A Delta, Iceberg, Parquet or ORC table keeps its format, and an external one its folder."""
        details = self.details() if overwrite else {}
        provider = details.get("Provider", "").lower()

        def save(rows: DataFrame) -> None:
            writer = rows.write.partitionBy(*partition_by) if partition_by else rows.write
            writer = writer.format(provider) if provider in _WITHOUT_OPTIONS else writer
            if details.get("Type") == "EXTERNAL" and provider in _WITHOUT_OPTIONS:
                writer = writer.option("path", self.folders()[0])
            writer = writer.options(overwriteSchema=bool(details), partitionOverwriteMode="static")
            writer.saveAsTable(self.name, mode="overwrite" if details else "error")

        if not details or provider in _REPLACED_IN_ONE_STEP:
            return save(frame)
        # Spark drops such a table before it writes the new one. So the rows are first made safe in another.
        quote = "`" * self.name.endswith("`")
        spare = CatalogTable(self._spark, f"{self.name.removesuffix('`')}_writing_{uuid.uuid4().hex[:8]}{quote}")
        frame.write.saveAsTable(spare.name)
        try:
            save(spare.read())
        except Exception as error:
            raise CQRError(f"{self.location!r} could not be replaced. The new rows are in {spare.name!r}.") from error
        spare._sql("DROP TABLE")

    def _sql(self, command: str) -> DataFrame:
        """Each part of the name is quoted, since Delta's parser takes no parameter there."""
        parts = [quoted or f"`{plain.strip()}`" for quoted, plain in re.findall(r"((?:`[^`]*`)+)|([^.`]+)", self.name)]
        return self._spark.sql(f"{command} {'.'.join(parts)}")
