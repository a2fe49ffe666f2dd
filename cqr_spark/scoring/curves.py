"""Each row's whole distribution: its band's own curve of quantiles, bent to pass through the calibrated bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from scipy import special

from cqr_spark.conformal.distributions import Ruler
from cqr_spark.conformal.intervals import Rule
from cqr_spark.scoring.scorer import Quantiles, Scored

_EDGES = np.r_[0, 0.004, 0.01, np.arange(1, 50) / 50, 0.99, 0.996, 1]
"""A mean is taken over the quantiles midway between these levels."""


@runtime_checkable
class Curved(Protocol):
    """A band that knows more quantiles than its edges."""

    @property
    def grid(self) -> np.ndarray:
        """The levels that describe its curve well."""

    def quantiles(self, x: np.ndarray, levels: list[float]) -> np.ndarray:
        """Return ``[row, level]``, on the scale that the target is scored on."""


def has_curve(band: Any) -> TypeGuard[Curved]:
    return isinstance(band, Curved) and len(band.grid) > 0


@dataclass(frozen=True)
class Curves:
    ruler: Ruler
    """Its places are the normal quantiles of levels, and its values the rows' own quantiles."""

    @classmethod
    def of(cls, quantiles: Quantiles, scored: Scored, target: int = 0) -> "Curves":
        """Trees give nothing but the edges and the centre, so between those their curve is straight.

        The curves of a target that is `Rule.logged` are of its logarithm.
        """
        rule, band, raw = quantiles.rule, quantiles.bands[target], scored.band[:, target]
        marks = {0.0: raw[:, 0, 1]}
        for level, share in enumerate(rule.shares):
            for edge, sign, bounds in ((0, 1, scored.lower), (2, -1, scored.upper)):
                bound = bounds[:, target, level]
                marks[sign * float(special.ndtri(share)) + 0.0] = np.where(np.isinf(bound), raw[:, level, edge], bound)
        marked = np.array(sorted(marks if len(marks) > 1 else [-1.0, 0.0, 1.0]))
        values = np.array([marks.get(place, marks[0.0]) for place in marked])
        values = np.log1p(values) if rule.is_logged(target) else values
        if not has_curve(band):
            return cls(Ruler(marked, _rising(marked, values)))
        places = np.unique(np.r_[special.ndtri(band.grid), marked].round(9))
        curve, at = band.quantiles(scored.x, special.ndtr(places).tolist()).T, np.searchsorted(places, marked.round(9))
        moves = np.where((marked == 0)[:, None], 0, values - curve[at])
        return cls(Ruler(places, _rising(places, curve + _along(marked, moves, places.clip(marked[0], marked[-1])))))

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return ``[level, row]``."""
        return _along(self.ruler.places, self.ruler.values, special.ndtri(levels))

    def mean(self, restored: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the mean of a function of the value, such as the value within its limits."""
        return np.asarray(np.diff(_EDGES) @ restored(self.quantiles((_EDGES[1:] + _EDGES[:-1]) / 2)))

    def above(self, limit: np.ndarray) -> np.ndarray:
        return np.asarray(special.ndtr(-self.ruler.place_of(limit)))


@dataclass(frozen=True)
class CurvedRows:
    """`Curves` in the target's own units and within its limits. `rule` has that one target."""

    curves: Curves
    rule: Rule

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self._restored(self.curves.quantiles(levels))

    def mean(self) -> np.ndarray:
        return self.curves.mean(self._restored)

    def above(self, limit: np.ndarray) -> np.ndarray:
        rule = self.rule
        point = np.floor(limit) + 0.5 if rule.integer[0] else limit
        found = self.curves.above(np.log1p(np.maximum(point, 0)) if rule.is_logged(0) else point)
        return np.select([np.isnan(limit), limit < rule.floor[0], limit >= rule.ceiling[0]], [np.nan, 1.0, 0.0], found)

    def _restored(self, values: np.ndarray) -> np.ndarray:
        return self.rule.limited((np.expm1(values) if self.rule.is_logged(0) else values)[:, None])[:, 0]


def _along(places: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Read ``values[place, row]`` at other places. Beyond the ends, the last piece carries on."""
    before = np.clip(np.searchsorted(places, wanted) - 1, 0, len(places) - 2)
    way = ((wanted - places[before]) / np.diff(places)[before])[:, None]
    return values[before] + way * (values[before + 1] - values[before])


def _rising(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where a threshold has moved a bound past an inner quantile, the inner one gives way."""
    middle = int(np.searchsorted(places, 0))
    values[: middle + 1] = np.maximum.accumulate(values[: middle + 1])
    values[middle:] = np.minimum.accumulate(values[middle:][::-1])[::-1]
    return np.maximum.accumulate(values)
