"""`match`: how much likelier each row is in another table, as a classifier's odds (Bickel and others, 2009)."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.fitting.samples import sample_rows
from cqr_spark.quantile_models.bands import split_gains
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.trees.forest import Forest

ODDS = "cqr_spark odds"
log = logging.getLogger("cqr_spark")
_FOLDS, _MOST_FEATURES, _FEWEST_ROWS = 4, 128, 20
_SOME_BEYOND, _MOST_BEYOND = 0.1, 0.5
_TREES = {
    **{"objective": "binary", "learning_rate": 0.15, "num_leaves": 6, "min_data_in_leaf": 30, "lambda_l2": 5},
    **{"extra_trees": True, "num_iterations": 400, "early_stopping_round": 15, "max_bin": 63},
}


@dataclass(frozen=True)
class Odds:
    """The task that gives each row its density ratio, up to a constant."""

    quantiles: Quantiles
    features: np.ndarray
    boosters: list[bytes]
    """One for each fold. They read `features`, and then the first target's centre and width."""

    @property
    def columns(self) -> list[Column]:
        return self.quantiles.required

    @property
    def fields(self) -> dict[str, str]:
        return {ODDS: "double"}

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.boosters)

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        log_odds = self._forest.predict(_described(self.quantiles, self.features, inputs, rows))
        return {ODDS: np.exp(sum(log_odds) / len(log_odds))}


def learn_odds(table: Table, rows: int, match: Table, quantiles: Quantiles, seed: int) -> Odds:
    """Learn to tell a sample of `match` from one of `table`, which has this many `rows`."""
    from cqr_spark.quantile_models.boosting import Trainer  # LightGBM is slow to import, and scoring needs none.

    encoder = quantiles.encoder
    if (wanted := match.count()) < _FEWEST_ROWS:
        raise CQRError(
            f"The table to match has {wanted} rows, and needs {_FEWEST_ROWS}. Check its path and any filter."
        )
    for column in quantiles.required:
        match.header.bind(column, "column to match on")
    # Dates tell any two periods apart, and would leave no row in common.
    dates = {*encoder.timed, *encoder.calendar_rows}
    ranked = dict.fromkeys([*quantiles.ranked().tolist(), *range(encoder.width)])
    features = np.array([j for j in ranked if j not in dates][:_MOST_FEATURES], np.int64)
    samples = [sample_rows(*own, quantiles.required, encoder.width, seed) for own in ((table, rows), (match, wanted))]
    x = np.hstack([_described(quantiles, features, one.inputs, len(one.copies)) for one in samples])
    y = np.repeat([0.0, 1.0], [len(one.copies) for one in samples])
    weight = np.concatenate([one.copies / one.copies.mean() for one in samples])
    # A row that both tables have is held out on both sides at once.
    fold = np.random.default_rng(seed).permutation(len(y))[np.unique(np.nan_to_num(x), axis=1, return_inverse=True)[1]]
    fold = (np.arange(len(y)) if len(np.unique(fold)) < 10 * _FOLDS else fold.ravel()) % _FOLDS
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    categorical = np.flatnonzero(np.isin(features, list(encoder.categories))).tolist()
    boosters = Trainer(categorical, seed, 2).cross_train(_TREES, x, y, folds, weight)
    # Without its link, a booster gives the log of the odds.
    boosters = [one.replace(b"objective=binary sigmoid:1", b"objective=regression") for one in boosters]
    log_odds = Forest(boosters).predict(x).mean(axis=0)
    if (beyond := np.average(log_odds > log_odds[y == 0].max(), weights=weight * y)) > _SOME_BEYOND:
        gains = split_gains(boosters, len(x))[: len(features)]
        main = f", above all in {encoder.names[features[gains.argmax()]]!r}" if gains.any() else ""
        found = (
            f"{beyond:.0%} of the rows to match are unlike every labelled row{main}, and no weights can stand for them."
        )
        if beyond > _MOST_BEYOND:
            raise CQRError(f"{found} Label some rows like them, and recalibrate on those.")
        log.warning(found)
    return Odds(quantiles, features, boosters)


def _described(quantiles: Quantiles, features: np.ndarray, inputs: Inputs, rows: int) -> np.ndarray:
    x, band = quantiles.band(inputs, rows)
    lo, centre, hi = band[:, 0, 0].T
    # Where time is a feature, the centre follows its trend, and tells the periods apart as the date would.
    return np.vstack([x[features], centre * (not quantiles.encoder.timed), hi - lo])
