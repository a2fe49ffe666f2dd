"""A cell's place in a few components of expression, at any depth and from whichever genes were measured."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError
from cqr_spark.runtime.jit import kernel
from cqr_spark.singlecell.values import times_rows, totals

_RARE, _DAMPING, _CAUTION, _DEEPEST = 0.3, 0.3, 0.3, 0.5


@dataclass(frozen=True)
class Embedding:
    """Components of each gene's share of a cell's damped counts; or, for scaled values, of those as they are."""

    centre: np.ndarray
    """For each of the model's genes: its usual share, or its mean."""
    chosen: np.ndarray
    weights: np.ndarray
    loadings: np.ndarray
    """[chosen gene, component], orthonormal."""
    unit: float
    """The spread of the first components."""
    usual: float
    """A typical cell's damped counts; or 0, for scaled values."""
    most: float
    """The counts of a very deep cell. Deeper ones are scaled down to it, since nothing was learnt of such cells."""

    def seeing(self, present: np.ndarray | None = None) -> "Projection":
        return Projection(self, np.ones(len(self.centre), bool) if present is None else present)

    def refitted(self, counts: sparse.csr_matrix, seed: int) -> "Embedding":
        """Learn the components from other cells, and turn them to lie as near to these as they can."""
        loadings = _components(self._centred(counts), self.loadings.shape[1], seed)[0]
        loadings = np.pad(loadings, [(0, 0), (0, self.loadings.shape[1] - loadings.shape[1])])
        left, _, right = np.linalg.svd(loadings.T @ self.loadings)
        return replace(self, loadings=loadings @ left @ right)

    def _centred(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Only a sample's chosen genes are ever dense. A deep cell weighs more."""
        values, sizes = _shares(counts) if self.usual else (counts, np.ones(counts.shape[0]))
        dense = values[:, self.chosen].astype(np.float32).toarray()
        dense -= self.centre[self.chosen]
        dense *= self.weights
        dense *= np.sqrt(sizes / sizes.mean())[:, None]
        return dense


@dataclass(frozen=True)
class Projection:
    """An embedding, for an input that has some of its genes. One that is missing is unknown, and not zero."""

    embedding: Embedding
    present: np.ndarray

    @cached_property
    def seen(self) -> float:
        """The share of the components that lies in the genes that are present."""
        loadings = self.embedding.loadings
        return float(np.sum(loadings[self.present[self.embedding.chosen]] ** 2) / np.sum(loadings**2))

    def caps(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Return what each cell's counts are multiplied by, to be no deeper than `most`."""
        return np.asarray(np.minimum(self.embedding.most * self.share / np.maximum(totals(counts), 1e-9), 1))

    def __call__(self, counts: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
        """Return ``[cell, component]``, and each cell's depth: the logarithm of how much it shows, against the usual.

        A shallow cell's components are shrunk, so that their noise is about the same at every depth.
        """
        own, (loadings, offset) = self.embedding, self._solved
        if not own.usual:
            return counts[:, own.chosen] @ loadings - offset, np.zeros(counts.shape[0])
        places = np.full(len(own.centre), -1)
        places[own.chosen] = np.arange(len(own.chosen))
        sums, sizes = _damped_product(counts.indptr, counts.indices, counts.data, self.caps(counts), places, loadings)
        sizes /= self.share
        z = sums / np.maximum(sizes, 1)[:, None] - offset * (sizes > 0)[:, None]
        depth = np.minimum(np.log(np.maximum(sizes * self.seen, 1) / own.usual), _DEEPEST)
        return z * np.exp(depth / 2)[:, None], depth

    @cached_property
    def share(self) -> float:
        """The share of a cell's damped counts that lies in the genes that are present."""
        return float(self.embedding.centre[self.present].sum()) or 1.0

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray]:
        """Least squares on the genes that are present, drawn towards the average cell the more are missing."""
        own, lost = self.embedding, _CAUTION * (1 - self.seen)
        loadings = own.loadings * self.present[own.chosen, None]
        inverse = np.linalg.inv(loadings.T @ loadings + (lost * self.seen + 1e-9) * np.eye(loadings.shape[1]))
        solved = own.weights[:, None] * loadings @ inverse * (1 + lost) / own.unit
        return solved, own.centre[own.chosen] @ solved


def learn_embedding(counts: sparse.csr_matrix, is_scaled: bool, genes: int, components: int, seed: int) -> Embedding:
    values, sizes = (counts, np.ones(counts.shape[0])) if is_scaled else _shares(counts)
    centre = values.T @ sizes / sizes.sum()
    variance = values.multiply(values).T @ sizes / sizes.sum() - centre**2
    varies = np.flatnonzero(variance > 1e-9 * centre**2 + 1e-30)
    if not len(varies):
        raise CQRError("No gene but the targets varies among the cells. Choose another layer, or an embedding.")
    rank = variance[varies] if is_scaled else _excess(counts, centre, variance, varies)
    chosen = np.sort(varies[np.argsort(-rank, kind="stable")[: min(genes, max(np.isfinite(rank).sum(), 2))]])
    weights = np.ones(len(chosen)) if is_scaled else (centre[chosen] + _RARE * centre[chosen].mean()) ** -_DAMPING
    most = 1.2 * float(np.quantile(totals(counts), 0.99))
    own = Embedding(
        centre, chosen, weights, np.empty(0), 1.0, 0.0 if is_scaled else float(np.median(sizes)) or 1.0, most
    )
    loadings, spreads = _components(own._centred(counts), components, seed)
    return replace(own, loadings=loadings, unit=float(spreads[:8].mean()))


@kernel()
def _damped_product(
    starts: np.ndarray,
    genes: np.ndarray,
    counts: np.ndarray,
    caps: np.ndarray,
    places: np.ndarray,
    loadings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``log1p(counts * caps)[:, chosen] @ loadings``, and each cell's sum of those logarithms."""
    sums, sizes, known = np.zeros((len(caps), loadings.shape[1])), np.zeros(len(caps)), np.log1p(np.arange(256.0))
    for cell in range(len(caps)):
        for i in range(starts[cell], starts[cell + 1]):
            count, place = counts[i] * caps[cell], places[genes[i]]
            value = known[int(count)] if count < 256 and count == int(count) else np.log1p(count)
            sizes[cell] += value
            if place >= 0:
                for k in range(loadings.shape[1]):
                    sums[cell, k] += value * loadings[place, k]
    return sums, sizes


def _shares(counts: sparse.csr_matrix) -> tuple[sparse.csr_matrix, np.ndarray]:
    """The logarithm damps counts, which keeps a burst of one gene from deciding what a cell is."""
    values = counts.log1p()
    sizes = totals(values)
    return times_rows(values, 1 / np.maximum(sizes, 1e-9)), sizes


def _excess(counts: sparse.csr_matrix, mean: np.ndarray, variance: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """How much more some genes vary than others of their mean, which is mostly counting noise. Rare ones count less."""
    order, cells = np.argsort(mean[genes], kind="stable"), np.bincount(counts.indices, minlength=len(mean))[genes]
    order = order[cells[order] >= max(5, 0.005 * counts.shape[0])]
    spread, excess = np.log(variance[genes] / mean[genes])[order], np.full(len(genes), -np.inf)
    usual = pd.Series(spread).rolling(201, min_periods=1, center=True).median().to_numpy()
    excess[order] = (spread - usual) * np.sqrt(np.minimum(cells[order], 100))
    return excess


def _components(centred: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.utils.extmath import randomized_svd

    count = max(min(count, centred.shape[1], len(centred) - 1), 1)
    _, sizes, axes = randomized_svd(centred, count, n_iter=4, random_state=seed)
    return np.ascontiguousarray(axes.T, float), sizes / np.sqrt(len(centred))
