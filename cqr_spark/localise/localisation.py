"""One target's clusters and score counts: all that executors need to localise calibration around a row."""

import math
from dataclasses import dataclass

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import exact, rows_needed
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.counts import ScoreCounts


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
    """For each cluster, the rows of a matched table for each calibration row; or 1."""
    sizes: np.ndarray
    """Calibration rows in each cluster."""
    min_neighbours: int | None
    steps: int

    @property
    def starting_weights(self) -> np.ndarray:
        """Where each cluster's weight starts on a path. Scores that have weights of their own need no more."""
        return self.weights if self.counts[0][0].weight is None else np.ones(len(self.weights))
