"""Giving a user's model its columns in the types that it knows, whichever engine holds the table."""

import io
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from cqr_spark.errors import CQRError
from cqr_spark.schema.columns import ORIGINALS, Column, Inputs

_OF_OBJECTS = "category of objects"


@dataclass(frozen=True)
class TypedColumn:
    column: Column
    dtype: str
    """What pandas calls the type that it had at fit."""
    categories: list | None
    null_is_none: bool
    """Whether missing text is None, and not NaN. An encoder takes those for two different categories."""
    time_zone: str

    def of(self, inputs: Inputs) -> pd.Series:
        """Return the user's own column if it has the type that it had at fit, and otherwise rebuild such a one."""
        if ORIGINALS in inputs and _name_of((own := inputs[ORIGINALS].named(self.column.name)).dtype) == self.dtype:
            return own
        values = inputs[self.column]
        if self.dtype.startswith(("period", _OF_OBJECTS)) or (self._is_whole and np.any(np.abs(values) > 2**53)):
            raise CQRError(
                f"Your model's input {self.column.name!r} ({self.dtype}) can only be passed on from a pandas frame "
                "that has it in that type. Give such a frame, or put the predictions in a column for Around."
            )
        if self.column.kind == "time":
            return self._times(values)
        if self.column.kind == "text":
            values = values.values.to_numpy(object)
        series = pd.Series(values, dtype=values.dtype)
        if self.categories is not None:
            new = [one for one in series.dropna().drop_duplicates() if one not in self.categories]
            return series.astype(object).astype(pd.CategoricalDtype([*self.categories, *new], self.dtype == "ordered"))
        if self._is_whole and np.all(values % 1 == 0):
            return series.astype(bool if "bool" in self.dtype else np.int64)
        if self.column.kind != "number" or self.dtype in ("object", "bool"):
            return series.astype(object).where(series.notna(), None if self.null_is_none else np.nan)
        return series.astype(self._floats)

    @property
    def _is_whole(self) -> bool:
        return self.dtype.lower().startswith(("int", "uint", "bool"))

    @property
    def _floats(self) -> str:
        return "float32" if self.dtype == "float32" else "float64"

    def _times(self, seconds: np.ndarray) -> pd.Series:
        times = pd.Series(pd.to_datetime(np.rint(seconds * 1e6), unit="us"))
        if self.dtype == "object":
            return times.dt.date
        if zone := self.dtype.partition(", ")[2].rstrip("]"):
            return times.dt.tz_localize(self.time_zone, ambiguous=np.ones(len(times), bool)).dt.tz_convert(zone)
        return times.astype(self.dtype) if self.dtype.startswith("datetime64") else times


def typed_columns(columns: list[Column], types: pd.DataFrame, time_zone: str, model: Any) -> list[TypedColumn]:
    """`types` has each of the columns in turn, as the table holds it."""
    null_is_none, typed = _knows_none(model), []
    for column, dtype in zip(columns, types.dtypes):
        categories = dtype.categories.tolist() if _name_of(dtype) in ("category", "ordered") else None
        typed.append(TypedColumn(column, _name_of(dtype), categories, null_is_none, time_zone))
    return typed


def _name_of(dtype: Any) -> str:
    if not isinstance(dtype, pd.CategoricalDtype):
        return str(dtype)
    if dtype.categories.inferred_type not in ("string", "integer", "floating", "boolean", "empty"):
        return _OF_OBJECTS
    return "ordered" if dtype.ordered else "category"


def _knows_none(model: Any) -> bool:
    """Whether any encoder or imputer within a model has learnt None as a value. Pickling visits them all."""
    found: list[bool] = []

    class Visitor(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if type(part).__module__.startswith("sklearn.") and not isinstance(part, type):
                own = getattr(part, "__dict__", {})
                found.extend(value is None for values in own.get("categories_", []) for value in values[-2:])
                found.append(own.get("missing_values", 0) is None)
            return 0 if isinstance(part, np.ndarray) else None

    Visitor(io.BytesIO()).dump(model)
    return any(found)
