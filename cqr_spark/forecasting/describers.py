"""From one series and some forecasts of it to numbers: the features, the anchor and the scale."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from cqr_spark.forecasting import features
from cqr_spark.forecasting.effects import Effects, as_factor, learn_effects
from cqr_spark.forecasting.origins import Pairs
from cqr_spark.forecasting.public_holidays import COUNTS
from cqr_spark.forecasting.reading import Batch, Reading
from cqr_spark.forecasting.series import Series, series_in
from cqr_spark.schema.categories import Categories
from cqr_spark.schema.columns import Column, Text

_MOST_CATEGORIES, _FAINT, _OFTEN = 12, 0.15, 0.05


class Describer(Protocol):
    """A dataclass, which must be listed in `storage.format` to be saved."""

    @property
    def names(self) -> list[str]:
        """Its features."""

    def describe(self, series: Series, pairs: Pairs, first: np.ndarray) -> np.ndarray:
        """Return a row for each forecast, which is of the mean from `first` steps ahead. The series has a value."""

    def finish(self, described: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the rows of many series, return ``[feature, row]``, the anchor and the scale."""


@dataclass(frozen=True)
class Driver:
    """A known covariate, as numbers whose effect is taken to be a straight line."""

    column: Column
    categories: Categories | None
    """For text, the values that have an effect, against all others."""
    logged: bool
    """A price, say, is compared by ratio, so that cheap and dear series can share a slope."""
    often_null: bool = False
    """Whether being null has an effect of its own, as it does after a join to a calendar of promotions."""

    @property
    def width(self) -> int:
        return len(self.categories.values) if self.categories else 1 + self.often_null

    @classmethod
    def of(cls, column: Column, values: pd.Series, typed: bool) -> "Driver":
        if column.kind != "text":
            return cls(column, None, bool(values.min() > 0), bool(values.isna().mean() > _OFTEN))
        common = values.value_counts(dropna=False).sort_index().sort_values(ascending=False, kind="stable").index
        kept = [None if pd.isna(value) else value for value in common[1 : _MOST_CATEGORIES + 1]]
        return cls(column, Categories(kept, typed), False)

    def numbers(self, batch: Batch) -> np.ndarray:
        values = batch.column(place := batch.reading.columns.index(self.column))
        if self.categories:
            codes = self.categories.codes(Text(pd.Series(values, dtype=object), batch.reading.typed[place]))
            return (codes[:, None] == np.arange(len(self.categories.values))).astype(float)
        numbers = np.log(np.where(values > 0, values, np.nan)) if self.logged else values
        return np.column_stack([numbers, np.isnan(values)])[:, : self.width]


@dataclass(frozen=True)
class Smoothed:
    """Describes a series by `features`, once the effects of its known covariates and holidays are taken out."""

    drivers: list[Driver]
    holidays: bool
    effects: Effects | None = None

    @classmethod
    def learn(cls, known: list[Column], reading: Reading, sample: pd.DataFrame) -> "Smoothed":
        places, past = [reading.columns.index(column) for column in known], sample[sample["y"].notna()]
        drivers = [
            Driver.of(c, past[f"column_{i}"], reading.typed[i]) for c, i in zip(known, places) if c.kind != "array"
        ]
        own = cls(drivers, reading.holidays is not None)
        starts = np.flatnonzero(np.r_[True, np.diff(sample["series"]) != 0])
        each = [one for one in series_in(reading, sample, starts) if len(one.values)] if drivers or own.holidays else []
        if not each:
            return own
        rows = ((one.y, own._drivers(one), one.cycles[0]) for one in each)
        shared = len(reading.holidays.names) if reading.holidays else 0
        return replace(own, effects=learn_effects(rows, bool(sample["y"].min() >= 0), shared))

    @cached_property
    def names(self) -> list[str]:
        return [*features.FEATURES, *self.changes]

    @cached_property
    def changes(self) -> list[str]:
        """The features that say how far covariates and holidays are from the series' usual."""
        numbers = (one for one in self.drivers if not one.categories)
        own = [f"{one.column.name} ({what})" for one in numbers for what in ("change", "null")[: one.width]]
        return ["effect", *own, *COUNTS * self.holidays] if self.effects else []

    def describe(self, series: Series, pairs: Pairs, first: np.ndarray) -> np.ndarray:
        asked = np.column_stack([pairs.origin, first, pairs.steps])
        if self.effects is None:
            return features.describe(series.y, _from_a_value(series.y, asked), *series.cycles)
        x, origins, found = self._drivers(series), np.unique(pairs.origin), []
        effects = self.effects.for_totals() if series.level else self.effects
        slopes = effects.slopes_at(series.y, x, origins, series.cycles[0])
        for origin, slope, own in zip(origins, slopes, np.split(asked, np.searchsorted(pairs.origin, origins[1:]))):
            start = max(origin + 1 - features.memory(*series.cycles), 0)
            start = min(start, _from_a_value(series.y, own[:1])[0, 0])
            past, near = series.y[start : origin + 1], x[start : origin + 1 + own[:, 2].max()]
            known = ~np.isnan(near[: len(past)])
            usual = np.where(known, near[: len(past)], 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
            changes = np.where(np.isnan(near) | ~known.any(axis=0), 0, near - usual)
            effect, own[:, 0] = changes @ slope, origin - start
            if self.effects.multiplies:
                factor, shift = as_factor(effect), np.zeros(len(effect))
                # A step that a covariate all but empties, such as a day of closure, says nothing of the level.
                plain = np.where(factor[: len(past)] > _FAINT, past / factor[: len(past)], np.nan)
                plain = past if np.isnan(plain).all() else plain
            else:
                factor, shift, plain = np.ones(len(effect)), effect, past - effect[: len(past)]
            ahead = np.column_stack([changes[:, self._shown], factor, shift])
            described = features.describe(plain, _from_a_value(plain, own), *series.cycles)
            found.append(np.hstack([described, means_between(ahead, own[:, 0] + own[:, 1], own[:, 0] + own[:, 2])]))
        return np.concatenate(found)

    def finish(self, described: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.effects is None:
            return features.as_features(described)
        count = len(self._shown) + 2
        x, plain, scale = features.as_features(described[:, :-count])
        *changes, factor, shift = described[:, -count:].T
        effect = np.log(factor) if self.effects.multiplies else np.arcsinh(shift / scale)
        return np.vstack([x, effect, *changes]).astype(np.float32), plain * factor + shift, scale * factor

    @cached_property
    def _shown(self) -> list[int]:
        """The columns of `_drivers` that are also features."""
        starts = np.cumsum([0, *(one.width for one in self.drivers)])
        own = [int(at) + i for at, one in zip(starts, self.drivers) if not one.categories for i in range(one.width)]
        return [*own, *range(starts[-1], starts[-1] + len(COUNTS) * self.holidays)]

    def _drivers(self, series: Series) -> np.ndarray:
        """Return ``[step, driver]``, and after those the holidays."""
        batch, parts = series.batch, []
        if self.drivers:
            if batch.drivers is None:
                numbers = np.hstack([one.numbers(batch) for one in self.drivers])
                batch.drivers = np.vstack([np.where(np.isfinite(numbers), numbers, np.nan), np.nan * numbers[:1]])
            parts.append(batch.drivers[series.rows_at(series.positions)])
        if batch.reading.holidays:
            parts.append(batch.reading.holidays.columns(batch.reading.frequency, series.positions))
        return np.hstack(parts)


def _from_a_value(y: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Move any origin that lies in a gap back to the value before it."""
    if not np.isnan(y[asked[:, 0]]).any():
        return asked
    seen = np.flatnonzero(~np.isnan(y))
    back = asked[:, 0] - seen[np.maximum(np.searchsorted(seen, asked[:, 0], "right") - 1, 0)]
    return asked + back[:, None] * [-1, 1, 1]


def means_between(values: np.ndarray, first: np.ndarray, last: np.ndarray, least: float = 1.0) -> np.ndarray:
    """Return the mean of ``values[first : last + 1]`` for each pair; NaN if under `least` of them are known."""
    if np.array_equal(first, last):
        return values[last]
    start = first.min()
    own = values[start : last.max() + 1]
    sums, counts = (
        np.cumsum(np.insert(one, 0, 0, axis=0), axis=0) for one in (np.nan_to_num(own), 1.0 * ~np.isnan(own))
    )
    sums, counts = (one[last + 1 - start] - one[first - start] for one in (sums, counts))
    return sums / np.where(least * (last - first + 1) <= counts.T, counts.T, np.nan).T
