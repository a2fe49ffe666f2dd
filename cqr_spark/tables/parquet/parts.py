"""Writing one task's rows as Parquet files, which Spark's reader cannot tell from its own."""

import re
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cqr_spark.engines.spark.arrow import spelt
from cqr_spark.errors import CQRError
from cqr_spark.tables.locations import NULL_FOLDER
from cqr_spark.tables.parquet.types import NeedsSpark

_HELD_BYTES, _MOST_OPEN, _LONGEST_NAME = 64_000_000, 100, 256
_ESCAPED = re.compile(r"""[\x01-\x1f\x7f"#%'*/:=?\\{\[\]^]""")


@dataclass
class Parts:
    """The files of one attempt at a task. Each has a name of its own in `folder`, so no attempt disturbs another."""

    folder: str
    schema: pa.Schema
    """That of the files, which lack the partition columns."""
    partition_by: list[str]
    time_zone: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        self.files: list[tuple[str, str]] = []
        """Each file's name, and the ``name=value/`` folders that it belongs in."""
        self._held: list[pa.RecordBatch] = []
        self._size = 0
        self._open: dict[str, pq.ParquetWriter] = {}

    def check(self, rows: pa.Schema) -> None:
        """Leave unusual partition columns to Spark, which refuses most of them."""
        kinds = [rows.field(name).type for name in self.partition_by]
        is_odd = any(pa.types.is_nested(kind) or kind in (pa.binary(), pa.null()) for kind in kinds)
        if is_odd or len(self.schema) + len(kinds) != len(rows) or not len(self.schema):
            raise NeedsSpark("these partition columns")

    def add(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._size += batch.get_total_buffer_size()
        if self._size >= _HELD_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        for writer in self._open.values():
            writer.close()

    def _flush(self) -> None:
        if not self._held:
            return
        rows, self._held, self._size = pa.Table.from_batches(self._held), [], 0
        if not self.partition_by:
            return self._write("", rows)
        folders = [self._folders(name, rows[name].combine_chunks()) for name in self.partition_by]
        places = pc.binary_join_element_wise(*folders, "").dictionary_encode()
        codes = places.indices.to_numpy()
        rows, ends = rows.select(self.schema.names).take(np.argsort(codes, kind="stable")), np.bincount(codes).cumsum()
        for place, start, end in zip(places.dictionary.to_pylist(), [0, *ends], ends):
            self._write(place, rows[start:end])

    def _folders(self, name: str, values: pa.Array) -> pa.Array:
        """Return each row's folder, as Spark names it."""
        kind = values.type
        text = values
        if kind != pa.string():
            text = spelt(values, "time" if pa.types.is_temporal(kind) else "number", self.time_zone)
        if pa.types.is_floating(kind):
            is_minus_zero = pc.and_(pc.equal(values, 0), np.signbit(values.to_numpy(zero_copy_only=False)))
            text = pc.if_else(pc.is_nan(values), "NaN", pc.if_else(is_minus_zero, "-0.0", text))
        coded = text.fill_null("").dictionary_encode()
        names = [f"{_escaped(name)}={_escaped(one) or NULL_FOLDER}/" for one in coded.dictionary.tolist()]
        if odd := [one for one in names if "\0" in one or len(one.encode()) > _LONGEST_NAME]:
            raise CQRError(
                f"Column {name!r} has a value that cannot name a folder: {odd[0][:60]!r}. Partition by another."
            )
        return pa.array(names).take(coded.indices)

    def _write(self, place: str, rows: pa.Table) -> None:
        if place not in self._open:
            if len(self._open) == _MOST_OPEN:  # Folders come round in much the same order, so the first stay open.
                self._open.popitem()[1].close()
            self.files.append((uuid.uuid4().hex, place))
            path = f"{self.folder}/{self.files[-1][0]}"
            self._open[place] = pq.ParquetWriter(path, self.schema, use_dictionary=_repeating(rows), **self.options)
        self._open[place].write_table(rows)


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _repeating(rows: pa.Table) -> list[str]:
    """Return the columns that are worth a dictionary. Trying one on the others doubles the time of writing."""
    first = rows[:4_096]
    flat = [name for name, kind in zip(first.column_names, first.schema.types) if not pa.types.is_nested(kind)]
    return [name for name in flat if len(first[name].unique()) < 0.9 * len(first)]
