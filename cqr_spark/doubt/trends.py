"""How the target goes on beyond a feature's range, where trees are flat; and how fast that guess goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from cqr_spark.doubt.extension import OFFSET, RATES, SLOPE, UNSURE, line_beyond
from cqr_spark.doubt.ranges import outside, range_of

_MOST_FEATURES, _EVALUATIONS = 24, 100_000
_TIMED_ROWS = 20_000
_BELIEVED = 10.0
"""Beyond this many spreads, the distance counts only by its logarithm."""
_MAY_BEND = 0.25
"""However straight a trend has been, this share of it is in doubt at a distance of one spread."""


@dataclass(frozen=True)
class Trends:
    """A straight line on each side of some numeric features. Distances are in units of each feature's `spread`."""

    features: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Rows of the feature matrix."""
    edges: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    """[feature, side]: where its range ends."""
    spread: np.ndarray = field(default_factory=lambda: np.empty(0))
    lines: np.ndarray = field(default_factory=lambda: np.empty((0, 2, 0, 5)))
    """[feature, side, target, what `line_beyond` gives]."""
    lever: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 2)))
    """[feature, target, (a, b)]: a row whose centre is c follows the line by a + b·c, which is 1 on average.
    Only time has such a lever, since only there are all kinds of row found at the edge."""
    carried: bool = False
    """Whether the band follows the lines. If not, as for the user's own boosters, intervals only widen along them."""

    def only(self, target: int) -> "Trends":
        return replace(self, lines=self.lines[:, :, [target]], lever=self.lever[:, [target]]) if len(self) else self

    def __len__(self) -> int:
        return len(self.features)

    def follow(self, x: np.ndarray, band_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return ``band_of(x)``, but for a value beyond its range, the band at the edge moved along the line."""
        if not self.carried:
            return band_of(x)
        which, rows, values = outside(x, self.features, self.edges)
        which, rows, values = (part[~np.isnan(values)] for part in (which, rows, values))
        if not len(rows):
            return band_of(x)
        side, distance = self.beyond(which, values, self.edges)
        x[self.features[which], rows] = self.edges[which, side]
        band = band_of(x)
        x[self.features[which], rows] = values
        shift = self.shift(which, side, distance) * self.weight(which, band[rows, :, 0, 1])
        moved, places = np.unique(rows, return_inverse=True)
        band[moved] += np.array([np.bincount(places, own) for own in shift.T]).T[:, :, None, None]
        return band

    def beyond(self, which: np.ndarray, values: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the side of each value, and its distance beyond `edges`."""
        side = (values > edges[which, 0]).astype(np.int64)
        distance = np.clip((values - edges[which, side]) * (2 * side - 1) / self.spread[which], 0, 1e30)
        return side, np.minimum(distance, _BELIEVED * (1 + np.log(np.maximum(distance / _BELIEVED, 1))))

    def shift(self, which: np.ndarray, side: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """``[value, target]``: how far the line has moved from the band at the edge."""
        lines, distance = self.lines[which, side], distance[:, None]
        return lines[..., OFFSET] * np.minimum(distance * 200, 1) + lines[..., SLOPE] * distance

    def error(self, which: np.ndarray, side: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """``[value, target, (down, up)]``: a standard error of the line."""
        lines, distance = self.lines[which, side], distance[:, None, None]
        bend = lines[..., [SLOPE]] * _MAY_BEND * np.minimum(distance, 2)
        return np.sqrt(lines[..., [UNSURE]] ** 2 + (lines[..., RATES] ** 2 + bend**2) * distance**2)

    def weight(self, which: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """``[value, target]``: growth by a tenth moves a large row further than a small one."""
        return _weight(self.lever[which], centre)


def effort_for(targets: int) -> float:
    """The share of the usual rows and features to try. Each target costs as much again."""
    return min(4 / targets, 1)


def learn_trends(
    centre_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    ranked: np.ndarray,
    timed: list[int],
    carried: bool,
) -> Trends:
    """Learn from rows in random order, for the `timed` features and the first of those that are `ranked`.

    ``centre_of(x, rows)`` gives ``[row, target]`` for those rows with other features. `y` is ``[row, target]``.
    """
    effort = effort_for(y.shape[1])
    ranges = {
        j: range_of(x[j]) for j in dict.fromkeys([*timed, *ranked[: max(int(_MOST_FEATURES * effort), 6)].tolist()])
    }
    ranges = {j: own for j, own in ranges.items() if 0 < own.greatest - own.least < np.inf}
    if not ranges:
        return Trends()
    each = int(np.clip(_EVALUATIONS * effort / 2 / len(ranges), 500, 5_000))
    x, y = x[:, : _TIMED_ROWS if timed else each], y[: _TIMED_ROWS if timed else each]
    centre = centre_of(x, np.arange(len(y)))
    noise = np.clip(y - centre, *np.nanquantile(y - centre, [0.005, 0.995], axis=0))

    lines, lever = np.zeros((len(ranges), 2, y.shape[1], 5)), np.zeros((len(ranges), y.shape[1], 2))
    for i, (j, (least, greatest, spread)) in enumerate(ranges.items()):
        rows = np.flatnonzero((x[j] >= least) & (x[j] <= greatest))[: None if j in timed else each]
        at_edges = [centre_of(_with(x[:, rows], j, edge), rows) for edge in (least, greatest)]
        for t in range(y.shape[1]):
            lever[i, t] = _lever(at_edges[0][:, t], at_edges[1][:, t]) if j in timed else (1.0, 0.0)
            for side, distance in enumerate([least - x[j, rows], x[j, rows] - greatest]):
                known = np.isfinite(noise[rows, t])
                own, weight = centre[rows, t] - at_edges[side][:, t], _weight(lever[i, t], at_edges[side][:, t])
                place, residual = distance[known] / spread, noise[rows[known], t]
                lines[i, side, t] = line_beyond(place, own[known], residual, weight[known], j in timed)
    found = np.array(list(ranges.values()))
    return Trends(np.array(list(ranges)), found[:, :2].copy(), found[:, 2].copy(), lines, lever, carried)


def _weight(lever: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.clip(lever[..., 0] + lever[..., 1] * centre, 0.1, 4)


def _with(x: np.ndarray, feature: int, value: float) -> np.ndarray:
    x[feature] = value
    return x


def _lever(low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """How a feature's whole effect, ``high - low``, depends on a row's centre."""
    effect, middle = high - low, (high + low) / 2
    if len(effect) < 2 or not middle.std() > 1e-9 * np.abs(middle).max() or not effect.mean():
        return 1.0, 0.0
    slope = np.cov(effect, middle)[0, 1] / middle.var(ddof=1) / effect.mean()
    slope = float(np.clip(slope, 0, 1 / (middle.mean() - middle.min())))
    return 1 - slope * high.mean() if effect.mean() > 0 else 1 - slope * low.mean(), slope
