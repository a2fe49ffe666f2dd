"""Reading a Spark column as a model needs it, and carrying columns to Python."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.engines.protocol import packing
from cqr_spark.schema.columns import ISO_DATE, NOT_DATES, Column, Header, Inputs, Text

_NUMBERS = T.NumericType | T.BooleanType


def col(name: str) -> SparkColumn:
    """A column under any name, dots and backticks included."""
    return F.col(_quoted(name))


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def finite(value: SparkColumn) -> SparkColumn:
    """False, never null, for null, NaN and infinities."""
    return F.coalesce(F.abs(value) < float("inf"), F.lit(False))


def _wall_time(instant: SparkColumn, zone: str) -> SparkColumn:
    """What the clocks of a zone show at an instant, whatever the session's own zone is."""
    return _epoch() + _lasting(F.unix_micros(F.from_utc_timestamp(instant, zone)))


def _lasting(microseconds: SparkColumn) -> SparkColumn:
    return F.make_dt_interval(secs=microseconds.cast("decimal(18, 0)") / 1_000_000)


def _epoch() -> SparkColumn:
    return F.lit(datetime.date(1970, 1, 1)).cast("timestamp_ntz")


def _kind(data_type: T.DataType) -> str:
    if isinstance(data_type, _NUMBERS):
        return "number"
    if isinstance(data_type, T.StringType | T.CharType | T.VarcharType):
        return "text"
    if isinstance(data_type, T.DateType | T.TimestampType | T.TimestampNTZType):
        return "time"
    if type(data_type).__name__ == "VectorUDT" or isinstance(getattr(data_type, "elementType", None), _NUMBERS):
        return "array"
    return "null" if isinstance(data_type, T.NullType) else data_type.simpleString()


class SparkColumns:
    """A frame, with expressions that read its columns as a model needs them."""

    def __init__(self, frame: DataFrame, time_zone: str | None = None) -> None:
        self.frame, self.spark = frame, frame.sparkSession
        self.time_zone = time_zone or str(self.spark.conf.get("spark.sql.session.timeZone"))
        self._read: dict[Column, SparkColumn] = {}
        self._described = frame

    @cached_property
    def types(self) -> dict[str, T.DataType]:
        return {field.name: field.dataType for field in self._described.schema}

    @cached_property
    def header(self) -> Header:
        kinds = [(field.name, _kind(field.dataType)) for field in self._described.schema]
        clash = len({name.lower() for name, _ in kinds}) < len(kinds)
        return Header(kinds, case_sensitive=clash and self.spark.conf.get("spark.sql.caseSensitive") == "true")

    def read(self, column: Column, role: str = "column") -> SparkColumn:
        if column not in self._read:
            name = self.header.bind(column, role)
            typed = self.times(name) if column.kind == "time" else (col(name), self.types[name])
            self._read[column] = self._convert(*typed, column.kind)
        return self._read[column]

    def times(self, name: str) -> tuple[SparkColumn, T.DataType]:
        """A column and its type. Text is parsed, and fails the query where it is no date."""
        if self.header.kinds[name] != "text":
            return col(name), self.types[name]
        text = F.when(col(name) != "", col(name))
        parsed = F.when(text.rlike(ISO_DATE), F.expr(f"try_cast({_quoted(name)} AS timestamp_ntz)"))
        fault = F.raise_error(F.concat(F.lit("CQRError: " + NOT_DATES.format(name=name)), text))
        return F.when(text.isNotNull(), F.coalesce(parsed, fault)), T.TimestampNTZType()

    def instants(self, name: str) -> SparkColumn | None:
        return F.unix_micros(col(name)) / 1e6 if isinstance(self.types[name], T.TimestampType) else None

    def as_times(self, value: SparkColumn, name: str) -> SparkColumn:
        data_type = self.times(name)[1]
        if isinstance(data_type, T.TimestampType):
            return F.timestamp_micros(value)
        if isinstance(data_type, T.ByteType | T.ShortType):
            return value.cast("int")
        return (value if isinstance(data_type, _NUMBERS) else _epoch() + _lasting(value)).cast(data_type)

    def _convert(self, value: SparkColumn, data_type: T.DataType, kind: str) -> SparkColumn:
        if kind == "text":
            value = _wall_time(value, self.time_zone) if isinstance(data_type, T.TimestampType) else value
            floating = isinstance(data_type, T.DoubleType | T.FloatType)  # Adding 0 turns -0 into 0.
            return (F.when(~F.isnan(value), value + F.lit(0).cast(data_type)) if floating else value).cast("string")
        if kind == "array":
            if isinstance(data_type, T.UserDefinedType):
                from pyspark.ml.functions import vector_to_array

                return F.when(value.isNotNull(), vector_to_array(value))
            return value.cast("array<double>")
        if isinstance(data_type, T.DateType):
            return F.unix_date(value).cast("double") * 86_400
        if isinstance(data_type, T.TimestampType):
            return F.unix_micros(F.from_utc_timestamp(value, self.time_zone)) / 1e6
        if isinstance(data_type, T.TimestampNTZType):
            return (value - _epoch()).cast("decimal(20, 6)").cast("double")
        return value if isinstance(data_type, T.DoubleType) else value.cast("double")

    def send(self, columns: Sequence[Column]) -> tuple[list[SparkColumn], "Receiver"]:
        """The expressions that carry `columns` to Python, and what turns them back into inputs there."""
        single, packed = packing(columns)
        expressions = [self.read(column) for column in single]
        if packed:
            expressions.append(F.array(*(self.read(column) for column in packed)))
        typed = [column.kind == "text" and self.header.is_typed(column) for column in single]
        # A UDF needs one argument to know how many rows there are.
        return expressions or [F.lit(0)], Receiver(single, typed, packed)

    def select(self, expressions: list[SparkColumn], **more: SparkColumn) -> DataFrame:
        """Named by position, since many of Spark's functions fail on names with dots."""
        named = [value.alias(f"c{i}") for i, value in enumerate(expressions)]
        return self.frame.select(*named, *(value.alias(name) for name, value in more.items()))


@dataclass(frozen=True)
class Receiver:
    single: list[Column]
    typed: list[bool]
    packed: list[Column]

    def __call__(self, columns: Sequence[pd.Series | pa.Array]) -> Inputs:
        inputs: dict[Column, Any] = {}
        for column, typed, values in zip(self.single, self.typed, columns):
            is_arrow = isinstance(values, pa.Array)
            if column.kind == "text":
                inputs[column] = Text(values.to_pandas() if is_arrow else values, typed)
            elif is_arrow:
                inputs[column] = values.to_numpy(zero_copy_only=False)
            else:
                inputs[column] = values.to_numpy(object if column.kind == "array" else float)
        if self.packed:
            rows = columns[len(self.single)]
            flat = rows.flatten().to_numpy(zero_copy_only=False) if isinstance(rows, pa.Array) else rows.tolist()
            inputs |= zip(self.packed, np.asarray(flat, dtype=float).reshape(-1, len(self.packed)).T)
        return inputs

    def from_frame(self, frame: pd.DataFrame) -> Inputs:
        return self([frame[f"c{i}"] for i in range(len(self.single) + bool(self.packed))])
