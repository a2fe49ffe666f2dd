"""Polars and Arrow tables as pandas frames, and results back in the kind of table that was given."""

from collections.abc import Collection
from typing import Any

import pandas as pd
import pyarrow as pa

from cqr_spark.errors import CQRError

_MOST_BLOCKS = 80
"""pandas complains of a frame that has over 100."""


def is_frame(data: Any) -> bool:
    """Whether this is a table that `as_pandas` takes."""
    return isinstance(data, pd.DataFrame | pa.Table | pa.RecordBatch) or _is_polars(data)


def as_pandas(data: Any) -> pd.DataFrame:
    if not is_frame(data):
        raise CQRError(
            f"Expected a Spark, pandas, Polars or Arrow table, and got {type(data).__name__}. "
            "Wrap an array in pandas.DataFrame, or fit and predict with cqr_spark.sklearn.CQRRegressor."
        )
    if isinstance(data, pd.DataFrame):
        return data
    table = _polars_to_arrow(data) if _is_polars(data) else data
    # As floats, whole numbers would lose digits, and be spelt with a point as categories.
    return table.to_pandas(integer_object_nulls=True, ignore_metadata=True)


def like(data: Any, frame: pd.DataFrame, text: Collection[str] = ()) -> Any:
    """Return a pandas frame as the kind of table that `data` is. The `text` columns are text even if all null."""
    if isinstance(data, pd.DataFrame):
        return frame
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    table = table.cast(pa.schema(one.with_type(pa.string()) if one.name in text else one for one in table.schema))
    if _is_polars(data):
        import polars

        return polars.from_arrow(table)
    return table


def beside(data: Any, new: pd.DataFrame, text: Collection[str]) -> Any:
    """Return the columns of `data`, untouched, and then those of `new`."""
    if isinstance(data, pd.DataFrame):
        if type(data) is pd.DataFrame and data.shape[1] + new.shape[1] < _MOST_BLOCKS:
            # `concat` would copy the new columns three times, to join them into one block.
            columns = [values for frame in (data.copy(), new) for _, values in frame.items()]
            both = pd.DataFrame(dict(enumerate(columns)), index=data.index, copy=False)
            both.columns = data.columns.append(new.columns)
        else:
            both = pd.concat([data, new], axis=1)
        both.attrs, both.columns.name = data.attrs, data.columns.name
        return both
    added = like(data, new, text)
    if _is_polars(data):
        return data.with_columns(added.get_columns())
    return pa.table([*data.columns, *added.columns], names=[*data.schema.names, *added.schema.names])


def _polars_to_arrow(data: Any) -> pa.Table:
    import polars

    frame = data.lazy().collect()
    wide = [name for name, kind in frame.schema.items() if str(kind).endswith("Int128")]  # Arrow has no such type.
    return frame.cast(dict.fromkeys(wide, polars.Decimal(38, 0))).to_arrow()


def _is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars.") and hasattr(data, "lazy")
