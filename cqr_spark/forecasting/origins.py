"""Which forecasts are asked of a series: the coming ones, or past ones to learn from, drawn before any is built."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cqr_spark.forecasting import features
from cqr_spark.forecasting.reading import Reading
from cqr_spark.forecasting.series import Series
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.forecasting.survey import Survey, stratum_of

_PER_ORIGIN, _FEATURE_STEPS, _FEWEST_ORIGINS = 8, 12_000_000, 4_000
"""Horizons drawn at an origin; and a budget for the steps that features read, since long seasons cost more."""
_WANTED, _USUAL_SHARE, _OF_TOTALS = 1_500, 1 / 3, 0.55
"""How many values should calibrate, and the share of a history that they may take unless it is small, or a total's."""


class Pairs(NamedTuple):
    """Forecasts of one series, in the order of their origins."""

    origin: np.ndarray
    steps: np.ndarray
    """From the origin to the step that is forecast, or to the last that is summed."""
    horizon: np.ndarray

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(*(own[kept] for own in self))


def coming(series: Series) -> Pairs:
    steps = series.next_times()[1]
    return Pairs(np.full(len(steps), series.origin), steps, np.arange(1, len(steps) + 1))


def forecast_before(series: Series, horizon: int) -> Pairs:
    """Return the forecasts in `forecasts` whose outcome is known."""
    origins, steps, _ = series.given
    keys = np.unique(
        (origins * (horizon + 1) + steps - origins)[(steps <= series.origin) & (steps - origins <= horizon)]
    )
    return Pairs(keys // (horizon + 1), *[keys % (horizon + 1)] * 2)


@dataclass(frozen=True)
class Draw:
    """Past forecasts, of which later ones are likelier. Those whose outcome is among the last steps calibrate."""

    strata: list[int]
    rates: dict[str, float]
    """For each stratum, the share of origins that are drawn."""
    windows: dict[str, list[float]]
    """For each stratum: how many last steps calibrate, and the largest share of a series that they may be."""
    per_origin: int
    around: bool
    seed: int

    @classmethod
    def plan(
        cls, survey: Survey, reading: Reading, strata: list[int], s: ForecastSettings, most: float, around: bool
    ) -> "Draw":
        """`most` is the largest share of a small history that may calibrate."""
        rows, asked = s.training_rows, s.calibration_origins
        counts, horizon, season = survey.strata, reading.horizon, reading.season
        reach = features.memory(season, 7 * season if season % 24 == 0 else 364 * (season == 7))
        origins = max(_FEATURE_STEPS / min(reach, counts["steps"].sum() / counts["series"].sum()), _FEWEST_ORIGINS)
        per_origin = int(min(horizon, max(_PER_ORIGIN, rows / origins)))
        # Each stratum gets its share of the rows, and a small one more than that.
        shares = np.maximum(counts["values"] / counts["values"].sum(), 0.3 / len(counts))
        rates = min(rows / per_origin, origins) * shares / counts["values"]
        if around:
            rates = rows / max(survey.past_forecasts, 1) * shares / (counts["values"] / counts["values"].sum())
        windows = {}
        for name, own in counts.iterrows():
            steps = season * np.ceil(max(3 * horizon, 3 * season, 12, _WANTED / own["series"]) / season)
            share = np.clip(_WANTED / own["values"], _USUAL_SHARE, _OF_TOTALS if own["level"] else most)
            windows[name] = [asked, 0.5] if asked else [float(steps), float(share)]
        return cls(strata, {name: float(rate) for name, rate in rates.items()}, windows, per_origin, around, s.seed)

    def __call__(self, series: Series) -> tuple[Pairs, np.ndarray]:
        """Return the forecasts, and whether each calibrates."""
        stratum, n, reading = stratum_of(series, self.strata), series.origin + 1, series.batch.reading
        rate, horizon = self.rates.get(stratum, 0.0), reading.horizon
        rng = np.random.default_rng([self.seed, series.id % 2**64])
        steps, share = self.windows.get(stratum, (0, 0))
        window = max(min(steps, int(share * n)), 1)
        if self.around:
            pairs = forecast_before(series, horizon)
            pairs = pairs.where(rng.random(n)[pairs.origin] < rate)
            return pairs, np.ones(len(pairs.origin), bool)
        origins = np.arange(n - 1)
        weights = 0.3 + 1.4 * origins / n + 2.0 * (origins >= n - window - horizon)
        drawn = rng.random(n - 1) < rate * weights / weights.mean() if n > 1 else origins > 0
        origins = origins[drawn & (origins >= min(2, n - 2)) & ~np.isnan(series.y[:-1])]
        # Where every origin is drawn and rows are still wanted, each gets more horizons.
        count = int(min(horizon, self.per_origin * max(rate, 1)))
        reach = np.minimum(n - 1 - origins, horizon)[:, None]
        places = (np.arange(count) + rng.random((len(origins), 1))) * horizon / count
        ahead = places.astype(np.int64) + 1
        pairs = Pairs(np.repeat(origins, count), ahead.ravel(), ahead.ravel()).where((ahead <= reach).ravel())
        return pairs, pairs.origin + pairs.steps >= n - window


@dataclass(frozen=True)
class Latest:
    """The forecasts of each series' last value from every horizon; and for some series, of the values before it."""

    rate: float
    earlier_rate: float
    times: int
    around: bool

    def __call__(self, series: Series) -> tuple[Pairs, np.ndarray]:
        """Return the forecasts, and whether each is of the last value."""
        draw, horizon = series.id % 2**32 / 2**32, series.batch.reading.horizon
        times = self.times if draw < self.earlier_rate else int(draw < self.rate or series.level > 0)
        if self.around:
            pairs = forecast_before(series, horizon)
        else:
            origins = np.arange(max(series.origin + 1 - times - horizon, 0), series.origin)
            pairs = Pairs(np.repeat(origins, horizon), *[np.tile(np.arange(1, horizon + 1), len(origins))] * 2)
        age = series.origin - pairs.origin - pairs.steps
        kept = (age >= 0) & (age < times)
        return pairs.where(kept), age[kept] == 0
