"""What trees learn slowly, given to them ready-made: a linear trend, and sums and differences of related features."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.runtime.jit import kernel

_PAIRS, _RELATED, _CONTINUOUS, _SAMPLE = 6, 0.5, 10, 50_000


@dataclass(frozen=True)
class LinearPart:
    numeric: np.ndarray
    standard: np.ndarray
    """[numeric feature, (least, greatest, mean, spread)]."""
    pairs: np.ndarray
    slopes: np.ndarray

    def standardised(self, x: np.ndarray) -> np.ndarray:
        return _standardise(np.ascontiguousarray(x), self.numeric, self.standard)

    def extend(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """`x` with a row for each sum and difference, and two rows of zeros that the centre and the scale will fill."""
        first, second = z[self.pairs[:, 0]], z[self.pairs[:, 1]]
        return np.concatenate([x, first + second, first - second, np.zeros((2, x.shape[1]))])


def learn_linear(
    x: np.ndarray, t: np.ndarray, root: np.ndarray, categorical: list[int], folds: list
) -> tuple[LinearPart, np.ndarray]:
    """Ridge regression with the penalty that is best out of fold; and its out-of-fold predictions.

    `root` is the square root of each row's weight.
    """
    sample = np.where(np.isfinite(x[:, :_SAMPLE]), x[:, :_SAMPLE], np.nan)
    numeric = np.setdiff1d(np.flatnonzero(~np.isnan(sample).all(axis=1)), categorical)
    standard = np.empty((len(numeric), 4))
    for row, values in zip(standard, sample[numeric]):
        values = values[~np.isnan(values)]
        clipped = np.clip(values, *np.quantile(values, [0.002, 0.998]))
        row[:] = clipped.min(), clipped.max(), clipped.mean(), clipped.std() if np.ptp(clipped) else np.inf
    z = _standardise(np.ascontiguousarray(x), numeric, standard)

    related = _related_pairs(z, z @ z.T / len(t))
    z, t = z * root, t * root
    gram, moment = z @ z.T, z @ t
    held = [(rows, z[:, rows]) for _, rows in folds]
    rest = [(gram - part @ part.T, moment - part @ t[rows], part @ part.T, part @ t[rows]) for rows, part in held]

    def slopes(penalty: float) -> list[np.ndarray]:
        return [np.linalg.solve(own + penalty * np.eye(len(z)), right) for own, right, *_ in rest]

    def error(penalty: float) -> float:
        return sum(b @ own @ b - 2 * b @ right for b, (*_, own, right) in zip(slopes(penalty), rest))

    by_fold = slopes(min(np.logspace(-2, 4, 13), key=error))
    out_of_fold = np.zeros(len(t))
    for (rows, part), own in zip(held, by_fold):
        out_of_fold[rows] = weighted_sum(np.ascontiguousarray(part), own) / root[rows]
    return LinearPart(numeric, standard, related, np.mean(by_fold, axis=0)), out_of_fold


def _related_pairs(z: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    continuous = np.array([len(np.unique(values[:2000])) > _CONTINUOUS for values in z], dtype=bool)
    strength = np.triu(np.abs(correlation).round(9) * np.outer(continuous, continuous), 1)
    strongest = np.argsort(-strength, axis=None, kind="stable")[:_PAIRS]
    strongest = strongest[strength.ravel()[strongest] >= _RELATED]
    return np.column_stack(np.divmod(strongest, max(len(z), 1)))


@kernel()
def _standardise(x: np.ndarray, numeric: np.ndarray, standard: np.ndarray) -> np.ndarray:
    z = np.empty((len(numeric), x.shape[1]))
    for i in range(len(numeric)):
        values, least, greatest = x[numeric[i]], standard[i, 0], standard[i, 1]
        mean, shrink = standard[i, 2], 1 / standard[i, 3]
        for r in range(len(values)):
            z[i, r] = 0.0 if np.isnan(values[r]) else (min(max(values[r], least), greatest) - mean) * shrink
    return z


@kernel()
def weighted_sum(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``weights @ rows``, rounded the same way wherever a column falls in its batch."""
    total = np.zeros(rows.shape[1])
    for i in range(len(weights)):
        for r in range(len(total)):
            total[r] += weights[i] * rows[i, r]
    return total
