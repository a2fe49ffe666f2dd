"""A whole predictive distribution from an interval (after Vovk and others, 2019).

A row's centre and bounds make a `Ruler`, on which any value has a place. The places of the calibration rows' true
values have a distribution, the *shape*. Each row's ruler turns that back into values.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.runtime.jit import kernel

_TAIL = np.geomspace(1e-6, 0.005, 30, endpoint=False)
LEVELS = np.r_[_TAIL, np.arange(1, 200) / 200, 1 - _TAIL[::-1]]
"""The levels at which a shape is kept."""
_NEAR_THE_CENTRE, _FLATTEST = 0.1, 0.05
Intervals = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One target's ``centre[row]``, and its lower and upper bounds as ``[row, level]``."""


@dataclass(frozen=True)
class Ruler:
    """For each row, a rising broken line from places to values. The centre is at place 0."""

    places: np.ndarray
    """Each bound is at the normal quantile of its level. The first and last places only give the line its slope."""
    values: np.ndarray
    """[place, row]."""

    @classmethod
    def of(cls, rule: Rule, intervals: Intervals, least_slope: float, limits: np.ndarray, lean: float) -> "Ruler":
        """A bound that one of the `limits` has cut short is put back out, as the usual `lean` would have it."""
        (centre, lower, upper), outward = intervals, [NormalDist().inv_cdf(1 - share) for share in rule.shares]
        marks = {-z: own for z, own in zip(outward, lower.T) if rule.tails != "upper"}
        marks |= {z: own for z, own in zip(outward, upper.T) if rule.tails != "lower"}
        below, above = ([z for z in sorted(marks, key=abs) if sign * z > _NEAR_THE_CENTRE] for sign in (-1, 1))
        centre = np.clip(centre, marks[below[0]] if below else -np.inf, marks[above[0]] if above else np.inf)
        sides = [(np.abs([0, *own]), np.abs([centre, *map(marks.get, own)] - centre)) for own in (below, above) if own]
        sides = sides or [(np.arange(2.0), np.zeros((2, len(centre))))]
        sides = [sides[0], sides[-1]]  # With one tail, the other side mirrors it.
        slopes = [reach[-1] / z[-1] for z, reach in sides]
        least = np.maximum(_FLATTEST * sum(slopes) / 2, least_slope)
        places, values = [0.0], [centre]
        for sign, (z, reach), limit, usual in zip((-1, 1), sides, limits, (slopes[1] / lean, slopes[0] * lean)):
            steps = np.maximum(np.diff(reach, axis=0), np.diff(z)[:, None] * least)
            if np.isfinite(limit):
                is_cut = reach[1:] >= sign * (limit - centre) - 1e-6 * least
                steps = np.maximum(steps, np.diff(z)[:, None] * usual * is_cut)
            reach = np.cumsum(steps, axis=0)
            places = [*places[::-1], *sign * z[1:], sign * 2 * z[-1]]
            values = [*values[::-1], *(centre + sign * reach), centre + sign * 2 * reach[-1]]
        return cls(np.array(places), np.array(values))

    @cached_property
    def centre(self) -> np.ndarray:
        return self.values[np.searchsorted(self.places, 0)]

    @cached_property
    def reach(self) -> np.ndarray:
        """``[(down, up), row]``: how far the outermost bounds are from the centre."""
        return np.array([self.centre - self.values[1], self.values[-2] - self.centre])

    @cached_property
    def traits(self) -> np.ndarray:
        """``[(centre, width, lean), row]``, by which rows of different shapes are told apart."""
        width = self.reach.sum(axis=0)
        return np.array([self.centre, width, (self.reach[1] / width).round(6)])

    def place_of(self, y: np.ndarray) -> np.ndarray:
        """Rounded, so that rows which are alike but for rounding tie."""
        part = np.sum(y > self.values[1:-1], axis=0)
        start, end = (np.take_along_axis(self.values, own[None], axis=0)[0] for own in (part, part + 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.where(y == start, 0, (y - start) / (end - start))
        return np.clip(self.places[part] + share * np.diff(self.places)[part], -1e12, 1e12).round(9) + 0.0


@dataclass(frozen=True)
class Distribution:
    """One target's shapes. A small tree for each group, on the `Ruler.traits`, says which shape a row has."""

    least_slope: float
    limits: np.ndarray
    """The least and the greatest value: the model's floor and ceiling, or a value that many rows have at an end."""
    lean: float
    """How far the upper bound usually reaches, over how far the lower does."""
    step: float
    """What all values are whole multiples of, as counts are of 1; or 0."""
    pile: float | None
    """A value between the limits that many rows have, as 0 is among gains and losses. Shapes are of the other rows."""
    roots: np.ndarray
    """[group]: a node's number; or for a shape, its number with the bits inverted."""
    nodes: np.ndarray
    """[node, (trait, cut, where to go up to the cut, where to go above it)]."""
    shapes: np.ndarray
    """[shape, level]: the place of each of the `LEVELS`."""
    pulls: np.ndarray
    """[shape, (down, up)]: the share of its reach by which each side moves a row's mean."""
    on_pile: np.ndarray
    """[shape]: the share of its rows that have the value `pile`."""

    def of(self, rule: Rule, intervals: Intervals, group: np.ndarray) -> "Rows":
        """Return the distributions of some rows. `rule` is that of this target alone."""
        ruler, roots = Ruler.of(rule, intervals, self.least_slope, self.limits, self.lean), self.roots[group]
        shape = _walk(self.nodes, ruler.traits, roots) if len(self.nodes) else ~roots
        return Rows(self, ruler, shape, bool(rule.integer[0]))


@dataclass(frozen=True)
class Rows:
    """The predictive distributions of a batch."""

    distribution: Distribution
    ruler: Ruler
    shape: np.ndarray
    integer: bool

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """``[level, row]``."""
        pile, share = self.distribution.pile, self.distribution.on_pile[:, None]
        if pile is None:
            return self._off_the_pile(np.tile(levels, (len(share), 1)))
        # A quantile is the pile's value, unless the other rows alone reach its level before, or only after.
        before, after = levels / (1 - share), (levels - share) / (1 - share)
        high = np.where((before < 1).T[:, self.shape], self._off_the_pile(before), np.inf)
        low = np.where((after > 0).T[:, self.shape], self._off_the_pile(after), -np.inf)
        return np.clip(pile, low, high) + 0 * self.ruler.centre

    def above(self, limit: np.ndarray) -> np.ndarray:
        """Return each row's probability of a value greater than its `limit`."""
        own, (least, greatest) = self.distribution, self.distribution.limits
        cut = (np.floor(limit / own.step + 1e-9) + 0.5) * own.step if own.step else limit
        share = _share_up_to(own.shapes, LEVELS, self.shape, self.ruler.place_of(cut))
        share = np.where(limit < least, 0, np.where(limit >= greatest, 1, share))
        if own.pile is not None:
            share += own.on_pile[self.shape] * ((limit >= own.pile) - share)
        return np.where(np.isnan(limit + self.ruler.centre), np.nan, 1 - share)

    def mean(self) -> np.ndarray:
        (down, up), pulls = self.ruler.reach, self.distribution.pulls[self.shape]
        return np.clip(self.ruler.centre - pulls[:, 0] * down + pulls[:, 1] * up, *self.distribution.limits)

    def _off_the_pile(self, levels: np.ndarray) -> np.ndarray:
        """From ``levels[shape, level]`` to the rows' quantiles, as if there were no pile."""
        own, places = self.distribution, self.ruler.places
        at = np.interp(levels, LEVELS, np.arange(len(LEVELS)))
        before = np.minimum(at.astype(np.int64), len(LEVELS) - 2)
        low, high = (np.take_along_axis(own.shapes, one, axis=1) for one in (before, before + 1))
        place = np.minimum(low + (at - before) * (high - low), high)
        part = np.searchsorted(places[1:-1], place)
        share = (place - places[part]) / np.diff(places)[part]
        # A quantile of counts that rounding has left just short of a whole number would miss every row that has it.
        step, snap = (1.0, 1.0) if self.integer else (own.step or 1.0, 1e-6 * bool(own.step))
        return _along(self.ruler.values, part.T.copy(), share.T.copy(), self.shape, step, snap, own.limits)


@kernel()
def _walk(nodes: np.ndarray, traits: np.ndarray, roots: np.ndarray) -> np.ndarray:
    shape = np.empty(len(roots), np.int64)
    for r in range(len(roots)):
        at = roots[r]
        while at >= 0:
            at = int(nodes[at, 2 + (traits[int(nodes[at, 0]), r] > nodes[at, 1])])
        shape[r] = ~at
    return shape


@kernel()
def _along(
    values: np.ndarray,
    part: np.ndarray,
    share: np.ndarray,
    shape: np.ndarray,
    step: float,
    snap: float,
    limits: np.ndarray,
) -> np.ndarray:
    """For each level and row, go its shape's `share` of the way along its shape's `part` of the row's ruler."""
    out, least, greatest = np.empty((len(part), len(shape))), limits[0], limits[1]
    for level in range(len(part)):
        for r in range(np.uint64(len(shape))):
            own = np.uint64(shape[r])
            at, way = np.uint64(part[level, own]), share[level, own]
            start, end = values[at, r], values[at + np.uint64(1), r]
            value = start + way * (end - start)
            value = end if way <= 1 and value > end else value  # Or rounding could make two quantiles cross.
            if snap and abs(np.rint(value / step) - value / step) < snap:
                value = np.rint(value / step) * step + 0.0
            near = 1e-8 * (values[-1, r] - values[0, r])  # Places are rounded, and so may just miss a limit.
            out[level, r] = least if value < least + near else greatest if value > greatest - near else value
    return out


@kernel()
def _share_up_to(shapes: np.ndarray, levels: np.ndarray, shape: np.ndarray, place: np.ndarray) -> np.ndarray:
    out = np.empty(len(place))
    for r in range(len(place)):
        own = shapes[shape[r]]
        i = np.searchsorted(own, place[r], side="right")
        if i == 0 or i == len(own):
            out[r] = min(i, 1)
        else:
            out[r] = levels[i - 1] + (levels[i] - levels[i - 1]) * (place[r] - own[i - 1]) / (own[i] - own[i - 1])
    return out
