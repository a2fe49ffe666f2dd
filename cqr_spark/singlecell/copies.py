"""Learning the `Reference` from copies of its cells that are shallower, or that seem to come from another batch.

Thinning a cell's counts at random gives exactly what less sequencing would have, and its proteins are still known. Each
copy's features come from models that did not see its cell, so they are as good and as bad as a new cell's.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cqr_spark.singlecell.embedding import Embedding
from cqr_spark.singlecell.likeness import Limits, Profiles
from cqr_spark.singlecell.reference import type_chances
from cqr_spark.singlecell.states import States, learn_states

_COPIES = [(0.5, 0.0), (0.25, 0.0), (0.1, 0.0), (0.04, 0.0), (0.5, 0.8), (0.3, 0.8), (0.12, 0.8)]
"""The share of counts that each copy keeps, and how much that differs from gene to gene, as it does between batches."""
_CELLS_PER_COPY = 3_000


@dataclass(frozen=True)
class Copies:
    """The first rows are the cells themselves."""

    values: sparse.csr_matrix
    cell: np.ndarray
    is_plain: np.ndarray
    """Whether a row differs from its cell in nothing but depth."""
    share: np.ndarray
    """The share of its cell's counts that each row has."""

    @classmethod
    def of(cls, values: sparse.csr_matrix, holds: str, seed: int) -> "Copies":
        """Only counts can be thinned. A large reference has enough rows if each copy is of some of its cells."""
        rng, count = np.random.default_rng(seed), values.shape[0]
        parts = [(values, np.arange(count), np.ones(count, bool), np.ones(count))]
        for share, spread in _COPIES if holds == "counts" else []:
            cells = np.sort(rng.permutation(count)[:_CELLS_PER_COPY])
            own, shares = values[cells], share * rng.lognormal(0, spread, values.shape[1])
            own.data = rng.binomial(own.data.astype(np.int64), np.minimum(shares, 1)[own.indices]).astype(float)
            own.eliminate_zeros()
            parts.append((own, cells, np.full(len(cells), not spread), np.full(len(cells), share)))
        matrices, *others = zip(*parts)
        return cls(sparse.vstack(matrices, "csr"), *map(np.concatenate, others))


def learn_out_of_fold(
    copies: Copies,
    embedding: Embedding,
    state: np.ndarray,
    type_of: np.ndarray,
    fold: np.ndarray,
    holds: str,
    seed: int,
) -> tuple[States, Profiles, Limits, np.ndarray]:
    """Return what is learnt from all the cells, and each copy's features from the other folds. `fold` is by cell."""
    count, of_row, everything = len(state), fold[copies.cell], embedding.seeing()
    cells, z, depth = copies.values[:count], np.empty((len(of_row), embedding.loadings.shape[1])), np.empty(len(of_row))
    for k in np.unique(fold):
        z[of_row == k], depth[of_row == k] = embedding.refitted(cells[fold != k], seed).seeing()(
            copies.values[of_row == k]
        )

    def learnt(rows: np.ndarray) -> tuple[States, Profiles]:
        own = np.flatnonzero(rows[:count])
        profiles = Profiles.of(z[own], depth[own], state[own], type_of, cells[own] if holds == "counts" else None)
        return learn_states(z[rows], depth[rows], state[copies.cell[rows]], len(type_of)), profiles

    chances, measures = np.empty((len(z), len(type_of))), np.empty((1 + (holds == "counts"), 2, len(z)))
    for k in np.unique(fold):
        (states, profiles), own = learnt(of_row != k), of_row == k
        chances[own] = states.chances(z[own], depth[own])
        kind = type_chances(chances[own], type_of).argmax(axis=1)
        measures[..., own] = profiles.measures(z[own], depth[own], kind, copies.values[own], everything)
    limits = Limits.of(measures)
    states, profiles = learnt(np.ones(len(z), bool))
    size = profiles.size(copies.values, np.zeros(len(z), np.int64), everything.present)
    return states, profiles, limits, np.column_stack([chances, z, depth, size, limits.distance(measures)])
