"""Which rows are calibrated together (Mondrian conformal prediction), and the thresholds that they got.

Groups are numbered from 0. One more number, the last, stands for the *common pool*: all rows where there are no groups,
and otherwise the groups too small for a level, along with any group that calibration never saw.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import SLOTS, Rule
from cqr_spark.conformal.ranks import rows_needed, weighted_rank
from cqr_spark.errors import TooFewRows

CALIBRATED_ON = ["group", "small_groups", "widest"]


@dataclass(frozen=True)
class Thresholds:
    counts: np.ndarray
    """[group, target]: calibration rows."""
    alphas: np.ndarray
    """[target, level]: the alpha calibrated at, which is the one asked for unless the level is adaptive."""
    source: np.ndarray
    """[group, target, level]: an index into `CALIBRATED_ON`."""
    q: np.ndarray
    """[group, target, level, (lower, upper)]."""
    baseline: np.ndarray
    """[target, level]: half the width of the fixed-width interval over all rows."""
    weights: np.ndarray | None = None
    """[group, target, (total weight, effective rows)], if rows have weights. Weights are whole numbers."""

    @property
    def common(self) -> int:
        return len(self.counts) - 1

    def pools(self, target: int, level: int) -> np.ndarray:
        """The pool of each group."""
        return np.where(self.source[:, target, level] == 0, np.arange(len(self.counts)), self.common)

    def pool_sizes(self, target: int, level: int) -> np.ndarray:
        sizes = np.bincount(self.pools(target, level), self.counts[:, target], len(self.counts))
        return sizes.astype(np.int64)

    def weighed(self, target: int, level: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The total weight and the effective rows of each pool; or, without a level, of all rows as pool 0."""
        pools = np.zeros(len(self.counts), np.int64) if level is None else self.pools(target, level)
        return pooled(_weights(self.counts, self.weights)[:, target], pools)

    def only(self, target: int) -> "Thresholds":
        one, weights = [target], None if self.weights is None else self.weights[:, [target]]
        own = self.counts[:, one], self.alphas[one], self.source[:, one], self.q[:, one], self.baseline[one]
        return Thresholds(*own, weights)

    def ranks(self, rule: Rule, target: int, level: int) -> pd.DataFrame:
        """``pool, n, k`` of the pools that are large enough for a threshold of their own. `n` and `k` are weights."""
        alpha = rule.side_alpha(self.alphas[target, level])
        total, effective = self.weighed(target, level)
        pools = np.flatnonzero(effective >= max(rows_needed(alpha), 1))
        distinct, which = np.unique(np.array([total[pools], effective[pools]]), axis=1, return_inverse=True)
        ranks = np.array([weighted_rank(n, rows, alpha) for n, rows in distinct.T], dtype=np.int64)
        return pd.DataFrame({"pool": pools, "n": total[pools], "k": ranks[which.ravel()]})

    def with_pool_thresholds(self, q: np.ndarray) -> "Thresholds":
        """Give each group its pool's row of `q`. A common pool that is too small takes the widest there is."""
        own = (self.source == 0)[..., None]
        common = np.where((self.source[-1] == 2)[..., None], np.where(own, q, -np.inf).max(axis=0), q[-1])
        return replace(self, q=np.where(own, q, common))

    def table(self, rule: Rule, targets: list[str], groups: list[str]) -> pd.DataFrame:
        names = np.array([*groups, "(small groups)" if groups else None], dtype=object)
        parts = []
        for target, level in np.ndindex(self.alphas.shape):
            pools = np.unique(self.pools(target, level))
            k = self.ranks(rule, target, level).set_index("pool")["k"].reindex(pools)
            for side in rule.sides:
                part = {"target": targets[target], "alpha": rule.alphas[level], "side": side, "group": names[pools]}
                part |= {"n": self.pool_sizes(target, level)[pools], "k": k.astype("Int64").array}
                if self.weights is not None:
                    part |= {"effective_n": self.weighed(target, level)[1][pools], "k": pd.NA}
                parts.append(pd.DataFrame(part | {"q": self.q[pools, target, level, SLOTS[side].start]}))
        return pd.concat(parts, ignore_index=True)


def pooled(weights: np.ndarray, pools: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up ``weights[group, (total, effective rows)]`` by pool. Effective rows are Kish's (Σw)² / Σw²."""
    total, effective = weights.T
    sums, squares = (np.bincount(pools, own, len(pools)) for own in (total, total**2 / np.maximum(effective, 1)))
    return sums.astype(np.int64), (sums**2 / np.maximum(squares, 1) * (1 + 1e-12) + 1e-3).astype(np.int64)


def _weights(counts: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.stack([counts, counts], axis=-1).astype(float) if weights is None else weights


def plan_thresholds(rule: Rule, counts: np.ndarray, weights: np.ndarray | None, alphas: np.ndarray) -> Thresholds:
    """Decide the pools from the counts alone. Thresholds are NaN until the scores have been ranked."""
    needed = np.array([[rows_needed(rule.side_alpha(alpha)) for alpha in row] for row in alphas])
    each, groups = _weights(counts, weights), np.arange(len(counts))
    own = np.array([pooled(one, groups)[1] for one in each.swapaxes(0, 1)]).T[:, :, None] >= needed
    own[-1] = False
    common = [pooled(each[:, t], own[:, t, level].astype(np.int64))[1][0] for t, level in np.ndindex(alphas.shape)]
    source = np.where(own, 0, np.where(np.reshape(common, alphas.shape) >= needed, 1, 2)).astype(np.int8)
    q, baseline = rule.open_thresholds(own.shape, np.nan), np.full(alphas.shape, np.nan)
    if (weak := (source == 2).all(axis=0)).any():  # Only weights can bring this about, once the rows have been counted.
        raise TooFewRows(
            f"The weights are so uneven that no group has the {needed[weak].max():,} effective calibration rows that "
            "alpha needs. Add rows, cap the largest weights, or use coarser groups."
        )
    return Thresholds(counts, alphas, source, q, baseline, weights)


def require_rows(rule: Rule, targets: list[str], rows: np.ndarray, way_out: str = "Add rows or raise alpha.") -> None:
    alpha = min(rule.alphas)
    needed = rows_needed(rule.side_alpha(alpha))
    for target, have in zip(targets, rows):
        if have < needed:
            tails = " with tails='asymmetric' (symmetric needs half as many)" if rule.tails == "asymmetric" else ""
            raise TooFewRows(
                f"Too few calibration rows: {target!r} has {have:,}, and alpha={alpha}{tails} needs at least "
                f"{needed:,}. {way_out}"
            )
