"""Cutting Parquet files into pieces for tasks, and reading a piece as Spark would."""

import datetime
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cqr_spark.schema.times import time_zone
from cqr_spark.tables.locations import Listing
from cqr_spark.tables.parquet.types import HAS_CHECKSUMS, NeedsSpark, as_type

_LEAST_BYTES, _MOST_BYTES, _BYTES_TO_OPEN = 2_000_000, 384_000_000, 50_000
_FINEST = 0.1
_BATCH_ROWS, _BATCH_BYTES, _SAMPLE_ROWS = 8_192, 32_000_000, 64


class Piece(NamedTuple):
    path: str
    partitions: dict[str, str]
    size: float
    start: int = 0
    stop: int | None = None
    """The rows to read. None is the end of the file."""


def cut(listing: Listing, slots: int) -> list[list[Piece]]:
    """Return the pieces of each task, in the order of the rows, for a cluster that runs `slots` tasks at once."""
    sizes = {path: os.path.getsize(path) + _BYTES_TO_OPEN for path in listing.files}
    total = sum(sizes.values())
    count = min(slots * math.ceil(total / slots / _MOST_BYTES), math.ceil(total / _LEAST_BYTES))
    files, wanted = [Piece(path, listing.partitions(path), size) for path, size in sizes.items()], total / count
    # With many rounds of tasks their sizes even out, and reading every file's footer here would take long.
    whole = math.inf if count == 1 else wanted * (_FINEST if count <= 8 * slots else 2)
    pieces = [one for file in files for one in (_within(file, wanted, slots) if file.size > whole else [file])]
    tasks: dict[int, list[Piece]] = {}
    for piece, end in zip(pieces, accumulate(piece.size for piece in pieces)):
        own = tasks.setdefault(int((end - piece.size / 2) / wanted), [])
        if own and own[-1].path == piece.path:
            piece = piece._replace(size=own[-1].size + piece.size, start=own.pop().start)
        own.append(piece)
    return list(tasks.values())


def _within(file: Piece, wanted: float, slots: int) -> list[Piece]:
    """Cut a file finely enough to give each task about the `wanted` bytes: at its row groups, and inside large ones.

    A task has to decode the rows of a group that come before its own. So a huge group is cut only to fill the slots.
    """
    with _left_to_spark():
        metadata = pq.read_metadata(file.path)
    pieces, start = [], 0
    for rows in filter(None, (metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))):
        size = file.size * rows / metadata.num_rows
        parts = slots if size > wanted * slots else math.ceil(size / wanted / _FINEST)
        ends = [start + rows * i // parts for i in range(parts + 1)]
        pieces += [file._replace(size=size / parts, start=a, stop=b) for a, b in pairwise(ends)]
        start += rows
    return pieces


def read(pieces: list[Piece], schema: pa.Schema, zone: str) -> Iterator[pa.RecordBatch]:
    """Return the rows with the columns and types of `schema`. Those of small files are joined into full batches."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    with _left_to_spark():
        for batch in (batch for piece in pieces for batch in _batches(piece, schema, zone)):
            held.append(batch)
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            if rows >= _BATCH_ROWS / 2 or size >= _BATCH_BYTES / 2:
                yield from pa.Table.from_batches(held).combine_chunks().to_batches()
                held, rows, size = [], 0, 0
    yield from pa.Table.from_batches(held, schema).combine_chunks().to_batches()


@contextmanager
def _left_to_spark() -> Iterator[None]:
    """Spark either reads what Arrow cannot, or says what is wrong with it."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise NeedsSpark(error) from error


def _batches(piece: Piece, schema: pa.Schema, zone: str) -> Iterator[pa.RecordBatch]:
    options = {"buffer_size": 1 << 13, "coerce_int96_timestamp_unit": "us"}
    options |= {"page_checksum_verification": True} if HAS_CHECKSUMS else {}
    with pq.ParquetFile(piece.path, pre_buffer=False, **options) as file:
        _refuse_old_calendar(file)
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        ends = np.cumsum([0, *(group.num_rows for group in groups)])
        stop = ends[-1] if piece.stop is None else piece.stop
        own = np.flatnonzero((ends[1:] > piece.start) & (ends[:-1] < stop) & (ends[1:] > ends[:-1])).tolist()
        if not own:
            return
        width = max(groups[i].total_byte_size / groups[i].num_rows for i in own)
        if groups[own[0]].num_rows > _SAMPLE_ROWS:  # Repeated text is stored once, and takes far more room when read.
            sample = next(file.iter_batches(_SAMPLE_ROWS, own, use_threads=False))
            width = max(width, sample.nbytes / len(sample))
        names = {name.lower(): name for name in file.schema_arrow.names}
        names |= {name: name for name in file.schema_arrow.names}
        folders = {name.lower(): value for name, value in piece.partitions.items()}
        sources = [_source(field, names, folders, zone) for field in schema]
        at = ends[own[0]]
        for batch in file.iter_batches(int(min(_BATCH_ROWS, _BATCH_BYTES / (width + 1) + 1)), own, use_threads=False):
            first, at = at, at + len(batch)
            if at > piece.start:
                batch = batch[max(piece.start - first, 0) : stop - first]
                columns = [
                    as_type(batch.column(source), kind) if isinstance(source, str) else pa.repeat(source, len(batch))
                    for source, kind in zip(sources, schema.types)
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)
            if at >= stop:
                return


def _source(field: pa.Field, names: dict[str, str], folders: dict[str, str], zone: str) -> str | pa.Scalar:
    """Return the file's name for a column; or the one value of a partition column, or of one that the file lacks."""
    name = names.get(field.name, names.get(field.name.lower()))
    if field.name.lower() in folders or name is None:
        return _folder_value(folders.get(field.name.lower()), field.type, zone)
    return name


def _refuse_old_calendar(file: pq.ParquetFile) -> None:
    """Spark 2 wrote early dates in the Julian calendar, and only Spark moves them back."""
    notes = file.metadata.metadata or {}
    is_old = notes.get(b"org.apache.spark.version", b"3").startswith(b"2.")
    if is_old or any(key.startswith(b"org.apache.spark.legacy") for key in notes):
        raise NeedsSpark("its dates are in Spark's old calendar")


def _folder_value(text: str | None, kind: pa.DataType, zone: str) -> pa.Scalar:
    if text and getattr(kind, "tz", None):
        return pa.scalar(datetime.datetime.fromisoformat(text).replace(tzinfo=time_zone(zone)), kind)
    return pa.array([text], pa.string()).cast(kind)[0] if text else pa.scalar(None, kind)
