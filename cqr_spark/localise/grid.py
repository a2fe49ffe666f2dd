"""The grids on which scores are counted, which keep a model's size bounded for a calibration table of any size.

A score is rounded up to the top of its cell. A cell holds one value, or at most `Resolution.step` rows, which bounds
the error of every step of a path in ranks. Cells come from a sample chosen by content, not from Spark's sketch, so
that they are the same for any partitioning.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.localise.counts import ScoreCounts

EXACT_ROWS = 20_000
FINE_CELLS = 2_000
"""Cells in a pool, for an error of at most 0.05% of its ranks."""
_COARSE_CELLS = 100
_SAMPLED_PER_STEP = 48
_SAMPLED_PER_CELL = 12
"""With a quarter of a step in each first cell, one that is too full by chance is rarer than one in a billion."""


@dataclass(frozen=True)
class Resolution:
    """For each pool of one target and level."""

    step: np.ndarray
    """Most rows in a cell. 0 keeps every score."""
    clustered: np.ndarray

    @property
    def sample_rate(self) -> np.ndarray:
        """The share of a pool's scores from which its first grid is drawn."""
        return np.minimum(_SAMPLED_PER_STEP / np.maximum(self.step, 1), 1) * (self.clustered & (self.step > 0))


def plan_resolution(sizes: np.ndarray, fewest: np.ndarray, clusters: int, budget: int) -> Resolution:
    """Spend `budget` entries on pools of `sizes`. A pool no larger than its `fewest` neighbours has no path to hold.

    Over budget, pools get fewer cells, never so few that a cell passes 0.05% of *all* rows; then the smallest go.
    """
    if sizes.sum() <= EXACT_ROWS:
        return Resolution(np.zeros_like(sizes), np.ones(len(sizes), dtype=bool))
    clustered, cells = sizes > fewest, FINE_CELLS
    while True:
        own_cells = np.maximum(cells, np.ceil(FINE_CELLS * sizes / sizes.sum()))
        cost = np.minimum(own_cells * clusters, sizes) * clustered
        if cost.sum() <= budget or cells == _COARSE_CELLS:
            break
        cells = max(cells // 2, _COARSE_CELLS)
    largest_first = np.argsort(-sizes, kind="stable")
    clustered[largest_first[1:][np.cumsum(cost[largest_first])[1:] > budget]] = False
    step = np.where(clustered, np.where(cost < sizes, sizes // own_cells, 0), sizes)
    return Resolution(step.astype(np.int64), clustered)


@dataclass(frozen=True)
class Grid:
    """The top of each cell, sorted by pool and then by value. A pool that keeps every score has no cells."""

    resolution: Resolution
    q: np.ndarray
    """Each pool's threshold. No cell straddles it, so that the scores above it are counted exactly."""
    pool: np.ndarray
    top: np.ndarray

    @classmethod
    def from_sample(cls, resolution: Resolution, q: np.ndarray, sample: pd.DataFrame) -> "Grid":
        """`sample` has distinct ``pool, score``, with the ``count`` of each."""
        sample = sample.sort_values(["pool", "score"])
        pool, score, count = (sample[name].to_numpy() for name in ("pool", "score", "count"))
        chosen = np.repeat(np.arange(len(sample)), np.minimum(count, _SAMPLED_PER_CELL))[::_SAMPLED_PER_CELL]
        tied = count >= _SAMPLED_PER_CELL  # These get a cell to themselves.
        gridded = np.flatnonzero(resolution.step)
        return cls(resolution, q, gridded, np.full(len(gridded), np.inf))._cut_at(
            [gridded, pool[chosen], pool[tied]], [q[gridded], score[chosen], np.nextafter(score[tied], -np.inf)]
        )

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.pool, np.arange(len(self.q) + 1))

    def refined(self, counted: pd.DataFrame) -> "Grid | None":
        """A grid that splits every cell found too full, or None if there is none. Only repeated rows make them."""
        cells = self._cell_totals(counted)
        full = cells[(cells["count"] > self.resolution.step[cells["pool"]]) & (cells["least"] < cells["most"])]
        if full.empty:
            return None
        pieces = int(np.clip(50_000 // len(full), 4, 1024))
        cuts = np.linspace(full["least"].to_numpy(), np.nextafter(full["most"].to_numpy(), -np.inf), pieces)
        return self._cut_at([np.tile(full["pool"], pieces)], [cuts.ravel()])

    def score_counts(self, counted: pd.DataFrame, clusters: int, weighted: bool) -> ScoreCounts:
        """Merge neighbouring cells as far as the step allows. `counted` is what `Tally` gives, summed."""
        cells = self._cell_totals(counted)
        pools, counts, tops = (cells[name].tolist() for name in ("pool", "count", "most"))
        above = (cells["most"] > self.q[cells["pool"]]).tolist()
        filled = 0
        for i in reversed(range(len(cells))):
            beside = i + 1 < len(cells) and (pools[i], above[i]) == (pools[i + 1], above[i + 1])
            if beside and filled + counts[i] <= self.resolution.step[pools[i]]:
                filled, tops[i] = filled + counts[i], tops[i + 1]
            else:
                filled = counts[i]
        merged = counted.merge(cells[["pool", "top"]].assign(score=np.array(tops, dtype=float)), how="left")
        merged["score"] = merged["score"].fillna(merged["top"])
        merged["cluster"] *= self.resolution.clustered[merged["pool"]]
        entries = merged.groupby(["pool", "score", "cluster"], as_index=False)[["count", "covered", "weight"]].sum()
        return ScoreCounts(
            pool=entries["pool"].to_numpy(np.int32),
            score=entries["score"].to_numpy(float),
            cluster=entries["cluster"].to_numpy(np.uint8),
            count=entries["count"].to_numpy(np.int64),
            covered=entries["covered"].to_numpy(np.int64),
            unclustered=np.flatnonzero(~self.resolution.clustered),
            pools=len(self.q),
            clusters=clusters,
            weight=entries["weight"].to_numpy(np.int64) if weighted else None,
        )

    def _cut_at(self, pools: list[np.ndarray], tops: list[np.ndarray]) -> "Grid":
        cells = pd.DataFrame({"pool": np.concatenate([self.pool, *pools]), "top": np.concatenate([self.top, *tops])})
        cells = cells.drop_duplicates().sort_values(["pool", "top"])
        return Grid(self.resolution, self.q, cells["pool"].to_numpy(np.int64), cells["top"].to_numpy(float))

    def _cell_totals(self, counted: pd.DataFrame) -> pd.DataFrame:
        gridded = counted[self.resolution.step[counted["pool"]] > 0]
        return gridded.groupby(["pool", "top"], as_index=False).agg({"count": "sum", "least": "min", "most": "max"})
