"""How good an interval is."""

from typing import Any

import numpy as np

CRPS_LEVELS = (np.arange(100) + 0.5) / 100


def interval_score(y: Any, lower: Any, upper: Any, alpha: Any, tails: str, ops: Any = np) -> Any:
    """Winkler's score: the width, plus each miss divided by the misses allowed on its side. Lower is better.

    With one tail it is that bound's pinball loss divided by alpha, which needs no second bound.
    """
    below, above = ops.maximum(lower - y, 0), ops.maximum(y - upper, 0)
    if tails == "upper":
        return upper - y + above / alpha
    if tails == "lower":
        return y - lower + below / alpha
    return upper - lower + 2 / alpha * (below + above)


def crps(y: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score: twice the mean pinball loss of ``quantiles[CRPS_LEVELS, row]``."""
    total = np.zeros(len(y))
    for level, own in zip(CRPS_LEVELS, quantiles):
        total += (y - own) * (level - (y < own))
    return 2 * total / len(CRPS_LEVELS)


def wilson_interval(hits: np.ndarray, n: np.ndarray, z: float = 1.959963984540054) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% confidence interval for a share."""
    middle = (hits + z**2 / 2) / (n + z**2)
    half = z / (n + z**2) * np.sqrt(hits * (n - hits) / n + z**2 / 4)
    return np.maximum(middle - half, 0), np.minimum(middle + half, 1)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment: refusing those below a level raises any false alarm with at most that probability."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
