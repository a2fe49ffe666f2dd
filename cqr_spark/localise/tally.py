"""Counting one partition's scores on a grid."""

import numpy as np
import pandas as pd

from cqr_spark.localise.grid import Grid
from cqr_spark.runtime.jit import kernel

FIELDS = {
    **dict.fromkeys(["pool", "cluster", "count", "covered", "weight"], "long"),
    **dict.fromkeys(["top", "least", "most"], "double"),
}


class Tally:
    def __init__(self, grid: Grid, clusters: int) -> None:
        self._grid = grid
        self._counts = np.zeros((len(grid.top), clusters, 3), dtype=np.int64)
        self._range = np.tile([np.inf, -np.inf], (len(grid.top), 1))
        self._kept: list[pd.DataFrame] = []

    def add(
        self, pool: np.ndarray, score: np.ndarray, cluster: np.ndarray, covered: np.ndarray, weight: np.ndarray
    ) -> None:
        """A NaN score is a row with no label."""
        grid = self._grid
        score = score + 0.0  # Contiguous, and without -0.
        if len(grid.top):
            _count(
                grid.starts, grid.top, pool, score, cluster.copy(), covered.copy(), weight, self._counts, self._range
            )
        kept = (grid.resolution.step[pool] == 0) & ~np.isnan(score)
        if kept.any():
            self._kept.append(_frame(pool[kept], cluster[kept], 1, covered[kept], weight[kept], *[score[kept]] * 3))

    def result(self) -> pd.DataFrame:
        cell, cluster = np.nonzero(self._counts[:, :, 0])
        counts, extremes = self._counts[cell, cluster].T, self._range[cell].T
        counted = _frame(self._grid.pool[cell], cluster, *counts, self._grid.top[cell], *extremes)
        return pd.concat([counted, *self._kept], ignore_index=True)


def _frame(*columns: np.ndarray | int) -> pd.DataFrame:
    frame = pd.DataFrame(dict(zip(FIELDS, columns)))
    return frame.astype({name: np.int64 for name, kind in FIELDS.items() if kind == "long"})


@kernel()
def _count(
    starts: np.ndarray,
    tops: np.ndarray,
    pool: np.ndarray,
    score: np.ndarray,
    cluster: np.ndarray,
    covered: np.ndarray,
    weight: np.ndarray,
    counts: np.ndarray,
    extremes: np.ndarray,
) -> None:
    cell, left = starts[pool], starts[pool + 1] - starts[pool]
    # The binary searches advance together, so that the processor can overlap them.
    for _ in range(int(np.log2(max(left.max(), 1))) + 1 if len(left) else 0):
        for r in range(len(score)):
            half = left[r] >> 1
            if half:
                cell[r] += half * (tops[np.uint64(cell[r] + half - 1)] < score[r])
                left[r] -= half
    for r in range(len(score)):
        if left[r] and not np.isnan(score[r]):
            at = cell[r]
            counts[at, cluster[r], 0] += 1
            counts[at, cluster[r], 1] += covered[r]
            counts[at, cluster[r], 2] += weight[r]
            extremes[at, 0], extremes[at, 1] = min(extremes[at, 0], score[r]), max(extremes[at, 1], score[r])
