"""The user's tables as one narrow table, from which either engine hands whole series to a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import check_limit
from cqr_spark.checks.validation import fold
from cqr_spark.engines import open_beside, open_table
from cqr_spark.engines.pandas.columns import zone_of
from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.engines.protocol import Table, Value
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.reading import FORECASTS, FUTURE, HISTORY, as_whole
from cqr_spark.forecasting.settings import CUTOFF, ForecastSettings
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.tasks import GroupTask

_SERIES, _ROWS, _ROWS_OF_EACH = 200, 1_000_000, 20_000


def open_history(data: Any, s: ForecastSettings, time_zone: str | None = None) -> Table:
    """A pandas column can say whose clock it is on. A Spark column cannot, and is on the session's."""
    table = open_table(data, time_zone)
    return _on_its_own_clock(table, s) if time_zone is None else table


def _on_its_own_clock(table: Table, s: ForecastSettings) -> Table:
    if isinstance(table, PandasTable):
        times = pd.Series(table.original(table.header.find(s.time_col, "time_col")))
        table.time_zone = zone_of(times) or table.time_zone
    return table


@dataclass(frozen=True)
class History:
    """`rows` has `series`, `source`, `level`, `wall`, `instant` and `y`; and numbered keys, columns and forecasts.

    `level` is 0 for the user's own series, and counts the kinds of total. `has_keys` says that no key is missing.
    """

    table: Table
    s: ForecastSettings
    rows: Table
    keys: dict[str, str]
    """The table's own name for each column that the output repeats: the series' keys, and then those of totals."""
    columns: list[Column]
    """What `column_0`, `column_1` and so on hold."""
    forecast_names: list[str]

    @classmethod
    def of(
        cls,
        table: Table,
        s: ForecastSettings,
        columns: list[Column],
        future: Any = None,
        forecasts: Any = None,
        compares: bool = False,
    ) -> "History":
        """With `compares`, every column of numbers in `forecasts` is read, and not only the one that `Around` names."""
        names = [table.header.find(name, "series_col") for name in s.series_col]
        names += [table.header.find(name, "totals column") for name in s.totals]
        keys = {f"key_{i}": name for i, name in enumerate(dict.fromkeys(names))}
        y = table.read(Column(s.target, "number"), "target")
        history = cls(table, s, table, keys, columns, [])
        rows = history._narrow(table, HISTORY, y=table.ops.when(table.ops.finite(y), y))
        if future is not None:
            rows = rows.stacked(history._narrow(history._beside(future), FUTURE))
        if forecasts is not None:
            other = history._beside(forecasts)
            history = replace(history, forecast_names=_forecast_names(other, s, compares))
            given = {f"forecast_{i}": other.read(Column(n, "number")) for i, n in enumerate(history.forecast_names)}
            given = {name: other.ops.when(other.ops.finite(value), value) for name, value in given.items()}
            kind = table.header.time_column(s.time_col).kind
            given["cutoff"] = other.read(Column(CUTOFF, kind)) if CUTOFF in other.header else other.ops.constant(np.nan)
            rows = rows.stacked(history._narrow(other, FORECASTS, **given))
        return replace(history, rows=rows)

    @property
    def time_col(self) -> str:
        return str(self.table.header.find(self.s.time_col, "time_col"))

    @property
    def is_time(self) -> bool:
        return self.table.header.time_column(self.s.time_col).kind == "time"

    @property
    def zone(self) -> str | None:
        return None if self.table.instants(self.time_col) is None else self.table.time_zone

    @property
    def totals(self) -> list[str]:
        """The key that holds each of the `totals` columns."""
        by_name = {name: key for key, name in self.keys.items()}
        return [by_name[self.table.header.find(name)] for name in self.s.totals]

    @property
    def typed(self) -> list[bool]:
        return [column.kind == "text" and self.table.header.is_typed(column) for column in self.columns]

    def each_series(self, task: GroupTask, *, named: bool = False, carried: Sequence[str] = ()) -> Table:
        """Run a task on whole series. It is given their keys only if they are to be `named` in an error."""
        names = list(self.rows.header.kinds)
        unread = list(self.keys)[len(self.s.series_col) * named :]
        order = ["series", "source", "instant", *(["cutoff"] if "cutoff" in names else [])]
        return self.rows.each_group(task, order, [name for name in names if name not in unread], carried)

    def sample(self) -> pd.DataFrame:
        """Return the latest rows of some series, sorted. Beside the columns of `rows`, times are whole numbers."""
        rows = self.rows.where((self.rows["source"] == HISTORY) & self.rows.ops.finite(self.rows["wall"]))
        sizes = rows.grouped({"rows": ("rows", None)}, {"series": rows["series"]})
        sizes = sizes.only({"draw": sizes.ops.uniform(0, "series", sizes["series"]), "rows": sizes["rows"]})
        first = sizes.first_by(sizes["draw"], _SERIES, [Column("draw", "number"), Column("rows", "number")])
        first = first[first["rows"].clip(upper=_ROWS_OF_EACH).cumsum() <= _ROWS]
        if first.empty:
            raise CQRError(f"The table has no row with a date or a whole number in {self.time_col!r}.")
        rows = rows.where(rows.ops.uniform(0, "series", rows["series"]) <= float(first["draw"].max()))
        names = [name for name in rows.header.kinds if name not in self.keys and not name.startswith(("cut", "fore"))]
        latest = rows.each_group(_Latest(), ["series", "instant"], ["series"], names)
        found = latest.fetch([], **{name: latest[name] for name in names})[1]
        return found.sort_values(["series", "instant"], ignore_index=True)

    def _beside(self, data: Any) -> Table:
        """Open another table. Beside a history that has no time zone, its times are read on its own clock."""
        other = open_beside(self.table, data)
        return other if self.zone else _on_its_own_clock(other, self.s)

    def _narrow(self, table: Table, source: int, **values: Value) -> Table:
        s, header, own = self.s, table.header, self.table
        roles = dict.fromkeys(map(fold, s.static), "static covariate") | dict.fromkeys(
            map(fold, s.known), "known covariate"
        )
        for i, column in enumerate(self.columns if source != FORECASTS else []):
            if source == HISTORY or column.name in header or fold(column.name) in map(fold, s.known):
                values[f"column_{i}"] = table.read(column, roles.get(fold(column.name), "column"))
        for i, (key, name) in enumerate(self.keys.items()):
            if i < len(s.series_col) or name in header:
                value = table.original(header.find(name, "series_col"))
                values[key] = value if source == HISTORY else own.cast(value, name)
        values["wall"] = table.read(own.header.time_column(s.time_col), "time_col")
        instants = table.instants(header.find(s.time_col)) if self.zone else None
        rows = table.only(values | {"instant": values["wall"] if instants is None else instants})
        texts = [
            rows.ops.filled(rows.read(Column(key, "text")), "\x1f") for key in list(self.keys)[: len(s.series_col)]
        ]
        ops, has_keys = rows.ops, rows.ops.constant(True)
        for key in list(self.keys)[len(s.series_col) :]:
            has_keys &= (
                ops.filled(rows.read(Column(key, "text")), "\x1f") != "\x1f" if key in values else ops.constant(False)
            )
        own_values = {"series": ops.digest(ops.constant(0.0), *texts), "has_keys": has_keys}
        own_values |= {"level": ops.constant(0), "source": ops.constant(source)}
        return rows.only({name: rows.original(name) for name in values | {"instant": None}} | own_values)


def whole_times(sample: pd.DataFrame, is_time: bool) -> pd.DataFrame:
    """Return the rows of a `History.sample` that have a usable time, with `wall` and `instant` as whole numbers."""
    (wall, usable), (instant, _) = (as_whole(sample[name].to_numpy(float), is_time) for name in ("wall", "instant"))
    if not usable.any():
        raise CQRError("The time_col must hold dates or whole numbers, and it holds fractions. Convert it.")
    return sample.assign(wall=wall, instant=instant)[usable].reset_index(drop=True)


def _forecast_names(table: Table, s: ForecastSettings, compares: bool) -> list[str]:
    """Leave out what a cross-validation table has besides: the true value, and bounds such as ``ETS-lo-90``."""
    names = [table.header.find(name, "column of forecasts") for name in s.own_forecast]
    taken = {*map(fold, [*s.columns, CUTOFF, *names]), "horizon", "h", "window", "index", "fold"}
    for name, kind in table.header.kinds.items() if compares else ():
        if kind == "number" and fold(name) not in taken and "-lo-" not in name and "-hi-" not in name:
            names.append(name)
    if not names:
        raise CQRError("`forecasts` has no column of numbers besides the series, the time and the target. Add yours.")
    check_limit("columns of forecasts", len(names))
    return names


@dataclass(frozen=True)
class _Latest:
    fields: ClassVar[dict[str, str]] = {}

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        ends = np.r_[starts[1:], len(rows)]
        yield {"row": np.flatnonzero(np.repeat(ends, ends - starts) - np.arange(len(rows)) <= _ROWS_OF_EACH)}
