"""Scoring Arrow rows whose types are Spark's, to the same bits as the UDF gives."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from cqr_spark.engines.pandas.columns import convert
from cqr_spark.engines.spark.exchange import to_pandas
from cqr_spark.localise.explanation import Lists
from cqr_spark.schema.columns import Column, Header, Inputs, Text

_TYPES = {"long": pa.int64(), "int": pa.int32(), "double": pa.float64(), "float": pa.float32()}
_TYPES |= {"string": pa.string(), "boolean": pa.bool_()}


def arrow_schema(fields: dict[str, str]) -> pa.Schema:
    """Return the types of a task's fields."""
    kinds = {name: kind.partition("[") for name, kind in fields.items()}
    return pa.schema(
        {name: pa.list_(_TYPES[kind]) if many else _TYPES[kind] for name, (kind, many, _) in kinds.items()}
    )


def as_arrays(found: Sequence[Any], schema: pa.Schema) -> list[pa.Array]:
    """Return what a task gave as Arrow arrays, with null for NaN."""
    return [
        one.as_arrow().cast(kind) if isinstance(one, Lists) else pa.array(one, kind, from_pandas=True)
        for one, kind in zip(found, schema.types)
    ]


def inputs_of(rows: pa.RecordBatch, columns: Sequence[Column], header: Header, time_zone: str) -> Inputs:
    """Read the columns that a task needs. The others are never converted."""
    inputs: dict[Column, Any] = {}
    for column in columns:
        name = header.find(column.name)
        values, held = rows.column(name), header.kinds[name]
        if column.kind == "number" and not pa.types.is_decimal(values.type):
            inputs[column] = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        elif column.kind == "text":
            inputs[column] = Text(_as_text(values, held, time_zone), header.is_typed(column))
        else:
            values = values.cast(pa.timestamp("us")) if pa.types.is_date(values.type) else values
            inputs[column] = convert(_as_series(values, name), held, column.kind, time_zone)
    return inputs


def _as_text(values: pa.Array, held: str, time_zone: str) -> Any:
    return (values if held == "text" else spelt(values, held, time_zone)).to_pandas()


def spelt(values: pa.Array, held: str, time_zone: str) -> pa.Array:
    """Return values of the kind `held` as the text that Spark casts them to."""
    if held == "null":
        return values.cast(pa.string())
    coded = values.dictionary_encode()
    text = convert(_as_series(coded.dictionary, ""), held, "text", time_zone)
    return pa.array(text, pa.string()).take(coded.indices)


def _as_series(values: pa.Array, name: str) -> Any:
    return to_pandas(pa.table({name: values}))[name]
