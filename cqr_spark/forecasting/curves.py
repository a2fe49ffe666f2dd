"""Each forecast's whole distribution: the band's curve of quantiles, bent to pass through the calibrated bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from cqr_spark.conformal.distributions import Ruler
from cqr_spark.forecasting.band import NetworkBand, floor_of
from cqr_spark.forecasting.network import LEVELS
from cqr_spark.forecasting.rows import LABEL, Rows
from cqr_spark.forecasting.stretches import Stretches
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.scorer import Quantiles, Scored, Scorer

_EDGES = np.r_[0, 0.004, 0.01, np.arange(1, 50) / 50, 0.99, 0.996, 1]
"""A mean is taken over the quantiles midway between these levels."""
_ZERO_SHARES = [0.4, 0.65, 0.8, 0.88, 0.93, 0.965]
_MOST_ROWS, _DOUBT = 40_000, 30


@dataclass(frozen=True)
class Curves:
    ruler: Ruler
    """Its places are the normal quantiles of levels, and its values the rows' own quantiles."""

    @classmethod
    def of(cls, quantiles: Quantiles, scored: Scored) -> "Curves":
        """Trees give nothing but the edges and the centre, so between those their curve is straight."""
        rule, band, raw = quantiles.rule, quantiles.bands[0], scored.band[:, 0]
        marks = {0.0: raw[:, 0, 1]}
        for level, share in enumerate(rule.shares):
            for edge, sign, bounds in ((0, 1, scored.lower), (2, -1, scored.upper)):
                bound = bounds[:, 0, level]
                marks[sign * float(special.ndtri(share)) + 0.0] = np.where(np.isinf(bound), raw[:, level, edge], bound)
        marked = np.array(sorted(marks if len(marks) > 1 else [-1.0, 0.0, 1.0]))
        values = np.array([marks.get(place, marks[0.0]) for place in marked])
        if not isinstance(band, NetworkBand):
            return cls(Ruler(marked, _rising(marked, values)))
        places = np.unique(np.r_[special.ndtri(LEVELS), marked].round(9))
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


def slowness(rows: Rows) -> np.ndarray:
    """Class each row by its series' share of zeros. Class 0 sells at most steps."""
    return np.searchsorted(_ZERO_SHARES, np.asarray(rows.inputs[Column("zero_share", "number")]))


def learn_mean_factors(rows: Rows, scorer: Scorer, stretches: Stretches) -> np.ndarray:
    """Return, for each `slowness`, what the means of these rows had to be multiplied by to add up to their values.

    A slow mover's mean lies in the last few quantiles, between which a curve is only a guess.
    """
    slow = (slowness(rows) > 0) & (rows["worth"] > 0) & (rows.inputs[Column("never_negative", "number")] > 0)
    rows, classes = rows.where(slow & (np.cumsum(slow) % (slow.sum() // _MOST_ROWS + 1) == 0)), len(_ZERO_SHARES) + 1
    if not len(rows):
        return np.ones(classes)
    scored = scorer.score({**rows.inputs, **stretches.groups(rows)}, len(rows))
    zero = floor_of(scored.x)
    means = Curves.of(scorer.quantiles, scored).mean(lambda values: np.maximum(values - zero, 0))
    found, wanted = (np.bincount(slowness(rows), own * rows["worth"], classes) for own in (means, rows[LABEL] - zero))
    sales = np.bincount(slowness(rows), rows["mean"] > 0, classes)
    return 1 + (np.clip(wanted / np.maximum(found, 1e-12), 0.3, 3) - 1) * sales / (sales + _DOUBT)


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
