"""Reading a model's inputs from a pandas frame. `spark.inputs` does the same for Spark."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.errors import CQRError
from cqr_spark.quantile_models.columns import Column, Header, Inputs, Text
from cqr_spark.quantile_models.times import in_seconds, parse_times, spelt, wall_clock

_INFERRED = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64", "period"], "time"),
    **dict.fromkeys(["string", "mixed-integer", "mixed", "interval", "time"], "text"),
}


def header_of(frame: pd.DataFrame) -> Header:
    kinds = ((name, dtype.kind) for name, dtype in frame.dtypes.items())
    return Header(
        (name, "number" if kind in "iufb" else _kind(frame.iloc[:, i])) for i, (name, kind) in enumerate(kinds)
    )


def read_inputs(frame: pd.DataFrame, header: Header, columns: Iterable[Column], time_zone: str) -> Inputs:
    inputs: dict[Column, Any] = {}
    for column in columns:
        if column.kind != "number" and column.name in header and _all_missing(frame[header.find(column.name)]):
            # pandas gives a column of nothing but NaN a numeric type.
            values, kind = pd.Series([None] * len(frame), dtype=object), "null"
        else:
            name = header.bind(column)
            values, kind = frame[name], header.kinds[name]
        if column.kind == "text":
            inputs[column] = Text(spelt(wall_clock(values, time_zone)) if kind == "time" else values, kind != "text")
        elif column.kind == "time":
            inputs[column] = in_seconds(
                parse_times(values, column.name) if kind == "text" else wall_clock(values, time_zone)
            )
        elif column.kind == "array":
            inputs[column] = [value.toArray() if hasattr(value, "toArray") else value for value in values]
        else:
            plain = isinstance(values.dtype, np.dtype) and values.dtype != object
            inputs[column] = values.to_numpy(float) if plain else values.astype(object).to_numpy(float, na_value=np.nan)
    return inputs


def with_dates_read(columns: list[Column], inputs: Inputs, categorical: set[str]) -> tuple[list[Column], Inputs]:
    """Text that is all dates, as `read_csv` leaves them, becomes times. As categories, later dates would be unknown."""
    read = {}
    for column in columns:
        values = inputs[column]
        if column.kind == "text" and column.name not in categorical and values.values.notna().any():
            with suppress(CQRError):
                column, values = Column(column.name, "time"), in_seconds(parse_times(values.values, column.name))
        read[column] = values
    return list(read), read


def _all_missing(values: pd.Series) -> bool:
    return values.dtype.kind == "f" and bool(values.isna().all())


def _kind(values: pd.Series) -> str:
    if values.dtype.kind == "M":
        return "time"
    present = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values.dropna()
    if not len(present):
        return "null"
    first = present[:1].to_numpy()[0]
    if isinstance(first, list | tuple | np.ndarray) or hasattr(first, "toArray"):
        return "array"
    inferred = pd.api.types.infer_dtype(present)
    return _INFERRED.get(inferred, inferred)
