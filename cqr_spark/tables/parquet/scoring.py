"""Scoring Parquet files into Parquet files. Spark schedules the tasks, broadcasts the model, and retries.

Every attempt at a task writes files of its own, and says which. Spark passes on the answer of one attempt for each
task, and only those files are moved into the output. So a task that is retried, or run twice at once, repeats no row.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from cqr_spark.doubt.caveats import Tally, count_causes
from cqr_spark.engines.spark.arrow import arrow_schema, as_arrays, inputs_of
from cqr_spark.engines.spark.columns import SparkColumns
from cqr_spark.engines.spark.exchange import Parcel, collect, is_connect, spark_schema, task_slots
from cqr_spark.schema.columns import Header
from cqr_spark.scoring.state import State
from cqr_spark.scoring.tasks import Task
from cqr_spark.storage.files import open_files, staged
from cqr_spark.storage.local import LocalFiles
from cqr_spark.storage.paths import TABLE
from cqr_spark.tables.locations import Listing, list_table, no_rows
from cqr_spark.tables.parquet import pieces
from cqr_spark.tables.parquet.parts import Parts
from cqr_spark.tables.parquet.pieces import Piece
from cqr_spark.tables.parquet.types import HAS_CHECKSUMS, NeedsSpark, arrow_type
from cqr_spark.tables.writing import WRITTEN_BY_SPARK, output_format

_CODECS = {"uncompressed": "none", "none": "none", "gzip": "gzip", "zstd": "zstd", "snappy": "snappy"}


def parquet_job(frame: DataFrame, source: str, target: str) -> "ParquetJob | None":
    """Return the job that scores `frame`, which was read from `source`, if Python can open both places as Parquet."""
    if source.startswith(TABLE) or output_format(target) != "parquet":
        return None
    if not all(isinstance(open_files(place)[0], LocalFiles) for place in (source, target)):
        return None
    listing = list_table(source)
    is_pattern = not os.path.exists(open_files(source)[1])  # Only Spark knows which of its folders are partitions.
    if listing.kind != "parquet" or (is_pattern and any("=" in path for path in listing.files)):
        return None
    return ParquetJob(frame, listing, target)


@dataclass(frozen=True)
class ParquetJob:
    frame: DataFrame
    """Spark's view of the files, which settles their columns and types. None of its rows are read."""
    listing: Listing
    target: str

    def score(
        self, state: State, task: Task, added: list[str], partition_by: list[str], overwrite: bool, tally: Tally | None
    ) -> int:
        """Write every row with the task's fields, named `added`, and return their number.

        Raises `NeedsSpark`, and leaves the target as it was, where the files need Spark's own reader after all.
        """
        spark, table = self.frame.sparkSession, SparkColumns(self.frame)
        table.header.check([*state.columns, *task.columns], added)
        given = pa.schema(list(arrow_type(self.frame.schema)))
        results = arrow_schema(dict(zip(added, task.fields.values())))
        header = Header((name, "") for name in [*given.names, *added])
        partition_by = [header.find(name, "column to partition by") for name in partition_by]
        kept = T.StructType(
            [one for one in [*self.frame.schema, *spark_schema(results)] if one.name not in partition_by]
        )
        tasks = pieces.cut(self.listing, task_slots(spark))
        with staged(self.target, overwrite, WRITTEN_BY_SPARK) as new:
            os.mkdir(attempts := f"{new} attempts")
            parts = Parts(attempts, _described(kept, spark), partition_by, table.time_zone, _options(spark, kept))
            work = _Work(table.header, given, results, state.time_zone, parts, tally.column if tally else None)
            parts.check(work.whole)
            answers = list(map(json.loads, _run(spark, work, task, tasks)))
            if not (rows := sum(answer["rows"] for answer in answers)):
                raise no_rows(self.listing.location)
            if tally:
                tally.add_up(count for answer in answers for count in answer["causes"])
            _commit(Path(attempts), Path(new), [answer["files"] for answer in answers])
        return rows


def _described(schema: T.StructType, spark: SparkSession) -> pa.Schema:
    """Add the notes by which Spark's reader knows each column's exact type, and the calendar."""
    notes = {"org.apache.spark.version": spark.version, "org.apache.spark.sql.parquet.row.metadata": schema.json()}
    return pa.schema(list(arrow_type(schema)), notes)


def _options(spark: SparkSession, schema: T.StructType) -> dict[str, Any]:
    """Follow the session's settings. Arrow writes all times in one way, and only one with a zone can be INT96."""

    def setting(name: str, usual: str) -> str:
        return usual if is_connect(spark) else str(spark.conf.get(f"spark.sql.parquet.{name}")).lower()

    int96 = setting("outputTimestampType", "int96") == "int96" and "timestamp_ntz" not in schema.simpleString()
    codec = _CODECS.get(setting("compression.codec", "snappy"), "snappy")
    return {
        "compression": codec,
        "use_deprecated_int96_timestamps": int96,
        **({"write_page_checksum": True} if HAS_CHECKSUMS else {}),
        "data_page_size": 1 << 17,
    }


@dataclass(frozen=True)
class _Work:
    header: Header
    given: pa.Schema
    results: pa.Schema
    model_zone: str
    parts: Parts
    caveat: str | None

    @cached_property
    def whole(self) -> pa.Schema:
        return pa.schema([*self.given, *self.results])

    def __call__(self, task: Task, own: list[Piece]) -> str:
        """Read, score and write the pieces of one task, and say what was done, as JSON."""
        if not os.access(self.parts.folder, os.W_OK):
            raise NeedsSpark("an executor cannot write to the output's folder")
        parts = replace(self.parts)  # With no files yet.
        rows, caveats = 0, Counter[str]()
        for batch in pieces.read(own, self.given, parts.time_zone):
            found = task(inputs_of(batch, task.columns, self.header, self.model_zone), len(batch))
            columns = [*batch.columns, *as_arrays([found[name] for name in task.fields], self.results)]
            parts.add(batch := pa.RecordBatch.from_arrays(columns, schema=self.whole))
            rows += len(batch)
            for one in batch.column(self.caveat).value_counts().tolist() if self.caveat else []:
                caveats[one["values"] or ""] += one["counts"]
        parts.close()
        return json.dumps({"rows": rows, "files": parts.files, "causes": count_causes(caveats.items())})


def _run(
    spark: SparkSession, work: Callable[[Task, list[Piece]], str], task: Task, tasks: list[list[Piece]]
) -> list[str]:
    """Return each task's answer, in order. A single task runs here, since starting a worker would take longer."""
    if len(tasks) <= 1:
        return [work(task, own) for own in tasks]
    model, plan = Parcel(spark, task), Parcel(spark, tasks)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in batches for number in batch["id"].to_pylist()):
            answer = work(model.open(), [Piece(*piece) for piece in plan.open()[number]])
            yield pa.RecordBatch.from_pydict({"id": [number], "answer": [answer]})

    try:
        answers = collect(spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(run, "id long, answer string"))
    except Exception as error:  # Its class differs between versions, and on Connect.
        if f"{NeedsSpark.__name__}: " in str(error):
            raise NeedsSpark(error) from error
        raise
    return answers.sort_values("id")["answer"].tolist()


def _commit(attempts: Path, folder: Path, files: list[list[tuple[str, str]]]) -> None:
    """Move each task's files into place, under names that keep the rows in order."""
    for task, own in enumerate(files):
        for i, (name, place) in enumerate(own):
            (folder / place).mkdir(parents=True, exist_ok=True)
            (attempts / name).rename(folder / place / f"part-{task:05d}-{i:05d}-{name}.parquet")
    (folder / "_SUCCESS").touch()
