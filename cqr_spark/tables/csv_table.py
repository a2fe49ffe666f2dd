"""CSV files as a Spark frame. Spark's own reader misreads ordinary files without a word, so Arrow's does the parsing:
on the driver for a small input, and otherwise in Spark's tasks, file by file.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from cqr_spark.errors import CQRError, listing
from cqr_spark.limits import check_limit
from cqr_spark.quantile_models.columns import fold
from cqr_spark.spark.exchange import collect, content_of, distribute, spark_schema
from cqr_spark.tables.csv_file import CsvFile
from cqr_spark.tables.csv_types import CsvColumn, Evidence, decide_types
from cqr_spark.tables.settings import CsvSettings

log = logging.getLogger("cqr_spark")
AS_WRITTEN = "cqr_spark as written "
"""Starts the name of a column's untouched text."""
_DRIVER_BYTES, _DRIVER_FILES, _TASK_BYTES = 8_000_000, 200, 32_000_000
Wanted = Callable[[str], str | None]
Listed = tuple[str, bytes | None]


@dataclass(frozen=True)
class _Reader:
    """What each task needs. Columns are matched to the first file's by name."""

    root: str
    names: list[str]
    settings: CsvSettings

    def batches(self, listed: Listed) -> Iterator[list[pa.Array]]:
        file = CsvFile(*listed, self.settings)
        layout, folders = file.layout(), _partition_values(self.root, file.name)
        own = {fold(name): name for name in [*filter(None, layout.names), *folders]}
        if different := set(own) ^ set(map(fold, self.names)):
            raise CQRError(f"{file.name} and the first file differ in the columns {listing(sorted(different))}.")
        for batch in file.batches(layout):
            rows = len(next(iter(batch.values())))
            batch = {key: pa.repeat(value, rows) for key, value in folders.items()} | batch
            yield [batch[own[fold(name)]] for name in self.names]

    def evidence(self, files: Iterable[Listed]) -> list[Evidence]:
        found = [Evidence() for _ in self.names]
        for listed in files:
            for batch in self.batches(listed):
                for evidence, name, values in zip(found, self.names, batch):
                    evidence.add(listed[0], name, values, self.settings)
        return found

    def typed(self, files: Iterable[Listed], columns: list[CsvColumn], written: list[int]) -> Iterator[pa.RecordBatch]:
        for batch in (batch for listed in files for batch in self.batches(listed)):
            values = [column.convert(raw, self.settings) for column, raw in zip(columns, batch)]
            values += [CsvColumn("", None, pa.string()).convert(batch[i], self.settings) for i in written]
            yield pa.RecordBatch.from_arrays(values, schema=_schema(columns, written))


def read_csv(
    spark: SparkSession,
    root: str,
    sizes: dict[str, int],
    remote: DataFrame | None,
    s: CsvSettings,
    wanted: Wanted,
    as_written: bool,
) -> DataFrame:
    """The files in `sizes`, opened by name, or else taken from the `path` and `content` of `remote`.

    With `as_written`, a column that is given a type also comes as its own text, named `AS_WRITTEN` + its name.
    """
    paths = sorted(sizes)

    def fetch(path: str) -> Listed:
        return path, None if remote is None else content_of(remote, path)

    first = fetch(paths[0])
    s = s.model_copy(update={"sep": CsvFile(*first, s).separator()})
    layout = CsvFile(*first, s).layout()
    for line in layout.title:
        log.info(f"Passed over a line above the header: {line[:100]!r}")
    names = list(dict.fromkeys([*filter(None, layout.names), *_partition_values(root, paths[0])]))
    check_limit("features", len(names))
    reader = _Reader(root, names, s)

    small = sum(sizes.values()) <= _DRIVER_BYTES and len(paths) <= (_DRIVER_FILES if remote is None else 1)
    on_driver = [first, *map(fetch, paths[1:])] if small else []
    tasks = min(len(paths), max(sum(sizes.values()) // _TASK_BYTES, 8))
    files = spark.range(0, len(paths), 1, tasks) if remote is None else remote.where(remote["length"] > 0)

    def listed(batches: Iterable[pa.RecordBatch]) -> Iterator[Listed]:
        for row in (row for batch in batches for row in batch.to_pylist()):
            yield (paths[row["id"]], None) if "id" in row else (row["path"], row["content"])

    def survey(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        found = [[one.counts, one.examples] for one in reader.evidence(listed(batches))]
        yield pa.RecordBatch.from_pydict({"found": [json.dumps(found)]})

    evidence = reader.evidence(on_driver)
    for found in [] if small else collect(files.mapInArrow(survey, "found string"))["found"]:
        for total, part in zip(evidence, json.loads(found)):
            total.merge(Evidence(*part))
    columns = decide_types(dict(zip(names, evidence)), {name: wanted(name) for name in names}, s)
    written = [i for i, column in enumerate(columns) if as_written and column.reading]

    schema = _schema(columns, written)
    if small:
        frame = distribute(spark, pa.Table.from_batches(reader.typed(on_driver, columns, written), schema))
    else:
        frame = files.mapInArrow(lambda batches: reader.typed(listed(batches), columns, written), spark_schema(schema))
    return frame.toDF(*names, *(AS_WRITTEN + names[i] for i in written))


def _schema(columns: list[CsvColumn], written: list[int]) -> pa.Schema:
    types = [column.type for column in columns] + [pa.string()] * len(written)
    return pa.schema([(f"c{i}", kind) for i, kind in enumerate(types)])


def _partition_values(root: str, path: str) -> dict[str, str]:
    """The ``name=value`` folders between the input and one of its files."""
    folders = path.partition(root.rstrip("/"))[2].split("/")[:-1]
    pairs = (
        unquote(folder).replace("__HIVE_DEFAULT_PARTITION__", "").split("=", 1) for folder in folders if "=" in folder
    )
    return dict(pairs)
