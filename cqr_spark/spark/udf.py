"""Running a task on Spark, as one pandas UDF."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.quantile_models.columns import Column
from cqr_spark.spark.exchange import Parcel
from cqr_spark.spark.inputs import Table
from cqr_spark.tasks import Task, as_numpy

_RESULT = "cqr_spark result"


def ddl(fields: dict[str, str]) -> str:
    """A schema from names of our own. Users' names never go into one."""
    return ", ".join(f"`{name}` {kind}" for name, kind in fields.items())


def add_fields(table: Table, task: Task, required: list[Column], prefix: str) -> DataFrame:
    """The table with the task's fields added. Columns that the task does not read never leave the JVM."""
    names = [prefix + name for name in task.fields]
    table.header.refuse_taken(names)
    for column in required:
        table.header.bind(column)
    expressions, receive = table.send(task.columns)
    parcel = Parcel(table.spark, task)

    def score(*series: pd.Series) -> pd.DataFrame:
        out = parcel.open()(receive(series), len(series[0]))
        return pd.DataFrame({f"f{i}": _for_spark(values) for i, values in enumerate(out.values())}, copy=False)

    schema = ddl({f"f{i}": kind for i, kind in enumerate(task.fields.values())})
    # Unless it is marked so, a filter on a result would run the UDF twice.
    udf = F.pandas_udf(score, schema).asNondeterministic()  # type: ignore[call-overload]
    scored = table.frame.select("*", udf(*expressions).alias(_RESULT))
    result = F.col(_RESULT)
    return scored.select("*", *(result[f"f{i}"].alias(name) for i, name in enumerate(names))).drop(_RESULT)


def map_batches(table: Table, task: Task, **keep: Expression) -> DataFrame:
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


def _for_spark(values: Any) -> np.ndarray | pd.Series:
    if isinstance(values, pa.Array):  # pyspark walks arrays item by item, which is slow on NumPy's scalars.
        return pd.Series([row.tolist() for row in as_numpy(values)], dtype=object)
    return values
