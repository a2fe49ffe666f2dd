"""Numbering the values of text columns: one column's categories, and the groups of several."""

import re
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.checks.validation import NUMBER, fold
from cqr_spark.schema.columns import Column, Inputs, Text

_LONG_FRACTION = re.compile(r"-?\d{1,7}\.\d{7,}(e-\d+)?")
_BOOLEANS = {"true": "1", "false": "0"}
_EVERY_DIGIT = Context(prec=100)


def _meaning(text: str) -> str:
    """One spelling for `7`, `007` and `7.0`, for `True` and `1`, and for a date and its midnight."""
    text = fold(text)
    if NUMBER.fullmatch(text):
        return str(_EVERY_DIGIT.normalize(_EVERY_DIGIT.plus(Decimal(text))))
    return _BOOLEANS.get(text, text.removesuffix(" 00:00:00"))


@dataclass(frozen=True)
class Categories:
    """Known values, numbered by position. None is a value like any other."""

    values: list[str | None]
    typed: bool

    def codes(self, text: Text) -> np.ndarray:
        """The number of each value, or -1 where it is unknown."""
        which, distinct = pd.factorize(text.values)
        spelt = [str(value) for value in distinct]
        codes = [self._by_spelling.get(value, self._by_folded.get(fold(value), -1)) for value in spelt]
        # Between two text columns, "1.1" and "1.10" are different values.
        if self.typed or text.typed:
            codes = [self._by_meaning.get(_meaning(v), -1) if code < 0 else code for v, code in zip(spelt, codes)]
        return np.array([*codes, self.null_code], dtype=np.int64)[which]

    @property
    def null_code(self) -> int:
        return self._by_spelling.get(None, -1)

    @cached_property
    def _by_spelling(self) -> dict[str | None, int]:
        return {value: code for code, value in enumerate(self.values)}

    @cached_property
    def _by_folded(self) -> dict[str, int]:
        return {fold(value): code for code, value in reversed(list(enumerate(self.values))) if value is not None}

    @cached_property
    def _by_meaning(self) -> dict[str, int]:
        # LightGBM keeps a 32-bit 0.1 as 0.10000000149011612.
        fractions = {float(value): code for value, code in self._by_folded.items() if _LONG_FRACTION.fullmatch(value)}
        single = {_meaning(str(np.float32(v))): code for v, code in fractions.items() if float(np.float32(v)) == v}
        return single | {_meaning(value): code for value, code in self._by_folded.items()}


@dataclass(frozen=True)
class Groups:
    """The combinations of `calibrate_by` values that calibration saw. Any other gets the number after the last."""

    columns: list[Column]
    categories: list[Categories]
    members: np.ndarray
    """[group, column]: category numbers."""

    @classmethod
    def of(cls, columns: list[Column], keys: pd.DataFrame, typed: list[bool]) -> "Groups":
        """From one row of text for each group."""
        categories, members = [], np.zeros((len(keys), len(columns)), dtype=np.int64)
        for i in range(len(columns)):
            members[:, i], values = pd.factorize(keys.iloc[:, i], use_na_sentinel=False)
            categories.append(Categories([None if pd.isna(value) else value for value in values], typed[i]))
        return cls(columns, categories, members)

    def __len__(self) -> int:
        return len(self.members)

    def numbers(self, inputs: Inputs, rows: int) -> np.ndarray:
        if not self.columns:
            return np.zeros(rows, dtype=np.int64)
        codes = [known.codes(inputs[column]) for column, known in zip(self.columns, self.categories)]
        found = codes[0] if len(codes) == 1 else self._index.get_indexer(self._combined(codes))
        return np.where(found < 0, len(self), found)

    @cached_property
    def names(self) -> list[str]:
        values = [["(null)" if value is None else value for value in known.values] for known in self.categories]
        return [" | ".join(known[code] for known, code in zip(values, row)) for row in self.members.tolist()]

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return self._combined(list(self.members.T))

    def _combined(self, codes: list[np.ndarray]) -> pd.MultiIndex:
        levels = [pd.RangeIndex(len(known.values)) for known in self.categories]
        return pd.MultiIndex(levels=levels, codes=codes, verify_integrity=False)
