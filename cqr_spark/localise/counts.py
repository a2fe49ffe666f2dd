"""What is kept of the calibration scores: how many each cluster has at each point of a grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

STRIDE = 16
"""Entries between running totals."""


@dataclass(frozen=True)
class ScoreCounts:
    """One target, level and side. The arrays are parallel, and sorted by pool and then by score."""

    pool: np.ndarray
    score: np.ndarray
    cluster: np.ndarray
    count: np.ndarray
    covered: np.ndarray
    """How many of `count` the model's own interval covers."""
    unclustered: np.ndarray
    """Pools that are held as totals only, in cluster 0, and so have no path."""
    pools: int
    clusters: int
    weight: np.ndarray | None = None
    """The total weight of the rows in `count`, if they have weights."""

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.pool, np.arange(self.pools + 1))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.totals(self.count)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """``[pool, cluster]`` sums of a value for each entry."""
        cells = self.pool.astype(np.int64) * self.clusters + self.cluster
        return np.bincount(cells, values, self.pools * self.clusters).reshape(self.pools, self.clusters)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """What `weighted_quantiles` reads. Row j of the running totals weighs the first ``j * STRIDE`` entries."""
        rows = len(self.score) // STRIDE + 2
        cells = (np.arange(len(self.score)) // STRIDE + 1) * self.clusters + self.cluster
        weight = (self.count if self.weight is None else self.weight).astype(float)
        running = np.bincount(cells, weight, rows * self.clusters).reshape(rows, self.clusters).cumsum(axis=0)
        return self.starts, self.score, self.cluster.astype(np.uint64), weight, running, self.totals(weight)
