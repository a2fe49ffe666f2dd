"""From feature columns to the matrix ``x[feature, row]`` that trees read. It is learnt on training rows only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.errors import CQRError
from cqr_spark.schema.categories import Categories
from cqr_spark.schema.columns import Column, Inputs, Text
from cqr_spark.schema.times import dates_in_digits, holds_dates

MOST_CATEGORIES = 10_000
_DAY = 86_400
_CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hour": lambda seconds: seconds % _DAY / 3600,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7,
    "day of month": lambda seconds: _days_into(seconds, "M"),
    "day of year": lambda seconds: _days_into(seconds, "Y"),
}
_SPANS = dict(zip(_CALENDAR, 1.5 * _DAY * np.array([1, 7, 30.5, 365])))
"""Over a shorter span, a part of the calendar is only the time again, and would carry a trend back to its start."""


def _days_into(seconds: np.ndarray, period: str) -> np.ndarray:
    days = (np.nan_to_num(seconds) // _DAY).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(seconds), np.nan, (days - days.astype(f"datetime64[{period}]")).astype(float) + 1)


@dataclass(frozen=True)
class Feature:
    """One table column, which becomes `size` rows of the matrix."""

    column: Column
    size: int = 1
    categories: Categories | None = None
    calendar: list[str] = field(default_factory=list)
    digits: bool = False
    """Whether it holds dates as numbers, such as 20240131."""

    @property
    def names(self) -> list[str]:
        name = self.column.name
        if self.column.kind == "array":
            return [f"{name}[{i}]" for i in range(self.size)]
        return [name, *(f"{name} ({part})" for part in self.calendar)]

    def encode(self, values: Any) -> Any:
        if self.categories is not None:
            codes = self.categories.codes(values)
            return np.where(codes < 0, np.nan, codes)
        if self.column.kind == "array":
            return stack_arrays(values, self.size, self.column.name).T
        values = dates_in_digits(values) if self.digits else values
        return [values, *(_CALENDAR[part](values) for part in self.calendar)] if self.calendar else values


def stack_arrays(arrays: Sequence[Any], size: int, name: str) -> np.ndarray:
    """``[row, size]``, with NaN for a null array."""
    missing = np.full(size, np.nan)
    rows = [row if hasattr(row, "__len__") else missing for row in arrays]
    if wrong := set(map(len, rows)) - {size}:
        raise CQRError(
            f"Column {name!r} must hold arrays of {size} numbers, and one has {min(wrong)}. "
            "Pad or cut them to one length."
        )
    return np.array(rows, dtype=float).reshape(len(rows), size)


@dataclass(frozen=True)
class Encoder:
    features: list[Feature]
    time_col: str | None = None

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *(feature.size for feature in self.features)])

    @property
    def width(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def names(self) -> list[str]:
        return [name for feature in self.features for name in feature.names]

    @cached_property
    def categories(self) -> dict[int, Categories]:
        """The matrix rows that hold category numbers."""
        return {int(at): f.categories for at, f in zip(self.starts, self.features) if f.categories is not None}

    @cached_property
    def time_row(self) -> int | None:
        """The matrix row of `time_col`, if that is a feature."""
        own = (at for at, f in zip(self.starts, self.features) if f.column.name == self.time_col and not f.categories)
        return next(map(int, own), None)

    @cached_property
    def timed(self) -> list[int]:
        """The matrix rows that hold times, which new rows are expected to go beyond."""
        pairs = zip(self.starts, self.features)
        return [int(at) for at, f in pairs if f.column.kind == "time" or f.digits or at == self.time_row]

    @cached_property
    def calendar_rows(self) -> list[int]:
        return [int(at) + 1 + i for at, f in zip(self.starts, self.features) for i in range(len(f.calendar))]

    def owners(self, matrix_rows: np.ndarray) -> np.ndarray:
        """Return the place among `features` of each matrix row's column."""
        return np.searchsorted(self.starts, matrix_rows, "right") - 1

    def columns_behind(self, matrix_rows: np.ndarray) -> list[Column]:
        return [self.features[i].column for i in np.unique(self.owners(matrix_rows))]

    def encode(self, inputs: Inputs, rows: int) -> np.ndarray:
        """A column that `inputs` lacks, because nothing reads it, is 0."""
        x = np.empty((self.width, rows))
        for start, feature in zip(self.starts, self.features):
            x[start : start + feature.size] = feature.encode(inputs[feature.column]) if feature.column in inputs else 0
        return x


def learn_encoder(
    columns: list[Column], inputs: Inputs, named: set[str], copies: np.ndarray | int = 1
) -> tuple[Encoder, dict[str, str]]:
    """The encoder, and why each other column was left out. Text columns in `named` are kept whatever they hold."""
    features, left_out = [], {}
    for column in columns:
        values = inputs[column]
        if column.kind == "text":
            counts = _value_counts(values, copies)
            present = counts[counts.index.notna()]
            if column.name not in named and len(present) > max(0.95 * present.sum(), 1):
                left_out[column.name] = "text that is different in nearly every row; dates must be like 2024-01-31"
                continue
            # Values seen once are treated as unknown, which teaches the trees what to do with new ones.
            kept = counts.index[counts > 1][:MOST_CATEGORIES]
            known = Categories([None if pd.isna(value) else value for value in kept], values.typed)
            features.append(Feature(column, categories=known))
        elif (digits := column.kind == "number" and holds_dates(values)) or column.kind == "time":
            values = dates_in_digits(values) if digits else values
            span = pd.Series(values).max() - pd.Series(values).min()
            parts = [
                part
                for part, read in _CALENDAR.items()
                if span > _SPANS[part] and pd.Series(read(values)).nunique() > 1
            ]
            features.append(Feature(column, 1 + len(parts), calendar=parts, digits=digits))
        elif column.kind == "array":
            if size := array_size(values):
                features.append(Feature(column, size))
            else:
                left_out[column.name] = "empty arrays"
        else:
            features.append(Feature(column))
    return Encoder(features), left_out


def array_size(arrays: Sequence[Any]) -> int:
    return next((len(row) for row in arrays if row is not None), 0)


def _value_counts(text: Text, copies: np.ndarray | int) -> pd.Series:
    """Commonest first; ties in alphabetical order, so that the order of rows plays no part."""
    counts = pd.Series(copies, index=text.values.index).groupby(text.values, dropna=False).sum()
    return counts.sort_values(ascending=False, kind="stable")
