"""The words of the `caveat` column."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cqr_spark.errors import GateFailed

CAVEAT, JOINER, MORE = "caveat", "; ", "and more"
NO_CAVEAT = "(none)"
"""What `evaluate` calls the slice of the rows that have none."""
MISSING, NEW, OUT_OF_RANGE, UNKNOWN_GROUP = range(4)
_KINDS = ["missing", "new category", "out of range", "unknown group"]
_MOST_NAMED = 8


def cause(kind: np.ndarray | int, column: np.ndarray | int) -> np.ndarray:
    """Number a cause, from its kind and its column's place in a list of names."""
    return np.asarray(column * len(_KINDS) + kind)


def cause_in_words(number: int, names: list[str]) -> str:
    column, kind = divmod(int(number), len(_KINDS))
    return f"{_KINDS[kind]}: {names[column]}"


def causes_in_words(counts: dict[str, int], most: int = 8) -> str:
    """List the first causes, each with its number of rows."""
    rest = [f"and {len(counts) - most:,} other causes"] if len(counts) > most else []
    return ", ".join([*(f"{name!r} in {count:,}" for name, count in list(counts.items())[:most]), *rest])


@dataclass(frozen=True)
class Caveats:
    """Pairs of a row and a cause, in order and without repeats."""

    rows: np.ndarray
    causes: np.ndarray

    @classmethod
    def of(cls, pairs: list[tuple[np.ndarray, np.ndarray]]) -> "Caveats":
        both = np.concatenate([np.empty(0, np.int64), *(rows << 32 | causes for rows, causes in pairs)])
        return cls(*np.divmod(np.unique(both), 2**32))

    @property
    def columns(self) -> np.ndarray:
        """The place of each cause's column in the list of names."""
        return self.causes // len(_KINDS)

    def in_words(self, rows: int, names: list[str]) -> np.ndarray:
        """Return None, or text such as `missing: area; out of range: day`, for each row."""
        words = np.empty(rows, object)
        if len(self.rows):
            marked, starts, sizes = np.unique(self.rows, return_index=True, return_counts=True)
            scrambled = (self.causes + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            sets = np.add.reduceat((scrambled ^ scrambled >> np.uint64(29)) * scrambled, starts)
            _, examples, which = np.unique(sets, return_index=True, return_inverse=True)
            texts = [_joined(self.causes[starts[i] : starts[i] + sizes[i]], names) for i in examples]
            words[marked] = np.array(texts, object)[which]
        return words


def count_causes(texts: Iterable[tuple[str, int]]) -> list[tuple[bool, str, int]]:
    """From the rows that have each caveat, count those that have each cause, as their first or as a later one."""
    counts: Counter[tuple[bool, str]] = Counter()
    for text, rows in texts:
        counts.update({(not i, one): rows for i, one in enumerate(text.split(JOINER))})
    return [(*key, rows) for key, rows in counts.items()]


@dataclass
class Tally:
    """How many rows of an output have each caveat."""

    column: str
    most: float | None = None
    """The share of rows that may have a caveat."""
    rows: int = 0
    """Those that have one."""
    by_cause: dict[str, int] = field(default_factory=dict)

    def count(self, words: pd.Series) -> None:
        """Count a column of caveats, and raise if there are too many."""
        self.add_up(count_causes(words.astype(object).fillna("").value_counts().items()))

    def add_up(self, counts: Iterable[tuple[bool, str, int]]) -> None:
        """Do as `count`, from what `count_causes` gave for each part of a table."""
        self.note(pd.DataFrame(list(counts), columns=["first", "cause", "count"]))

    def note(self, found: pd.DataFrame) -> None:
        """Do as `count`, from the `count` of each `cause`, and whether it is a row's `first`. None is ``""``."""
        marked, total = found[found["cause"] != ""], int(found.loc[found["first"], "count"].sum())
        self.rows = int(marked.loc[marked["first"], "count"].sum())
        self.by_cause = dict(
            Counter(marked.groupby("cause")["count"].sum().drop(MORE, errors="ignore").to_dict()).most_common()
        )
        if self.most is not None and self.rows > self.most * total:
            raise GateFailed(
                f"{self.rows:,} of {total:,} rows ({self.rows / total:.1%}) have a caveat, and max_caveats is "
                f"{self.most}: {causes_in_words(self.by_cause)}. Nothing was written. "
                "Mend the input, or fit on rows like it."
            )

    def in_words(self) -> str:
        if not self.rows:
            return "No row has a caveat."
        return f"{self.rows:,} row{'s have' if self.rows > 1 else ' has'} a caveat: {causes_in_words(self.by_cause)}."


def _joined(causes: np.ndarray, names: list[str]) -> str:
    rest = [MORE] if len(causes) > _MOST_NAMED else []
    return JOINER.join([*(cause_in_words(one, names) for one in causes[:_MOST_NAMED]), *rest])
