"""The columns that a model reads, and how they are found in a table of either engine."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cqr_spark.checks.validation import fold
from cqr_spark.errors import CQRError, listing, suggestion

# For each way of reading a column, the kinds of table column that will do. "null" is a column with no value at all.
_ACCEPTS = {
    "number": {"number", "null"},
    "time": {"time", "text", "null"},
    "array": {"array", "null"},
    "text": {"text", "number", "time", "null"},
}
_IN_WORDS = {"number": "numbers", "time": "dates", "array": "arrays of numbers", "text": "text"}
ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?$"
"""The one spelling in which text is read as a time. It leaves no doubt about the order of day and month."""
NOT_DATES = "Column {name!r} must hold dates, or text such as 2024-01-31. Convert it: it has "


@dataclass(frozen=True)
class Column:
    """A table's column, read as a `number`, `time` (seconds on the wall clock), `array` or `text`."""

    name: str
    kind: str


class Text(NamedTuple):
    values: pd.Series
    typed: bool
    """Whether the table held numbers, booleans or dates here, whose spelling carries no meaning."""


@dataclass(frozen=True)
class Originals:
    """A batch's rows as a pandas frame holds them, for a user's own model. Nothing is copied until it is asked for."""

    column: Callable[[str], pd.Series]
    rows: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "Originals":
        return Originals(self.column, rows if self.rows is None else self.rows[rows])

    def named(self, name: str) -> pd.Series:
        return self.column(name).iloc[slice(None) if self.rows is None else self.rows].reset_index(drop=True)


ORIGINALS = Column("cqr_spark originals", "originals")
"""Under this key, the pandas engine adds `Originals` to each batch."""
Inputs = Mapping[Column, Any]
"""A batch: float arrays for numbers and times, a sequence of arrays for arrays, and `Text`."""


def take(inputs: Inputs, rows: np.ndarray) -> Inputs:
    """Return some rows of a batch, in the order given."""
    return {
        column: Text(own.values.iloc[rows].reset_index(drop=True), own.typed) if isinstance(own, Text) else own[rows]
        for column, own in inputs.items()
    }


def missing_places(columns: Iterable[Any]) -> list[np.ndarray]:
    """For each column, and each item of an array column, that is ever missing: the rows where it is."""
    found = []
    for values in (own.values.to_numpy() if isinstance(own, Text) else own for own in columns):
        found.append(pd.isna(values))
        if values.dtype == object and not isinstance(next(iter(values[~found[-1]]), ""), str):
            items = pd.DataFrame([[] if row is None else np.asarray(row, float) for row in values])
            found += list(items.isna().to_numpy().T)
    return [missing for missing in found if missing.any()]


class Header:
    """A table's column names and kinds. A name may differ from the table's in letter case and outer spaces."""

    def __init__(
        self, kinds: Iterable[tuple[str, str]], *, case_sensitive: bool = True, categories: Collection[str] = ()
    ) -> None:
        self.categories = categories
        """The columns that the table itself marks as categories, as pandas can."""
        pairs = list(kinds)
        self.kinds = dict(pairs)
        self._case_sensitive = case_sensitive
        self._by_folded = defaultdict(list)
        for name, _ in pairs:
            self._by_folded[fold(name)].append(name)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._by_folded

    def find(self, name: str, role: str = "column") -> Any:
        """The table's own spelling of `name`."""
        alike = self._by_folded.get(fold(name))
        if not alike:
            raise CQRError(f"The table has no {role} {name!r}. {suggestion(name, self.kinds)}")
        same = [
            other for other in alike if other == name or (not self._case_sensitive and other.lower() == name.lower())
        ]
        if len(same or alike) > 1:
            raise CQRError(f"The table has several columns that could be {name!r}: {listing(alike)}. Rename one.")
        return (same or alike)[0]

    def bind(self, column: Column, role: str = "column") -> Any:
        """`find`, for a column that must also be of the right kind."""
        name = self.find(column.name, role)
        kind = self.kinds[name]
        if kind not in _ACCEPTS[column.kind]:
            raise CQRError(
                f"The {role} {name!r} must hold {_IN_WORDS[column.kind]}, and it holds {_IN_WORDS.get(kind, kind)}. "
                "Cast it, or name another column."
            )
        return name

    def time_column(self, name: str) -> Column:
        """Say how a `time_col` is read. Anything but numbers is read as dates, or refused then."""
        return Column(name, "number" if self.kinds[self.find(name, "time_col")] == "number" else "time")

    def is_typed(self, column: Column) -> bool:
        """Whether the table holds anything but text here."""
        return self.kinds[self.find(column.name)] != "text"

    def check(self, required: Iterable[Column], added: Iterable[str]) -> None:
        """Refuse a table that lacks a column that a model reads, or has one that it would add."""
        self.refuse_taken(added)
        for column in required:
            self.bind(column)

    def refuse_taken(self, names: Iterable[str]) -> None:
        taken = [self._by_folded[fold(name)][0] for name in names if name in self]
        if taken:
            raise CQRError(
                f"The table already has {listing(taken)}, which the results would replace. "
                "Set prefix (to 'cqr_', say), or rename them."
            )
