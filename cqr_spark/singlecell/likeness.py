"""How far a cell is from the reference. At 1 it is as far as the reference's own cells hardly ever are.

Two things are measured: how far its components are from the nearest state, and how many more counts it has of some
genes than its type would. The second sees what no component does: a type or a stimulus that the reference lacks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cqr_spark.runtime.jit import kernel
from cqr_spark.singlecell.embedding import Projection
from cqr_spark.singlecell.values import totals

_DISPERSION, _LEAST_SURPRISE, _MOST_SURPRISE, _BORROWED = 0.5, 3.0, 12.0, 2e4
_KNOTS, _FLAGGED = 8, 0.004
_STEADY = 12
"""The components that count towards distance. Later ones partly follow single cells of the reference."""


@dataclass(frozen=True)
class Profiles:
    centres: np.ndarray
    """[state, component], at the usual depth."""
    shares: np.ndarray
    """[type, gene]: each gene's share of the counts. Without counts, it has no rows."""

    @classmethod
    def of(
        cls, z: np.ndarray, depth: np.ndarray, state: np.ndarray, type_of: np.ndarray, counts: sparse.csr_matrix | None
    ) -> "Profiles":
        members, reach = (state == np.arange(len(type_of))[:, None]) * 1.0, np.exp(depth / 2)
        centres = (members * reach) @ z / np.maximum(members @ reach**2, 1e-9)[:, None]
        if counts is None:
            return cls(centres, np.empty((0, 0), np.float32))
        sums = (counts.T @ (type_of[state] == np.arange(type_of.max() + 1)[:, None]).T).T
        usual = (sums.sum(axis=0) + 0.5) / (sums.sum() + 0.5 * sums.shape[1])
        sums = sums + _BORROWED * usual  # A rare type's rare genes are taken to be as in all cells.
        return cls(centres, (sums / sums.sum(axis=1, keepdims=True)).astype(np.float32))

    def size(self, counts: sparse.csr_matrix, kind: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return the logarithm of the counts that each cell would have with every gene; or, without counts, 0."""
        if not len(self.shares):
            return np.zeros(len(kind))
        return np.asarray(np.log1p(totals(counts) / self._seen(present)[kind]))

    def _seen(self, present: np.ndarray) -> np.ndarray:
        return np.asarray(self.shares[:, present].sum(axis=1, dtype=float))

    def measures(
        self, z: np.ndarray, depth: np.ndarray, kind: np.ndarray, counts: sparse.csr_matrix, projection: Projection
    ) -> np.ndarray:
        """Return ``[(distance, surprise), (what it depends on, its logarithm), cell]``."""
        reach, z, centres = np.exp(depth / 2)[:, None], z[:, :_STEADY], self.centres[:, :_STEADY]
        squares = reach**2 * (centres**2).sum(axis=1) - 2 * reach * np.einsum("ci,si->cs", z, centres)
        distance = np.log(np.maximum(squares.min(axis=1) + (z**2).sum(axis=1), 1e-12))
        if not len(self.shares):
            return np.array([[depth, distance]])
        caps, seen = projection.caps(counts), self._seen(projection.present)
        sums = totals(counts) * caps
        surprise = _surprise(counts.indptr, counts.indices, counts.data, caps, self.shares, kind, sums / seen[kind])
        return np.array([[depth, distance], [np.log1p(sums), np.log(surprise + 4 * _MOST_SURPRISE)]])


@dataclass(frozen=True)
class Limits:
    """What each measure usually is, and how far above that it may be."""

    knots: np.ndarray
    """[measure, (what it depends on, usual value, allowed excess), knot]."""

    @classmethod
    def of(cls, measures: np.ndarray) -> "Limits":
        """Learn from cells that the profiles were not made of."""
        found = []
        for size, value in measures:
            parts = np.array_split(np.argsort(size, kind="stable"), min(_KNOTS, len(size) // 100 + 1))
            places, usual = (np.array([np.median(own[part]) for part in parts]) for own in (size, value))
            excess = value - np.interp(size, places, usual)
            spread = np.array([np.quantile(excess[part], 0.9) for part in parts])
            spread = np.maximum(spread, max(spread.max() / 2, 0.05))
            allowed = max(np.quantile(excess / np.interp(size, places, spread), 1 - _FLAGGED), 2.0)
            found.append([places, usual, allowed * spread])
        return cls(np.array(found))

    def distance(self, measures: np.ndarray) -> np.ndarray:
        each = [
            (value - np.interp(size, places, usual)) / np.interp(size, places, allowed)
            for (size, value), (places, usual, allowed) in zip(measures, self.knots)
        ]
        return np.maximum(np.max(each, axis=0), 0)


@kernel()
def _surprise(
    starts: np.ndarray,
    genes: np.ndarray,
    counts: np.ndarray,
    caps: np.ndarray,
    shares: np.ndarray,
    kind: np.ndarray,
    size: np.ndarray,
) -> np.ndarray:
    """Add up the negative binomial deviance of each cell's counts that are too high. No one gene can count for much."""
    out, shape = np.zeros(len(kind)), 1 / _DISPERSION
    for cell in range(len(kind)):
        for i in range(starts[cell], starts[cell + 1]):
            count = counts[i] * caps[cell]
            if count <= 1.5:
                continue
            expected = size[cell] * shares[kind[cell], genes[i]]
            if count > 3 * expected:
                deviance = count * np.log(count / expected) - (count + shape) * np.log(
                    (count + shape) / (expected + shape)
                )
                out[cell] += min(max(deviance - _LEAST_SURPRISE, 0.0), _MOST_SURPRISE)
    return out
