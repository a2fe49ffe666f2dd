"""The rows that the model learns from or scores: one for each series, origin and horizon."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.engines import in_memory
from cqr_spark.forecasting.describers import Describer, means_between
from cqr_spark.forecasting.history import History
from cqr_spark.forecasting.origins import Draw, Latest, Pairs
from cqr_spark.forecasting.reading import Batch, Reading
from cqr_spark.forecasting.series import Series, series_in
from cqr_spark.schema.columns import Column, Inputs, Text, take

LABEL, OWN_FORECAST = "change", "own forecast"
"""The value and the user's own forecast, both measured from the anchor in units of the scale."""
_ROWS_PER_BATCH, _MOSTLY, _FEWEST_ALIKE = 20_000, 0.75, 200


@dataclass(frozen=True)
class Covariate:
    """One of the user's columns, as the model reads it."""

    name: str
    column: Column
    role: str
    """`static`; `known`, at the step that is forecast; or `before`, at the last like step that the origin saw."""

    @property
    def as_read(self) -> Column:
        return Column(self.name, self.column.kind)


@dataclass(frozen=True)
class Rows:
    """Some rows. `numbers` and the columns of `inputs` have a value for each."""

    numbers: dict[str, np.ndarray]
    inputs: Inputs

    def __getitem__(self, name: str) -> np.ndarray:
        return self.numbers[name]

    def __len__(self) -> int:
        return len(self["horizon"])

    @cached_property
    def calibrating(self) -> np.ndarray:
        """Of past forecasts, the late ones. Any that saw under a third of its series is unlike those that will come."""
        alike = self["late"] & (2 * (self["origin"] + 1) >= self["horizon"] + self["age"])
        return alike if alike.sum() >= _FEWEST_ALIKE else self["late"]

    def where(self, kept: np.ndarray) -> "Rows":
        """`kept` is a condition, or places."""
        return Rows(
            {name: own[kept] for name, own in self.numbers.items()}, take(self.inputs, np.arange(len(self))[kept])
        )


@dataclass(frozen=True)
class RowMaker:
    reading: Reading
    describer: Describer
    covariates: list[Covariate]
    cumulative: bool
    around: bool

    @cached_property
    def columns(self) -> list[Column]:
        """What `Rows.inputs` holds."""
        calendar = self.reading.frequency.calendar(np.zeros(1, np.int64), 1)
        own = [*self.describer.names, "horizon", *calendar, *[OWN_FORECAST, "gap"] * self.around]
        return [*(Column(name, "number") for name in own), *(one.as_read for one in self.covariates)]

    def make(
        self, rows: pd.DataFrame, starts: np.ndarray, ask: Callable[[Series], tuple[Pairs, dict[str, Any]]]
    ) -> Iterator[Rows]:
        """`ask` chooses a series' forecasts, and may give further `numbers` for them."""
        parts, described, count = [], [], 0
        for series in series_in(self.reading, rows, starts):
            pairs, more = ask(series)
            if not len(pairs.origin):
                continue
            first = np.ones_like(pairs.steps) if self.cumulative else pairs.steps
            if len(series.values):
                described.append(self.describer.describe(series, pairs, first))
            parts.append(self._about(series, pairs, first) | more)
            if (count := count + len(first)) >= _ROWS_PER_BATCH:
                yield self._finish(series.batch, parts, described)
                parts, described, count = [], [], 0
        if parts:
            yield self._finish(series.batch, parts, described)

    def _about(self, series: Series, pairs: Pairs, first: np.ndarray) -> dict[str, Any]:
        batch, start, end = series.batch, pairs.origin + first, pairs.origin + pairs.steps
        found = {"horizon": pairs.horizon, "origin": pairs.origin, "position": series.positions[end]}
        found |= {"y": means_between(series.actual, start, end, _MOSTLY), "series": series.id, "level": series.level}
        found |= {"started": len(series.values) > 0, "row": series.first_row(batch.has_keys)}
        for i, one in enumerate(self.covariates):
            place = self.reading.columns.index(one.column)
            if one.role == "static":
                found[f"row_{i}"] = series.first_row(batch.present(place))
                continue
            back = -(-pairs.steps // series.season) * series.season * (one.role == "before")
            before = series.positions[0] + (end - back) * self.reading.frequency.every
            found[f"row_{i}"] = series.rows_at(
                np.where(end >= back, series.positions.take(end - back, mode="clip"), before)
            )
            if self.cumulative and one.column.kind == "number" and one.role == "known":
                found[f"mean_{i}"] = means_between(batch.column(place)[series.rows_at(series.positions)], start, end)
        for i in range(batch.forecast_count):
            found[f"forecast_{i}"] = _given(series, pairs, first, batch.rows[f"forecast_{i}"].to_numpy(float))
        return found

    def _finish(self, batch: Batch, parts: list[dict[str, Any]], described: list[np.ndarray]) -> Rows:
        sizes = [len(part["horizon"]) for part in parts]
        numbers = {
            name: np.concatenate(own) if np.ndim(own[0]) else np.repeat(own, sizes)
            for name in parts[0]
            for own in [[part[name] for part in parts]]
        }
        started, count = numbers["started"], sum(sizes)
        x, (anchor, scale) = np.zeros((len(self.describer.names), count)), np.full((2, count), np.nan)
        if described:
            x[:, started], anchor[started], scale[started] = self.describer.finish(np.concatenate(described))
        values = [*x, numbers["horizon"] * 1.0]
        values += self.reading.frequency.calendar(numbers["position"], self.reading.season).values()
        if self.around:
            own = np.nan_to_num((numbers["forecast_0"] - anchor) / scale)
            values += [own, np.arcsinh(own)]
        for i, one in enumerate(self.covariates):
            place = self.reading.columns.index(one.column)
            own = numbers.pop(f"mean_{i}", batch.column(place)[numbers.pop(f"row_{i}")])
            values.append(
                Text(pd.Series(own, dtype=object), self.reading.typed[place]) if one.column.kind == "text" else own
            )
        numbers |= {"anchor": anchor, "scale": scale, LABEL: (numbers["y"] - anchor) / scale}
        # Until here, a sum was described by its mean.
        numbers["summed"] = numbers["horizon"] * 1.0 if self.cumulative else np.ones(count)
        for name in ("y", "anchor", "scale", *(f"forecast_{i}" for i in range(batch.forecast_count))):
            numbers[name] = numbers[name] * numbers["summed"]
        return Rows(numbers, dict(zip(self.columns, values)))


def _given(series: Series, pairs: Pairs, first: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the user's forecast for each pair: the latest, and for a past one, that was made by its origin."""
    origins, steps, rows = series.given
    known = ~np.isnan(values[rows])
    width = len(series.positions)
    keys = steps[known] * width + origins[known]
    order = np.argsort(keys, kind="stable")
    keys, own = np.r_[-1, keys[order]], np.r_[np.nan, values[rows[known]][order]]
    lengths = pairs.steps - first + 1
    starts = np.cumsum(lengths) - lengths
    is_past = (pairs.origin < series.origin) | bool(series.batch.reading.hidden)
    origin = np.repeat(np.where(is_past, pairs.origin, width - 1), lengths)
    step = np.repeat(pairs.origin + first - starts, lengths) + np.arange(lengths.sum())
    found = np.searchsorted(keys, step * width + origin, "right") - 1
    return np.add.reduceat(np.where(keys[found] // width == step, own[found], np.nan), starts) / lengths


@dataclass(frozen=True)
class _Labelled:
    maker: RowMaker
    choose: Draw | Latest

    @property
    def fields(self) -> dict[str, str]:
        kinds = {"text": "string", "array": "double[]"}
        own = len(self.maker.describer.names)
        fields = {
            f"f{i}": kinds.get(c.kind, "float" if i < own else "double") for i, c in enumerate(self.maker.columns)
        }
        fields |= dict.fromkeys(["series", "origin", "horizon", "position", "level", "age"], "long")
        return fields | dict.fromkeys([LABEL, "mean", "worth"], "double") | {"late": "boolean"}

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        for made in self.maker.make(rows, starts, self._ask):
            kept = np.isfinite(made[LABEL] + (made["forecast_0"] if self.maker.around else 0))
            out = made.numbers | {
                "mean": made["y"] / made["summed"],
                "worth": made["scale"] / made["unit"] / made["summed"],
            }
            for i, values in enumerate(made.inputs.values()):
                values = values.values.to_numpy() if isinstance(values, Text) else values
                out[f"f{i}"] = values.astype(np.float32) if self.fields[f"f{i}"] == "float" else values
            yield {name: out[name][kept] for name in [*self.fields, "row"]}

    def _ask(self, series: Series) -> tuple[Pairs, dict[str, Any]]:
        pairs, late = self.choose(series)
        kept = ~np.isnan(series.actual[pairs.origin + pairs.steps])
        pairs = pairs.where(kept)
        unit = _units_at(series, pairs.origin) if kept.any() else np.empty(0)
        return pairs, {"late": late[kept], "age": series.origin - pairs.origin - pairs.steps, "unit": unit}


def _units_at(series: Series, origins: np.ndarray) -> np.ndarray:
    """Return the unit of MASE as it stood at each origin. Were later values in it, weights would favour calm ones."""
    errors = np.abs(np.r_[np.full(series.season, np.nan), series.y[series.season :] - series.y[: -series.season]])
    totals, counts = np.nancumsum(errors)[origins], np.cumsum(~np.isnan(errors))[origins]
    return np.where(totals > 0, totals, np.nan) / np.maximum(counts, 1)


def seasonal_errors(series: Series) -> tuple[float, float]:
    """Return the seasonal naive forecast's mean error, which is the unit of MASE, and its root mean square error."""
    errors = np.abs(series.y[series.season :] - series.y[: -series.season])
    errors = errors[~np.isnan(errors)]
    return (errors.mean(), np.sqrt(errors @ errors / len(errors))) if errors.any() else (np.nan, np.nan)


def labelled_rows(history: History, maker: RowMaker, choose: Draw | Latest) -> Rows:
    """Build past forecasts in the engine, and bring them here, in an order that is their own."""
    task = _Labelled(maker, choose)
    found = in_memory(history.each_series(task))
    order = np.lexsort([found[name] for name in ("horizon", "origin", "series")])
    numbers = {name: found[name][order] for name in task.fields}
    inputs = {}
    for i, column in enumerate(maker.columns):
        values = numbers.pop(f"f{i}")
        inputs[column] = Text(pd.Series(values, dtype=object), False) if column.kind == "text" else values
    for one in (one for one in maker.covariates if one.column.kind == "text"):
        typed = maker.reading.typed[maker.reading.columns.index(one.column)]
        inputs[one.as_read] = inputs[one.as_read]._replace(typed=typed)
    return Rows(numbers, inputs)
