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
    """How much commoner each cluster is expected to be in new rows: 1, unless calibration was matched to a table."""
    sizes: np.ndarray
    """Calibration rows in each cluster."""
    min_neighbours: int | None
    steps: int

    @property
    def starting_weights(self) -> np.ndarray:
        """Where each cluster's weight starts on a path. Scores that have weights of their own need no more."""
        return self.weights if self.counts[0][0].weight is None else np.ones(len(self.weights))


def matching_weights(sizes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Weights, averaging 1 over the rows, that give the clusters the shares that they have in `wanted`."""
    # Half a row keeps a cluster that `wanted` lacks by chance from vanishing.
    weights = (wanted + 0.5) / np.maximum(sizes, 1)
    return weights * sizes.sum() / (weights @ sizes)
