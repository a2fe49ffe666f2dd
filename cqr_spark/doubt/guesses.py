"""Likely values for the features that a row has lost, given those that it still has: a Gaussian copula."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from cqr_spark.trees.forest import Forest

DRAWS = 16
_POINTS, _MOST_RELATED = 96, 128
_NORMAL = np.array([NormalDist().inv_cdf((i + 0.5) / (2 * _POINTS + 1)) for i in range(2 * _POINTS + 1)])
"""The normal score of each half step along a feature's quantiles."""


@dataclass(frozen=True)
class Predictor:
    """Trees that guess one feature, when it alone is lost."""

    place: int
    booster: bytes
    errors: np.ndarray
    """One for each draw."""

    @cached_property
    def forest(self) -> Forest:
        return Forest([self.booster])


@dataclass(frozen=True)
class Guesses:
    """Quantiles of each feature and the correlations of their ranks. It holds no row."""

    features: np.ndarray
    """Rows of the feature matrix, with those that matter most first."""
    quantiles: np.ndarray
    """[feature, point]. A category's numbers are in the order of their mean target."""
    categorical: np.ndarray
    spread: np.ndarray
    """The standard deviation of the first features' normal scores, which ties make smaller than 1."""
    precision: np.ndarray
    """The inverse correlation of the first features. The others are drawn on their own."""
    predictors: list[Predictor] = field(default_factory=list)

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Return the normal scores of the first features."""
        return _scores(x[self.features[: len(self.precision)]], self.quantiles, self.categorical) / self.spread[:, None]

    def rules_out(self, x: np.ndarray, places: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether each row's other features leave no chance that the one at its place is extremely `high`, or low."""
        related, places = places < len(self.precision), np.minimum(places, len(self.precision) - 1)
        scores, own = self.scores(x), self.precision[places, places]
        mean = scores[places, np.arange(len(places))] - np.einsum("rf,fr->r", self.precision[places], scores) / own
        return related & ((_NORMAL[-2] - np.where(high, mean, -mean)) * np.sqrt(own) > 3.2)

    def with_predictor(self, place: int, booster: bytes, held: np.ndarray) -> "Guesses":
        """Add trees that give a feature's score from the others', if they beat the copula on rows `held` out."""
        scores = self.scores(held[:, np.isfinite(held[self.features[place]])])
        errors = scores[place] - Forest([booster]).predict(scores)[0]
        if (
            not len(errors)
            or errors.std() > 0.9 * (self.precision[place] @ scores).std() / self.precision[place, place]
        ):
            return self
        predictor = Predictor(place, booster, np.quantile(errors, (np.arange(DRAWS) + 0.5) / DRAWS))
        return replace(self, predictors=[*self.predictors, predictor])

    def draw(self, x: np.ndarray, lost: np.ndarray, count: int) -> np.ndarray:
        """Return ``x[feature, draw, row]``, with guesses where ``lost[place in features, row]``."""
        related, scores = len(self.precision), self.scores(x)
        predictors: dict[tuple, Predictor] = {(one.place,): one for one in self.predictors if count == DRAWS}
        drawn = np.repeat(x[:, None], count, axis=1)
        packed = np.ascontiguousarray(np.packbits(lost, axis=0).T)
        _, pattern, sizes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), False, True, True)
        for rows in np.split(np.argsort(pattern, kind="stable"), np.cumsum(sizes)[:-1]):
            own = np.flatnonzero(lost[:, rows[0]])
            z = np.repeat(_noise(len(self.features), count)[own, :, None], len(rows), axis=2)
            if predictor := predictors.get(tuple(own)):
                z[0] = predictor.forest.predict(np.ascontiguousarray(scores[:, rows])) + predictor.errors[:, None]
            elif len(inside := own[own < related]):
                covariance, known = np.linalg.inv(self.precision[np.ix_(inside, inside)]), scores[:, rows]
                known[inside] = 0
                mean = -covariance @ self.precision[inside] @ known
                z[: len(inside)] = mean[:, None] + (np.linalg.cholesky(covariance) @ z[: len(inside), :, 0])[..., None]
            point = np.searchsorted(_NORMAL[2:-1:2], z)
            drawn[np.ix_(self.features[own], np.arange(count), rows)] = self.quantiles[own[:, None, None], point]
        return drawn


@cache
def _noise(features: int, count: int) -> np.ndarray:
    """``[feature, draw]``: evenly spread normal scores, in another order for each feature."""
    steps = np.array([NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)])
    order = np.random.RandomState(0).rand(features, count).argsort(axis=1)  # This generator's stream never changes.
    return steps[order] / (steps.std() or 1)


def learn_guesses(
    x: np.ndarray, y: np.ndarray, features: np.ndarray, categorical: np.ndarray, more: np.ndarray
) -> Guesses:
    """`y` is any one number for each row of `x` that says how large its targets are. `more` rows help with the rest."""
    x, y = np.hstack([x[features], more[features]]) + 0.0, np.r_[y, np.zeros(more.shape[1])]
    quantiles = np.full((len(features), _POINTS), np.nan)
    for own, values, is_category in zip(quantiles, x, categorical):
        known = np.isfinite(values)
        values = order_by = values[known]
        if is_category and len(values):
            codes = values.astype(np.int64)
            order_by = (np.bincount(codes, y[known]) / (np.bincount(codes) + 1))[codes]
        if len(values):
            own[:] = values[np.lexsort([values, order_by])][(2 * np.arange(_POINTS) + 1) * len(values) // (2 * _POINTS)]
    scores = _scores(x[:_MOST_RELATED], quantiles, categorical)
    products = np.einsum("ir,jr->ij", scores, scores)  # Unlike a matrix product, it rounds alike on any cores.
    spread = np.sqrt(np.maximum(np.diag(products) / x.shape[1], 0.01)).round(9)
    correlation = products / x.shape[1] / np.outer(spread, spread)
    np.fill_diagonal(correlation, 1.0002 + len(spread) / x.shape[1] / 10)  # A few more rows, of unrelated features.
    return Guesses(features, quantiles, categorical, spread, np.linalg.inv(correlation).round(9))


def _scores(values: np.ndarray, quantiles: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """The normal score of each value's rank; and 0 for one that is missing, or a category too rare to have one."""
    scores = np.zeros(values.shape)
    for out, own, points, is_category in zip(scores, values, quantiles, categorical):
        if is_category:
            codes, first, size = np.unique(points, return_index=True, return_counts=True)
            at = np.minimum(np.searchsorted(codes, own), len(codes) - 1)
            out[:] = np.where(codes[at] == own, _NORMAL[2 * first[at] + size[at]], 0)
        else:
            rank = np.searchsorted(points, own, "left") + np.searchsorted(points, own, "right")
            out[:] = np.where(np.isnan(own), 0, _NORMAL[rank])
    return scores
