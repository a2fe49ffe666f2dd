"""A gene's count in a cell: its share of the cell's counts, which expression predicts, times all of those counts."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from cqr_spark.quantile_models.bands import BandDefaults
from cqr_spark.schema.columns import Inputs
from cqr_spark.singlecell.mixture import GRID, centred, centres_of

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training

_RIDGE, _BORROWED = 10.0, 10.0


@dataclass(frozen=True)
class RateBand(BandDefaults):
    """Its values are of log(1 + count). The first rows of the feature matrix are the chances of the states."""

    levels: list[float]
    row: int
    """The row that holds the logarithm of the cell's counts."""
    rates: np.ndarray
    """[state]."""
    inputs: np.ndarray
    """As for a `MixtureBand`. The logarithm of a factor on the rate is a straight line in these."""
    centres: np.ndarray
    slopes: np.ndarray
    dispersions: np.ndarray
    """[state]: the variance of a cell's true rate, over the square of the predicted one."""

    def mean(self, x: np.ndarray) -> np.ndarray:
        factor = np.einsum("i,ic->c", self.slopes, centred(x, self.inputs, self.centres)).clip(-3, 3)
        return np.asarray(np.einsum("s,sc->c", self.rates, _chances(x, len(self.rates))) * np.exp(factor + x[self.row]))

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        found = self.quantiles(x, [0.5, *self.levels])
        return np.stack([found[:, 1::2], np.tile(found[:, :1], len(self.levels) // 2), found[:, 2::2]], axis=-1)

    def quantiles(self, x: np.ndarray, levels: list[float]) -> np.ndarray:
        """Those of the gamma distribution that has the mean and the variance of a negative binomial."""
        mean = np.maximum(self.mean(x), 1e-6)[:, None]
        scale = 1 + mean * np.einsum("s,sc->c", self.dispersions, _chances(x, len(self.rates)))[:, None]
        return np.log1p(scale * special.gammaincinv(mean / scale, np.array(levels)))

    @property
    def grid(self) -> np.ndarray:
        return GRID

    @property
    def used(self) -> np.ndarray:
        return np.union1d(self.inputs[:, 0], [self.row])

    @property
    def description(self) -> str:
        return "a share of the cell's counts"

    def gain(self, width: int) -> np.ndarray:
        gains = np.bincount(self.inputs[:, 0], self.slopes**2, width)
        gains[self.row] += 1
        return gains


def fit_rate(
    training: "Training", target: int, row: int, states: int, inputs: np.ndarray, units: np.ndarray
) -> RateBand:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import PoissonRegressor

    known = np.isfinite(training.y[target])
    x, y, weight = training.x[:, known], np.expm1(training.y[target, known]), np.asarray(training.weight)[known]
    chances, size, centres = _chances(x, states) * weight, np.exp(x[row]), centres_of(x, inputs)
    usual = (weight @ y + 0.1) / (weight @ size)
    rates = (chances @ y + usual * size.mean()) / (chances @ size + size.mean())
    band = RateBand(training.levels, row, rates, inputs, centres, np.zeros(len(inputs)), np.zeros(states))
    if y.any():
        mean = band.mean(x)
        trust = weight * mean / (1 + mean / 2)  # Beyond a few counts, more of them say little more.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = PoissonRegressor(alpha=_RIDGE / trust.sum(), fit_intercept=False, solver="newton-cholesky")
            band.slopes[:] = model.fit(centred(x, inputs, centres).T / units, y / mean, trust).coef_ / units
    mean = band.mean(x)
    trust = (mean / (1 + mean)) ** 2
    excess, own = trust * (((y - mean) ** 2 - mean) / mean**2).clip(max=100), chances @ trust
    overall = weight @ excess / (weight @ trust)
    band.dispersions[:] = ((chances @ excess + _BORROWED * overall) / (own + _BORROWED)).clip(0.01, 10)
    return band


def _chances(x: np.ndarray, states: int) -> np.ndarray:
    """They are made to add up to 1, which those of made-up cells need not."""
    own = x[:states].clip(1e-12)
    return np.asarray(own / sum(own))
