"""With `time_col`, a first model is judged on the latest rows, and the model that is kept then trains on them too.

How far the first model was off there, on the whole, says nothing of the noise. So that is taken out of the scores, and
becomes a doubt about the future, on its own side alone.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from cqr_spark.doubt.extension import RATES, binned
from cqr_spark.doubt.trends import Trends
from cqr_spark.fitting.samples import LabelledSample
from cqr_spark.scoring.scorer import Quantiles

_STRETCHES = [(8, 40), (40, 10)]
"""The most stretches of time, and the fewest rows in each: as a rule, and where the level changes abruptly."""


@dataclass(frozen=True)
class Levelled(Trends):
    """Trends that follow the latest rows' own level through time. It serves calibration, and is never saved."""

    time: int = 0
    """The place of the time among `features`."""
    knots: list[np.ndarray] = field(default_factory=list)
    """For each target, ``[(distance, level), stretch]``."""

    def only(self, target: int) -> "Levelled":
        return replace(super().only(target), knots=[self.knots[target]])  # type: ignore[call-arg, return-value]

    def shift(self, which: np.ndarray, side: np.ndarray, distance: np.ndarray) -> np.ndarray:
        levels = np.array([np.interp(distance, *own) for own in self.knots]).T
        return super().shift(which, side, distance) + levels * ((which == self.time) & (side == 1))[:, None]


def without_bias(first: Quantiles, final: Quantiles, time: int, sample: LabelledSample) -> tuple[Quantiles, Quantiles]:
    """Return both models, changed as above. `time` is a row of the feature matrix."""
    trends = first.trends
    if time not in trends.features or time not in final.trends.features:
        return first, final
    place, final_place = (list(own.trends.features).index(time) for own in (first, final))
    which = np.full(len(sample.y), place)
    distance = trends.beyond(which, sample.x[time], trends.edges)[1]
    centre = first.rule.tidy(first.raw_band(sample.x, sample.inputs))[:, :, 0, 1]
    knots, lines = [], final.trends.lines.copy()
    for t, (errors, weight) in enumerate(zip((sample.y - centre).T, trends.weight(which, centre).T)):
        known = np.isfinite(errors)
        errors = np.clip(errors[known], *np.quantile(errors[known], [0.01, 0.99]))
        at, level, variance = _levels(distance[known], errors, weight[known])
        knots.append(np.array([at, level]))
        drift = np.array([np.sum(np.minimum(level * sign, 0) ** 2 - variance) for sign in (1, -1)])
        rates = (
            np.sqrt(np.maximum(drift, 0) / (at @ at or np.inf))
            * final.trends.spread[final_place]
            / trends.spread[place]
        )
        lines[final_place, 1, t, RATES] = np.maximum(lines[final_place, 1, t, RATES], rates)
    levelled = Levelled(**vars(trends), time=place, knots=knots)
    return replace(first, trends=levelled), replace(final, trends=replace(final.trends, lines=lines))


def _levels(distance: np.ndarray, errors: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    ways = [binned(distance, errors, weight, int(np.clip(len(errors) // each, 1, most))) for most, each in _STRETCHES]
    coarse, fine = (np.var(errors - weight * np.interp(distance, at, level)) for at, level, _ in ways)
    return ways[int(fine < 0.7 * coarse)]
