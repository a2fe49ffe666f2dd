"""`cross_folds`: each row is scored by a model that was trained on the other folds (Vovk, 2015)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from cqr_spark.errors import CQRError, TooFewRows
from cqr_spark.fitting.splits import UNIT
from cqr_spark.quantile_models.bands import Band, BandDefaults
from cqr_spark.schema.columns import Column, Inputs, take
from cqr_spark.scoring.scorer import Quantiles

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training


@dataclass(frozen=True)
class OutOfFold(BandDefaults):
    """A band that passes each row to the model that never saw it. It serves calibration, and is never saved."""

    whole: Band
    """The model of all the rows, which is kept."""
    bands: list[Band]
    cuts: np.ndarray
    """The unit at which each fold but the first begins."""

    @property
    def used(self) -> np.ndarray:
        return np.unique(np.concatenate([band.used for band in [self.whole, *self.bands]]))

    @property
    def columns(self) -> list[Column]:
        return self.whole.columns

    @property
    def reads(self) -> list[Column]:
        return [*self.whole.reads, UNIT]

    @property
    def description(self) -> str:
        return self.whole.description

    def gain(self, width: int) -> np.ndarray:
        return self.whole.gain(width)

    def held(self, x: np.ndarray, inputs: Inputs) -> Inputs:
        fold, each = _fold(self.cuts, inputs[UNIT]), [band.held(x, inputs) for band in self.bands]
        return {column: np.choose(fold, [one[column] for one in each]) for column in each[0]} | {UNIT: inputs[UNIT]}

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        fold = _fold(self.cuts, inputs[UNIT])
        rows = [np.flatnonzero(fold == k) for k in range(len(self.bands))]
        parts = [band.predict(x[:, own], take(inputs, own)) for band, own in zip(self.bands, rows)]
        return np.concatenate(parts)[np.argsort(np.concatenate(rows))]


def fold_cuts(unit: np.ndarray, count: int) -> np.ndarray:
    """Cut the units into runs with about as many rows each."""
    cuts = np.unique(np.sort(unit)[np.arange(1, count) * len(unit) // count])
    if not len(cuts := cuts[cuts > unit.min()]):
        raise CQRError("Nearly all rows share one value of split_by, so they cannot be put in folds. Leave one out.")
    return cuts


def out_of_fold(
    whole: Quantiles, training: "Training", cuts: np.ndarray, train: Callable[["Training"], list[Band]]
) -> Quantiles:
    """Train without each fold in turn."""
    fold = _fold(cuts, training.unit)
    try:
        by_fold = [train(training.rows(fold != k)) for k in range(len(cuts) + 1)]
    except TooFewRows as error:
        few = str(error).partition(". ")[0]
        raise TooFewRows(f"{few} once a fold is left out. Add rows, or raise cross_folds.") from None
    return replace(whole, bands=[OutOfFold(band, list(own), cuts) for band, own in zip(whole.bands, zip(*by_fold))])


def _fold(cuts: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return np.searchsorted(cuts, unit, "right")
