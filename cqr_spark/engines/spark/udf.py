"""Running a task on Spark, as one pandas UDF, or its quicker twin in Arrow."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.engines.protocol import GROUP_BATCH
from cqr_spark.engines.spark.arrow import arrow_schema, as_arrays
from cqr_spark.engines.spark.columns import Receiver, SparkColumns
from cqr_spark.engines.spark.exchange import Parcel, spark_schema
from cqr_spark.localise.explanation import Lists
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.tasks import GroupTask, Summary, Task

_RESULT = "cqr_spark result"


def ddl(fields: dict[str, str]) -> str:
    """A schema from names of our own. Users' names never go into one."""
    return ", ".join(f"`{name}` {kind}" for name, kind in fields.items())


def add_fields(table: SparkColumns, task: Task, required: list[Column], prefix: str) -> DataFrame:
    """The table with the task's fields added. Columns that the task does not read never leave the JVM."""
    names = [prefix + name for name in task.fields]
    table.header.check(required, names)
    expressions, receive = table.send(task.columns)
    crossing = _arrow_udf if hasattr(F, "arrow_udf") else _pandas_udf
    udf, results = crossing(Parcel(table.spark, task), receive, task.fields)
    # Unless it is marked so, a filter on a result would run the UDF twice.
    scored = table.frame.select("*", udf.asNondeterministic()(*expressions).alias(_RESULT))
    return scored.select("*", *(F.expr(result).alias(name) for result, name in zip(results, names))).drop(_RESULT)


def _pandas_udf(parcel: Parcel, receive: Receiver, fields: dict[str, str]) -> tuple[Any, list[str]]:
    """pyspark converts a list item by item, in Python. So each item crosses as a column, and the JVM joins them."""
    kinds = [kind.rstrip("]").partition("[")[::2] for kind in fields.values()]
    flat: dict[str, str] = {}
    results = []
    for i, (kind, most) in enumerate(kinds):
        items = [f"f{i}_{place}" for place in range(int(most or 0))]
        flat |= {f"f{i}": "int" if most else kind} | dict.fromkeys(items, kind)
        own, joined = f"`{_RESULT}`.f{i}", ", ".join(f"`{_RESULT}`.{item}" for item in items)
        results.append(f"slice(array({joined}), 1, {own})" if most else own)

    def score(*series: pd.Series) -> pd.DataFrame:
        columns: list[Any] = []
        for values, (_, most) in zip(parcel.open()(receive(series), len(series[0])).values(), kinds):
            columns += _flattened(values, int(most)) if most else [values]
        return pd.DataFrame(dict(zip(flat, columns)), copy=False)

    return F.pandas_udf(score, ddl(flat)), results  # type: ignore[call-overload]


def _arrow_udf(parcel: Parcel, receive: Receiver, fields: dict[str, str]) -> tuple[Any, list[str]]:
    """From Spark 4.1, columns can cross without pandas.

    `mapInArrow` can be quicker still, but it makes new columns, which the user's own ``frame["id"]`` no longer names.
    """
    schema = arrow_schema({f"f{i}": kind for i, kind in enumerate(fields.values())})

    def score(*arrays: pa.Array) -> pa.Array:
        found = parcel.open()(receive(arrays), len(arrays[0]))
        return pa.StructArray.from_arrays(as_arrays(list(found.values()), schema), schema.names)

    udf = F.arrow_udf(score, spark_schema(schema))  # type: ignore[call-overload]
    return udf, [f"`{_RESULT}`.{name}" for name in schema.names]


def map_batches(table: SparkColumns, task: Task, **keep: SparkColumn) -> DataFrame:
    """Only the task's fields, and the `keep` columns. A task that changes the rows says which in a field `row`."""
    expressions, receiver = table.send(task.columns)
    narrow = table.select(expressions, **keep)
    fields = {name: kind for name, kind in task.fields.items() if name != "row"}
    fields |= {name: narrow.schema[name].dataType.simpleString() for name in keep}
    parcel, names = Parcel(table.spark, task), list(keep)

    def run(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            out = parcel.open()(receiver.from_frame(batch), len(batch))
            rows = out.pop("row", slice(None))
            yield pd.DataFrame(out | {name: batch[name].to_numpy()[rows] for name in names}, copy=False)

    return narrow.mapInPandas(run, ddl(fields))  # type: ignore[arg-type]


def summarise_partitions(table: SparkColumns, task: Summary) -> DataFrame:
    """The rows that a task gives for each partition."""
    expressions, receiver = table.send(task.columns)
    parcel, names = Parcel(table.spark, task), list(task.fields)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        found = parcel.open()((receiver(batch.columns), len(batch)) for batch in batches)
        if len(found):
            yield pa.RecordBatch.from_pandas(found[names], preserve_index=False)

    return table.select(expressions).mapInArrow(run, ddl(task.fields))


def map_groups(frame: DataFrame, task: GroupTask, order: list[str], reads: list[str], carried: list[str]) -> DataFrame:
    """Do as `Table.each_group`. Unlike `applyInPandas`, this hands over many small groups at once."""
    own = arrow_schema(task.fields)
    schema = T.StructType([*spark_schema(own), *(T.StructField(name, frame.schema[name].dataType) for name in carried)])
    parcel, key = Parcel(frame.sparkSession, task), order[0]

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in _whole_groups(batches, key):
            keys = rows[key].to_numpy()
            starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
            for out in parcel.open()(rows.select(reads).to_pandas(integer_object_nulls=True), starts):
                columns = as_arrays([out[name] for name in own.names], own)
                columns += [rows[name].take(out["row"]) for name in carried]
                yield from pa.table(columns, names=[*own.names, *carried]).to_batches()

    rows = frame.select(*dict.fromkeys([*order, *reads, *carried]))
    return rows.repartition(key).sortWithinPartitions(*order).mapInArrow(run, schema)


def _whole_groups(batches: Iterable[pa.RecordBatch], key: str) -> Iterator[pa.Table]:
    """From batches sorted by `key`, which may cut a group in two."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        keys = batch.column(key).to_numpy()
        if count >= GROUP_BATCH and len(keys) and keys[0] != keys[-1]:
            cut = int(np.argmax(keys != keys[0]))
            yield pa.Table.from_batches([*held, batch[:cut]]).combine_chunks()
            held, count, batch = [], 0, batch[cut:]
        held.append(batch)
        count += len(batch)
    if count:
        yield pa.Table.from_batches(held).combine_chunks()


def _flattened(lists: Lists, most: int) -> list[np.ndarray]:
    items = np.zeros((most, len(lists.lengths)), lists.values.dtype)
    items[: lists.values.shape[1]] = lists.values.T[:most]
    return [lists.lengths.astype(np.int32), *items]
