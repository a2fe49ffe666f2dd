"""Reading a model's inputs from a Spark frame. `quantile_models.pandas_inputs` does the same for pandas."""

import datetime
import uuid
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.errors import CQRError
from cqr_spark.quantile_models.columns import ISO_DATE, NOT_DATES, Column, Header, Inputs, Text
from cqr_spark.quantile_models.times import wall_clock
from cqr_spark.spark.exchange import collect, distribute
from cqr_spark.spark.session import get_session

_PACK_ABOVE = 64
"""More number columns than this cross to Python as one array."""
_NUMBERS = T.NumericType | T.BooleanType
SPARK_OPS = SimpleNamespace(
    minimum=lambda a, b: F.least(F.lit(a), F.lit(b)), maximum=lambda a, b: F.greatest(F.lit(a), F.lit(b))
)
"""What `conformal` needs of NumPy, so that its formulas also build Spark expressions."""


def col(name: str) -> Expression:
    """A column under any name, dots and backticks included."""
    return F.col(_quoted(name))


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def finite(value: Expression) -> Expression:
    """False, never null, for null, NaN and infinities."""
    return F.coalesce(F.abs(value) < float("inf"), F.lit(False))


def wall_time(instant: Expression, zone: str) -> Expression:
    """What the clocks of a zone show at an instant, whatever the session's own zone is."""
    return _epoch() + lasting(F.unix_micros(F.from_utc_timestamp(instant, zone)))


def lasting(microseconds: Expression) -> Expression:
    return F.make_dt_interval(secs=microseconds.cast("decimal(18, 0)") / 1_000_000)


def _epoch() -> Expression:
    return F.lit(datetime.date(1970, 1, 1)).cast("timestamp_ntz")


def as_spark(data: Any, needed: Callable[[str], bool] = lambda name: True) -> DataFrame:
    """A Spark frame as it is; a pandas frame in the running session, or in a new local one.

    Columns of a pandas frame that are not `needed` arrive empty, so they may hold anything.
    """
    if not isinstance(data, pd.DataFrame):
        if not hasattr(data, "sparkSession"):
            raise CQRError(
                f"Expected a Spark or pandas DataFrame, with the target as a column, and got {type(data).__name__}."
            )
        return data
    columns = [
        _as_arrow(values) if needed(str(name)) else pa.nulls(len(data), pa.string()) for name, values in data.items()
    ]
    return distribute(get_session(), pa.table(columns, names=[str(name) for name in data.columns]))


def _as_arrow(values: pd.Series) -> pa.Array:
    first = next(iter(values.dropna()), None) if values.dtype.kind == "O" else None
    if hasattr(first, "toArray"):
        values = values.map(lambda vector: vector.toArray(), na_action="ignore")
    elif isinstance(first, pd.Interval | datetime.time | uuid.UUID):  # Spark has no such type, and they name things.
        values = values.astype(object).map(str, na_action="ignore")
    elif isinstance(first, pd.Period):
        values = pd.Series(wall_clock(values, "UTC").astype(object), name=values.name, dtype=object)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise CQRError(f"Column {values.name!r} mixes types ({error}). Give it one, with `astype`.") from None
    return array.cast(spark_can_hold(array.type), safe=False)


def spark_can_hold(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return spark_can_hold(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_unsigned_integer(kind):
        return pa.decimal128(20, 0) if kind == pa.uint64() else pa.int64()
    return {pa.float16(): pa.float32(), pa.large_string(): pa.string()}.get(kind, kind)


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


class Table:
    """A frame, with expressions that read its columns as a model needs them."""

    def __init__(self, frame: DataFrame, time_zone: str | None = None) -> None:
        self.frame, self.spark = frame, frame.sparkSession
        self.time_zone = time_zone or str(self.spark.conf.get("spark.sql.session.timeZone"))
        self.types = {field.name: field.dataType for field in frame.schema}
        kinds = [(field.name, _kind(field.dataType)) for field in frame.schema]
        clash = len({name.lower() for name, _ in kinds}) < len(kinds)
        self.header = Header(kinds, case_sensitive=clash and self.spark.conf.get("spark.sql.caseSensitive") == "true")
        self._read: dict[Column, Expression] = {}

    def over(self, frame: DataFrame) -> "Table":
        """The same columns, of a frame with other rows or further columns."""
        other = copy(self)
        other.frame = frame
        return other

    def where(self, condition: Expression) -> "Table":
        return self.over(self.frame.where(condition))

    def is_typed(self, column: Column) -> bool:
        return self.header.kinds[self.header.find(column.name)] != "text"

    def read(self, column: Column, role: str = "column") -> Expression:
        if column not in self._read:
            name = self.header.bind(column, role)
            typed = self.times(name) if column.kind == "time" else (col(name), self.types[name])
            self._read[column] = self._convert(*typed, column.kind)
        return self._read[column]

    def times(self, name: str) -> tuple[Expression, T.DataType]:
        """A column and its type. Text is parsed, and fails the query where it is no date."""
        if self.header.kinds[name] != "text":
            return col(name), self.types[name]
        text = F.when(col(name) != "", col(name))
        parsed = F.when(text.rlike(ISO_DATE), F.expr(f"try_cast({_quoted(name)} AS timestamp_ntz)"))
        fault = F.raise_error(F.concat(F.lit("CQRError: " + NOT_DATES.format(name=name)), text))
        return F.when(text.isNotNull(), F.coalesce(parsed, fault)), T.TimestampNTZType()

    def _convert(self, value: Expression, data_type: T.DataType, kind: str) -> Expression:
        if kind == "text":
            value = wall_time(value, self.time_zone) if isinstance(data_type, T.TimestampType) else value
            floating = isinstance(data_type, T.DoubleType | T.FloatType)
            return (F.when(~F.isnan(value), value) if floating else value).cast("string")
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

    def send(self, columns: Sequence[Column]) -> tuple[list[Expression], "Receiver"]:
        """The expressions that carry `columns` to Python, and what turns them back into inputs there."""
        numbers = [column for column in columns if column.kind in ("number", "time")]
        packed = numbers if len(numbers) > _PACK_ABOVE else []
        single = [column for column in columns if not packed or column.kind in ("text", "array")]
        expressions = [self.read(column) for column in single]
        if packed:
            expressions.append(F.array(*(self.read(column) for column in packed)))
        typed = [column.kind == "text" and self.is_typed(column) for column in single]
        # A UDF needs one argument to know how many rows there are.
        return expressions or [F.lit(0)], Receiver(single, typed, packed)

    def select(self, expressions: list[Expression], **more: Expression) -> DataFrame:
        """Named by position, since many of Spark's functions fail on names with dots."""
        named = [value.alias(f"c{i}") for i, value in enumerate(expressions)]
        return self.frame.select(*named, *(value.alias(name) for name, value in more.items()))

    def fetch(self, columns: Sequence[Column], order: Expression, **more: Expression) -> tuple[Inputs, pd.DataFrame]:
        """Bring every row to the driver, sorted by `order`."""
        expressions, receiver = self.send(columns)
        rows = collect(self.select(expressions, order=order, **more)).sort_values("order", ignore_index=True)
        return receiver.from_frame(rows), rows[list(more)]


@dataclass(frozen=True)
class Receiver:
    single: list[Column]
    typed: list[bool]
    packed: list[Column]

    def __call__(self, series: Sequence[pd.Series]) -> Inputs:
        inputs: dict[Column, Any] = {}
        for column, typed, values in zip(self.single, self.typed, series):
            if column.kind == "text":
                inputs[column] = Text(values, typed)
            else:
                inputs[column] = values.to_numpy(object if column.kind == "array" else float)
        if self.packed:
            matrix = np.array(series[len(self.single)].tolist(), dtype=float).reshape(-1, len(self.packed))
            inputs |= zip(self.packed, matrix.T)
        return inputs

    def from_frame(self, frame: pd.DataFrame) -> Inputs:
        return self([frame[f"c{i}"] for i in range(len(self.single) + bool(self.packed))])
