"""Expression features, learnt on training cells: library size, log1p, highly variable genes, and a truncated SVD."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing

log = logging.getLogger("cqr_spark")
IN_WORDS = {
    "counts": "raw counts",
    "linear": "normalised values that are not logged",
    "log": "log-normalised values",
    "scaled": "scaled values",
}
_MOST_MISSING = 0.05
_LARGEST_LOG = 30


def what_it_holds(values: np.ndarray) -> str:
    if not np.isfinite(values).all():
        raise CQRError("The expression matrix has NaN or infinite values. Replace them, or choose another layer.")
    if values.min(initial=0) < 0:
        return "scaled"
    return "counts" if (values == np.rint(values)).all() else "log" if values.max() < _LARGEST_LOG else "linear"


def gather(names: list[str], wanted: list[str]) -> sparse.csr_matrix:
    """``counts @ gather(...)`` has a column for each wanted gene. Columns that share a name are added up."""
    place = pd.Index(wanted).get_indexer(names)
    found = np.flatnonzero(place >= 0)
    return sparse.csr_matrix((np.ones(len(found)), (found, place[found])), shape=(len(names), len(wanted)))


@dataclass(frozen=True)
class Expression:
    holds: str
    genes: list[str]
    """Those that count towards library size: all but the targets."""
    shares: np.ndarray
    """Each one's share of the training cells' counts."""
    size: float
    """The library size that cells are scaled to."""
    chosen: np.ndarray
    components: np.ndarray
    """[chosen gene, component]."""

    @property
    def names(self) -> list[str]:
        extra = ["library size", "genes detected"] if self.holds == "counts" else []
        return [*(f"expression {i + 1}" for i in range(self.components.shape[1])), *extra]

    def check_genes(self, names: list[str]) -> None:
        absent = ~pd.Index(self.genes).isin(names)
        missing = [self.genes[i] for i in self.chosen if absent[i]]
        lost = self.shares[absent].sum() if self.holds == "counts" else 0.0
        what = f"{absent.sum():,} of the model's genes are missing"
        what += f", {len(missing):,} of them among its {len(self.chosen):,} variable ones"
        examples = listing(missing or np.array(self.genes, dtype=object)[absent], 5)
        if max(len(missing) / len(self.chosen), lost) > _MOST_MISSING:
            raise CQRError(f"{what} ({examples}). Give a file with all genes, named as at fit, or fit on those shared.")
        if absent.any():
            log.warning(f"{what} ({examples}). They are taken as 0.")

    def features(self, counts: sparse.csr_matrix, to_model: sparse.csr_matrix) -> np.ndarray:
        """``[cell, feature]``. `to_model` is ``gather(the file's genes, self.genes)``."""
        own = counts @ to_model
        values, library = _normalised(own[:, self.chosen], _library(own), self.holds, self.size), _library(own)
        values.sort_indices()  # So that the order of a file's genes changes no rounding.
        extra = [np.log1p(library), np.diff(own.indptr)] if self.holds == "counts" else []
        return np.column_stack([values @ self.components, *extra])


def learn_expression(
    counts: sparse.csr_matrix,
    names: list[str],
    targets: set[str],
    holds: str,
    n_genes: int,
    n_components: int,
    seed: int,
) -> Expression:
    from sklearn.utils.extmath import randomized_svd

    genes = sorted(set(names) - targets)
    own = counts @ gather(names, genes)
    library, totals = _library(own), np.asarray(abs(own).sum(axis=0)).ravel()
    size = float(np.median(library)) or 1.0
    values = _normalised(own, library, holds, size)
    mean = np.asarray(values.mean(axis=0)).ravel()
    variance = np.asarray(values.power(2).mean(axis=0)).ravel() - mean**2
    chosen = np.sort(
        np.argsort(-_variability(mean, variance, holds), kind="stable")[: min(n_genes, np.sum(variance > 1e-12))]
    )
    if not len(chosen):
        raise CQRError(
            "No gene but the targets varies among the training cells. Choose another layer, or an embedding."
        )
    centred = values[:, chosen].astype(np.float32).toarray()  # Only the sample's chosen genes are ever dense.
    centred -= mean[chosen]
    count = max(min(n_components, len(chosen), len(centred) - 1), 1)
    components = randomized_svd(centred, count, n_iter=5, random_state=seed)[2].T.astype(float)
    return Expression(holds, genes, totals / (totals.sum() or 1), size, chosen, np.ascontiguousarray(components))


def _library(counts: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(counts.sum(axis=1)).ravel()


def _normalised(counts: sparse.csr_matrix, library: np.ndarray, holds: str, size: float) -> sparse.csr_matrix:
    """In place."""
    if holds == "counts":
        counts.data *= np.repeat(size / np.maximum(library, 1e-9), np.diff(counts.indptr))
    if holds in ("counts", "linear"):
        np.log1p(counts.data, out=counts.data)
    return counts


def _variability(mean: np.ndarray, variance: np.ndarray, holds: str) -> np.ndarray:
    """Variance beyond that of genes with a similar mean, which is mostly counting noise."""
    order = np.argsort(mean, kind="stable")
    usual = np.zeros(len(mean))
    if holds != "scaled":
        usual[order] = pd.Series(variance[order]).rolling(101, min_periods=1, center=True).median()
    return np.where(variance > 1e-12, variance - usual, -np.inf)
