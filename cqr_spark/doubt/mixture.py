"""One interval from those of several guesses at a row."""

import numpy as np

from cqr_spark.runtime.jit import kernel


def mixed_bound(centres: np.ndarray, bounds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the value that `shares` of the guesses' distributions, taken together, lie above.

    `bounds` is ``[guess, row, target, level]``. Each guess is read as a logistic curve through its centre and bound.
    """
    reach, edges = (np.ascontiguousarray(own.reshape(len(own), -1).T) for own in (bounds - centres[..., None], bounds))
    return _bisected(edges, np.abs(reach), np.resize(shares, len(edges))).reshape(bounds.shape[1:])


@kernel()
def _bisected(edges: np.ndarray, reach: np.ndarray, shares: np.ndarray) -> np.ndarray:
    found, count = np.empty(len(edges)), edges.shape[1]
    for i in range(len(edges)):
        low = high = edges[i, 0]
        for k in range(count):
            low, high = min(low, edges[i, k]), max(high, edges[i, k])
        odds, least = 1 / shares[i] - 1, 1e-6 * (high - low) + 1e-300
        steepness = max(abs(np.log(odds)), 1.0)
        for _ in range(12):
            middle, above = (low + high) / 2, 0.0
            for k in range(count):
                above += 1 / (1 + odds * np.exp(steepness * (middle - edges[i, k]) / (reach[i, k] + least)))
            low, high = (middle, high) if above > shares[i] * count else (low, middle)
        found[i] = high
    return found
