"""What a target's values show about it: limits that rows pile up on, a grid that they lie on, and a pile in between."""

import numpy as np

from cqr_spark.conformal.intervals import Rule

_AT_AN_END, _IN_BETWEEN, _FEWEST_ROWS = 0.02, 0.05, 10
"""The shares of the rows that make a pile."""
_STANDS_OUT = 3


def habits(y: np.ndarray, rule: Rule) -> tuple[np.ndarray, float, float | None]:
    """Return the `limits`, `step` and `pile` of a `Distribution`."""
    values, counts = np.unique(y + 0.0, return_counts=True)
    piled = (counts[[0, -1]] >= max(_AT_AN_END * len(y), _FEWEST_ROWS)) & (len(values) > 1)
    limits = np.where(piled, values[[0, -1]], [rule.floor[0], rule.ceiling[0]])
    return limits, _step(values, len(y)), _pile(values, counts)


def _step(values: np.ndarray, rows: int) -> float:
    """The least gap between values, if they often repeat and are all multiples of it; or 1, if they are whole."""
    if 1 < len(values) < rows / 5:
        gap = float(f"{np.diff(values).min():.6g}")
        if np.abs(values / gap - np.rint(values / gap)).max() < 1e-4 < gap / np.abs(values).max() * 1e5:
            return gap
    return float(np.all(values % 1 == 0))


def _pile(values: np.ndarray, counts: np.ndarray) -> float | None:
    if len(values) < 3:
        return None
    at = 1 + int(counts[1:-1].argmax())
    enough = max(_IN_BETWEEN * counts.sum(), _FEWEST_ROWS, _STANDS_OUT * counts[[at - 1, at + 1]].max())
    return float(values[at]) if counts[at] >= enough else None
