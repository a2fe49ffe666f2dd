"""One target's clusters and score counts: all that executors need to localise calibration around a row."""

import math
from dataclasses import dataclass

import numpy as np

from cqr_spark.conformal.intervals import SLOTS, Rule
from cqr_spark.conformal.ranks import exact, rows_needed
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.counts import ScoreCounts
from cqr_spark.localise.paths import coverage_ratio, weighted_quantiles


def fewest_neighbours(rule: Rule, alpha: float, sizes: np.ndarray, asked: int | None) -> np.ndarray:
    """For each pool, the fewest calibration rows that a path may end on."""
    wanted = (
        np.maximum(math.ceil(10 / exact(alpha)), np.ceil(sizes / 8)) if asked is None else np.full(len(sizes), asked)
    )
    return np.maximum(wanted, rows_needed(rule.side_alpha(alpha))).astype(float)


@dataclass(frozen=True)
class Localisation:
    clusters: Clusters
    counts: list[list[ScoreCounts]]
    """[level][side]."""
    weights: np.ndarray
    """Where each cluster's weight starts: 1, unless calibration was matched to another table."""
    sizes: np.ndarray
    """Calibration rows in each cluster."""
    min_neighbours: int | None
    steps: int

    def weighted_thresholds(self, rule: Rule, alphas: np.ndarray, q: np.ndarray) -> np.ndarray:
        """``q[pool, level, 2]``, taken again under `weights`. A pool with too little weight for that keeps its own."""
        q = q.copy()
        for level, alpha in enumerate(alphas):
            ratio = coverage_ratio(rule.side_alpha(alpha))
            for side, counts in zip(rule.sides, self.counts[level]):
                pools = np.setdiff1d(counts.pool, counts.unclustered).astype(np.int64)
                weights = np.tile(self.weights, (len(pools), 1))
                found = weighted_quantiles(counts.arrays, counts.sizes, pools, weights, 1.0, ratio)
                q[pools[np.isfinite(found)], level, SLOTS[side]] = found[np.isfinite(found), None]
        return q


def matching_weights(sizes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Weights, averaging 1 over the rows, that give the clusters the shares that they have in `wanted`."""
    # Half a row keeps a cluster that `wanted` lacks by chance from vanishing.
    weights = (wanted + 0.5) / np.maximum(sizes, 1)
    return weights * sizes.sum() / (weights @ sizes)
