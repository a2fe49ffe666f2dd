"""Training the default model. Boosting on the pinball loss learns the signal slowly, so the signal comes first.

1. The centre μ: a blend of trees, a small network and a ridge regression, weighted by how each does out of fold.
2. The scale s: trees with the gamma loss, on the absolute out-of-fold residuals.
3. The edges: quantiles of residual / s.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import nnls

from cqr_spark.quantile_models.bands import count_trees, split_gains
from cqr_spark.quantile_models.boosting import Folds, Trainer
from cqr_spark.quantile_models.location_scale import recipe
from cqr_spark.quantile_models.location_scale.band import LocationScaleBand
from cqr_spark.quantile_models.location_scale.linear import learn_linear, weighted_sum
from cqr_spark.quantile_models.location_scale.network import Network, train_network
from cqr_spark.quantile_models.location_scale.recipe import Member
from cqr_spark.quantile_models.location_scale.warp import learn_warp
from cqr_spark.quantile_models.parameters import overridden
from cqr_spark.trees.forest import Forest

_NOISE_ROWS, _NOISE_FOLDS = 120_000, 3
"""The noise is smoother than the signal, and this many rows are enough to learn it."""
_MOST_FEATURES = 128


def train_location_scale(
    trainer: Trainer,
    x: np.ndarray,
    y: np.ndarray,
    unit: np.ndarray,
    levels: list[float],
    count: int | None,
    params: dict[str, Any],
) -> LocationScaleBand:
    """Train on rows in random order, in `count` folds that keep each `unit` together. `params` are the user's."""
    n, warp = len(y), learn_warp(y)
    count = count or recipe.folds(n)
    t, folds = warp.forward(y), make_folds(unit, count)
    used = _screen(trainer, x, t)
    if len(used) < len(x):
        x, trainer = x[used], replace(trainer, categorical=np.flatnonzero(np.isin(used, trainer.categorical)).tolist())
    trainer = replace(trainer, bins=recipe.bins(n, len(x)))

    root = np.ones(n) if trainer.weight is None else np.sqrt(trainer.weight)
    linear, linear_held = learn_linear(x, t, root, trainer.categorical, folds)
    z = linear.standardised(x)
    x = linear.extend(x, z)
    centre = _Centre(x, t, folds, root, weighted_sum(z, linear.slopes), linear_held, params)
    members, network, weights, mu = centre.blended(trainer, z)

    is_small = n <= recipe.MEDIUM
    rows = centre.held[:_NOISE_ROWS]
    noise = partial(_noise, x=x[:, rows], t=t[rows], mu=mu[:_NOISE_ROWS], unit=unit[rows], rows=rows, levels=levels)
    chosen = [(one, weight) for one, weight in zip(members, weights) if weight]
    refits = [partial(centre.refitted, member=one) for one, _ in chosen]
    (scale, scale_unit, edges), *boosters = _together(trainer, [partial(noise, count=count), *refits], is_small)
    return LocationScaleBand(
        used=used,
        warp=warp,
        linear=linear,
        linear_weight=weights[-1] + sum(weight * one.trend for one, weight in chosen),
        network=network if weights[-2] else None,
        network_weight=weights[-2],
        centre=[text for own in boosters for text in own],
        centre_weights=np.array([weight / len(own) for own, (_, weight) in zip(boosters, chosen) for _ in own]),
        scale=scale,
        scale_unit=scale_unit,
        edges=edges,
    )


@dataclass(frozen=True)
class _Centre:
    """The rows that the centre is learnt from."""

    x: np.ndarray
    t: np.ndarray
    folds: Folds
    root: np.ndarray
    trend: np.ndarray
    trend_held: np.ndarray
    params: dict[str, Any]

    @cached_property
    def held(self) -> np.ndarray:
        return np.sort(np.concatenate([rows for _, rows in self.folds]))

    def blended(self, trainer: Trainer, z: np.ndarray) -> tuple[list[Member], Network, np.ndarray, np.ndarray]:
        """Return the trees, the network, their weights with the ridge's last, and the blend's held-out predictions."""
        x, t, folds, is_small = self.x, self.t, self.folds, len(self.t) <= recipe.MEDIUM

        def smooth(own: Trainer) -> tuple[Network, np.ndarray]:
            network = train_network(z, x, t, folds, own)
            return network, _out_of_fold(folds, lambda rows: network.by_fold(z[:, rows], x[:, rows]))

        def tried(own: Trainer) -> tuple[Member, np.ndarray]:
            return self._trained(own, recipe.deep_member(own, x[:-2], t), folds[:1])

        jobs: list = [partial(self._trained, member=one, folds=folds) for one in recipe.members(len(t), len(x) - 2)]
        done = _together(trainer, [*jobs, smooth, *[tried] * is_small], is_small)
        *members, network = (one for one, _ in done[: len(jobs) + 1])
        guesses = np.array([*(guess for _, guess in done[: len(jobs) + 1]), self.trend_held])
        weights = _blend(guesses[:, self.held], t[self.held], self.root[self.held])
        mu = weights @ guesses
        # Where deep trees win they are nearly exact on most rows, which a blend would spoil. They get all or nothing.
        if is_small and self._error(done[-1][1], folds[0][1]) < 1.05 * self._error(mu, folds[0][1]):
            deep, guess = self._trained(trainer, done[-1][0], folds)
            if self._error(guess, self.held) < 0.95 * self._error(mu, self.held):
                return [deep], network, np.array([1.0, 0.0, 0.0]), guess[self.held]
        return members, network, weights, mu[self.held]

    def refitted(self, trainer: Trainer, member: Member) -> list[bytes]:
        """Return the boosters to keep: new ones on all the rows if the member asks for any, or else the folds'."""
        rounds = {"num_iterations": round(1.2 * count_trees([member.boosters[0]]))}
        params, y = overridden(member.params, self.params), self.t - member.trend * self.trend
        own = (overridden(params, rounds) | {"seed": trainer.seed ^ i} for i in range(member.refits))
        return [trainer.train(one, self.x[:-2], y) for one in own] or list(member.boosters)

    def _trained(self, trainer: Trainer, member: Member, folds: Folds) -> tuple[Member, np.ndarray]:
        params, y = overridden(member.params, self.params), self.t - member.trend * self.trend
        boosters = trainer.cross_train(params, self.x[:-2], y, folds)
        guess = _by_trees(boosters, self.x, folds) + member.trend * self.trend_held
        return member._replace(boosters=boosters), guess

    def _error(self, guess: np.ndarray, rows: np.ndarray) -> float:
        return float(np.abs(self.t - guess)[rows] @ self.root[rows] ** 2)


def _noise(
    trainer: Trainer,
    x: np.ndarray,
    t: np.ndarray,
    mu: np.ndarray,
    unit: np.ndarray,
    rows: np.ndarray,
    levels: list[float],
    count: int,
) -> tuple[list[bytes], float, list[list[bytes]]]:
    """Learn the scale, its unit and the edges, from the held-out predictions `mu` of some `rows`."""
    trainer = trainer if trainer.weight is None else replace(trainer, weight=trainer.weight[rows])
    x[-2], residual, folds = mu, t - mu, make_folds(unit, min(count, _NOISE_FOLDS))
    size = np.abs(residual) + max(1e-3 * np.abs(residual).mean(), 1e-12)  # The gamma loss cannot take 0.
    scale = trainer.cross_train(recipe.scale_params(len(t)), x[:-1], size / size.mean(), folds)
    x[-1] = s = size.mean() * (_by_trees(scale, x, folds) if len(folds) > 1 else Forest(scale).predict(x)[0])

    def edge(own: Trainer, level: float) -> list[bytes]:
        return own.cross_train(recipe.edge_params(len(t), level), x, residual / s, folds, weight=s / s.mean())

    return scale, size.mean(), _together(trainer, [partial(edge, level=level) for level in levels], True)


def make_folds(unit: np.ndarray, count: int) -> Folds:
    """Runs of neighbouring units, of about equal size. A count of 1 holds out the last fifth."""
    parts = 5 if count == 1 else count
    ordered = np.sort(unit)
    middle = (np.searchsorted(ordered, unit, "left") + np.searchsorted(ordered, unit, "right")) // 2
    fold = middle * parts // len(unit)
    if np.bincount(fold).max() > 0.9 * len(unit):  # Nearly all rows are one unit, and nothing can be held apart.
        fold = np.arange(len(unit)) % parts
    names = np.unique(fold)[-1:] if count == 1 else np.unique(fold)
    return [(np.flatnonzero(fold != name), np.flatnonzero(fold == name)) for name in names]


def _screen(trainer: Trainer, x: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Of very many features, those that two quick boosters find useful: for the signal, and for the noise."""
    if len(x) <= _MOST_FEATURES:
        return np.arange(len(x))
    quick = {"max_bin": 15, "num_leaves": 15, "learning_rate": 0.15, "feature_fraction": 0.25, "min_data_in_leaf": 10}
    signal = trainer.train(quick | {"num_iterations": 100}, x, t)
    noise = trainer.train(quick | {"num_iterations": 30}, x, np.abs(t - Forest([signal]).predict(x)[0]))
    ranked = [np.argsort(-split_gains([booster], len(x)), kind="stable") for booster in (signal, noise)]
    return np.union1d(ranked[0][: _MOST_FEATURES * 3 // 4], ranked[1][: _MOST_FEATURES // 4])


def _out_of_fold(folds: Folds, by_fold: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return each row's prediction by the model of the fold that held it out, or 0 if none did."""
    out = np.zeros(sum(map(len, folds[0])))
    for k, (_, rows) in enumerate(folds):
        out[rows] = by_fold(rows)[k]
    return out


def _by_trees(boosters: list[bytes], x: np.ndarray, folds: Folds) -> np.ndarray:
    forest = Forest(boosters)  # Laying out each alone takes longer than evaluating the others in vain.
    return _out_of_fold(folds, lambda rows: forest.predict(x[:, rows]))


def _blend(guesses: np.ndarray, t: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1. A member that adds next to nothing is not worth evaluating."""
    weights = nnls((guesses * root).T, t * root)[0].round(6)
    weights[weights < 0.03 * weights.sum()] = 0
    return weights / weights.sum() if weights.any() else np.eye(len(guesses))[0]


def _together(trainer: Trainer, jobs: Sequence[Callable[[Trainer], Any]], side_by_side: bool) -> list[Any]:
    """On a small table, a thread for each job is far quicker than all threads for each tree."""
    workers = min(trainer.threads, len(jobs)) if side_by_side else 1
    own = replace(trainer, threads=trainer.threads // workers)
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda job: job(own), jobs))
