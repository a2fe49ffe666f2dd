"""Totals of series: adding up their histories into series of their own, and making their means add up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cqr_spark.engines.protocol import How, Table
from cqr_spark.forecasting.history import History
from cqr_spark.forecasting.reading import HISTORY, Reading
from cqr_spark.forecasting.series import Series, series_in
from cqr_spark.schema.columns import Column


@dataclass(frozen=True)
class _Parts:
    """What each series adds to a total at each step: its value, and its known numbers weighted by its size."""

    reading: Reading
    known: list[int]

    @property
    def fields(self) -> dict[str, str]:
        own = [f"{name}_{i}" for i in self.known for name in ("sum", "weight")]
        return {"position": "long"} | dict.fromkeys(["wall", "instant", "y", *own], "double")

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        times = {name: np.append(rows[name].to_numpy(float), np.nan) for name in ("wall", "instant")}
        parts = [self._of(one, times) for one in series_in(self.reading, rows, starts) if len(one.values)]
        if parts:
            yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _of(self, series: Series, times: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        steps, rows, y = np.arange(len(series.positions)), series.rows_at(series.positions), series.y.copy()
        # A gap would make the total dip. It is filled from earlier values alone, so that no origin sees a later one.
        for step in np.flatnonzero(np.isnan(y)):
            y[step] = y[step - series.season if step >= series.season else step - 1]
        found = {"position": series.positions, "y": np.r_[y, np.full(len(steps) - len(y), np.nan)]}
        found |= {name: own[rows] for name, own in times.items()}
        found["row"] = np.full(len(steps), series.first_row(series.batch.has_keys))
        for i in self.known:
            values, size = series.batch.column(i)[rows], np.abs(series.values).mean()
            found |= {f"sum_{i}": values * size, f"weight_{i}": 0 * values + size}
        return {name: own[((steps <= series.origin) | (rows >= 0)) & ~series.shut] for name, own in found.items()}


def with_totals(history: History, reading: Reading) -> History:
    """Add a series for each value of each `totals` column, and one for the grand total."""
    known = [i for i, one in enumerate(history.columns) if one.kind == "number" and one.name in history.s.known]
    task, keys, rows = _Parts(reading, known), history.totals, history.rows
    summed = [name for name in task.fields if name not in ("position", "wall", "instant")]

    def added(table: Table, by: list[str], counted: tuple[How, Any]) -> Table:
        totals: dict[str, tuple[How, Any]] = {name: ("sum", table[name]) for name in summed}
        totals |= {name: ("min", table[name]) for name in ("wall", "instant")} | {"counted": counted}
        return table.grouped(totals, {"position": table["position"]} | {key: table.original(key) for key in by})

    parts = history.each_series(task, carried=keys)
    cells = added(parts, keys, ("count", parts["y"]))
    for level, by in enumerate([*([key] for key in keys), []], 1):
        own = added(cells, by, ("sum", cells["counted"]))
        own = own.where(own.ops.finite(own["wall"]))
        ops, name = own.ops, [own.ops.filled(own.read(Column(key, "text")), "\x1f") for key in by]
        columns = {"series": ops.digest(ops.constant(float(level)), *name), "y": ops.when(own["counted"] > 0, own["y"])}
        columns |= {"level": ops.constant(level), "source": ops.constant(HISTORY), "has_keys": ops.constant(True)}
        columns |= {
            f"column_{i}": own[f"sum_{i}"] / ops.when(own[f"weight_{i}"] > 0, own[f"weight_{i}"]) for i in known
        }
        rows = rows.stacked(own.only(columns | {name: own.original(name) for name in ["wall", "instant", *by]}))
    return replace(history, rows=rows)


@dataclass(frozen=True)
class AddUp:
    """For the forecasts of one time: move the series' means halfway towards each total's, and then add them up.

    The totals' own forecasts and the sums of their parts err in different ways, so their average beats either.
    """

    keys: list[str]
    floor: float
    parts: int
    """A time with fewer series is left alone. A sum so far has no row on a day of closure, yet is part of its total."""
    fields: ClassVar[dict[str, str]] = {"mean": "double"}

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        level, mean = rows["level"].to_numpy(np.int64), rows["mean"].to_numpy(float, copy=True)
        time, part = np.repeat(np.arange(len(starts)), np.diff([*starts, len(rows)])), level == 0
        complete, given = (np.bincount(time, part) >= self.parts)[time], mean.copy()
        values = [*(pd.factorize(rows[key])[0] + 1 for key in self.keys), 0 * time]
        cells = [pd.factorize(time * (own.max() + 1) + own)[0] for own in values]
        # A series with no value yet is no part of its total's history, so it comes on top.
        running = part & (rows["status"] != "new").to_numpy()
        for own, cell in enumerate(cells, 1):
            room = np.where(running, mean - self.floor if np.isfinite(self.floor) else rows["scale"], 0)
            sums, rooms = (np.bincount(cell, values) for values in (np.where(running, mean, 0), room))
            wanted = sums.copy()
            wanted[cell[level == own]] = mean[level == own]
            moves = (wanted - sums) / 2 / np.where(rooms > 0, rooms, np.inf)
            mean += room * moves[cell]
        for own, cell in enumerate(cells, 1):
            sums, parts = np.bincount(cell, np.where(part, mean, 0)), np.bincount(cell, part)
            mean = np.where((level == own) & (parts[cell] > 0), sums[cell], mean)
        yield {"mean": np.where(complete, mean, given), "row": np.arange(len(rows))}
