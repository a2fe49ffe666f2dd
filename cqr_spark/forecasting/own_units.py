"""From the model's scaled changes back to each series' own units, within its limits."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.forecasting.rows import Rows
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.forecasting.survey import Survey

_ROUNDING = 1e-5


@dataclass(frozen=True)
class Limits:
    floor: float
    ceiling: float
    integer: bool

    @classmethod
    def of(cls, s: ForecastSettings, survey: Survey) -> "Limits":
        """Those that were set, and otherwise those that the history keeps to."""
        floor = (-math.inf if survey.least < 0 else 0.0) if s.floor is None else s.floor
        integer = survey.whole_numbers if s.integer is None else s.integer
        return cls(floor, math.inf if s.ceiling is None else s.ceiling, integer)

    def given(self, s: ForecastSettings, survey: Survey) -> "Limits":
        """An inferred limit lapses once a newer history breaks it."""
        now = Limits.of(s, survey)
        return replace(self, floor=min(self.floor, now.floor), integer=self.integer and now.integer)


class OwnUnits:
    """The units and limits of some rows. A series with no value has no units, and gets NaN."""

    def __init__(self, rows: Rows, limits: Limits) -> None:
        self.anchor, self.scale, self.summed, self._integer = (
            rows["anchor"],
            rows["scale"],
            rows["summed"],
            limits.integer,
        )
        of_totals = (0.0 if limits.floor >= 0 else -np.inf, 0.0 if limits.ceiling <= 0 else np.inf)
        self.floor, self.ceiling = (
            np.where(rows["level"] > 0, of_total, own * self.summed)
            for own, of_total in zip((limits.floor, limits.ceiling), of_totals)
        )

    def restored(self, changes: np.ndarray) -> np.ndarray:
        values = self.anchor + self.scale * changes
        # Features have 32 bits, so a band that was held at zero comes back only near it.
        return self.clipped(np.where(np.abs(values) < _ROUNDING * np.abs(self.anchor), 0.0, values))

    def scaled(self, value: float) -> np.ndarray:
        """Return a value as a change. Among whole numbers, it is the point from which a value is greater."""
        return ((math.floor(value) + 0.5 if self._integer else value) - self.anchor) / self.scale

    def clipped(self, values: Any) -> np.ndarray:
        return np.clip(values, self.floor, self.ceiling)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return self.clipped(np.rint(values) + 0.0) if self._integer else values

    def holding(self, lower: np.ndarray, upper: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Widen bounds to hold a value."""
        low, high = (np.floor(value), np.ceil(value)) if self._integer else (value, value)
        return self.clipped(np.fmin(lower, low)), self.clipped(np.fmax(upper, high))


def pooled_quantiles(usual: np.ndarray, rule: Rule) -> np.ndarray:
    """Return ``[level, (lower, centre, upper)]`` of evenly spaced quantiles."""
    found = np.array([np.quantile(usual, [share, 0.5, 1 - share]) for share in rule.shares])
    found[:, [0, 2]] = np.where(np.isinf(rule.open_thresholds((), 0.0)), [-np.inf, np.inf], found[:, [0, 2]])
    return found
