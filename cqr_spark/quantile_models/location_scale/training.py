"""Training the default model. Boosting on the pinball loss learns the signal slowly, so the signal comes first.

1. The centre μ: a blend of trees, a small network and a ridge regression, weighted by how each does out of fold.
2. The scale s: trees with the gamma loss, on the absolute out-of-fold residuals.
3. The edges: quantiles of residual / s.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import nnls

from cqr_spark.quantile_models.bands import count_trees, split_gains
from cqr_spark.quantile_models.boosting import Folds, Trainer
from cqr_spark.quantile_models.location_scale.band import LocationScaleBand
from cqr_spark.quantile_models.location_scale.linear import learn_linear, weighted_sum
from cqr_spark.quantile_models.location_scale.network import train_network
from cqr_spark.quantile_models.location_scale.warp import learn_warp
from cqr_spark.quantile_models.parameters import overridden
from cqr_spark.trees.forest import Forest

_SMALL, _MEDIUM, _LARGE = 3_000, 25_000, 100_000
"""Rows up to which there are 8, 5 and 3 folds. Beyond, one holdout is as good, and far quicker."""
_MOST_FEATURES, _FINE_FROM = 128, 10_000
_DEEP = 2
"""The place of the deep trees among the members."""
_NOISE_ROWS = 120_000
"""The noise is smoother than the signal, and this many rows are enough to learn it."""
_SHARED = {"min_data_in_bin": 1, "feature_pre_filter": False, "feature_fraction_bynode": 0.7}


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
    n = len(y)
    count = count or (8 if n <= _SMALL else 5 if n <= _MEDIUM else 3 if n <= _LARGE else 1)
    warp = learn_warp(y)
    t, folds = warp.forward(y), make_folds(unit, count)
    if n <= _SMALL and len(x) > 3:  # So few rows, over several features, gain nothing from finer cuts.
        trainer = replace(trainer, bins=63)
    used = _screen(trainer, x, t)
    if len(used) < len(x):
        x, trainer = x[used], replace(trainer, categorical=np.flatnonzero(np.isin(used, trainer.categorical)).tolist())

    root = np.ones(n) if trainer.weight is None else np.sqrt(trainer.weight)
    linear, linear_held = learn_linear(x, t, root, trainer.categorical, folds)
    z = linear.standardised(x)
    x, trend = linear.extend(x, z), weighted_sum(z, linear.slopes)
    # Each member is its parameters, and the share of the linear trend that it starts from.
    members = [(overridden(ours, params), share) for ours, share in _centre_members(trainer, x[:-2], t)]
    jobs = [
        partial(Trainer.cross_train, params=own, x=x[:-2], y=t - share * trend, folds=folds) for own, share in members
    ]
    *centres, network = _together(trainer, [*jobs, lambda _: train_network(z, x, t, folds, trainer)], n <= _MEDIUM)

    held = np.sort(np.concatenate([rows for _, rows in folds]))
    trees_held = [_by_trees(boosters, x, folds) + one[1] * linear_held for boosters, one in zip(centres, members)]
    network_held = _out_of_fold(n, folds, lambda k, rows: network.by_fold(z[:, rows], x[:, rows])[k])
    guesses = np.array([*trees_held, network_held, linear_held])[:, held]
    weights = _blend(guesses, t[held], root[held], _DEEP if len(members) > _DEEP else None)

    if _SMALL < n <= _MEDIUM:  # Two boosters on all the rows do better than five on most, and are quicker to evaluate.
        for i in np.flatnonzero(weights[: len(members)]):
            centres[i] = _refit(trainer, members[i][0], centres[i], x[:-2], t - members[i][1] * trend)

    rows = held[:_NOISE_ROWS]
    x, folds = x[:, rows], make_folds(unit[rows], min(count, 5))
    trainer = trainer if trainer.weight is None else replace(trainer, weight=trainer.weight[rows])
    x[-2] = (weights @ guesses)[:_NOISE_ROWS]
    residual = t[rows] - x[-2]
    size = np.abs(residual) + max(1e-3 * np.abs(residual).mean(), 1e-12)  # The gamma loss cannot take 0.
    scale = trainer.cross_train(_scale_params(len(rows)), x[:-1], size / size.mean(), folds)
    x[-1] = s = size.mean() * _by_trees(scale, x, folds)

    def edge(own: Trainer, level: float) -> list[bytes]:
        return own.cross_train(_edge_params(len(rows), level), x, residual / s, folds, weight=s / s.mean())

    chosen = [(boosters, weight) for boosters, weight in zip(centres, weights) if weight]
    return LocationScaleBand(
        used=used,
        warp=warp,
        linear=linear,
        linear_weight=weights[-1] + sum(weight * one[1] for weight, one in zip(weights, members)),
        network=network if weights[-2] else None,
        network_weight=weights[-2],
        centre=[text for boosters, _ in chosen for text in boosters],
        centre_weights=np.array([weight / len(boosters) for boosters, weight in chosen for _ in boosters]),
        scale=scale,
        scale_unit=size.mean(),
        edges=_together(trainer, [partial(edge, level=level) for level in levels], True),
    )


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


def _centre_members(trainer: Trainer, x: np.ndarray, t: np.ndarray) -> list[tuple[dict[str, Any], float]]:
    n = len(t)
    shared = _SHARED | {"num_leaves": int(np.clip(np.sqrt(n) / 1.5, 8, 96)), "lambda_l2": 1, "min_data_per_group": 10}
    shared |= {"num_iterations": 500, "early_stopping_round": 20}
    robust = shared | {"objective": "huber", "feature_fraction_bynode": 0.5}
    if n > _MEDIUM:
        quick = {"alpha": 1.0, "learning_rate": 0.15 if n <= _LARGE else 0.2, "num_iterations": 300}
        return [(robust | quick | {"min_data_in_leaf": 20, "early_stopping_round": 10}, 0.0)]
    bagged = {"alpha": 0.2, "learning_rate": 0.13, "min_data_in_leaf": 5, "bagging_fraction": 0.8, "bagging_freq": 1}
    random = {"objective": "l2", "feature_fraction_bynode": 0.3, "learning_rate": 0.11, "min_data_in_leaf": 3}
    if n > _FINE_FROM:  # With this many rows one member can afford fine detail, which coarser cuts pay for.
        bagged |= {"num_leaves": min(n // 90, 200), "max_bin": 127}
    return [(robust | bagged, 0.0), (shared | random, 1.0), (_deep_params(trainer, x, t), 0.0)]


def _deep_params(trainer: Trainer, x: np.ndarray, t: np.ndarray) -> dict[str, Any]:
    """A few deep trees, kept to the features that matter most. They win where those all but fix the target."""
    deep = _SHARED | {"num_leaves": int(np.clip(len(t) // 8, 2, 250)), "min_data_in_leaf": 2, "learning_rate": 0.25}
    deep |= {"feature_fraction_bynode": 1.0, "bagging_fraction": 0.7, "bagging_freq": 1, "max_bin": 255}
    gains = split_gains([trainer.train(deep | {"num_iterations": 5}, x, t)], len(x))
    favour = np.sqrt(gains / (gains.max() or 1)).round(3).clip(min=0.01)
    return deep | {"feature_contri": favour.tolist(), "num_iterations": 40, "early_stopping_round": 4}


def _refit(trainer: Trainer, params: dict[str, Any], by_fold: list[bytes], x: np.ndarray, t: np.ndarray) -> list[bytes]:
    params = overridden(params, {"num_iterations": round(1.1 * count_trees(by_fold[:1]))})
    jobs = [partial(Trainer.train, params=params | {"seed": trainer.seed ^ i}, x=x, y=t) for i in range(2)]
    return _together(trainer, jobs, True)


def _scale_params(n: int) -> dict[str, Any]:
    return _SHARED | {
        **{"objective": "gamma", "metric": "gamma", "learning_rate": 0.08, "num_leaves": 16},
        **{"min_data_in_leaf": 10 if n <= _SMALL else 20, "extra_trees": True, "max_delta_step": 3},
        **{"bagging_fraction": 0.7, "bagging_freq": 1, "num_iterations": 300, "early_stopping_round": 15},
    }


def _edge_params(n: int, level: float) -> dict[str, Any]:
    # A leaf needs a few rows beyond the quantile.
    fewest = max(40, round(2 / min(level, 1 - level)))
    return _SHARED | {
        **{"objective": "quantile", "alpha": level, "learning_rate": 0.08, "num_leaves": 6 if n <= _SMALL else 12},
        **{"min_data_in_leaf": fewest, "extra_trees": True, "num_iterations": 100, "early_stopping_round": 10},
    }


def _screen(trainer: Trainer, x: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Of very many features, those that two quick boosters find useful: for the signal, and for the noise."""
    if len(x) <= _MOST_FEATURES:
        return np.arange(len(x))
    quick = {"max_bin": 15, "num_leaves": 15, "learning_rate": 0.15, "feature_fraction": 0.25, "min_data_in_leaf": 10}
    signal = trainer.train(quick | {"num_iterations": 100}, x, t)
    noise = trainer.train(quick | {"num_iterations": 30}, x, np.abs(t - Forest([signal]).predict(x)[0]))
    ranked = [np.argsort(-split_gains([booster], len(x)), kind="stable") for booster in (signal, noise)]
    return np.union1d(ranked[0][: _MOST_FEATURES * 3 // 4], ranked[1][: _MOST_FEATURES // 4])


def _out_of_fold(n: int, folds: Folds, predict: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each row's prediction by the model of the fold that held it out. With one holdout, that model's for all."""
    out = np.empty(n)
    for k, rows in enumerate([held for _, held in folds] if len(folds) > 1 else [np.arange(n)]):
        out[rows] = predict(k, rows)
    return out


def _by_trees(boosters: list[bytes], x: np.ndarray, folds: Folds) -> np.ndarray:
    return _out_of_fold(x.shape[1], folds, lambda k, rows: Forest([boosters[k]]).predict(x[:, rows])[0])


def _blend(guesses: np.ndarray, t: np.ndarray, root: np.ndarray, loner: int | None) -> np.ndarray:
    """Weights that sum to 1. A member that adds next to nothing is not worth evaluating.

    The `loner` gets all the weight or none. Where it wins, it is nearly exact on most rows, which a blend would spoil.
    """
    each = np.eye(len(guesses))
    others = 1.0 if loner is None else 1 - each[loner]
    weights = nnls((guesses * root).T * others, t * root)[0].round(6)
    weights[weights < 0.03 * weights.sum()] = 0
    choices = [weights / weights.sum() if weights.any() else each[0], *([] if loner is None else [each[loner]])]
    errors = [np.abs(t - own @ guesses) @ root**2 for own in choices]
    return choices[int(errors[-1] < 0.95 * errors[0])]


def _together(trainer: Trainer, jobs: Sequence[Callable[[Trainer], Any]], side_by_side: bool) -> list[Any]:
    """On a small table, a thread for each job is far quicker than all threads for each tree."""
    workers = min(trainer.threads, len(jobs)) if side_by_side else 1
    own = replace(trainer, threads=trainer.threads // workers)
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda job: job(own), jobs))
