"""The range of a feature's values, and the values that lie outside it."""

from typing import NamedTuple

import numpy as np

from cqr_spark.runtime.jit import kernel

_SAMPLE = 50_000
_GAP = 0.25
"""In the outer 1% of the values, what lies beyond a gap of this many spreads is a stray."""


class Range(NamedTuple):
    least: float
    greatest: float
    spread: float
    """The span of the middle 99%, in which distances from the range are measured."""


def range_of(values: np.ndarray) -> Range:
    """Return the range of values that are in random order, without their strays."""
    values = values[np.isfinite(values)] + 0.0  # Adding 0 turns -0 into 0.
    if not len(values):
        return Range(-np.inf, np.inf, 1.0)
    ordered = np.sort(np.r_[values[:_SAMPLE], values.min(), values.max()])
    outer = len(ordered) // 100
    spread = ordered[-1 - outer // 2] - ordered[outer // 2]
    if not spread:
        return Range(ordered[0], ordered[-1], np.ptp(ordered) or 1.0)
    ends = []
    for tail in (ordered[outer::-1], ordered[-1 - outer :]):
        gaps = np.flatnonzero(np.abs(np.diff(tail)) > _GAP * spread)
        # A value that several rows share, such as a rare flag's 1, is no stray.
        is_stray = len(gaps) and len(np.unique(tail[gaps[0] + 1 :])) > (len(tail) - gaps[0] - 2) / 5
        ends.append(tail[gaps[0]] if is_stray else tail[-1])
    return Range(ends[0], ends[1], spread)


def outside(x: np.ndarray, features: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the values of ``x[features]`` that are missing, or beyond ``limits[feature, (low, high)]``.

    Return each one's place in `features`, its row, and the value.
    """
    if not len(features) or not x.size:
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    places, rows = np.divmod(_outside(np.ascontiguousarray(x), features, np.ascontiguousarray(limits)), x.shape[1])
    return places, rows, x[features[places], rows]


@kernel()
def _outside(x: np.ndarray, features: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Most runs of rows have none, which a vectorised count shows quickly."""
    found, count = np.empty(len(features) * x.shape[1], np.int64), 0
    for place in range(len(features)):
        low, high = limits[place, 0], limits[place, 1]
        for start in range(0, x.shape[1], 256):
            values, inside = x[features[place], start : start + 256], 0
            for r in range(len(values)):
                inside += (values[r] >= low) & (values[r] <= high)
            for r in range(len(values) if inside < len(values) else 0):
                found[count] = place * x.shape[1] + start + r
                count += 1 - ((values[r] >= low) & (values[r] <= high))
    return found[:count]
