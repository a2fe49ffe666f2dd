"""Learning a `Distribution` from calibration rows."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.conformal.distributions import LEVELS, Distribution, Intervals, Ruler
from cqr_spark.conformal.habits import habits
from cqr_spark.conformal.intervals import Rule

_GROUP_ROWS, _DEPTH = 50, 7
"""The fewest rows of a group with a shape of its own, and how often a group is split."""
_STRICT, _LENIENT, _STEPPED = (1.0, 150), (0.3, 60), (1.0, 50)
"""What Cramér and von Mises' statistic must pass for a split, and the fewest rows in a part. Chance passes 1 once in
400 times. Once a group has been split, parts that can borrow from their parents are split leniently. A stepped shape
changes quickly with the centre, and needs small parts."""
_BORROWED, _MOSTLY_SMOOTH, _FEW_STEPS = 100, 0.1, 12
_MEAN_ERRORS = 2.0
"""A mean is less certain than a shape. A part gets its own only if its parent's is off by this many standard errors."""
_LEAST_STEPS = 0.15
"""No ruler is flatter than this share of the target's step."""
_LEAST_TAIL = 0.5
"""A stepped shape's last rows often tie, and its tail would have no length."""
_CUTS = [0.1, 0.3, 0.5, 0.7, 0.9]
_BINS, _TAIL_ROWS, _TESTED_ROWS = 32, 20, 20_000


@dataclass(frozen=True)
class _Sample:
    """Calibration rows, in the order of their places."""

    place: np.ndarray
    weight: np.ndarray
    piled: np.ndarray
    """-1 for a row at the least value, 1 for one at the greatest, and otherwise 0."""
    on_pile: np.ndarray
    traits: np.ndarray
    reach: np.ndarray
    error: np.ndarray

    @property
    def total_error(self) -> np.ndarray:
        """How far the rows lie below their centres in all, and how far above."""
        return np.sum(np.maximum([-self.error, self.error], 0) * self.weight, axis=1)

    @property
    def total_reach(self) -> np.ndarray:
        return np.sum(self.reach * self.weight, axis=1)

    def rows(self, which: np.ndarray) -> "_Sample":
        return _Sample(*(own[..., which] for own in vars(self).values()))


def learn_distribution(
    rule: Rule,
    intervals: Intervals,
    y: np.ndarray,
    weight: np.ndarray,
    group: np.ndarray,
    groups: int,
    most_shapes: int,
) -> Distribution:
    """`rule` is that of one target."""
    limits, step, pile = habits(y, rule)
    plain = Ruler.of(rule, intervals, 0.0, np.array([-np.inf, np.inf]), 1.0)
    least_slope, lean = max(_least_slope(plain, y), _LEAST_STEPS * step), _lean(plain, limits)
    ruler = Ruler.of(rule, intervals, least_slope, limits, lean)
    place, piled = ruler.place_of(y), (y >= limits[1]).astype(np.int64) - (y <= limits[0])
    order = np.lexsort([piled, place])
    everyone = _Sample(place, weight, piled, y == pile, ruler.traits, ruler.reach, y - ruler.centre).rows(order)

    sizes = np.bincount(group, minlength=groups)
    own = np.argsort(-sizes, kind="stable")[: min(np.sum(sizes >= _GROUP_ROWS), most_shapes) if groups > 1 else 0]
    by_group = np.split(np.argsort(group[order], kind="stable"), np.cumsum(sizes))
    trees = _Trees(ruler.places[1:-1], step, int(np.clip(np.log2(most_shapes / (len(own) + 1)), 0, _DEPTH)))
    roots = np.full(groups, trees.grow(everyone))
    roots[own] = [trees.grow(everyone.rows(by_group[g])) for g in own]
    fitted = np.reshape(trees.nodes, (-1, 4)), np.array(trees.shapes), np.array(trees.pulls), np.array(trees.on_pile)
    return Distribution(least_slope, limits, lean, step, pile, roots, *fitted)


def _least_slope(ruler: Ruler, y: np.ndarray) -> float:
    """A hundredth of the usual slope. An interval with no width would otherwise give every miss an endless place."""
    error, slope = np.abs(y - ruler.centre).mean(), np.ptp(ruler.values, axis=0) / np.ptp(ruler.places)
    slope = slope[slope > 1e-6 * error]
    return float(max(0.01 * (np.median(slope) if len(slope) else error), 1e-12 * np.median(np.abs(y)), 1e-150))


def _lean(ruler: Ruler, limits: np.ndarray) -> float:
    down, up = ruler.reach
    free = (ruler.centre - 1.01 * down > limits[0]) & (ruler.centre + 1.01 * up < limits[1]) & (down * up > 0)
    return float(np.median(up[free] / down[free]).clip(0.25, 4)) if free.sum() >= _TAIL_ROWS else 1.0


class _Trees:
    """Splits rows for as long as the two parts clearly differ in shape."""

    def __init__(self, marks: np.ndarray, step: float, depth: int) -> None:
        self._bounds, self._step, self._depth = marks[marks != 0], step, depth
        self.nodes: list[list[float]] = []
        self.shapes: list[np.ndarray] = []
        self.pulls: list[np.ndarray] = []
        self.on_pile: list[float] = []

    def grow(self, rows: _Sample) -> int:
        """Return the number of a new node, or of a new shape with its bits inverted."""
        first, self._pulled = len(self.pulls), np.zeros(2)
        root = self._grow(rows, [], None)
        # So that the rows' means add up to their true total.
        self.pulls[first:] = [own * rows.total_error / np.maximum(self._pulled, 1e-300) for own in self.pulls[first:]]
        return root

    def _grow(self, rows: _Sample, above: list[np.ndarray], pulls: np.ndarray | None) -> int:
        """`above` has the shapes of the nodes that lead here, and `pulls` are those of the last."""
        # The steps of small counts, and a pile at a limit, are a part's own: borrowing would smear them.
        is_stepped = np.median(rows.reach.sum(axis=0)) < _FEW_STEPS * self._step
        is_smooth = not is_stepped and np.mean((rows.piled != 0) | rows.on_pile) < _MOSTLY_SMOOTH
        others = rows if rows.on_pile.all() else rows.rows(~rows.on_pile)
        shape, borrows = _shape(others, 0.0 if is_smooth else _LEAST_TAIL), bool(above) and is_smooth
        if borrows:
            shape = shape + (above[-1] - shape) * _BORROWED / (_BORROWED + _effective(rows.weight))
        if pulls is None or _is_off(rows, pulls):
            pulls = rows.total_error / rows.total_reach
        tested = rows.rows(np.arange(0, len(rows.place), len(rows.place) // _TESTED_ROWS + 1))
        if len(above) < self._depth and (
            split := _best_split(tested, *(_LENIENT if borrows else _STRICT if is_smooth else _STEPPED))
        ):
            high = rows.traits[split[0]] > split[1]
            self.nodes.append([*split, *(self._grow(rows.rows(own), [*above, shape], pulls) for own in (~high, high))])
            return len(self.nodes) - 1
        self.shapes.append(_pinned(shape, above[0], self._bounds) if borrows else shape)
        self.pulls.append(pulls)
        self.on_pile.append(np.average(rows.on_pile, weights=rows.weight) / (1 + 0.5 / _effective(rows.weight)))
        self._pulled = self._pulled + pulls * rows.total_reach
        return ~(len(self.shapes) - 1)


def _is_off(rows: _Sample, pulls: np.ndarray) -> bool:
    """Whether the rows' means would clearly miss their total. With skewed errors, a lucky sample looks too certain."""
    down, up = pulls[:, None] * rows.reach
    missed = rows.weight * (rows.error + down - up)
    variance = max(np.sum(missed**2), 2 * np.sum((rows.weight * (down + up)) ** 2))
    return bool(missed.sum() ** 2 > _MEAN_ERRORS**2 * variance)


def _best_split(rows: _Sample, enough: float, fewest: int) -> tuple[int, float] | None:
    """Try a few quantiles of each trait."""
    n = len(rows.place)
    if n < 2 * fewest:
        return None
    rank = np.searchsorted(rows.place, rows.place) * _BINS // n + 1
    bins = np.where((rows.piled < 0) | rows.on_pile, 0, np.where(rows.piled > 0, _BINS + 1, rank))
    total = np.bincount(bins, rows.weight, _BINS + 2)
    pooled = total.cumsum() / total.sum()
    # Scaled so that a pile, which is one wide step, is tested as strictly as many narrow steps.
    steps = total + np.r_[total[1:], 0]
    steps = steps / max(6 * np.sum(steps * pooled * (1 - pooled)), 1e-6 * steps.sum())
    best, most = None, enough
    for trait, values in enumerate(rows.traits):
        for cut in np.unique(np.quantile(values, _CUTS, method="lower")):
            parts = [values <= cut, values > cut]
            if min(part.sum() for part in parts) >= fewest:
                masses = [np.bincount(bins[part], rows.weight[part], _BINS + 2).cumsum() for part in parts]
                variance = sum(1 / _effective(rows.weight[part]) for part in parts)
                apart = np.sum(steps * (masses[0] / masses[0][-1] - masses[1] / masses[1][-1]) ** 2) / variance
                best, most = ((trait, float(cut)), apart) if apart > most else (best, most)
    return best


def _effective(weight: np.ndarray) -> float:
    return float(weight.sum() ** 2 / np.sum(weight**2))


def _shape(rows: _Sample, least_tail: float) -> np.ndarray:
    """The k-th of n rows stands at level k / (n + 1), as with a conformal rank. Beyond, tails are exponential."""
    mass = _spread_down(_spread_down(rows.weight, rows.piled < 0)[::-1], rows.piled[::-1] > 0)[::-1]
    place, mass, n = rows.place[mass > 0], mass[mass > 0], _effective(rows.weight)
    typical = np.minimum(mass, mass.sum() / n)
    starts = mass.cumsum() - mass + typical / 2
    levels = (np.column_stack([starts, starts + mass - typical]).ravel() / mass.sum() * n + 0.5) / (n + 1)
    shape = np.interp(LEVELS, levels, np.repeat(place, 2))
    for sign, beyond, tail in ((-1, levels[0] / LEVELS, place), (1, (1 - levels[-1]) / (1 - LEVELS), place[::-1])):
        tail = tail[: min(_TAIL_ROWS, len(tail) // 4 + 2)]
        shape += sign * np.log(np.maximum(beyond, 1)) * max(np.abs(tail - tail[-1]).mean(), least_tail)
    return np.maximum.accumulate(shape)


def _spread_down(weight: np.ndarray, piled: np.ndarray) -> np.ndarray:
    """Kaplan and Meier's estimate: a row at a floor says only that its place is at most its own."""
    piled = np.r_[False, piled[1:]]
    below = np.r_[1.0, weight.cumsum()[:-1]]
    gain = np.where(piled, 1 + weight / np.maximum(below, 1e-300), 1)
    return np.where(piled, 0, weight * np.cumprod(gain[::-1])[::-1])


def _pinned(shape: np.ndarray, whole: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Give a part's shape the whole group's levels at the interval's bounds, and the group's tails beyond them."""
    wanted, own = (np.interp(bounds, one, LEVELS) for one in (whole, shape))
    inside = (wanted[0] < LEVELS) & (wanted[-1] > LEVELS)
    within = np.interp(np.interp(LEVELS, wanted, own), LEVELS, shape).clip(bounds[0], bounds[-1])
    return np.maximum.accumulate(np.where(inside, within, whole))
