"""One interval from those of several guesses at a row."""

import numpy as np

_HALVINGS = 14


def mixed_bound(centres: np.ndarray, bounds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the value that `shares` of the guesses' distributions, taken together, lie above.

    `bounds` is ``[guess, row, target, level]``. Each guess is read as a logistic curve through its centre and bound.
    """
    low, high = bounds.min(axis=0), bounds.max(axis=0)
    logit = np.log(1 / shares - 1)
    steepness = np.maximum(np.abs(logit), 1) / (np.abs(bounds - centres[..., None]) + 1e-6 * (high - low) + 1e-300)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        above = sum(1 - np.tanh((logit + (middle - bounds) * steepness) / 2)) / (2 * len(bounds))
        low, high = np.where(above > shares, middle, low), np.where(above > shares, high, middle)
    return high
