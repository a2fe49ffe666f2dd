"""`engines.protocol.Table` on a Spark frame. Its values are Spark columns."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from cqr_spark.engines.protocol import DECILES, How, Ops, Sampled, for_each_here, packing
from cqr_spark.engines.spark import udf
from cqr_spark.engines.spark.columns import SparkColumns, col, finite
from cqr_spark.engines.spark.exchange import Parcel, collect, distribute, is_connect, kept, task_slots
from cqr_spark.engines.spark.order_statistics import COPIES, order_statistics
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.runtime.blobs import pack, unpack
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.tasks import GroupTask, Summary, Task

_MOST_MEGABYTES_ON_CONNECT = 10
"""Databricks serverless gives a UDF 1 GB. Training on 24 MB of 120 features peaked at 0.9 GB, and on 88 MB at 1.2."""
_SQL = {
    **{"rows": "count(1)", "true": "count_if({})", "mean": "avg({})", "distinct": "count(DISTINCT {})"},
    **{"about distinct": "approx_count_distinct({}, 0.01D)", "median": "percentile_approx({}, 0.5D)"},
    "deciles": f"percentile_approx({{}}, array({', '.join(f'{share}D' for share in DECILES)}))",
}


class _Ops:
    constant, finite = staticmethod(F.lit), staticmethod(finite)
    when, digest = staticmethod(F.when), staticmethod(F.xxhash64)

    def minimum(self, one: Any, other: Any) -> SparkColumn:
        return F.least(F.lit(one), F.lit(other))

    def maximum(self, one: Any, other: Any) -> SparkColumn:
        return F.greatest(F.lit(one), F.lit(other))

    def ceiling(self, value: SparkColumn) -> SparkColumn:
        return F.ceil(value).cast("double")

    def log1p(self, value: SparkColumn) -> SparkColumn:
        return F.log1p(value)

    def present(self, value: SparkColumn) -> SparkColumn:
        return value.isNotNull() & ~F.isnan(value)

    def first(self, values: Sequence[SparkColumn]) -> SparkColumn:
        return F.coalesce(*values)

    def count(self, conditions: Sequence[SparkColumn]) -> SparkColumn:
        return reduce(add, (condition.cast("int") for condition in conditions))

    def filled(self, text: SparkColumn, filler: str) -> SparkColumn:
        return F.coalesce(text, F.lit(filler))

    def length(self, value: SparkColumn, kind: str) -> SparkColumn:
        return F.length(value) if kind == "text" else F.array_size(value)

    def uniform(self, seed: int, purpose: str, *values: Any) -> SparkColumn:
        return F.shiftrightunsigned(F.xxhash64(F.lit(f"{purpose} {seed}"), *map(F.lit, values)), 11) / 2.0**53


class SparkTable(SparkColumns):
    """A value of one table also serves for any other that has the same columns."""

    ops: Ops = _Ops()  # type: ignore[assignment]

    def over(self, frame: DataFrame) -> Self:
        """The same columns, of a frame with other rows or further columns."""
        other = copy(self)
        other.frame = frame
        return other

    def content(self, columns: Sequence[Column]) -> list[SparkColumn]:
        """Spark hashes NaN and passes over null. pandas cannot tell them apart, so here NaN is taken out."""
        values, nothing, single = self.send(columns)[0], F.lit(None), packing(columns)[0]
        kinds = [*(column.kind for column in single), "array"]
        return [
            F.array_remove(value, np.nan) if kind == "array" else F.nanvl(value, nothing) if kind == "number" else value
            for value, kind in zip(values if columns else [], kinds)
        ]

    def __getitem__(self, name: str) -> SparkColumn:
        return col(name)

    def original(self, name: str) -> SparkColumn:
        return col(name)

    def cast(self, value: SparkColumn, name: str) -> SparkColumn:
        is_whole = isinstance(self.types[name], IntegralType)  # Spark refuses to read 7.0 straight as a whole number.
        return (value.cast("decimal(38, 9)") if is_whole else value).cast(self.types[name])

    def plus(self, **values: SparkColumn) -> Self:
        # The condition always holds, and keeps the optimiser from looking into a value. Given a filter on a hash of k
        # columns, it would derive 2^k others.
        hidden = (F.when(F.spark_partition_id() >= 0, value).alias(name) for name, value in values.items())
        other = self.over(self.frame.select("*", *hidden))
        other._read = self._read | {Column(name, "number"): col(name) for name in values}
        return other

    def only(self, values: dict[str, SparkColumn]) -> Self:
        return type(self)(self.frame.select(*(value.alias(name) for name, value in values.items())), self.time_zone)

    def where(self, condition: SparkColumn) -> Self:
        return self.over(self.frame.where(condition))

    def stacked(self, other: Self) -> Self:
        return type(self)(self.frame.unionByName(other.frame, allowMissingColumns=True), self.time_zone)

    def distinct(self) -> Self:
        return self.over(self.frame.distinct())

    def lookup(self, key: str, found: pd.DataFrame, *, keep_all: bool = False) -> Self:
        small = distribute(self.spark, pa.Table.from_pandas(found, preserve_index=False))
        return self.over(self.frame.join(F.broadcast(small), key, "left" if keep_all else "inner"))

    def copy_numbers(self, digest: SparkColumn, content: list[SparkColumn]) -> SparkColumn:
        # With a key for each column, Spark's optimiser takes twice as long for each further one.
        return F.row_number().over(Window.partitionBy(digest).orderBy(F.struct(*content)))

    def count(self) -> int:
        return self.frame.count()

    def totals(
        self,
        totals: dict[str, tuple[How, Any]],
        by: dict[str, SparkColumn] | None = None,
        *,
        slices: Sequence[SparkColumn] = (),
        most: int | None = None,
    ) -> pd.DataFrame:
        grouped, names = self._aggregated(totals, by or {}, slices)
        return collect(grouped.limit(most) if most and len(names) > len(totals) else grouped).set_axis(names, axis=1)

    def grouped(self, totals: dict[str, tuple[How, Any]], by: dict[str, SparkColumn]) -> Self:
        frame, names = self._aggregated(totals, by, ())
        return type(self)(frame.toDF(*names), self.time_zone)

    def _aggregated(
        self, totals: dict[str, tuple[How, Any]], by: dict[str, SparkColumn], slices: Sequence[SparkColumn]
    ) -> tuple[DataFrame, list[str]]:
        """Return the totals under short names, so that Spark reuses compiled code; and their real names."""
        values = {f"v{id(value)}": value for _, value in totals.values() if value is not None}
        short = {name: f"v{i}" for i, name in enumerate(values)}
        keys = [F.lit(value).alias(f"k{i}") for i, value in enumerate(by.values())]
        if len(slices):
            keys.append(F.posexplode(F.array(*(value.cast("string") for value in slices))).alias("slice", "value"))
        narrow = self.frame.select(*keys, *(value.alias(short[name]) for name, value in values.items()))
        names = [*(f"k{i}" for i in range(len(by))), *(["slice", "value"] if len(slices) else [])]
        sql = [_SQL.get(how, how + "({})").format(short.get(f"v{id(value)}")) for how, value in totals.values()]
        grouped = narrow.groupBy(*names).agg(*(F.expr(f"{one} AS t{i}") for i, one in enumerate(sql)))
        return grouped, [*by, *names[len(by) :], *totals]

    def order_statistics(
        self,
        values: list,
        wanted: pd.DataFrame,
        members: pd.DataFrame | None = None,
        sample: Sampled | None = None,
        weight: SparkColumn | None = None,
    ) -> np.ndarray:
        sketched: Any = sample.sample if sample else self
        rows = self.frame.withColumn(COPIES, F.lit(1) if weight is None else weight.cast("long"))
        return order_statistics(rows, values, wanted, members, sketched.frame, sample.rate if sample else 1.0)

    def fetch(self, columns: Sequence[Column], **values: SparkColumn) -> tuple[Inputs, pd.DataFrame]:
        sent, receiver = self.send(columns)
        rows = collect(self.select(sent, **values))
        return receiver.from_frame(rows), rows[list(values)]

    def fetch_distinct(self, columns: Sequence[Column], **values: SparkColumn) -> tuple[Inputs, pd.DataFrame]:
        sent, receiver = self.send(columns)
        narrow = self.select(sent, **values)
        rows = collect(narrow.groupBy(*narrow.columns).agg(F.count(F.lit(1)).alias("copies")))
        return receiver.from_frame(rows), rows[[*values, "copies"]]

    def first_by(self, order: SparkColumn, count: int, columns: Sequence[Column]) -> pd.DataFrame:
        values = [self.read(c) if c.kind in ("number", "array") else col(self.header.find(c.name)) for c in columns]
        rows = collect(self.select(values, order=order).orderBy("order").limit(count)).sort_values("order")
        return rows.drop(columns="order").set_axis([c.name for c in columns], axis=1).reset_index(drop=True)

    def pandas_types(self, names: list[str]) -> pd.DataFrame:
        kinds, plain = self.header.kinds, {"time": "datetime64[ns]", "text": object, "array": object}
        numbers = {"boolean": bool, "float": "float32", **dict.fromkeys(["byte", "short", "integer", "long"], "int64")}
        dtypes = [plain.get(kinds[name]) or numbers.get(self.types[name].typeName(), float) for name in names]
        return pd.DataFrame({i: pd.Series(dtype=dtype) for i, dtype in enumerate(dtypes)})

    def map(self, task: Task, **keep: SparkColumn) -> Self:
        return type(self)(udf.map_batches(self, task, **keep), self.time_zone)

    def beside(self, task: Task) -> Self:
        return self.over(udf.add_fields(self, task, [], ""))

    def summarise(self, task: Summary) -> Self:
        return type(self)(udf.summarise_partitions(self, task), self.time_zone)

    def each_group(self, task: GroupTask, order: list[str], reads: list[str], carried: Sequence[str] = ()) -> Self:
        return type(self)(udf.map_groups(self.frame, task, order, reads, list(carried)), self.time_zone)

    def as_frame(self, columns: dict[str, SparkColumn], order: list[str], like_table: Self) -> DataFrame:
        return self.only(columns).frame

    def with_results(self, task: Task, required: list[Column], prefix: str) -> DataFrame:
        return udf.add_fields(self, task, required, prefix)

    @contextmanager
    def kept(self) -> Iterator[Self]:
        with kept(self.frame):
            yield self

    def for_each(self, count: int, work: Callable[[Any, int, int], Any], state: Any, megabytes: float) -> list[Any]:
        if count == 1 or (is_connect(self.spark) and megabytes > _MOST_MEGABYTES_ON_CONNECT):
            return for_each_here(count, work, state)
        parcel = Parcel(self.spark, state)

        def run(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            threads = int(os.environ.get("OMP_NUM_THREADS", "1"))  # Spark sets it to the task's cores.
            for i in (i for batch in batches for i in batch["id"]):
                yield pd.DataFrame({"i": [i], "result": [pack(work(parcel.open(), i, threads))]})

        tasks = min(count, 8 * task_slots(self.spark))  # Starting one takes a third of a second.
        done = collect(self.spark.range(count, numPartitions=tasks).mapInPandas(run, "i long, result binary"))
        return [unpack(result) for result in done.sort_values("i")["result"]]

    def plain_errors(self) -> AbstractContextManager[None]:
        return plain_errors()
