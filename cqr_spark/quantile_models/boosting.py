"""Calling LightGBM to train: repeatable for any number of threads, silent, and with users' parameters on top."""

import re
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from cqr_spark.quantile_models.bands import BoosterBand, split_features
from cqr_spark.quantile_models.parameters import names_of, overridden

Folds = list[tuple[np.ndarray, np.ndarray]]
_FIXED = {"verbosity": -1, "deterministic": True, "force_col_wise": True}
_STATISTICS = re.compile(r"\n(?:tree_sizes|leaf_weight|leaf_count|internal_\w+)=.*")


def _without(name: str, params: dict[str, Any]) -> dict[str, Any]:
    return {own: value for own, value in params.items() if own not in names_of(name)}


@dataclass(frozen=True)
class Trainer:
    categorical: list[int]
    seed: int
    threads: int
    bins: int = 255
    weight: np.ndarray | None = None
    """The weight of each row that it will be given, with a mean of about 1."""

    def train(self, params: dict[str, Any], x: np.ndarray, y: np.ndarray) -> bytes:
        """Nothing is held out, so nothing stops early."""
        params, rounds = self._complete(_without("early_stopping_round", params))
        return _text(lightgbm.train(params, self._dataset(params, x, y, None), rounds), -1)

    def imitate(self, x: np.ndarray, values: np.ndarray) -> BoosterBand:
        """Train quick trees to stand in for another model, which gave these `values`."""
        shift, scale = float(np.median(values)), float(values.std()) or 1.0
        params = {"num_iterations": 60, "learning_rate": 0.15, "min_data_in_leaf": 5, "feature_pre_filter": False}
        boosters = [self.train(params, x, (values - shift) / scale)]
        return BoosterBand(boosters, [[None, 0, None]], split_features(boosters), shift, scale)

    def cross_train(
        self, params: dict[str, Any], x: np.ndarray, y: np.ndarray, folds: Folds, weight: np.ndarray | None = None
    ) -> list[bytes]:
        """One booster for each fold, all stopped at the round that is best over the held-out rows."""
        params, rounds = self._complete(params)
        result = lightgbm.cv(params, self._dataset(params, x, y, weight), rounds, folds=folds, return_cvbooster=True)
        together: Any = result["cvbooster"]
        return [_text(booster, together.best_iteration) for booster in together.boosters]

    def _complete(self, params: dict[str, Any]) -> tuple[dict[str, Any], int]:
        """The parameters, and apart from them the rounds: older versions warn when they find those inside."""
        ours = {"seed": self.seed, "num_threads": self.threads, "max_bin": self.bins, "num_iterations": 100}
        params = overridden(_FIXED | ours, params)
        rounds = [value for name, value in params.items() if name in names_of("num_iterations")]
        return _without("num_iterations", params), rounds[-1]

    def _dataset(self, params: dict[str, Any], x: np.ndarray, y: np.ndarray, weight: Any) -> lightgbm.Dataset:
        if self.weight is not None:
            weight = self.weight if weight is None else weight * self.weight
        return lightgbm.Dataset(x.T, y, weight=weight, categorical_feature=self.categorical, params=params)


def _text(booster: lightgbm.Booster, rounds: int) -> bytes:
    """The trees alone: the parameters that follow them hold the number of threads, which is no part of a model.

    The nodes' statistics, which are nearly half of the text, go too. LightGBM still reads what is left.
    """
    trees, end, _ = booster.model_to_string(num_iteration=rounds).partition("end of trees\n")
    return (_STATISTICS.sub("", trees) + end).encode()
