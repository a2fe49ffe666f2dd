"""A target's distribution in a cell: that of each state's cells, mixed by the chance that the cell is in each.

So a cell that could be a CD4 or a CD8 T cell gets an interval that spans both, and the right chance of being positive.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from cqr_spark.quantile_models.bands import BandDefaults
from cqr_spark.runtime.jit import kernel
from cqr_spark.schema.columns import Inputs

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training

GRID = np.r_[0.005, 0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99, 0.995]
_POINTS, _RIDGE, _BLUR, _ANYTHING, _BORROWED, _MOST_CATEGORIES = 96, 30.0, 0.3, 0.01, 2.0, 30


@dataclass(frozen=True)
class MixtureBand(BandDefaults):
    """The first rows of the feature matrix are the chances of the states."""

    levels: list[float]
    """The lower and then the upper quantile of each level."""
    means: np.ndarray
    """[state]."""
    points: np.ndarray
    shares: np.ndarray
    """[state, point]: the share of its cells that lie below each point, once their `shift` is taken off."""
    inputs: np.ndarray
    """[input, (row, category or -1)]: what the shift is a straight line in."""
    centres: np.ndarray
    slopes: np.ndarray

    def shift(self, x: np.ndarray) -> np.ndarray:
        """Return what a cell's own features add, such as the background that grows with its depth."""
        return np.asarray(np.einsum("i,ic->c", self.slopes, centred(x, self.inputs, self.centres)))

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        shift, chances = self.shift(x), x[: len(self.means)]
        found = _quantiles(chances, self.shares, self.points, np.array(self.levels)) + shift[:, None]
        centre = np.tile((np.einsum("s,sc->c", self.means, chances) + shift)[:, None], len(self.levels) // 2)
        return np.stack([found[:, ::2], centre, found[:, 1::2]], axis=-1)

    def quantiles(self, x: np.ndarray, levels: list[float]) -> np.ndarray:
        return np.asarray(
            _quantiles(x[: len(self.means)], self.shares, self.points, np.array(levels)) + self.shift(x)[:, None]
        )

    @property
    def grid(self) -> np.ndarray:
        return GRID

    @property
    def used(self) -> np.ndarray:
        return np.unique(self.inputs[:, 0])

    @property
    def description(self) -> str:
        return f"a mixture of {len(self.means)} states of cell"

    def gain(self, width: int) -> np.ndarray:
        gains = np.bincount(self.inputs[:, 0], self.slopes**2, width)
        gains[: len(self.means)] += 0.1 * (self.means - self.means.mean()) ** 2
        return gains


def mixture_inputs(x: np.ndarray, ours: int, categorical: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `MixtureBand.inputs`, and the unit of each.

    The first `ours` rows are the `Reference`'s. They are in suitable units, and the last two are no inputs.
    """
    numbers = [(row, -1) for row in range(len(x)) if row not in categorical and row not in (ours - 2, ours - 1)]
    inputs = np.array(
        numbers + [(row, code) for row in categorical for code in range(_MOST_CATEGORIES) if (x[row] == code).any()]
    )
    spreads = np.ma.masked_invalid(x[inputs[:, 0]]).std(axis=1).filled(0)
    return inputs, np.where(inputs[:, 1] >= 0, 0.3, np.where((inputs[:, 0] < ours) | (spreads == 0), 1.0, spreads / 3))


def fit_mixtures(
    training: "Training", state: np.ndarray, states: int, inputs: np.ndarray, units: np.ndarray
) -> list[MixtureBand]:
    """Fit each target. The weights add up to about 1 over the copies of a cell."""
    x, y, weight, levels = training.x, training.y, training.weight, training.levels
    centres = centres_of(x, inputs)
    units = np.where(inputs[:, 0] < states, 1 / 3, units)
    design, members = centred(x, inputs, centres) / units[:, None], state == np.arange(states)[:, None]
    bands, known, solver = [], None, None
    for values in y:
        if known is None or not np.array_equal(known, np.isfinite(values)):
            known = np.isfinite(values)
            own, w = design * known, weight * known
            solver = np.linalg.solve((own * w) @ own.T + _RIDGE * np.eye(len(own)), own * w)
        values, sizes = np.where(known, values, 0), members @ w
        means = (members @ (w * values) + 0.01 * np.average(values, weights=w)) / (sizes + 0.01)
        slopes = solver @ (values - means @ x[:states])
        left = (values - slopes @ design)[known]
        points, shares = _distributions(left, w[known], state[known], means)
        bands.append(MixtureBand(levels, means, points, shares, inputs, centres, slopes / units))
    return bands


def _distributions(
    values: np.ndarray, weight: np.ndarray, state: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points, and each state's share below each. A small state borrows the others' spread."""
    sizes, off = np.bincount(state, weight, len(means)), np.abs(values - means[state])
    usual = max(1.25 * np.average(off, weights=weight), 1e-9 * np.abs(values).max(), 1e-300)
    spreads = (1.25 * np.bincount(state, weight * off, len(means)) + _BORROWED * usual) / (sizes + _BORROWED)
    dense = np.quantile(values, np.linspace(0, 1, _POINTS * 2 // 3))
    points = np.unique(np.r_[dense, np.linspace(dense[0] - usual / 2, dense[-1] + usual / 2, _POINTS // 3)])
    # Each state's values are gathered at fine steps first, so that blurring costs the same for any number of cells.
    fine = np.unique(np.r_[np.quantile(values, np.linspace(0, 1, 4 * _POINTS)), points])
    place = np.searchsorted((fine[1:] + fine[:-1]) / 2, values)
    masses = np.bincount(state * len(fine) + place, weight, len(means) * len(fine)).reshape(len(means), -1)
    own = [
        mass[mass > 0] @ special.ndtr((points - fine[mass > 0, None]) / (_BLUR * one))
        for mass, one in zip(masses, spreads)
    ]
    shares = (own + _BORROWED * special.ndtr((points - means[:, None]) / spreads[:, None])) / (sizes + _BORROWED)[
        :, None
    ]
    anything = np.maximum(_ANYTHING, np.exp(-sizes))[:, None]  # As for a state in which the target was never measured.
    return points, (1 - anything) * shares + anything * (points - points[0]) / np.ptp(points)


def _read(x: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    found = x[inputs[:, 0]]
    coded = inputs[:, 1] >= 0
    found[coded] = np.where(np.isnan(found[coded]), np.nan, found[coded] == inputs[coded, 1:])
    return found


def centres_of(x: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return np.asarray(np.ma.masked_invalid(_read(x, inputs)).mean(axis=1).filled(0))


def centred(x: np.ndarray, inputs: np.ndarray, centres: np.ndarray) -> np.ndarray:
    found = _read(x, inputs)
    found -= centres[:, None]
    found[~np.isfinite(found)] = 0
    return found


@kernel()
def _quantiles(chances: np.ndarray, shares: np.ndarray, points: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return ``[cell, level]``. Chances are made to add up to 1, which those of made-up cells need not."""
    out, mixed = np.empty((chances.shape[1], len(levels))), np.empty(len(points))
    for cell in range(len(out)):
        mixed[:] = 0.0
        total = 1e-300
        for state in range(len(shares)):
            chance = chances[state, cell]
            if chance > 1e-4:
                total += chance
                for i in range(len(points)):
                    mixed[i] += chance * shares[state, i]
        for k in range(len(levels)):
            i = min(max(np.searchsorted(mixed, levels[k] * total), 1), len(points) - 1)
            way = min(max((levels[k] * total - mixed[i - 1]) / (mixed[i] - mixed[i - 1] + 1e-300), 0.0), 1.0)
            out[cell, k] = points[i - 1] + way * (points[i] - points[i - 1])
    return out
