"""A pandas, Polars or Arrow table as a Spark frame."""

from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from cqr_spark.engines import is_spark
from cqr_spark.engines.pandas.columns import NAMES_THINGS, decoded
from cqr_spark.engines.pandas.frames import as_pandas
from cqr_spark.engines.spark.exchange import distribute
from cqr_spark.engines.spark.session import get_session
from cqr_spark.errors import CQRError
from cqr_spark.schema.times import wall_clock


def as_spark(data: Any) -> DataFrame:
    """Return a Spark frame as it is, and any other table in the running session or in a new local one."""
    if is_spark(data):
        return data
    data = as_pandas(data)
    columns = [_as_arrow(decoded(values)) for _, values in data.items()]
    return distribute(get_session(), pa.table(columns, names=[str(name) for name in data.columns]))


def _as_arrow(values: pd.Series) -> pa.Array:
    first = next(iter(values.dropna()), None) if values.dtype.kind == "O" else None
    if hasattr(first, "toArray"):
        values = values.map(lambda vector: vector.toArray(), na_action="ignore")
    elif isinstance(first, NAMES_THINGS):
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
