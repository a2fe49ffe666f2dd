"""The states that the reference's cells are in, and the chance that a new cell is in each.

A *state* is a small group of cells that are alike in expression and in their targets. A *type* is a set of states: one
of the reference's labels, or one of its clusters.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

_STATES, _CELLS_PER_STATE, _FEWEST, _CLUSTERS = 24, 25, 8, 6
_TEMPERATURE, _STRENGTH = 1.2, 0.7
"""Inputs are multiplied by the second, which makes the penalty on their weights count for more."""


@dataclass(frozen=True)
class States:
    weights: np.ndarray
    """[input, state]. The inputs are as `_inputs` gives them."""
    biases: np.ndarray

    def chances(self, z: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Return ``[cell, state]``. A BLAS product's rounding would depend on a cell's place in its batch."""
        scores = np.einsum("ci,is->cs", _inputs(z, depth), self.weights) + self.biases
        # A regression that fits the other depths is too sure of cells that show only a few counts.
        return np.asarray(special.softmax(scores / (1 + 0.35 * np.maximum(-depth - 2.2, 0))[:, None], axis=1))


def learn_states(z: np.ndarray, depth: np.ndarray, state: np.ndarray, count: int) -> States:
    """Fit a logistic regression, and make it a little less sure of itself. A state that no row is in stays unlikely."""
    import warnings

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    x, seen = _inputs(z, depth), np.unique(state)
    weights, biases = np.zeros((x.shape[1], count)), np.where(np.isin(np.arange(count), seen), 0.0, -30.0)
    if len(seen) > 1:
        # Stopping early does no harm. The products are so small that threads would only wait for each other.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
            fitted = LogisticRegression(max_iter=60).fit((_STRENGTH * x).astype(np.float32), state)
        own = seen[-len(fitted.coef_) :]  # For two states, there is one row of weights.
        weights[:, own], biases[own] = _STRENGTH * fitted.coef_.T / _TEMPERATURE, fitted.intercept_ / _TEMPERATURE
    return States(weights, biases)


def find_states(z: np.ndarray, y: np.ndarray, labels: np.ndarray | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's state, and each state's type. `labels` number the cells' types, if the reference has them."""
    with np.errstate(invalid="ignore", divide="ignore"):
        targets = np.nan_to_num((y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0)) / np.sqrt(y.shape[1])
    both, wanted = np.hstack([z / np.sqrt(z.var(axis=0).sum() or 1), targets]), min(len(z) / _CELLS_PER_STATE, _STATES)
    state, types = np.zeros(len(z), np.int64), list[int]()
    for label in range(1 if labels is None else labels.max() + 1):
        own = np.arange(len(z)) if labels is None else np.flatnonzero(labels == label)
        found = _clusters(both[own], round(wanted * len(own) / len(z)), seed)
        state[own], types = len(types) + found, [*types, *[label] * (found.max() + 1)]
    if labels is not None:
        return state, np.array(types)
    from sklearn.cluster import KMeans

    centres, sizes = np.array([both[state == k].mean(axis=0) for k in range(len(types))]), np.bincount(state)
    found = KMeans(min(_CLUSTERS, len(types)), n_init=5, random_state=seed).fit(centres, sample_weight=sizes).labels_
    return state, np.argsort(np.argsort(-np.bincount(found, sizes), kind="stable"))[found]


def _clusters(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Number each point's cluster. The points of one that is too small join their nearest other."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    if (count := min(count, len(np.unique(points, axis=0)))) < 2:
        return np.zeros(len(points), np.int64)
    fitted = KMeans(count, n_init=3, random_state=seed).fit(points)
    sizes = np.bincount(fitted.labels_, minlength=count)
    found = pairwise_distances_argmin(points, fitted.cluster_centers_[sizes >= min(_FEWEST, int(sizes.max()))])
    return np.asarray(np.unique(found, return_inverse=True)[1])


def _inputs(z: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The same components say more of a deep cell than of a shallow one."""
    return np.column_stack([z, z * np.exp(depth / 2)[:, None], np.maximum(depth, -4)])
