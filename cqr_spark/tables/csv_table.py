"""CSV files as a Spark frame. Spark's own reader misreads ordinary files without a word, so Arrow parses them."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from cqr_spark.checks.limits import check_limit
from cqr_spark.checks.validation import fold
from cqr_spark.errors import CQRError, listing
from cqr_spark.storage.paths import path_within
from cqr_spark.tables.csv_file import CsvFile, MustBeWhole
from cqr_spark.tables.csv_types import CsvColumn, Evidence, decide_types
from cqr_spark.tables.file_tasks import Opened, ask_files, in_spans, map_files
from cqr_spark.tables.locations import Listing, Wanted
from cqr_spark.tables.settings import CsvSettings

log = logging.getLogger("cqr_spark")
AS_WRITTEN = "cqr_spark as written "
"""Starts the name of a column's untouched text."""


def read_csv(
    spark: SparkSession, files: Listing, s: CsvSettings, wanted: Wanted, as_written: bool, memory: dict[str, Any]
) -> DataFrame:
    """Read delimited files, whose columns are matched by name.

    `memory` holds what was settled about earlier files. It settles what these leave in doubt, and is then updated.
    With `as_written`, a column that is given a type also comes as its own text, named `AS_WRITTEN` + its name.
    """
    s, before = s.after(memory), dict(memory)
    for spans in (in_spans(files), None):  # Whole files, if it turns out that a line end need not end a row.
        surveys = list(map(json.loads, ask_files(spark, files, partial(_surveyed, s=s, before=before), spans)))
        if None not in surveys:
            break
    forms = sorted((form for found, *_ in surveys for form in found), key=lambda form: form["file"])
    if not forms:
        raise CQRError(f"{files.location} is empty.")
    names, first = forms[0]["names"], forms[0]["file"]
    for form in forms:
        if different := set(map(fold, form["names"])) ^ set(map(fold, names)):
            raise CQRError(f"{form['file']} and {first} differ in the columns {listing(sorted(different))}.")
    for words in (words for *_, left_out in surveys for words in left_out):
        log.warning(f"Left out a summary: {words}.")
    for line in forms[0]["title"]:
        log.info(f"Passed over a line above the header: {line[:100]!r}")
    evidence = {name: Evidence.total(found.get(fold(name)) for _, found, _ in surveys) for name in names}
    columns = decide_types(evidence, wanted, s.model_copy(update={"sep": forms[0]["sep"]}), memory)
    memory |= {key: value for key, value in forms[0].items() if key not in ("file", "title")} | s.to_remember()

    copies = [CsvColumn(column.name, None, pa.string()) for column in columns if as_written and column.reading]
    folders = {name: kind for name, kind in files.partition_types(wanted).items() if fold(name) not in map(fold, names)}
    partitions = {path_within(file): files.partitions(file) for file in files.files}
    types = [*(column.type for column in columns + copies), *folders.values()]
    schema = pa.schema((f"c{i}", kind) for i, kind in enumerate(types))

    def typed(opened: Iterable[Opened]) -> Iterator[pa.RecordBatch]:
        for file in _opened(opened, s, before):
            own = [pa.scalar(partitions[path_within(file.name)].get(name) or None, pa.string()) for name in folders]
            for batch in file.batches(check_quotes=False):
                values = [column.convert(batch[fold(column.name)], s) for column in columns + copies]
                values += [pa.repeat(value, len(batch)) for value in own]
                yield from pa.table(values, schema.names).cast(schema).to_batches()

    return map_files(spark, files, typed, schema, spans).toDF(
        *names, *(AS_WRITTEN + one.name for one in copies), *folders
    )


def _opened(opened: Iterable[Opened], s: CsvSettings, before: dict[str, Any]) -> Iterator[CsvFile]:
    """Open each file as the one before it was, unless that finds none of the same columns."""
    for name, path, span in opened:
        file = CsvFile(name, path, s)
        if "encoding" not in s.model_fields_set and before.get("encoding", "utf-8") != "utf-8" and not file.decodes():
            file = CsvFile(name, path, s.model_copy(update={"encoding": before["encoding"]}))
        with suppress(CQRError):
            untold = {key: before.get(key) for key in ("sep", "header", "skip_rows") if getattr(s, key) is None}
            alike = CsvFile(name, path, file.settings.model_copy(update=untold))
            names, _, title = alike.layout if "names" in before else ([], 0, [])
            # With no header to find, nothing else shows that the lines to skip are rows of data.
            skips_rows = untold.get("skip_rows") and any(
                line.count(alike.separator) == len(names) - 1 for line in title
            )
            file = alike if {*map(fold, before.get("names", []))} & {*map(fold, names)} and not skips_rows else file
        before = before | {"sep": file.separator, "names": list(filter(None, file.layout[0]))}
        yield replace(file, span=span) if span else file


def _surveyed(opened: Iterable[Opened], s: CsvSettings, before: dict[str, Any]) -> str:
    try:
        return _survey(_opened(opened, s, before), s)
    except MustBeWhole:
        return "null"


def _survey(files: Iterable[CsvFile], s: CsvSettings) -> str:
    """The form of each different kind of file, and what all the values of each column show, as JSON."""
    forms: dict[frozenset[str], dict] = {}
    evidence: dict[str, Evidence] = {}
    left_out = []
    for file in files:
        names = list(filter(None, file.layout[0]))
        check_limit("features", len(names))
        form = {"file": file.name, "names": names, "title": file.layout[2], "sep": file.separator}
        forms.setdefault(frozenset(names), form | file.settings.model_dump(include={"encoding", "header", "skip_rows"}))
        for batch in file.batches(check_quotes=True):
            for name, values in zip(batch.column_names, batch.columns):
                evidence.setdefault(name, Evidence()).add(file.name, name, values.combine_chunks(), s)
        left_out += [f"{words}, of {file.name}" for words in file.left_out]
    return json.dumps([list(forms.values()), {name: vars(one) for name, one in evidence.items()}, left_out])
