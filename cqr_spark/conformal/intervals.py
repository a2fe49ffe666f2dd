"""From a band to conformity scores, and from a band and its thresholds to an interval.

Bands are ``[row, target, level, (lo, centre, hi)]`` and thresholds ``[row, target, level, (lower, upper)]``. The two
formulas that Spark also evaluates natively take their `minimum` and `maximum` from `ops`.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from cqr_spark.conformal.ranks import exact

_PAD = 4 * np.finfo(float).eps
_SIDES = {"symmetric": ["both"], "asymmetric": ["lower", "upper"], "upper": ["upper"], "lower": ["lower"]}
SLOTS = {"both": slice(0, 2), "lower": slice(0, 1), "upper": slice(1, 2)}
"""The thresholds that each side's score sets."""


def tidy(lo: Any, centre: Any, hi: Any, floor: Any, ceiling: Any, ops: Any = np) -> list[Any]:
    """Swap crossed edges, then clip the band."""
    parts = (ops.minimum(lo, hi), centre, ops.maximum(lo, hi))
    return [ops.minimum(ops.maximum(part, floor), ceiling) for part in parts]


def edges(score: str, lo: Any, centre: Any, hi: Any, min_width: Any, ops: Any = np) -> tuple[Any, Any, Any]:
    """The two points that a threshold moves outward, and the unit that it is measured in."""
    if score == "absolute":
        return centre, centre, 1.0
    return lo, hi, ops.maximum(hi - lo, min_width) if score == "cqr_scaled" else 1.0


def conformity(side: str, y: Any, lo: Any, hi: Any, unit: Any, ops: Any = np) -> Any:
    """How far `y` lies outside the edges, on one side or on the worse of both."""
    outside = lo - y if side == "lower" else y - hi if side == "upper" else ops.maximum(lo - y, y - hi)
    return outside / unit


@dataclass(frozen=True)
class Rule:
    """How bands become intervals. The arrays have one value for each target."""

    score: str
    tails: str
    alphas: list[float]
    floor: np.ndarray
    ceiling: np.ndarray
    integer: np.ndarray
    min_width: np.ndarray

    @property
    def sides(self) -> list[str]:
        return _SIDES[self.tails]

    def side_alpha(self, alpha: float) -> Fraction:
        """The share of misses that each calibrated side may have."""
        return exact(alpha) / len(self.sides)

    def only(self, target: int) -> "Rule":
        arrays = ("floor", "ceiling", "integer", "min_width")
        return replace(self, **{name: getattr(self, name)[[target]] for name in arrays})

    def tidy(self, band: np.ndarray) -> np.ndarray:
        out = np.empty_like(band)
        out[..., 0], out[..., 1], out[..., 2] = tidy(
            band[..., 0], band[..., 1], band[..., 2], self.floor[:, None], self.ceiling[:, None]
        )
        return out

    def scores(self, band: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """For each side, ``[row, target, level]`` scores of a tidy band against ``y[row, target]``."""
        lo, hi, unit = self._edges(band)
        return [conformity(side, y[:, :, None], lo, hi, unit) for side in self.sides]

    def bounds(self, band: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds of a tidy band, each level on its own."""
        lo, hi, unit = self._edges(band)
        down, up = q[..., 0] * unit, q[..., 1] * unit
        # The padding keeps a row whose score equals the threshold inside, whatever the rounding.
        lower = lo - down - _PAD * (np.abs(lo) + np.abs(down))
        upper = hi + up + _PAD * (np.abs(hi) + np.abs(up))
        inside_out = lower > upper
        if inside_out.any():
            lower[inside_out] = upper[inside_out] = (lower[inside_out] + upper[inside_out]) / 2
        for bound in (lower, upper):
            np.clip(bound, self.floor[:, None], self.ceiling[:, None], out=bound)
            if self.integer.any():
                bound[:, self.integer] = np.rint(bound[:, self.integer]) + 0.0  # Adding 0 turns -0 into 0.
        return lower, upper

    def intervals(self, band: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`bounds`, with each level widened to contain the narrower ones."""
        lower, upper = self.bounds(band, q)
        order = np.argsort(self.alphas)[::-1]
        for narrow, wide in pairwise(order):
            lower[:, :, wide] = np.minimum(lower[:, :, wide], lower[:, :, narrow])
            upper[:, :, wide] = np.maximum(upper[:, :, wide], upper[:, :, narrow])
        return lower, upper

    def prediction(self, band: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """``[row, target]``: the centre, moved into the narrowest interval where it lies outside."""
        level = np.argmax(self.alphas)
        return np.clip(band[:, :, level, 1], lower[:, :, level], upper[:, :, level])

    def width(self, centre: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """With one tail, the distance from the centre to the calibrated bound."""
        start = centre if self.tails == "upper" else lower
        end = centre if self.tails == "lower" else upper
        return np.maximum(end - start, 0.0)

    def open_thresholds(self, shape: tuple[int, ...], value: Any) -> np.ndarray:
        """Thresholds of `value` on the calibrated sides, and infinite on the other."""
        q = np.full((*shape, 2), np.inf)
        for side in self.sides:
            q[..., SLOTS[side]] = np.asarray(value)[..., None]
        return q

    def _edges(self, band: np.ndarray) -> tuple[Any, Any, Any]:
        return edges(self.score, band[..., 0], band[..., 1], band[..., 2], self.min_width[:, None])
