"""Reading a pandas column as a model needs it, to the same bits and the same text as Spark would give."""

import datetime
import math
import uuid
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cqr_spark.errors import CQRError
from cqr_spark.schema.times import factorized, in_seconds, parse_times, spelt, wall_clock

NAMES_THINGS = pd.Interval | datetime.time | uuid.UUID
"""Types that Spark lacks, and whose values serve as categories."""
_INFERRED = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64", "period"], "time"),
    **dict.fromkeys(["string", "mixed-integer", "mixed", "interval", "time"], "text"),
}


def decoded(values: pd.Series) -> pd.Series:
    """Turn a sparse column, or an Arrow dictionary, into an ordinary one."""
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if pa.types.is_dictionary(getattr(values.dtype, "pyarrow_dtype", pa.null())):
        return pa.chunked_array([pa.array(values)]).to_pandas().rename(values.name)
    return values


def kind_of(values: pd.Series) -> str:
    """Return `number`, `time`, `text`, `array`, `null` for a column with no value, or the name of another type."""
    if values.dtype.kind in "iufbM":
        return "time" if values.dtype.kind == "M" else "number"
    present = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values.dropna()
    if not len(present):
        return "null"
    first = present[:1].to_numpy()[0]
    if hasattr(first, "toArray"):
        return "array"
    if isinstance(first, list | tuple | np.ndarray):
        items: Any = next((row for row in present if not hasattr(row, "__len__") or len(row)), [])
        inferred = pd.api.types.infer_dtype(list(items)) if hasattr(items, "__len__") else "empty"
        return "array" if inferred == "empty" or _INFERRED.get(inferred) == "number" else f"list of {inferred}"
    if isinstance(first, dict | set):
        return type(first).__name__
    inferred = pd.api.types.infer_dtype(present)
    return _INFERRED.get(inferred, inferred)


def convert(values: pd.Series, held: str, wanted: str, time_zone: str) -> np.ndarray:
    """Read a column of the kind `held` as `wanted`: floats for numbers and times, and otherwise objects or None."""
    if wanted == "text":
        return _as_text(values, held, time_zone)
    if wanted == "time":
        return in_seconds(parse_times(values, str(values.name)) if held == "text" else wall_clock(values, time_zone))
    if wanted == "array":
        rows = (
            row.toArray() if hasattr(row, "toArray") else row if hasattr(row, "__len__") else None for row in values
        )
        return np.fromiter(rows, object, len(values))
    plain = isinstance(values.dtype, np.dtype) and values.dtype != object
    return values.to_numpy(float) if plain else values.astype(object).to_numpy(na_value=np.nan).astype(float)


def plain(values: pd.Series) -> Any:
    """Return a column's array, in its own type."""
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def zone_of(values: pd.Series) -> str | None:
    """Return the name of a column's time zone, if it has one."""
    first = next(iter(values[:1_000].dropna()), None)
    return pa.scalar(first).type.tz if getattr(first, "tzinfo", None) else None


def as_times(numbers: np.ndarray, like: pd.Series, kind: str) -> Any:
    """Do as `Table.as_times`. Text becomes timestamps."""
    dtype = like.cat.categories.dtype if isinstance(like.dtype, pd.CategoricalDtype) else like.dtype
    if kind == "number":
        fits = getattr(dtype, "numpy_dtype", dtype).itemsize == 8 or np.abs(numbers).max(initial=0) < 128
        return plain(pd.Series(numbers).astype(dtype if fits else np.int64))
    times, first = pd.Series(numbers.astype("datetime64[us]")), next(iter(like.dropna()))
    if getattr(first, "tzinfo", None):
        times = times.dt.tz_localize("UTC").dt.tz_convert(first.tzinfo)
    if isinstance(first, pd.Period):
        return times.dt.to_period(first.freq).array
    if type(first) is datetime.date:
        times = times.dt.date
    return plain(times.astype("datetime64[ns]" if kind == "text" else dtype))


def cast(values: pd.Series, like: pd.Series) -> Any:
    """Do as `Table.cast`."""
    dtype = like.cat.categories.dtype if isinstance(like.dtype, pd.CategoricalDtype) else like.dtype
    if kind_of(like) == "text":
        return convert(values, kind_of(values), "text", "UTC")
    try:
        return plain(values.astype(dtype))
    except (TypeError, ValueError):
        raise CQRError(f"Column {values.name!r} must be of one type in every table: {dtype}. Cast it.") from None


def nullable(values: pd.Series) -> pd.Series:
    """Let whole numbers and booleans be missing, which as floats would lose digits."""
    return values.convert_dtypes() if values.dtype.kind in "iub" else values


def refuse_mixed(values: pd.Series) -> None:
    """Refuse to learn from text with numbers among it, which is seldom meant as categories."""
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer"):
        kinds = sorted({type(value).__name__ for value in values.dropna()})
        if len(kinds) > 1:
            raise CQRError(f"Column {values.name!r} mixes types ({', '.join(kinds)}). Give it one, with `astype`.")


def _as_text(values: pd.Series, held: str, time_zone: str) -> np.ndarray:
    which, known = factorized(values)
    known = known.astype(known.cat.categories.dtype) if isinstance(known.dtype, pd.CategoricalDtype) else known
    text: Any = map(str, known)
    if held == "time" and not all(type(day) is datetime.date for day in known):
        text = spelt(wall_clock(known, time_zone))
    elif held == "number" and known.dtype.kind not in "iu":
        array = pa.array(known.to_numpy()) if known.dtype != object else pa.array(list(known))
        dtype = getattr(values.dtype, "categories", values).dtype
        single = dtype.kind == "f" and dtype.itemsize < 8
        text = (_spelt_number(value, single) for value in array.to_pylist())
    return np.array([*text, None], dtype=object)[which]


def _spelt_number(value: Any, single: bool) -> str:
    """As Java prints it: `true`, `1.5`, `1.0E10`."""
    if not isinstance(value, float):
        return format(value, "f") if isinstance(value, Decimal) else str(value).lower()
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    number = np.float32(value + 0.0) if single else value + 0.0
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(number, trim="0")
    return np.format_float_scientific(number, trim="0", exp_digits=1).upper().replace("+", "")
