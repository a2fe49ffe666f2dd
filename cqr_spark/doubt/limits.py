"""Where a number stops being ordinary: first it is out of range, then suspect, and at last absurd."""

from typing import NamedTuple

import numpy as np

from cqr_spark.doubt.ranges import range_of
from cqr_spark.doubt.trends import Trends

SLIGHT, MUCH = 0.15, 0.6
"""A feature hardly matters, or matters much, if it moves the band by this share of the band's half-width."""
_SUSPECT = np.array([[0.3, 0.6, 1.2, 12.0], [0.7, 1.0, 1.2, 12.0], [3.0, 4.0, 1.2, 12.0]])
"""In spreads: where a value starts to be suspect, is fully so, is far out, and is absurd.

The rows are for features that matter much, somewhat and hardly.
"""
_TOO_SMALL = np.array([2.5, 5.0])
"""The first two, as factors below the least value of a positive feature."""
_DISTANCES = np.geomspace(0.002, 50, 120)
_NOTICEABLE = 0.45
"""An error of this share of the half-width makes an interval a tenth wider."""
_BY_CHANCE = 0.01
"""The share of ordinary rows that may be out of range, in all features together."""
_SIGNS = np.array([-1.0, 1.0])


class Limits(NamedTuple):
    """See the fields of `Doubt` with these names."""

    safe: np.ndarray
    suspect: np.ndarray
    seen: np.ndarray
    strength: np.ndarray


def unfamiliar(strength: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Return the further error, as a share of a row's half-width, of being where no row has been.

    A model does worse there even if the trend holds, since what it knows of the other features was learnt elsewhere.
    """
    return strength * np.sqrt(np.minimum(distance / 0.06, 1 + 3 * distance))


def find_limits(
    x: np.ndarray,
    features: np.ndarray,
    ranged: np.ndarray,
    timed: list[int],
    sway: np.ndarray,
    trends: Trends,
    half: np.ndarray,
) -> Limits:
    """From ordinary rows `x`, for those of `features` that are `ranged`. `half` is each target's half-width."""
    seen, safe = trends.edges.copy(), np.tile(_SIGNS * np.inf, (len(features), 1))
    suspect = np.repeat(safe[..., None], _SUSPECT.shape[1], axis=2)
    strength = np.zeros(len(features))
    for i in np.flatnonzero(ranged):
        values, is_time = x[features[i]], features[i] in timed
        least, greatest, spread = range_of(values)
        if not np.isfinite(least):
            continue
        ends = usual = np.array([least, greatest])
        # In a long tail, other units are likelier than the last few rows.
        if sway[i] > MUCH and len(values) >= 1000 and len(np.unique(values[:1000])) > 100:
            usual = np.nanquantile(np.clip(values, least, greatest), [0.001, 0.999])
        for line in np.flatnonzero(trends.features == features[i]):
            seen[line] = _SIGNS * np.maximum(_SIGNS * ends, _SIGNS * seen[line])
            usual, spread = np.where(usual == ends, seen[line], usual), max(spread, trends.spread[line])
            if not is_time:  # Trees also sway with a feature that has no effect, but then it has no trend.
                strength[i] = min(2.5 * sway[i] if trends.lines[line].any() else sway[i] ** 2, 1.2)
            distances = [_noticeable_from(trends, int(line), side, half, is_time, strength[i]) for side in (0, 1)]
            safe[i] = seen[line] + _SIGNS * trends.spread[line] * distances
        if not is_time:
            spreads = _SUSPECT[int(sway[i] <= MUCH) + int(sway[i] <= SLIGHT)]
            suspect[i] = usual[:, None] + _SIGNS[:, None] * spread * spreads
            if sway[i] > SLIGHT and usual[0] > 0.02 * np.nanmedian(values) > 0:
                suspect[i, 0, :2] = np.maximum(suspect[i, 0, :2], usual[0] / _TOO_SMALL)
        safe[i] = _SIGNS * np.minimum(_SIGNS * safe[i], _SIGNS * suspect[i, :, 0])
        # One new row in n passes the greatest of n. So a small table leaves room for a tail like its own.
        if not is_time and (excess := 2 * np.sum(sway[ranged] > SLIGHT) / len(values) / _BY_CHANCE) > 1:
            ordered = np.sort(values[(values >= least) & (values <= greatest)])
            tails = [np.abs(own[:-1] - own[-1]).mean() if len(own) > 1 else 0 for own in (ordered[:5], ordered[:-6:-1])]
            safe[i] = _SIGNS * np.maximum(_SIGNS * safe[i], _SIGNS * ends + np.log(excess) * np.array(tails))
    return Limits(safe, suspect, seen, strength)


def _noticeable_from(trends: Trends, line: int, side: int, half: np.ndarray, is_time: bool, strength: float) -> float:
    """The distance at which going out along a line first changes an interval by enough to speak of."""
    where = np.full(len(_DISTANCES), line), np.full(len(_DISTANCES), side), _DISTANCES
    error = np.hypot(
        1.645 * trends.error(*where).max(axis=2) / half, unfamiliar(np.array(strength), _DISTANCES)[:, None]
    )
    # A date is always out of range tomorrow, so only what it does to the width counts.
    moved = np.abs(trends.shift(*where)) / half * (2.0 if not trends.carried else 0.0 if is_time else 1.0)
    noticeable = (np.hypot(error, moved) > _NOTICEABLE).any(axis=1)
    return float(_DISTANCES[noticeable.argmax()]) if noticeable.any() else np.inf
