"""Columns that name rows or things, and measure nothing: row numbers, keys, patients and customers."""

import re

import numpy as np
import pandas as pd

from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.schema.times import holds_dates

_KEY_WORDS = {"id", "ids", "key", "uid", "uuid", "guid", "pk", "#", "idx", "rowid", "rownum", "rowname", "mrn", "sku"}
_ROW_WORDS = {"index", "row", "unnamed", "serial", "seq", "no", "nr", "number", "code"}
_THINGS = {"patient", "subject", "participant", "person", "donor", "customer", "client", "user", "member", "account"}
_THINGS |= {"household", "student", "employee", "device", "store", "shop", "product", "item", "animal", "player"}
_TIME_WORDS = {"t", "ts", "ds", "time", "timestamp", "epoch", "date", "step", "period", "tick", "cycle", "age"}
_TIME_WORDS |= {unit + s for unit in ("second", "minute", "hour", "day", "week", "month", "year") for s in ("", "s")}
_FEWEST_ROWS, _UNIQUE = 20, 0.95
MANY_THINGS = 20
"""A column with fewer values than this is an ordinary category, whatever its name."""


def _words(name: str) -> list[str]:
    """`PatientID`, `patient_id` and `patientid` all give `patient` and `id`."""
    spaced = re.sub(rf"(?i)^({'|'.join(_THINGS)})(?=id$|no$)", r"\1 ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return re.findall(r"[^\W\d_]+|#", spaced.casefold()) or [""]


def names_things(name: str) -> bool:
    """Whether a column's name says that it identifies something, as `patient`, `store_no` and `order_id` do."""
    *before, last = words = _words(name)
    if _TIME_WORDS & set(words):
        return False
    is_thing = last in _THINGS if not before else last in _ROW_WORDS | {"name"} and before[-1] in _THINGS
    return is_thing or last in _KEY_WORDS or words[0] == "id"


def find_keys(inputs: Inputs, columns: list[Column], y: np.ndarray, rate: float) -> tuple[list[str], list[str]]:
    """Return the columns of whole numbers that number the rows, and those that number things with several rows each.

    `inputs` and `y` are a sample of different rows, which is a share `rate` of the table's.
    """
    keys, things = [], []
    for column in (column for column in columns if column.kind == "number"):
        known = np.isfinite(inputs[column]) & np.isfinite(y)
        values = inputs[column][known]
        if len(values) < _FEWEST_ROWS or (values % 1).any() or _TIME_WORDS & set(_words(column.name)):
            continue
        if holds_dates(values):
            continue
        distinct = np.unique(values)
        if len(distinct) < _UNIQUE * len(values):
            if len(distinct) >= MANY_THINGS and (names_things(column.name) or _is_code(values, y[known])):
                things.append(column.name)
        elif names_things(column.name) or (
            len(columns) > 1 and (_counts_up(distinct, len(values), rate) or _ranks(values, y[known]))
        ):
            keys.append(column.name)
    return keys, things


def _counts_up(distinct: np.ndarray, rows: int, rate: float) -> bool:
    """Measurements are equal about as often as they are one step apart. Numbers that were handed out never are."""
    gaps = np.diff(np.clip(distinct, -(2.0**61), 2.0**61).astype(np.int64))
    step = max(np.gcd.reduce(gaps), 1)
    neighbours, ties = np.sum(gaps == step), rows - len(distinct)
    fills_its_range = not ties and gaps.sum() / step <= 1.5 * rows / rate
    return bool(fills_its_range or (neighbours >= 10 and ties <= neighbours / 20))


def _ranks(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether the numbers were given out after sorting by the target, which is no straight line of them."""
    steps = np.diff(y[np.argsort(values)])
    in_order = (steps >= 0).all() or (steps <= 0).all()
    return bool(in_order and steps.any() and abs(np.corrcoef(values, y)[0, 1]) < 0.99999)


def _is_code(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether each value has a level of the target of its own, which says nothing of the next value's."""
    by_value = pd.Series(y).rank(pct=True).groupby(values).agg(["mean", "size"])
    if len(by_value) < 2 * MANY_THINGS or by_value["size"].median() < 3:
        return False
    off = (by_value["mean"] - 0.5) * np.sqrt(by_value["size"])
    explained = (12 * np.sum(off**2) - len(off)) / len(y)
    return bool(explained > 0.2 and off.autocorr() < 0.25)
