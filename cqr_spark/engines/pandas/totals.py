"""Adding up NumPy arrays by key, with the results that Spark's aggregates give."""

from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.engines.protocol import DECILES, How


def numbered(keys: list[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Number each row by its combination of keys, and give one row of each. What is missing is a key too."""
    number = np.zeros(rows, np.int64)
    for key in keys:
        codes, distinct = pd.factorize(key)
        number = pd.factorize(number * (len(distinct) + 1) + codes + 1)[0]
    examples = np.zeros(number.max(initial=-1) + 1, np.int64)
    examples[number] = np.arange(rows)
    return number, examples


def add_up(totals: dict[str, tuple[How, Any]], by: dict[str, np.ndarray], rows: int) -> pd.DataFrame:
    number, examples = numbered(list(by.values()), rows)
    keys = {name: pd.Series(key[examples], dtype=key.dtype) for name, key in by.items()}
    size = len(examples) if by else 1
    return pd.DataFrame(keys | {name: _total(how, value, number, size) for name, (how, value) in totals.items()})


def _total(how: How, value: Any, number: np.ndarray, size: int) -> Any:
    if how != "rows" and not (counted := value if how == "true" else pd.notna(value)).all():
        value, number = value[counted], number[counted]
    count = np.bincount(number, minlength=size)
    if how in ("rows", "true", "count"):
        return count
    if how in ("distinct", "about distinct"):
        return np.bincount(number[numbered([number, value], len(value))[1]], minlength=size)
    if how in ("sum", "mean"):
        total = np.bincount(number, value, size)
        return total / np.where(count > 0, count, np.nan) if how == "mean" else total.astype(value.dtype)
    if how in ("min", "max"):
        return pd.Series(value).groupby(number).agg(how).reindex(range(size)).to_numpy()
    parts = np.split(value[np.argsort(number.astype(np.min_scalar_type(size)), kind="stable")], np.cumsum(count)[:-1])
    shares = np.array(DECILES if how == "deciles" else 0.5)
    return [np.sort(part)[np.ceil(shares * len(part)).astype(int) - 1] if len(part) else None for part in parts]
