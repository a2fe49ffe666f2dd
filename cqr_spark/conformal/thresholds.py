"""Which rows are calibrated together (Mondrian conformal prediction), and the thresholds that they got.

Groups are numbered from 0. One more number, the last, stands for the *common pool*: all rows where there are no groups,
and otherwise the groups too small for a level, along with any group that calibration never saw.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import SLOTS, Rule
from cqr_spark.conformal.ranks import conformal_rank, rows_needed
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

    @property
    def common(self) -> int:
        return len(self.counts) - 1

    def pools(self, target: int, level: int) -> np.ndarray:
        """The pool of each group."""
        return np.where(self.source[:, target, level] == 0, np.arange(len(self.counts)), self.common)

    def pool_sizes(self, target: int, level: int) -> np.ndarray:
        sizes = np.bincount(self.pools(target, level), self.counts[:, target], len(self.counts))
        return sizes.astype(np.int64)

    def ranks(self, rule: Rule, target: int, level: int) -> pd.DataFrame:
        """``pool, n, k`` of the pools that are large enough for a threshold of their own."""
        alpha = rule.side_alpha(self.alphas[target, level])
        sizes = self.pool_sizes(target, level)
        pools = np.flatnonzero(sizes >= max(rows_needed(alpha), 1))
        distinct, which = np.unique(sizes[pools], return_inverse=True)
        ranks = np.array([conformal_rank(n, alpha) for n in distinct], dtype=np.int64)
        return pd.DataFrame({"pool": pools, "n": sizes[pools], "k": ranks[which]})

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
                parts.append(pd.DataFrame(part | {"q": self.q[pools, target, level, SLOTS[side].start]}))
        return pd.concat(parts, ignore_index=True)


def plan_thresholds(rule: Rule, counts: np.ndarray, alphas: np.ndarray) -> Thresholds:
    """Decide the pools from the counts alone. Thresholds are NaN until the scores have been ranked."""
    needed = np.array([[rows_needed(rule.side_alpha(alpha)) for alpha in row] for row in alphas])
    own = counts[:, :, None] >= needed
    own[-1] = False
    common_is_enough = np.where(own, 0, counts[:, :, None]).sum(axis=0) >= needed
    source = np.where(own, 0, np.where(common_is_enough, 1, 2)).astype(np.int8)
    return Thresholds(counts, alphas, source, rule.open_thresholds(own.shape, np.nan), np.full(alphas.shape, np.nan))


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
