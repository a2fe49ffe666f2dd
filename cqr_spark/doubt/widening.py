"""`Doubt`: which values of a batch are unlike calibration's, and the intervals of the rows that have them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cqr_spark.conformal.intervals import SLOTS, Rule
from cqr_spark.doubt.guesses import DRAWS, Guesses
from cqr_spark.doubt.limits import MUCH, SLIGHT, unfamiliar
from cqr_spark.doubt.mixture import mixed_bound
from cqr_spark.doubt.ranges import outside
from cqr_spark.doubt.trends import Trends

_VALUES_AT_ONCE, _ROWS_AT_ONCE = 4_000_000, 1_024


class Intervals(NamedTuple):
    """``centre[row, target]``, and ``bounds[(lower, upper), row, target, level]``."""

    centre: np.ndarray
    bounds: np.ndarray

    @property
    def reach(self) -> np.ndarray:
        """How far each bound lies outward of the centre."""
        return (self.bounds - self.centre[..., None]) * OUTWARD


OUTWARD = np.array([-1.0, 1.0])[:, None, None, None]
IntervalsOf = Callable[[np.ndarray, np.ndarray], Intervals]
"""From other features `x` for some rows of the batch, and those rows, to their ordinary intervals."""


class Found(NamedTuple):
    """The values that are unlike calibration's. One that is lost is NaN."""

    places: np.ndarray
    """In `Doubt.features`."""
    rows: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Doubt:
    """What calibration learnt about rows that are unlike its own. The arrays have a place for each of `features`."""

    guesses: Guesses
    safe: np.ndarray
    """[feature, side]: a value beyond this gets a caveat."""
    suspect: np.ndarray
    """[feature, side, (from, fully, far out, absurd)]: beyond these, a value may as well be in other units as be
    true; and at last it is as good as lost."""
    seen: np.ndarray
    """[trend, side]: how far training or calibration has reached."""
    strength: np.ndarray
    """How much it is to be feared that the model does worse beyond the range."""
    rarely_missing: np.ndarray
    null_code: np.ndarray
    """A category's number for null, where that is rare; and otherwise -1."""
    sway: np.ndarray
    """How far a feature moves the band, as a share of the band's half-width."""
    stretch: np.ndarray
    """[feature, target, level]: by what share of their reach guessed bounds must move out, to cover when it is lost.
    It is infinite where the target's own interval is as good. Two more places are for losing several, and all."""
    least_reach: np.ndarray
    """[feature, target, level]: what a new patient, customer or the like needs."""
    own: np.ndarray
    """[(lower, upper), target, level]: quantiles of the target alone."""

    @property
    def features(self) -> np.ndarray:
        return self.guesses.features

    def only(self, target: int) -> "Doubt":
        return replace(self, **{name: getattr(self, name)[:, [target]] for name in ("stretch", "least_reach", "own")})

    def find(self, x: np.ndarray) -> Found:
        places, rows, values = outside(x, self.features, self.safe)
        kept = self.rarely_missing[places] | ~np.isnan(values)
        found = [(places[kept], rows[kept], values[kept])]
        for place in np.flatnonzero(self.null_code >= 0):
            nulls = np.flatnonzero(x[self.features[place]] == self.null_code[place])
            found.append((np.full(len(nulls), place), nulls, np.full(len(nulls), np.nan)))
        return Found(*map(np.concatenate, zip(*found)))

    def widened(
        self,
        x: np.ndarray,
        found: Found,
        plain: Intervals,
        intervals_of: IntervalsOf,
        rule: Rule,
        trends: Trends,
        followed: np.ndarray,
    ) -> Intervals:
        """Return the intervals of rows that each have a value in `found`. `plain` holds their ordinary ones.

        ``followed[row, target]`` is how far a user's own prediction has gone on past the edge by itself.
        """
        is_lost = self._as_good_as_lost(x, found)
        lost = np.zeros((len(self.features), x.shape[1]), bool)
        lost[found.places[is_lost], found.rows[is_lost]] = True
        centre, bounds = plain
        if len(rows := np.unique(found.rows[is_lost])):
            centre[rows], bounds[:, rows] = self.without(x, lost, rows, intervals_of, rule)
        if is_lost.all():
            return plain

        far = Found(*(part[~is_lost] for part in found))
        self._along_trends(far, plain, rule, trends, followed)
        suspicion = self._suspicion(far)
        lost[far.places[suspicion > 0], far.rows[suspicion > 0]] = True
        if len(rows := np.unique(far.rows[suspicion > 0])):
            share = np.zeros(x.shape[1])
            np.maximum.at(share, far.rows, suspicion)
            others = self.without(x, lost, rows, intervals_of, rule).bounds
            for side in calibrated_sides(rule):
                further = np.maximum((others[side] - bounds[side, rows]) * OUTWARD[side], 0)
                bounds[side, rows] += OUTWARD[side] * further * share[rows, None, None]
        return plain

    def without(
        self, x: np.ndarray, lost: np.ndarray, rows: np.ndarray, intervals_of: IntervalsOf, rule: Rule
    ) -> Intervals:
        """Return the calibrated intervals of `rows`, as if their values in ``lost[feature, row]`` were unknown."""
        centre, bounds = mixed = self.guessed(x, lost, rows, intervals_of, rule)
        row, place = np.nonzero(lost[:, rows].T)
        starts = np.searchsorted(row, np.arange(len(rows)))
        stretch, least = (np.maximum.reduceat(own[place], starts) for own in (self.stretch, self.least_reach))
        several = np.add.reduceat(self.sway[place] > SLIGHT, starts, dtype=np.int64) > 1
        nearly_all = np.add.reduceat(self.sway[place] ** 2, starts) > 0.99 * np.sum(self.sway**2)
        for chosen, own in ((several, self.stretch[-2]), (nearly_all, self.stretch[-1])):
            stretch[chosen] = np.maximum(stretch[chosen], own)
        stretch[self._draws(lost[:, rows]) == 1] = 0

        is_own, reach = np.isinf(stretch), mixed.reach
        for side in calibrated_sides(rule):
            stretched = reach[side] + np.abs(reach[side]) * np.where(is_own, 0, stretch)
            bounds[side] = np.where(is_own, self.own[side], centre[..., None] + OUTWARD[side] * stretched)
            short = least - (bounds[side] - centre[..., None]) * OUTWARD[side]
            bounds[side] += OUTWARD[side] * np.maximum(short, 0) * (least > 0)
        return mixed

    def guessed(
        self, x: np.ndarray, lost: np.ndarray, rows: np.ndarray, intervals_of: IntervalsOf, rule: Rule
    ) -> Intervals:
        """Score likely values in place of the lost ones, and mix the intervals that they get."""
        centre = np.empty((len(rows), self.own.shape[1]))
        bounds = np.empty((2, len(rows), *self.own.shape[1:]))
        draws = self._draws(lost[:, rows])
        at_once = int(np.clip(_VALUES_AT_ONCE // (DRAWS * max(len(x), self.own[0].size)), 1, _ROWS_AT_ONCE))
        for count in np.unique(draws).tolist():
            chosen = np.flatnonzero(draws == count)
            for start in range(0, len(chosen), at_once):
                own = rows[some := chosen[start : start + at_once]]
                drawn = self.guesses.draw(x[:, own], lost[:, own], count)
                centres, each = intervals_of(drawn.reshape(len(x), -1), np.tile(own, count))
                centres, each = centres.reshape(count, len(own), -1), each.reshape(2, count, len(own), *each.shape[2:])
                centre[some], bounds[:, some] = np.median(centres, axis=0), each[:, 0]
                for side in calibrated_sides(rule) if count > 1 else []:
                    sign = 2.0 * side - 1
                    bounds[side, some] = sign * mixed_bound(sign * centres, sign * each[side], rule.shares)
        return Intervals(centre, bounds)

    def _as_good_as_lost(self, x: np.ndarray, found: Found) -> np.ndarray:
        """Mark the values that are missing or absurd, and those far out that the rest of their row contradicts."""
        high, is_lost = found.values > self.safe[found.places, 0], ~np.isfinite(found.values)
        far_out, absurd = (
            np.where(high, found.values > own, found.values < own)
            for own in self.suspect[found.places, high.astype(np.int64), 2:].T
        )
        is_lost |= absurd
        if len(far := np.flatnonzero(~is_lost & far_out)):
            is_lost[far] = self.guesses.rules_out(x[:, found.rows[far]], found.places[far], high[far])
        return is_lost

    def _draws(self, lost: np.ndarray) -> np.ndarray:
        """The more that a row's lost features matter, the more guesses it gets."""
        place, row = np.nonzero(lost)
        sway = np.sqrt(np.bincount(row, self.sway[place] ** 2, lost.shape[1]))
        return np.where(sway > MUCH, DRAWS, np.where(sway > SLIGHT, 3, 1))

    def _along_trends(self, far: Found, intervals: Intervals, rule: Rule, trends: Trends, followed: np.ndarray) -> None:
        """Widen in place, by the error of each line that a row has gone out along."""
        value, which = np.nonzero(self.features[far.places, None] == trends.features)
        if not len(value):
            return
        side, distance = trends.beyond(which, far.values[value], self.seen)
        rows, weight = far.rows[value], trends.weight(which, intervals.centre[far.rows[value]])
        variance, shift = np.zeros((2, *intervals.centre.shape, 2))
        places, strange = far.places[value], np.zeros(len(intervals.centre))
        np.add.at(strange, rows, unfamiliar(self.strength[places], distance) ** 2)
        moved, error = (trends.shift(which, side, distance) * weight)[..., None], trends.error(which, side, distance)
        # Without a trend, a number gives no reason to expect a target far from all that were seen. Time does.
        most = np.fmax(np.abs(moved) / 2, np.ptp(self.own, axis=(0, 2))[:, None] / 2)
        most[self.strength[places] == 0] = np.inf
        np.add.at(variance, rows, np.minimum(error * weight[..., None], most) ** 2)
        if not trends.carried:
            np.add.at(shift, rows, np.maximum(moved * [-1, 1], 0))
            shift = np.fmax(shift - np.maximum(followed[..., None] * [-1, 1], 0), 0)
        z, reach = np.array([max(NormalDist().inv_cdf(1 - share), 0) for share in rule.shares]), intervals.reach
        for own in calibrated_sides(rule):
            wider = np.sqrt(reach[own] ** 2 * (1 + strange[:, None, None]) + variance[..., [own]] * z**2) - np.abs(
                reach[own]
            )
            intervals.bounds[own] += OUTWARD[own] * (wider + shift[..., [own]])

    def _suspicion(self, far: Found) -> np.ndarray:
        """From 0, for a value that is merely large or small, to 1, for one that may well be in other units."""
        start, full = self.suspect[far.places, (far.values > self.safe[far.places, 0]).astype(np.int64), :2].T
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.clip((far.values - start) / (full - start), 0, 1))


def calibrated_sides(rule: Rule) -> list[int]:
    """0 for the lower bound and 1 for the upper."""
    return [slot for side in rule.sides for slot in range(SLOTS[side].start, SLOTS[side].stop)]
