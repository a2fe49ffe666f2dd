"""Which forecasts share a threshold: neighbouring horizons of one kind, where each alone has too few rows."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from cqr_spark.forecasting.rows import Rows
from cqr_spark.schema.columns import Column, Text

HORIZON, LEVEL = Column("stretch", "text"), Column("total of", "text")
"""What rows are always calibrated by; and where there are totals, what a row is a total of."""
_ROWS, _FEWEST_AT_REACH, _FEWEST_EVENTS, _SPREADS = 1_000, 10, 100, 1.5


@dataclass(frozen=True)
class Stretches:
    ends: list[list[int]]
    """The last horizon of each stretch: for single series, for each kind of total, and last for any events."""
    levels: list[str] = field(default_factory=list)
    """The name of single series and of each kind of total, if there are totals."""
    usual: dict[str, float] = field(default_factory=dict)
    """How far some features are from 0 in ordinary rows. A row beyond that is an *event*, such as a promotion."""

    @classmethod
    def plan(cls, rows: Rows, levels: list[str], by: list[Column], watched: list[str]) -> "Stretches":
        """`by` are the user's groups, and `watched` the features that say how far covariates are from their usual."""
        spreads = {name: float(np.sqrt(np.mean(rows.inputs[Column(name, "number")] ** 2))) for name in watched}
        own = cls([], levels, {name: _SPREADS * spread for name, spread in spreads.items() if spread > 0})
        events = own._events(rows)
        own, events = (
            (own, events) if np.sum(events & rows.calibrating) >= _FEWEST_EVENTS else (cls([], levels), events & False)
        )
        kinds = [(rows["level"] == level) & ~events for level in range(len(levels) or 1)] + [events] * bool(own.usual)
        groups = max(len(pd.DataFrame({column.name: rows.inputs[column].values for column in by}).drop_duplicates()), 1)
        wanted = [_ROWS * (1 if 0 < i < len(levels) else groups) for i in range(len(kinds))]
        return replace(own, ends=[_ends(rows["horizon"][rows.calibrating & kind], n) for kind, n in zip(kinds, wanted)])

    def reach(self, level: np.ndarray) -> np.ndarray:
        """Return the farthest horizon that was calibrated."""
        return np.array([ends[-1] for ends in self.ends])[level]

    def groups(self, rows: Rows) -> dict[Column, Text]:
        """A horizon beyond the last stretch joins it."""
        names, events = np.empty(len(rows), object), len(self.ends) - 1 if self.usual else -1
        kind = np.where(self._events(rows), events, rows["level"])
        for own, ends in enumerate(self.ends):
            spelt = [f"{before + 1}" + f"-{end}" * (end > before + 1) for before, end in zip([0, *ends], ends)]
            spelt = [name + ", event" * (own == events) for name in spelt]
            names[kind == own] = np.array(spelt, object)[np.searchsorted(ends[:-1], rows["horizon"][kind == own])]
        found = {HORIZON: names} | ({LEVEL: np.array(self.levels, object)[rows["level"]]} if self.levels else {})
        return {column: Text(pd.Series(values, dtype=object), False) for column, values in found.items()}

    def _events(self, rows: Rows) -> np.ndarray:
        beyond = [np.abs(rows.inputs[Column(name, "number")]) > limit for name, limit in self.usual.items()]
        return np.any([np.zeros(len(rows), bool), *beyond], axis=0) & (rows["level"] == 0)


def _ends(horizons: np.ndarray, wanted: int) -> list[int]:
    """Join horizons until each stretch has the rows that are `wanted`. Far ones count less, as their errors overlap."""
    counts, ends, gathered = np.bincount(horizons, minlength=2)[1:], list[int](), 0.0
    reach = max(int(np.sum(counts[::-1].cumsum() >= min(_FEWEST_AT_REACH, int(counts.max())))), 1)
    for horizon, count in enumerate(counts[:reach], 1):
        if (gathered := gathered + count / math.sqrt(horizon)) >= wanted:
            ends, gathered = [*ends, horizon], 0.0
    return [*ends[:-1], reach]
