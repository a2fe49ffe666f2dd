"""The default model's LightGBM parameters, which follow the size of the table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cqr_spark.quantile_models.bands import split_gains
from cqr_spark.quantile_models.boosting import Trainer

SMALL, MEDIUM, LARGE = 3_000, 25_000, 100_000
_FINE_FROM, _WIDE_FROM = 10_000, 12
_SHARED = {"min_data_in_bin": 1, "feature_pre_filter": False, "feature_fraction_bynode": 0.7}


class Member(NamedTuple):
    """One kind of trees in the centre's blend."""

    params: dict[str, Any]
    trend: float
    """The share of the linear trend that it starts from."""
    refits: int
    """How many boosters on all the rows take the place of the folds' boosters."""
    boosters: Sequence[bytes] = ()


def folds(rows: int) -> int:
    """On a large table one holdout is as good as several folds, and far quicker."""
    return 5 if rows <= SMALL else 3 if rows <= LARGE else 1


def bins(rows: int, features: int) -> int:
    """A split takes time for each bin of each feature, so the more features there are, the coarser each is cut."""
    if rows <= SMALL and features > 3:
        return 63
    return 255 if rows > LARGE else int(np.clip(1_500 // features, 63, 511))


def members(rows: int, features: int) -> list[Member]:
    """Return robust trees; and on tables of middling size, more random ones that start from the linear trend."""
    shared = _SHARED | {"num_leaves": int(np.clip(np.sqrt(rows) / 2, 8, 96)), "lambda_l2": 1, "min_data_per_group": 10}
    shared |= {"early_stopping_round": 10}
    if rows > MEDIUM:
        quick = {"learning_rate": 0.15 if rows <= LARGE else 0.2, "num_iterations": 300, "min_data_in_leaf": 20}
        robust = {"objective": "huber", "alpha": 1.0, "feature_fraction_bynode": 0.5, "num_leaves": 96}
        return [Member(shared | quick | robust, 0.0, 0)]
    robust = {"objective": "huber", "alpha": 0.2, "learning_rate": 0.28, "num_iterations": 200, "min_data_in_leaf": 5}
    robust |= {"bagging_fraction": 0.8, "bagging_freq": 1} | _drawn(0.5, features)
    if rows <= SMALL:
        return [Member(shared | robust, 0.0, 0)]
    if rows > _FINE_FROM:  # With this many rows one member can afford fine detail, which coarser cuts pay for.
        robust |= {"num_leaves": min(rows // 120, 150), "max_bin": 63}
    random = {"objective": "l2", "learning_rate": 0.17, "num_iterations": 180, "min_data_in_leaf": 3}
    return [Member(shared | robust, 0.0, 1), Member(shared | random | _drawn(0.3, features), 1.0, 1)]


def _drawn(share: float, features: int) -> dict[str, float]:
    """Offer each split this share of the features. Only those that a whole tree goes without save any time."""
    by_tree = share**0.5 if features >= _WIDE_FROM else 1.0
    return {"feature_fraction": by_tree, "feature_fraction_bynode": share / by_tree}


def deep_member(trainer: Trainer, x: np.ndarray, t: np.ndarray) -> Member:
    """Return a few deep trees, kept to the features that matter most. They win where those all but fix the target."""
    deep = _SHARED | {"num_leaves": int(np.clip(len(t) // 8, 2, 250)), "min_data_in_leaf": 2, "learning_rate": 0.3}
    deep |= {"feature_fraction_bynode": 1.0, "bagging_fraction": 0.7, "bagging_freq": 1}
    gains = split_gains([trainer.train(deep | {"num_iterations": 3}, x, t)], len(x))
    favour = np.sqrt(gains / (gains.max() or 1)).round(3).clip(min=0.01)
    deep |= {"feature_contri": favour.tolist(), "max_bin": 255, "num_iterations": 30, "early_stopping_round": 2}
    return Member(deep, 0.0, 5 if len(t) <= SMALL else 2)


def scale_params(rows: int) -> dict[str, Any]:
    return _SHARED | {
        **{"objective": "gamma", "metric": "gamma", "learning_rate": 0.1, "num_leaves": 8},
        **{"min_data_in_leaf": 10 if rows <= SMALL else 20, "max_delta_step": 3},
        **{"bagging_fraction": 0.7, "bagging_freq": 1, "num_iterations": 150, "early_stopping_round": 10},
    }


def edge_params(rows: int, level: float) -> dict[str, Any]:
    fewest = max(40, round(2 / min(level, 1 - level)))  # A leaf needs a few rows beyond the quantile.
    return _SHARED | {
        **{"objective": "quantile", "alpha": level, "learning_rate": 0.13, "num_leaves": 6 if rows <= SMALL else 12},
        **{"min_data_in_leaf": fewest, "extra_trees": True, "num_iterations": 50, "early_stopping_round": 6},
    }
