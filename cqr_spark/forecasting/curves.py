"""Each forecast's whole distribution: the band's curve of quantiles, bent to pass through the calibrated bounds."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from cqr_spark.conformal.distributions import Ruler
from cqr_spark.forecasting.band import NetworkBand
from cqr_spark.forecasting.network import LEVELS
from cqr_spark.scoring.scorer import Quantiles, Scored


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

    def above(self, limit: np.ndarray) -> np.ndarray:
        return np.asarray(special.ndtr(-self.ruler.place_of(limit)))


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
