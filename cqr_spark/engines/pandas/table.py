"""`engines.protocol.Table` on a pandas frame. Its values are NumPy arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from cqr_spark.engines.pandas.columns import (
    as_times,
    cast,
    convert,
    decoded,
    kind_of,
    nullable,
    plain,
    refuse_mixed,
    zone_of,
)
from cqr_spark.engines.pandas.frames import as_pandas, beside, like
from cqr_spark.engines.pandas.hashing import xxhash64
from cqr_spark.engines.pandas.totals import add_up, numbered
from cqr_spark.engines.protocol import CHANGING_TABLE, GROUP_BATCH, How, Ops, Sampled, Value, for_each_here, packing
from cqr_spark.errors import CQRError
from cqr_spark.localise.explanation import Lists
from cqr_spark.schema.columns import ORIGINALS, Column, Header, Inputs, Originals, Text, missing_places, take
from cqr_spark.scoring.tasks import GroupTask, Summary, Task

_BATCH = 16_384


class _Ops:
    minimum, maximum, finite, ceiling, log1p = np.minimum, np.maximum, np.isfinite, np.ceil, np.log1p

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def constant(self, value: float) -> Value:
        return np.full(self._rows, value)

    def present(self, value: Value) -> Value:
        return ~np.isnan(value)

    def when(self, condition: Value, value: Value) -> Value:
        return np.where(condition, value, np.nan)

    def first(self, values: Sequence[Value]) -> Value:
        return reduce(lambda found, value: np.where(np.isnan(found), value, found), values)

    def count(self, conditions: Sequence[Value]) -> Value:
        return sum(conditions, np.zeros(self._rows, np.int64))

    def filled(self, text: Value, filler: str) -> Value:
        return np.where(pd.isna(text), np.array(filler, object), text)

    def length(self, value: Value, kind: str) -> Value:
        return np.fromiter((np.nan if one is None else len(one) for one in value), float, len(value))

    def digest(self, *values: Value) -> Value:
        return xxhash64(self._rows, values)

    def uniform(self, seed: int, purpose: str, *values: Value) -> Value:
        return (self.digest(f"{purpose} {seed}", *values).view(np.uint64) >> np.uint64(11)) / 2.0**53


class PandasTable:
    """Some rows of a frame, which is never copied or changed, and columns that verbs have added."""

    def __init__(self, data: Any, time_zone: str) -> None:
        self._given, self.time_zone = data, time_zone
        self.frame = frame = as_pandas(data)
        dtypes = [(str(name), dtype) for name, dtype in frame.dtypes.items()]
        self.header = Header(
            [
                (name, "number" if d.kind in "iufb" else kind_of(decoded(frame.iloc[:, i])))
                for i, (name, d) in enumerate(dtypes)
            ],
            categories={name for name, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)},
        )
        self._places = {name: i for i, (name, _) in enumerate(dtypes)}
        self._rows: np.ndarray | None = None
        self._run: slice | None = None
        """The same rows, if they are one run of the frame. A slice is far quicker to take."""
        self._added: dict[str, np.ndarray] = {}
        self._read: dict[Column, np.ndarray] = {}

    @property
    def ops(self) -> Ops:
        return _Ops(self.count())

    def count(self) -> int:
        return len(self.frame if self._rows is None else self._rows)

    def read(self, column: Column, role: str = "column") -> Value:
        if column in self._read:
            return self._read[column]
        if column.name in self._added:
            return self._added[column.name]
        values = self._series(self.header.find(column.name, role))
        # pandas gives a column of nothing but NaN a numeric type.
        if column.kind != "number" and values.dtype.kind == "f" and values.isna().all():
            values, held = pd.Series([None] * len(values), dtype=object), "null"
        else:
            held = self.header.kinds[self.header.bind(column, role)]
        found = convert(values, held, column.kind, self.time_zone)
        if column.kind != "number":  # Numbers are as quick to take again, and would double the memory.
            self._read[column] = found
        return found

    def content(self, columns: Sequence[Column]) -> list[Value]:
        for column in (column for column in columns if column.kind == "text"):
            refuse_mixed(self._series(self.header.find(column.name)))
        return [self.read(column) for part in packing(columns) for column in part]

    def __getitem__(self, name: str) -> Value:
        return self._added[name] if name in self._added else self._series(name).to_numpy()

    def original(self, name: str) -> Value:
        return self._added[name] if name in self._added else plain(self._series(name))

    def instants(self, name: str) -> Value | None:
        values = self._series(name)
        return convert(values, "time", "time", "UTC") if zone_of(values) else None

    def cast(self, value: Value, name: str) -> Value:
        return cast(pd.Series(value, name=name), self._series(name))

    def as_times(self, value: Value, name: str) -> Value:
        return as_times(value, self._series(name), self.header.kinds[name])

    def plus(self, **values: Value) -> Self:
        other = copy(self)
        other._added = self._added | values
        return other

    def only(self, values: dict[str, Value]) -> Self:
        columns = {name: pd.Series(value, dtype=value.dtype, copy=False) for name, value in values.items()}
        return type(self)(pd.DataFrame(columns, copy=False), self.time_zone)

    def where(self, condition: Value) -> Self:
        return self if condition.all() else self._taken(np.flatnonzero(condition))

    def stacked(self, other: Self) -> Self:
        frames, columns = [self.frame, other.frame], {}
        for name in dict.fromkeys([*self.frame, *other.frame]):
            has = [frame[name] for frame in frames if name in frame]
            if len(has) == 1:
                own = nullable(has[0])
                has = [own if name in frame else own[:0].reindex(range(len(frame))) for frame in frames]
            columns[name] = pd.concat([one for one in has if len(one)] or has, ignore_index=True)
        return type(self)(pd.DataFrame(columns, copy=False), self.time_zone)

    def distinct(self) -> Self:
        return self.where(~self.frame.duplicated().to_numpy())

    def lookup(self, key: str, found: pd.DataFrame, *, keep_all: bool = False) -> Self:
        places = pd.Index(found[key]).get_indexer(self[key])
        columns = {name: found[name].to_numpy() for name in found if name != key}
        if keep_all:
            return self.plus(**{name: np.append(values, np.nan)[places] for name, values in columns.items()})
        return self.where(places >= 0).plus(**{name: values[places[places >= 0]] for name, values in columns.items()})

    def copy_numbers(self, digest: Value, content: list[Value]) -> Value:
        # Rows that share a digest differ at most in which values are missing, and Spark sorts those first.
        order = np.lexsort([*(~missing for missing in reversed(missing_places(content))), digest])
        numbers = np.empty(len(order), np.int32)
        numbers[order] = np.arange(len(order)) - np.searchsorted(digest[order], digest[order]) + 1
        return numbers

    def totals(
        self,
        totals: dict[str, tuple[How, Value]],
        by: dict[str, Value] | None = None,
        *,
        slices: Sequence[Value] = (),
        most: int | None = None,
    ) -> pd.DataFrame:
        if not len(slices):
            return add_up(totals, by or {}, self.count())[:most]
        parts = [
            add_up(totals, (by or {}) | {"value": key}, self.count()).assign(slice=i) for i, key in enumerate(slices)
        ]
        for part in parts:
            part["value"] = [None if pd.isna(v) else v if isinstance(v, str) else str(int(v)) for v in part["value"]]
        return pd.concat(parts, ignore_index=True)[:most]

    def grouped(self, totals: dict[str, tuple[How, Value]], by: dict[str, Value]) -> Self:
        return type(self)(self.totals(totals, by), self.time_zone)

    def order_statistics(
        self,
        values: list[Value],
        wanted: pd.DataFrame,
        members: pd.DataFrame | None = None,
        sample: Sampled | None = None,
        weight: Value | None = None,
    ) -> np.ndarray:
        found = np.empty(len(wanted))
        for of, own in wanted.reset_index(drop=True).groupby("of"):
            value, cell = values[of], np.full(self.count(), own.index[0])
            if members is not None:
                cells = members[members["of"] == of].set_index("group")["cell"]
                cell = np.append(cells.to_numpy(), -1)[cells.index.get_indexer(self["group"])]
            counted = ~np.isnan(value) & (cell >= 0)
            value, cell = value[counted], cell[counted]
            copies = None if weight is None else weight[counted]
            if not np.array_equal(np.bincount(cell, copies, len(wanted))[own.index], own["n"]):
                raise CQRError(CHANGING_TABLE)
            ranks = (own["n"].cumsum() - own["n"] + own["k"]).to_numpy()
            if members is None and copies is None:
                found[own.index] = np.sort(value)[ranks - 1]
            else:
                order = np.lexsort([value, cell])
                places = ranks - 1 if copies is None else np.searchsorted(copies[order].cumsum(), ranks)
                found[own.index] = value[order[places]]
        return found + 0.0

    def fetch(self, columns: Sequence[Column], **values: Value) -> tuple[Inputs, pd.DataFrame]:
        return self._inputs(columns), pd.DataFrame(values, index=pd.RangeIndex(self.count()))

    def fetch_distinct(self, columns: Sequence[Column], **values: Value) -> tuple[Inputs, pd.DataFrame]:
        content = [self.read(column) for column in columns]
        number, examples = numbered(
            [self.ops.digest(*content), *missing_places(content), *values.values()], self.count()
        )
        inputs, rows = self.fetch(columns, **values)
        return take(inputs, examples), rows.iloc[examples].reset_index(drop=True).assign(copies=np.bincount(number))

    def first_by(self, order: Value, count: int, columns: Sequence[Column]) -> pd.DataFrame:
        first = self._taken(np.argsort(order, kind="stable")[:count])
        found = {
            c.name: first.read(c) if c.kind in ("number", "array") else first._series(self.header.find(c.name)).array
            for c in columns
        }
        return pd.DataFrame(found)

    def pandas_types(self, names: list[str]) -> pd.DataFrame:
        return self.frame.iloc[:0, [self._places[name] for name in names]]

    def map(self, task: Task, **keep: Value) -> Self:
        parts = []
        for batch in self.plus(**keep)._batches():
            out = task(batch._inputs(task.columns), batch.count())
            rows = out.pop("row", slice(None))
            parts.append(out | {name: batch[name][rows] for name in keep})
        return self.only({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def beside(self, task: Task) -> Self:
        return self.plus(**self._results(task))

    def summarise(self, task: Summary) -> Self:
        found = task((batch._inputs(task.columns), batch.count()) for batch in self._batches())
        return type(self)(found, self.time_zone)

    def each_group(self, task: GroupTask, order: list[str], reads: list[str], carried: Sequence[str] = ()) -> Self:
        rows, columns = np.lexsort([self[name] for name in reversed(order)]), {n: self.original(n) for n in reads}
        key = self[order[0]][rows]
        starts = np.flatnonzero(np.r_[len(key) > 0, key[1:] != key[:-1]])
        cuts, parts = np.flatnonzero(np.diff(starts // GROUP_BATCH, prepend=-1)), []
        for own, end in zip(np.split(starts, cuts[1:]), [*starts[cuts[1:]], len(rows)] if len(rows) else []):
            batch = rows[own[0] : end]
            frame = pd.DataFrame({name: values[batch] for name, values in columns.items()}, copy=False)
            parts += [out | {"row": batch[out["row"]]} for out in task(frame, own - own[0])]
        found = {
            name: np.concatenate([_as_array(part.pop(name)) for part in parts] or [np.empty(0, np.int64)])
            for name in [*task.fields, "row"]
        }
        taken = found.pop("row")
        return self.only(found | {name: self.original(name)[taken] for name in carried})

    def as_frame(self, columns: dict[str, Value], order: list[str], like_table: Self) -> Any:
        frame = self.only(columns).frame
        return like(like_table._given, frame.sort_values(order, ignore_index=True))

    def with_results(self, task: Task, required: list[Column], prefix: str) -> Any:
        self.header.refuse_taken(prefix + name for name in task.fields)
        for column in required:
            self.header.find(column.name)
        found = {prefix + name: values for name, values in self._results(task).items()}
        text = [prefix + name for name, kind in task.fields.items() if kind == "string"]
        return beside(self._given, pd.DataFrame(found, index=self.frame.index, copy=False), text)

    def kept(self) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def for_each(self, count: int, work: Callable[[Any, int, int], Any], state: Any, megabytes: float) -> list[Any]:
        return for_each_here(count, work, state)

    def plain_errors(self) -> AbstractContextManager[None]:
        return np.errstate(invalid="ignore")  # As in Spark, arithmetic on what is missing or infinite is silent.

    def _results(self, task: Task) -> dict[str, np.ndarray]:
        """Each batch is written straight into place, so that the next can use its memory again."""
        doubles = [name for name, kind in task.fields.items() if kind == "double"]
        found = dict(zip(doubles, np.empty((len(doubles), self.count()))))  # One large array is quicker to fill.
        for i, batch in enumerate(self._batches()):
            for name, values in task(batch._inputs(task.columns), batch.count()).items():
                values = _as_array(values)
                if name not in found:
                    found[name] = np.empty(self.count(), values.dtype)
                found[name][i * _BATCH : (i + 1) * _BATCH] = values
        return {name: found[name] for name in task.fields}

    def _series(self, name: str) -> pd.Series:
        values = self.frame[self.frame.columns[self._places[name]]]
        return decoded(values if self._rows is None else values.iloc[self._run or self._rows])

    def _inputs(self, columns: Sequence[Column]) -> Inputs:
        inputs: dict[Column, Any] = {column: self.read(column) for column in columns}
        for column in (column for column in columns if column.kind == "text"):
            inputs[column] = Text(pd.Series(inputs[column], dtype=object), self.header.is_typed(column))
        return inputs | {ORIGINALS: Originals(lambda name: self._series(self.header.find(name)))}

    def _taken(self, rows: np.ndarray) -> Self:
        other = copy(self)
        other._rows = rows if self._rows is None else self._rows[rows]
        other._run = None
        other._added = {name: values[rows] for name, values in self._added.items()}
        other._read = {column: values[rows] for column, values in self._read.items()}
        return other

    def _batches(self) -> Iterator[Self]:
        if self.count() <= _BATCH:
            yield self
            return
        for at in range(0, self.count(), _BATCH):
            batch = self._taken(np.arange(at, min(at + _BATCH, self.count())))
            batch._run = slice(at, at + _BATCH) if self._rows is None else None
            yield batch


def _as_array(values: Any) -> np.ndarray:
    return values.as_arrow().to_numpy(zero_copy_only=False) if isinstance(values, Lists) else values
