"""Finding copies of a row. One that trained would make its twin's score too small, so they must stay together.

The exception is a row that is common: new rows will be copies of it too, so its copies are rows in their own right.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cqr_spark.engines.pandas.totals import numbered
from cqr_spark.engines.protocol import How, Table, Value
from cqr_spark.fitting.labels import Labels
from cqr_spark.schema.columns import Column, Inputs, Text

_FEATURES, _LABEL, _IS_COMMON, _IS_USUAL = (f"cqr_spark {name}" for name in ("features", "label", "common", "usual"))
_MOST_COMMON = 100_000
_COMMON_ROWS, _COMMON_SHARE = 6, 0.02
"""Rows with the same features are common from this many, if their labels differ or they are this share of a table."""
_USUAL_ROWS, _USUAL_SHARE = 6, 0.005
"""A label that this many rows have, and this share of a table, comes up again by chance."""
_SORTED_BY = 6


@dataclass(frozen=True)
class Likeness:
    """What a sample of different rows shows about copies."""

    differing: list[Column]
    """The columns that tell copies apart, as a row number does, or what a join that fans out has added."""
    coarse: bool
    """Whether the features have so few values that different rows share them all by chance."""
    originals: np.ndarray
    """The sample's rows, with one of each set of copies."""


def compare_rows(inputs: Inputs, columns: list[Column], y: np.ndarray, rate: float) -> Likeness:
    """Look for copies in a sample of different rows, which is a share `rate` of the table's."""
    codes = np.array([_codes(inputs[column]) for column in columns])
    label = numbered(list(y), y.shape[1])[0]
    same = _shared_by_copies(codes, label, rate)
    originals = np.sort(numbered([*codes[same], label], len(label))[1])
    chance = np.prod([_tie_chance(own[originals]) for own in codes[same]]) * len(originals) / rate
    return Likeness([column for column, kept in zip(columns, same) if not kept], bool(chance > 0.05), originals)


def _codes(values: object) -> np.ndarray:
    held: np.ndarray = values.values.to_numpy() if isinstance(values, Text) else np.asarray(values)
    if held.dtype == object and not isinstance(values, Text):
        held = np.array([None if row is None else np.asarray(row, float).tobytes() for row in held], object)
    return pd.factorize(held)[0] + 1


def _tie_chance(codes: np.ndarray) -> float:
    """The chance that two different rows have the same value."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / max(len(codes) * (len(codes) - 1), 1))


def _shared_by_copies(codes: np.ndarray, label: np.ndarray, rate: float) -> np.ndarray:
    """Mark the columns that copies share. That is all of them, unless many rows agree in far more than chance gives."""
    everything, n = np.ones(len(codes), bool), len(label)
    surprise = -np.log([max(_tie_chance(own), 1 / n) for own in [*codes, label]])
    orders = [np.lexsort([own, label]) for own in codes[np.argsort(-surprise[:-1], kind="stable")[:_SORTED_BY]]]
    first, second = np.concatenate([[order[:-1], order[1:]] for order in orders], axis=1)
    first, second = (rows[label[first] == label[second]] for rows in (first, second))
    agree = np.array([own[first] == own[second] for own in codes])
    twins = (surprise[:-1] @ agree + surprise[-1] > 1.7 * np.log(n)) & (2 * agree.sum(axis=0) + 1 >= len(codes))
    if len(np.union1d(first[twins], second[twins])) < max(0.05 * n * rate, 10):
        return everything
    same = agree[:, twins].mean(axis=1) > 0.8
    # Rows can also agree because their columns move together. Copies are those whose shared columns fix the label.
    sets = len(numbered(list(codes[same]), n)[1])
    labelled_sets = len(numbered([*codes[same], label], n)[1])
    fixes_label = same.any() and labelled_sets - sets < 0.1 * (n - sets) and sets > 0.02 * n
    return same if fixes_label else everything


def with_origins(
    rows: Table, features: list[Column], labels: Labels, coarse: bool, n: int, repeats: bool
) -> tuple[Table, list[Value]]:
    """Return the table, and values that are equal in just those rows which must stay together.

    `features` are those that copies share. `repeats` says whether any two of the `n` rows have the same.
    """
    rows = rows.plus(**{_FEATURES: rows.ops.digest(*rows.content(features))})
    if not repeats and not coarse:
        return rows, [rows[_FEATURES]]
    rows = rows.plus(**{_LABEL: rows.ops.digest(*labels.values(rows))})
    common = None if coarse else _common_features(rows, n)
    if common is not None and not len(common):
        return rows, [rows[_FEATURES]]
    usual = _often(rows, _LABEL, max(_USUAL_ROWS, _USUAL_SHARE * n), {})
    usual = usual.fetch([], key=usual[_LABEL])[1]["key"]
    for key, found, flag in ((_FEATURES, common, _IS_COMMON), (_LABEL, usual, _IS_USUAL)):
        if found is not None and len(found):
            rows = rows.lookup(key, pd.DataFrame({key: found, flag: 1.0}), keep_all=True)

    ops = rows.ops
    is_common = ops.present(ops.constant(1.0) if common is None else rows[_IS_COMMON])
    origin = [rows[_FEATURES], ops.when(is_common, ops.uniform(0, "label", rows[_LABEL]))]
    if len(usual):  # Rows that are equal by chance are numbered. On Spark that costs a shuffle.
        content, weights = [*rows.content(features), *labels.values(rows)], labels.weights(rows)
        number = rows.copy_numbers(ops.digest(rows[_FEATURES], rows[_LABEL], *weights), content)
        origin += [ops.when(is_common & ops.present(rows[_IS_USUAL]), one) for one in [number * 1.0, *weights]]
    return rows, origin


def _common_features(rows: Table, n: int) -> pd.Series | None:
    """Return the digests of the common rows' features; or None if there are so many that all count as common."""
    sets = _often(rows, _FEATURES, _COMMON_ROWS, {"least": ("min", rows[_LABEL]), "most": ("max", rows[_LABEL])})
    sets = sets.where((sets["least"] < sets["most"]) | (sets["rows"] >= _COMMON_SHARE * n))
    found = sets.totals({"rows": ("rows", None)}, {"key": sets[_FEATURES]}, most=_MOST_COMMON + 1)["key"]
    return found if len(found) <= _MOST_COMMON else None


def _often(rows: Table, key: str, fewest: float, totals: dict[str, tuple[How, Value]]) -> Table:
    sets = rows.grouped({"rows": ("rows", None), **totals}, {key: rows[key]})
    return sets.where(sets["rows"] >= fewest)
