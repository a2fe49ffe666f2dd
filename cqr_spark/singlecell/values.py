"""What the numbers of an expression matrix are, and how to get the counts back out of normalised ones."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cqr_spark.errors import CQRError

IN_WORDS = {
    "counts": "raw counts",
    "linear": "normalised values that are not logged",
    "log": "log-normalised values",
    "scaled": "scaled values",
}
LARGEST_LOG, _SMALL_COUNTS, _NEAR, _MOST_DIVISORS = 30, 12.5, 0.03, 8


def what_it_holds(values: np.ndarray) -> str:
    """Judge by the values alone. `Values.of` looks closer."""
    if not np.isfinite(values).all():
        raise CQRError("The expression matrix has NaN or infinite values. Replace them, or choose another layer.")
    if values.min(initial=0) < 0:
        return "scaled"
    return "counts" if (values == np.rint(values)).all() else "log" if values.max() < LARGEST_LOG else "linear"


@dataclass(frozen=True)
class Values:
    holds: str
    """One of `IN_WORDS`. Counts that a correction for ambient RNA has left with fractions are `counts`."""
    base: float = float(np.e)
    """Of the logarithm."""
    has_counts: bool = False
    """Whether each cell's values are still whole multiples of one of them, which then stands for a count of 1."""
    total: float = 0.0
    """What a typical cell's values add up to, without the logarithm."""
    is_whole: bool = False

    @classmethod
    def of(cls, head: sparse.csr_matrix, holds: str | None = None) -> "Values":
        """Judge the first cells of a matrix. `holds` is the user's own word."""
        found = what_it_holds(head.data)
        if (holds or found) in ("counts", "scaled"):
            return cls(holds or found, has_counts=(holds or found) == "counts", is_whole=found == "counts")
        logs = [cls("log", base) for base in (float(np.e), 2.0, 10.0)] * bool(head.data.max() < LARGEST_LOG)
        guesses = [one for one in [*logs, cls("linear")] if holds in (None, one.holds)] or [cls("log")]
        for one in guesses:
            plain = one.unlogged(head)
            if _are_counts(_in_units(plain).data):
                return cls(one.holds, one.base, True, float(np.median(totals(plain))))
        for one in guesses:
            sums = totals(one.unlogged(head))
            if holds or np.ptp(np.quantile(sums, [0.1, 0.9])) < 0.02 * np.median(sums):
                return cls(one.holds, one.base, False, float(np.median(sums)))
        # Nothing was scaled to a total. Logarithms lie close together, and counts have a long tail.
        if head.data.max() > min(LARGEST_LOG, 8 * max(np.median(head.data), 1)):
            is_small = np.quantile(head.data, 0.05) < 1.2  # As most counts are, however they were corrected.
            return cls("counts", has_counts=True) if is_small else cls("linear", total=float(np.median(totals(head))))
        return cls("log", total=float(np.median(totals(logs[0].unlogged(head)))))

    def unlogged(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        what_it_holds(matrix.data)
        return _with(matrix, np.expm1(matrix.data * np.log(self.base))) if self.holds == "log" else matrix

    def counts(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        """Return the counts of a matrix that `has_counts`."""
        if self.is_whole and (found := what_it_holds(matrix.data)) != "counts":
            raise CQRError(
                f"The first cells hold raw counts, and later ones {IN_WORDS[found]}. Use one kind throughout."
            )
        if self.is_whole:
            return matrix
        what_it_holds(matrix.data)
        own = matrix if self.holds == "counts" else _in_units(self.unlogged(matrix))
        counts = _with(own, np.rint(own.data)).copy()
        counts.eliminate_zeros()
        return counts

    def can_be(self, other: "Values") -> bool:
        return self.has_counts if other.holds == "counts" else (self.holds == "scaled") == (other.holds == "scaled")

    def as_in(self, other: "Values", matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        """Return a matrix as it would be if it had been normalised in the `other` way."""
        if other.holds == "counts":
            return self.counts(matrix)
        if (self.holds, self.base) == (
            other.holds,
            other.base,
        ) and other.total / 1.5 <= self.total <= other.total * 1.5:
            return matrix
        plain = to_total(self.unlogged(matrix), other.total)
        return _with(plain, np.log1p(plain.data) / np.log(other.base)) if other.holds == "log" else plain


def to_total(matrix: sparse.csr_matrix, total: float) -> sparse.csr_matrix:
    return times_rows(matrix, total / np.maximum(totals(matrix), 1e-300))


def times_rows(matrix: sparse.csr_matrix, factors: np.ndarray) -> sparse.csr_matrix:
    return _with(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))


def _with(matrix: sparse.csr_matrix, data: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((data, matrix.indices, matrix.indptr), matrix.shape)


def totals(matrix: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=1)).ravel()


def _in_units(plain: sparse.csr_matrix) -> sparse.csr_matrix:
    """Divide each cell by its least value; or by a half or a third of that, where no gene has a count of just 1."""
    cell, least = np.repeat(np.arange(plain.shape[0]), np.diff(plain.indptr)), np.full(plain.shape[0], np.inf)
    filled = np.diff(plain.indptr) > 0
    least[filled] = np.minimum.reduceat(np.where(plain.data > 0, plain.data, np.inf), plain.indptr[:-1][filled])
    ratios, divisor, unsettled = plain.data / least[cell], np.ones(len(least)), filled
    small = ratios < _SMALL_COUNTS
    own, of = ratios[small], cell[small]
    for tried in range(1, _MOST_DIVISORS + 1):
        off = np.bincount(of, np.abs(tried * own - np.rint(tried * own)) > 5 * _NEAR, len(least)) > 0
        divisor[unsettled & ~off], unsettled = tried, unsettled & off
        own, of = own[unsettled[of]], of[unsettled[of]]
    return _with(plain, ratios * divisor[cell])


def _are_counts(values: np.ndarray) -> bool:
    """The least value is 1 however a matrix was made, so it proves nothing."""
    telling = values[(values > 1 + _NEAR) & (values < _SMALL_COUNTS)]
    return len(telling) > 10 and bool(np.mean(np.abs(telling - np.rint(telling)) < 2 * _NEAR) > 0.9)
