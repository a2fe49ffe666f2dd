"""The features that a forecaster of format 1 was trained on, and so still needs. They must not change.

Each comes from values up to the origin. Those in the series' units are measured from the anchor, in units of the scale.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cqr_spark.forecasting.origins import Pairs
from cqr_spark.forecasting.series import Series
from cqr_spark.runtime.jit import kernel

LAGS = 8
_VALUES = [
    *(f"lag_{k}" for k in range(1, LAGS + 1)),
    *["lag_mean", "lag_median", "lag_least", "lag_most", "lag_with_drift", "lag_with_growth", "lag_mean_with_drift"],
    *["last", "level", "long_level", "zero", "weekly", "weekly_shifted", "lag_with_last_weeks_change"],
]
_SIZES = [
    *["change_last", "change_before", "change_recent", "change_season", "change_long", "change_over_seven"],
    *["lag_spread", "lag_change", "recent_change_size", "long_change_size", "step_size", "anchor_error"],
    *["weekly_shift", "weekly_shift_last", "weekly_error"],
]
_PLAIN = [
    "weekly_weight",
    "zero_share",
    "since_non_zero",
    "observed",
    "seasons_ahead",
    "seasonal_weight",
    "drift_weight",
]
_ROW = np.dtype([(name, float) for name in [*_VALUES, *_SIZES, *_PLAIN, "anchor", "scale"]])


@dataclass(frozen=True)
class Lags:
    """Implements `describers.Describer`."""

    names: ClassVar[list[str]] = [*_VALUES, *_SIZES, *_PLAIN]

    def describe(self, series: Series, pairs: Pairs, first: np.ndarray) -> np.ndarray:
        seen = np.flatnonzero(~np.isnan(series.y))
        origins = seen[np.searchsorted(seen, pairs.origin, "right") - 1]
        out = np.zeros(len(origins), _ROW)
        build_features(series.y, origins, pairs.steps + pairs.origin - origins, series.season, out)
        return out.view(float).reshape(len(out), -1)

    def finish(self, described: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, sizes, plain, (anchor, scale) = np.split(described.T, np.cumsum([*map(len, (_VALUES, _SIZES, _PLAIN))]))
        return np.vstack([(values - anchor) / scale, sizes / scale, plain]), anchor, scale


@kernel()
def _at(y: np.ndarray, i: int) -> float:
    return y[i] if i >= 0 else np.nan


@kernel()
def _mean(y: np.ndarray, end: int, length: int, lag: int, absolute: bool) -> float:
    """The mean of the `length` values up to `end`, or of their changes over `lag`. Gaps are passed over."""
    total, count = 0.0, 0
    for i in range(max(end - length + 1, lag), end + 1):
        value = y[i] - y[i - lag] if lag else y[i]
        if not np.isnan(value):
            total, count = total + (abs(value) if absolute else value), count + 1
    return total / count if count else np.nan


@kernel()
def _either(value: float, other: float) -> float:
    return other if np.isnan(value) else value


@kernel()
def _anchor_weights(y: np.ndarray, origin: int, season: int, cycle: int) -> tuple[float, float, float]:
    """How well three simple forecasts did lately, a season ahead: the last season, that plus its drift, and the level.

    Returns the weights of the first two, and the least error.
    """
    errors, count, total, seen = np.zeros(3), 0, 0.0, 0
    start = max(origin - 4 * cycle + 1, season)
    for i in range(max(start - season - cycle, 0), origin + 1 - season):
        if not np.isnan(y[i]):
            total, seen = total + y[i], seen + 1
        if i - cycle >= max(start - season - cycle, 0) and not np.isnan(y[i - cycle]):
            total, seen = total - y[i - cycle], seen - 1
        actual = y[i + season]
        if i + season >= start and not np.isnan(actual + y[i]):
            errors[0] += (actual - y[i]) ** 2
            errors[1] += (actual - y[i] - _either(y[i] - _at(y, i - season), 0.0)) ** 2
            errors[2] += (actual - total / seen) ** 2
            count += 1
    least = errors.min()
    if count == 0 or errors.max() == 0:
        return 0.0, 0.0, np.nan if count == 0 else 0.0
    weights = ((least + 1e-9 * errors.max()) / (errors + 1e-9 * errors.max())) ** 3
    return weights[0] / weights.sum(), weights[1] / weights.sum(), np.sqrt(least / count)


@kernel()
def _weekly(y: np.ndarray, i: int, week: int) -> float:
    """The mean at step `i` and at the same time of the two weeks before. With no week, NaN."""
    total, count = 0.0, 0
    for back in range(3 if week else 0):
        value = _at(y, i - back * week)
        if not np.isnan(value):
            total, count = total + value, count + 1
    return total / count if count else np.nan


@kernel()
def _weekly_fit(y: np.ndarray, origin: int, week: int, rival: float) -> tuple[float, float, float]:
    """How earlier weeks foretold the last: their weight against the day before, their error, and the last day's bias.

    `rival` is the error of the best other anchor.
    """
    own, daily, count, bias, recent = 0.0, 0.0, 0, 0.0, 0
    for i in range(max(origin - week + 1, week), origin + 1):
        miss, change = y[i] - _weekly(y, i - week, week), y[i] - y[i - week // 7]
        if not np.isnan(miss + change):
            own, daily, count = own + abs(miss), daily + abs(change), count + 1
            if i > origin - week // 7:
                bias, recent = bias + miss, recent + 1
    if not count:
        return 0.0, np.nan, np.nan
    own, best = own / count, min(daily / count, _either(rival, np.inf))
    return 1 / (1 + (own / best) ** 4) if best > 0 else 0.0, own, bias / recent if recent else np.nan


@kernel()
def build_features(y: np.ndarray, origins: np.ndarray, horizons: np.ndarray, season: int, out: np.ndarray) -> None:
    """Fill in a `_ROW` for each forecast, in the series' units. `y` has NaN for gaps, and a value at each origin."""
    cycle = season * ((season + 7) // season if season < 4 else 1)  # Whole seasons, and enough steps to average.
    long = max(3 * cycle, min(20 * cycle, 1000))
    week = 7 * season if season % 24 == 0 else 0  # Such a season is a day.
    lags = np.empty(LAGS)
    for r in range(len(origins)):
        o, row = origins[r], out[r]
        if r == 0 or o != origins[r - 1]:
            level, long_level = _mean(y, o, cycle, 0, False), _mean(y, o, 4 * cycle, 0, False)
            long_size, step_size = _mean(y, o, long, season, True), _mean(y, o, 2 * cycle, 1, True)
            scale = 0.0
            for candidate in (
                (_mean(y, o, 5 * cycle, season, True) + long_size) / 2 if o >= season + 2 else 0.0,
                step_size if o >= 3 else 0.0,
                _mean(y, o, long, 0, True),
                1.0,
            ):
                if not scale > 0:
                    scale = candidate
            changes = (
                y[o] - _at(y, o - season),
                _at(y, o - 1) - _at(y, o - 1 - season),
                _mean(y, o, max(cycle // 4, 2), season, False),
                _mean(y, o, cycle, season, False),
                _mean(y, o, 4 * cycle, season, False),
                _mean(y, o, max(cycle // 4, 2), 7 * season, False),
            )
            recent_size, before = _mean(y, o, cycle, season, True), _mean(y, o - season, cycle, 0, False)
            seasonal_weight, drift_weight, error = _anchor_weights(y, o, season, cycle)
            weekly_weight, weekly_error, weekly_shift = _weekly_fit(y, o, week, error)
            if weekly_error < scale:
                scale -= 0.8 * weekly_weight * (scale - weekly_error)
            zeros, observed, quiet = 0, 0, -1
            for i in range(o, max(o - 4 * cycle, -1), -1):
                observed, zeros = observed + (not np.isnan(y[i])), zeros + (y[i] == 0)
                quiet = o - i if quiet < 0 and abs(y[i]) > 0 else quiet

        ahead = (horizons[r] + season - 1) // season
        for k in range(LAGS):
            lags[k] = _at(y, o + horizons[r] - (ahead + k) * season)
        known = lags[~np.isnan(lags)]
        naive = known[0] if len(known) else y[o]
        mean = known.mean() if len(known) else np.nan
        drifted = naive + ahead * _either(changes[3], 0.0)
        anchor = seasonal_weight * naive + drift_weight * drifted + (1 - seasonal_weight - drift_weight) * level
        a_week_back = o + horizons[r] - (ahead + 6) // 7 * week
        weekly = _weekly(y, a_week_back, week)
        anchor += _either(weekly_weight * (weekly - anchor), 0.0)

        row["anchor"], row["scale"] = anchor, scale
        row["lag_1"], row["lag_2"], row["lag_3"], row["lag_4"] = lags[0], lags[1], lags[2], lags[3]
        row["lag_5"], row["lag_6"], row["lag_7"], row["lag_8"] = lags[4], lags[5], lags[6], lags[7]
        row["lag_mean"], row["lag_median"] = mean, np.median(known) if len(known) else np.nan
        row["lag_least"], row["lag_most"] = (known.min(), known.max()) if len(known) else (np.nan, np.nan)
        row["lag_spread"], row["lag_change"] = known.std() if len(known) > 1 else np.nan, _mean(lags, 4, 4, 1, True)
        row["lag_with_drift"] = drifted
        row["lag_with_growth"] = naive * min(max(level / before, 0.25), 4.0) if level > 0 and before > 0 else np.nan
        row["lag_mean_with_drift"] = mean + level - _mean(y, o, len(known) * season, 0, False)
        as_last_week = naive + _at(y, a_week_back) - _at(y, a_week_back - ahead * season)
        row["lag_with_last_weeks_change"] = as_last_week if week else np.nan
        row["last"], row["level"], row["long_level"] = y[o], level, long_level
        row["change_last"], row["change_before"], row["change_recent"] = changes[:3]
        row["change_season"], row["change_long"], row["change_over_seven"] = changes[3:]
        row["recent_change_size"], row["long_change_size"] = recent_size, long_size
        row["step_size"], row["anchor_error"] = step_size, error
        row["weekly"], row["weekly_shifted"], row["weekly_shift"] = weekly, weekly + weekly_shift, weekly_shift
        row["weekly_shift_last"] = y[o] - _weekly(y, o - week, week)
        row["weekly_error"], row["weekly_weight"] = weekly_error, weekly_weight
        row["zero_share"], row["since_non_zero"] = zeros / observed, (quiet if quiet >= 0 else observed) / cycle
        row["observed"], row["seasons_ahead"] = observed / cycle, ahead
        row["seasonal_weight"], row["drift_weight"] = seasonal_weight, drift_weight
