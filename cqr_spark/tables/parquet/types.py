"""Spark's types in Arrow."""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

_PLAIN = {
    **{"byte": pa.int8(), "short": pa.int16(), "integer": pa.int32(), "long": pa.int64(), "boolean": pa.bool_()},
    **{"float": pa.float32(), "double": pa.float64(), "string": pa.string(), "binary": pa.binary(), "void": pa.null()},
    **{"date": pa.date32(), "timestamp": pa.timestamp("us", "UTC"), "timestamp_ntz": pa.timestamp("us")},
}
HAS_CHECKSUMS = int(pa.__version__.split(".")[0]) >= 15
"""Databricks 15.4 has pyarrow 14, which can neither write nor check those of a page."""


class NeedsSpark(Exception):
    """Arrow cannot read or write these files exactly as Spark does, or an executor's Python cannot open them."""


def arrow_type(kind: T.DataType) -> pa.DataType:
    """Return the type in which Arrow reads and writes the same Parquet as Spark. Vectors and intervals have none."""
    if isinstance(kind, T.StructType):
        return pa.struct([(field.name, arrow_type(field.dataType)) for field in kind])
    if isinstance(kind, T.MapType):
        return pa.map_(arrow_type(kind.keyType), arrow_type(kind.valueType))
    if isinstance(kind, T.ArrayType):
        return pa.list_(pa.field("element", arrow_type(kind.elementType)))
    if isinstance(kind, T.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if kind.typeName() not in _PLAIN:
        raise NeedsSpark(kind.simpleString())
    return _PLAIN[kind.typeName()]


def as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Give a column, as Arrow read it, the type that Spark reads it in."""
    if values.type == kind:
        return values
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":  # Rounded as `tables.reading` does.
        nanoseconds = values.cast(pa.int64())
        values = pc.divide(pc.add(nanoseconds, pc.multiply(pc.sign(nanoseconds).cast(pa.int64()), 500)), 1000)
    if _differs_in_case(values.type, kind):
        raise NeedsSpark("Arrow matches the fields of a struct only by their exact names")
    return values.cast(kind)


def _differs_in_case(held: pa.DataType, wanted: pa.DataType) -> bool:
    own, others = ([kind.field(i) for i in range(kind.num_fields)] for kind in (held, wanted))
    if not pa.types.is_struct(held):
        return any(_differs_in_case(one.type, other.type) for one, other in zip(own, others))
    pairs = ((one, other) for one in own for other in others if one.name.lower() == other.name.lower())
    return any(one.name != other.name or _differs_in_case(one.type, other.type) for one, other in pairs)
