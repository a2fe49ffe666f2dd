"""Whether the day of the year should be a feature. Beside a trend it often should not.

Trees would learn each year's rise from it, and then take the trend back to its start on the next 1 January.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from cqr_spark.schema.encoding import Encoder

_PART, _WEEKS, _WEEK = "day of year", 52, 365.25 * 86_400 / 52
_ROWS, _FEATURES, _TARGETS = 50_000, 30, 10


def without_false_seasons(encoder: Encoder, x: np.ndarray, y: np.ndarray) -> tuple[Encoder, np.ndarray]:
    """Drop that part of each date in which the targets have a trend, and no pattern that comes back a year later."""
    dated = [i for i, feature in enumerate(encoder.features) if _PART in feature.calendar]
    if not dated:
        return encoder, x
    skipped = {*encoder.categories, *encoder.timed, *encoder.calendar_rows}
    others = x[[j for j in range(len(x)) if j not in skipped][:_FEATURES], :_ROWS]
    left = [_unexplained(others, own[:_ROWS]) for own in y[:_TARGETS]]
    features, dropped = list(encoder.features), []
    for i in dated:
        found = [_trend_and_season(x[encoder.starts[i], :_ROWS], own) for own in left]
        if any(trend for trend, _ in found) and not any(season for _, season in found):
            calendar = [part for part in features[i].calendar if part != _PART]
            dropped.append(encoder.starts[i] + 1 + features[i].calendar.index(_PART))
            features[i] = replace(features[i], size=features[i].size - 1, calendar=calendar)
    return (replace(encoder, features=features), np.delete(x, dropped, axis=0)) if dropped else (encoder, x)


def _unexplained(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Take out of `y` what the ranks of the other features explain, so that less noise hides the calendar."""
    ranks = pd.DataFrame(x.T, index=range(len(y))).rank(pct=True).fillna(0.5).assign(constant=1.0).to_numpy()
    if not (known := np.isfinite(y)).any():
        return y
    y = np.clip(y, *np.quantile(y[known], [0.005, 0.995]))
    return y - ranks @ np.linalg.lstsq(ranks[known], y[known], rcond=None)[0]


def _trend_and_season(seconds: np.ndarray, y: np.ndarray) -> tuple[bool, bool]:
    weekly = pd.Series(y).groupby(np.floor(seconds / _WEEK)).mean().dropna()

    def later(values: pd.Series, weeks: int) -> pd.Series:
        return values.set_axis(values.index - weeks).reindex(values.index)

    yearly = (later(weekly, _WEEKS) - weekly).dropna()
    weekly_change = (later(weekly, 1) - weekly).abs().mean()
    has_trend = len(yearly) < 10 or abs(yearly.mean()) > 3 * yearly.sem() or yearly.abs().mean() > 2 * weekly_change
    # A bend over three months is next to nothing for a trend, and large for a season.
    for weeks in (1, 8):
        bend = later(weekly, weeks) + later(weekly, -weeks) - 2 * weekly
        pairs = pd.concat([bend, later(bend, _WEEKS)], axis=1).dropna().to_numpy()
        if len(pairs) >= 10 and pairs.std(axis=0).all() and np.corrcoef(pairs.T)[0, 1] > 3.3 / np.sqrt(len(pairs) + 5):
            return bool(has_trend), True
    return bool(has_trend), False
