"""What known covariates and holidays do to each series, so that its level and season can be read without them.

A covariate's effect is the slope of the series' surprises on the covariate's own. Each series starts from the slope
that all share, and moves to its own as far as its history up to the origin warrants.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from cqr_spark.runtime.jit import kernel

_LEVEL_GAIN, _SEASON_GAIN, _LIFT = 0.25, 0.1, 0.05


@dataclass(frozen=True)
class Effects:
    multiplies: bool
    """Whether effects are factors. If not, they are added, in units of the series' usual change."""
    slopes: np.ndarray
    variances: np.ndarray
    """How much the series differ in each slope. With 0, all have the same."""

    def for_totals(self) -> "Effects":
        """A total may answer unlike any of its parts, as when some of them close for a holiday."""
        return replace(self, variances=np.where(self.variances > 0, np.maximum(self.variances, 0.1), 0))

    def slopes_at(self, y: np.ndarray, x: np.ndarray, origins: np.ndarray, season: int) -> np.ndarray:
        """Return ``[origin, covariate]``, in own units if effects are added. `x` is ``[step, covariate]``."""
        free, unit = np.flatnonzero(self.variances > 0), 1.0 if self.multiplies else _usual_change(y[: origins[0] + 1])
        slopes = np.tile(self.slopes, (len(origins), 1))
        if len(free):
            left, own = _surprises(y, x, season, self.multiplies, unit)
            left, own = left - own @ self.slopes, own[:, free]
            products, together, squares, start = np.zeros((len(free),) * 2), np.zeros(len(free)), 0.0, 0
            for i, end in enumerate(origins + 1):
                products += own[start:end].T @ own[start:end]
                together += own[start:end].T @ left[start:end]
                squares, start = squares + left[start:end] @ left[start:end], end
                moved = np.zeros(len(free))
                for _ in range(
                    2
                ):  # The noise is at first taken to be all that is left, and then what the slopes leave.
                    noise = max(squares - moved @ together, 0.02 * squares, 1e-12) / max(end - len(free), 1)
                    moved = np.linalg.solve(products + np.diag(noise / self.variances[free]), together)
                slopes[i, free] += moved
        return slopes * unit


def learn_effects(series: Iterable[tuple[np.ndarray, np.ndarray, int]], multiplies: bool, shared: int) -> Effects:
    """Learn from each series' values, covariates and season. The last `shared` covariates get no slope by series."""
    products, togethers = [], []
    for y, x, season in series:
        left, own = _surprises(y, x, season, multiplies, 1.0 if multiplies else _usual_change(y))
        product, together, squares = own.T @ own, own.T @ left, left @ left
        explained = together @ np.linalg.lstsq(product, together, 1e-9)[0]
        noise = max(squares - explained, 0.02 * squares) / max(np.count_nonzero(left) - len(together), 1)
        weight = 1 / noise if noise > 1e-12 and np.count_nonzero(left) > len(together) + 4 else 0.0
        products.append(product * weight)
        togethers.append(together * weight)
    each, together = np.array(products), np.array(togethers)
    diagonal = np.einsum("sii->si", each)
    # No series may outweigh the typical one by much, or the smoothest would decide for all.
    sizes = diagonal.sum(axis=1)
    weights = np.minimum(1, 2 * np.median(sizes[sizes > 0]) / np.maximum(sizes, 1e-300)) if sizes.any() else sizes
    whole = np.tensordot(weights, each, 1)
    inverse = np.linalg.inv(whole + np.diag(1e-3 * np.diag(whole) + 1e-9))
    slopes, errors = inverse @ (weights @ together), np.diag(inverse)
    slopes *= np.maximum(1 - 2 * errors / np.maximum(slopes**2, 1e-100), 0)  # A slope that may be chance fades.

    # DerSimonian and Laird's estimate of how much the series truly differ.
    scores, informative = together - each @ slopes, diagonal > 0
    excess = np.sum(np.where(informative, np.minimum(scores**2 / np.maximum(diagonal, 1e-300), 400) - 1, 0), axis=0)
    variances = np.maximum(excess, 0) / np.maximum(diagonal.sum(axis=0), 1e-300) + 0.01 * slopes**2 + 1e-12
    variances[len(variances) - shared :] = 0
    return Effects(multiplies, slopes, variances)


def as_factor(effect: np.ndarray) -> np.ndarray:
    """Undo `_logarithms`, for an effect that multiplies."""
    return np.maximum((1 + _LIFT) * np.exp(np.minimum(effect, 3)) - _LIFT, 0.005)


def _usual_change(y: np.ndarray) -> float:
    changes = np.abs(np.diff(y[~np.isnan(y)]))
    return float(changes.mean()) if changes.any() else 1.0


def _surprises(
    y: np.ndarray, x: np.ndarray, season: int, multiplies: bool, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    both = np.column_stack([_logarithms(y) if multiplies else y / unit, x[: len(y)]])
    found = _one_step_errors(both, season)
    return found[:, 0], found[:, 1:]


def _logarithms(y: np.ndarray) -> np.ndarray:
    """A share `_LIFT` of the mean so far is added, to give zero a logarithm."""
    size = np.nancumsum(np.abs(y)) / np.maximum(np.cumsum(~np.isnan(y)), 1)
    return np.log(np.where(size > 0, np.abs(y) + _LIFT * size, np.nan))


@kernel()
def _one_step_errors(values: np.ndarray, season: int) -> np.ndarray:
    """Run one seasonal smoother down each column. Its errors are 0 wherever that column or the first has a gap."""
    errors = np.zeros(values.shape)
    for j in range(values.shape[1]):
        level, pattern, visits, seen = 0.0, np.zeros(season), np.zeros(season), 0
        for t in range(len(values)):
            if not np.isnan(values[t, 0] + values[t, j]):
                place, seen = t % season, seen + 1
                miss = values[t, j] - level - pattern[place]
                visits[place] += 1
                gain = max(_LEVEL_GAIN, 1 / seen)
                level += gain * miss
                if season > 1:
                    pattern[place] += max(_SEASON_GAIN, 1 / (visits[place] + 1)) * (1 - gain) * miss
                errors[t, j] = miss if seen > 1 else 0.0
    return errors
