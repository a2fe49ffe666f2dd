"""The columns of `explain`, for one target and level."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cqr_spark.conformal.intervals import SLOTS, Rule
from cqr_spark.conformal.thresholds import Thresholds
from cqr_spark.localise import paths
from cqr_spark.localise.localisation import Localisation, fewest_neighbours

FIELDS = {
    "local_cluster": "int",
    "neighbours": "long",
    **dict.fromkeys(["local_lower", "local_upper", "local_coverage", "reducible", "irreducible"], "double"),
    **dict.fromkeys(["reducible_share", "understated"], "double"),
    "significant": "boolean",
}
_STABLE = 0.01


def trace_fields(localisation: Localisation) -> dict[str, str]:
    clusters = len(localisation.clusters)
    lists = {"width_path": f"double[{1 + localisation.steps * (clusters - 1)}]", "cluster_order": f"int[{clusters}]"}
    return lists | {"cluster_contributions": f"double[{clusters}]", "stable_at": "int"}


@dataclass(frozen=True)
class Lists:
    """A list for each row: the first `lengths` of its `values`."""

    values: np.ndarray
    lengths: np.ndarray

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[row, : self.lengths[row]]

    def as_arrow(self) -> pa.ListArray:
        offsets = np.concatenate([[0], np.cumsum(self.lengths)]).astype(np.int32)
        kept = self.values[np.arange(self.values.shape[1]) < self.lengths[:, None]]
        return pa.ListArray.from_arrays(offsets, kept)


class Explainer:
    """`rule` and `thresholds` are those of a model with this one target."""

    def __init__(self, rule: Rule, thresholds: Thresholds, localisation: Localisation, level: int) -> None:
        self._rule, self._localisation, self._counts = rule, localisation, localisation.counts[level]
        alpha = thresholds.alphas[0, level]
        self._ratio = paths.coverage_ratio(rule.side_alpha(alpha))
        self._pools, self._q = thresholds.pools(0, level), thresholds.q[:, 0, level]

        first = self._counts[0]
        exceeding = sum(
            counts.totals(counts.count * (counts.score > self._q[counts.pool, SLOTS[side].start]))
            for side, counts in zip(rule.sides, self._counts)
        )
        self._tallies = np.stack([first.sizes, first.totals(first.covered), exceeding], axis=-1)
        self._totals = self._tallies.sum(axis=1)
        self._fewest = fewest_neighbours(rule, alpha, self._totals[:, 0], localisation.min_neighbours)
        # A pool that could have had a path, but was too small a part of a very large table to keep its counts.
        self._unknown = np.zeros(first.pools, dtype=bool)
        self._unknown[first.unclustered] = (self._totals[:, 0] > self._fewest)[first.unclustered]
        self._fewest[first.unclustered] = np.inf

    def explain(
        self,
        distances: np.ndarray,
        group: np.ndarray,
        band: np.ndarray,
        bounds: list[np.ndarray],
        widened: np.ndarray,
        trace: bool,
    ) -> dict[str, Any]:
        """From ``distances[cluster, row]``, ``band[row, 3]`` and the model's own lower and upper `bounds`.

        No calibration rows are like those that were `widened`, so none can make their intervals narrower.
        """
        pool, order = self._pools[group], paths.fade_order(distances)
        faded, sums = paths.neighbourhoods(order, pool, self._tallies, self._fewest)
        lower, upper = self._intervals(order, faded, pool, band, bounds, trace)
        lower[widened], upper[widened] = bounds[0][widened, None], bounds[1][widened, None]
        widths = self._rule.width(band[:, 1:2], lower, upper)
        unknown = self._unknown[pool]
        lower[unknown], upper[unknown], widths[unknown] = np.nan, np.nan, np.nan

        neighbours, covered, exceeding = sums.T.copy()
        start, end = widths[:, 0], widths[:, -1]
        reducible = np.maximum(start - end, 0.0)
        columns = {
            "local_cluster": order[:, -1].astype(np.int32),
            "neighbours": neighbours.astype(np.int64),
            "local_lower": lower[:, -1],
            "local_upper": upper[:, -1],
            "local_coverage": covered / np.where(neighbours > 0, neighbours, np.nan),
            "reducible": reducible,
            "irreducible": start - reducible,
            "reducible_share": reducible / np.where(start > 0, start, 1.0),
            "understated": np.maximum(end - start, 0.0),
            "significant": paths.unusual(exceeding, neighbours, self._totals[pool, 2], self._totals[pool, 0]),
        }
        whole_path = {"lower_path": lower, "upper_path": upper}  # For figures only.
        return columns | self._trace(order, faded, widths) | whole_path if trace else columns

    def _intervals(
        self, order: np.ndarray, faded: np.ndarray, pool: np.ndarray, band: np.ndarray, bounds: list, trace: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """``[row, step]`` bounds: at every step with `trace`, otherwise at the start and the end."""
        steps, weights = self._localisation.steps, self._localisation.starting_weights
        length = 1 + max(steps * int(faded.max(initial=0)) if trace else 1, 1)
        q = np.repeat(self._q[pool][:, None], length, axis=1)
        for side, counts in zip(self._rule.sides, self._counts):
            path = q[:, :, SLOTS[side].start].copy()
            paths.path_thresholds(counts.arrays, counts.sizes, weights, self._ratio, order, faded, pool, steps, path)
            q[:, :, SLOTS[side]] = path[:, :, None]
        lower, upper = self._rule.bounds(band[:, None, None], q[:, None])
        # Nesting may have widened the model's own interval. The same threshold must give the same interval.
        same = (q[:, :, 0] == q[:, :1, 0]) & (q[:, :, 1] == q[:, :1, 1])
        return np.where(same, bounds[0][:, None], lower[:, 0]), np.where(same, bounds[1][:, None], upper[:, 0])

    def _trace(self, order: np.ndarray, faded: np.ndarray, widths: np.ndarray) -> dict[str, Any]:
        steps = self._localisation.steps
        falls = -np.diff(widths[:, ::steps], axis=1)[:, : order.shape[1]]
        contributions = np.zeros(order.shape)
        np.put_along_axis(contributions, order[:, : falls.shape[1]], falls + 0.0, axis=1)
        unsettled = np.abs(widths - widths[:, -1:]) > _STABLE * widths[:, -1:]
        return {
            "width_path": Lists(widths, 1 + faded * steps),
            "cluster_order": Lists(order.astype(np.int32), faded),
            "cluster_contributions": Lists(contributions, np.full(len(order), order.shape[1])),
            "stable_at": (unsettled * np.arange(1, widths.shape[1] + 1, dtype=np.int32)).max(axis=1),
        }
