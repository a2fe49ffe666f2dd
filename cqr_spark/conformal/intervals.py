"""From a band to conformity scores, and from a band and its thresholds to an interval.

Bands are ``[row, target, level, (lo, centre, hi)]`` and thresholds ``[row, target, level, (lower, upper)]``. The two
formulas that Spark also evaluates natively take their `minimum` and `maximum` from `ops`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from cqr_spark.conformal.ranks import exact, tail_share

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
    return lo, hi, ops.maximum(ops.maximum(hi - lo, lo - hi), min_width) if score == "cqr_scaled" else 1.0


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
    centre: str = "given"
    """Where the centre comes from: `trained`; `given`; `around`, a user's prediction, or `biased`, one that is too far
    off for intervals to hold it; or `format 1`, whose models move it into their interval."""
    logged: np.ndarray | None = None
    """The targets that are scored as log(1 + y), so that a threshold moves their edges by a factor."""

    @property
    def keeps_centre(self) -> bool:
        """Whether `prediction` is a user's own, which nothing may change."""
        return self.centre in ("around", "biased")

    @property
    def sides(self) -> list[str]:
        return _SIDES[self.tails]

    def side_alpha(self, alpha: float) -> Fraction:
        """The share of misses that each calibrated side may have."""
        return exact(alpha) / len(self.sides)

    @cached_property
    def shares(self) -> np.ndarray:
        """For each level, the share of rows meant to lie beyond each finite bound."""
        return np.array([tail_share(alpha, self.tails) for alpha in self.alphas])

    @cached_property
    def centred_levels(self) -> np.ndarray:
        """The levels whose intervals always hold the prediction. Elsewhere that would cost much width."""
        centred = self.centre in ("trained", "around") and self.tails == "symmetric"
        return np.flatnonzero((self.shares <= 0.25) & centred)

    @cached_property
    def reversed_levels(self) -> np.ndarray:
        """The levels whose one bound lies on the far side of the centre, so that their band runs from high to low."""
        return np.flatnonzero((self.shares > 0.5) & (self.centre != "format 1"))

    def only(self, target: int) -> "Rule":
        arrays = ["floor", "ceiling", "integer", "min_width", *["logged"] * (self.logged is not None)]
        return replace(self, **{name: getattr(self, name)[[target]] for name in arrays})

    def is_logged(self, target: int) -> bool:
        return self.logged is not None and bool(self.logged[target])

    def tidy(self, band: np.ndarray) -> np.ndarray:
        out = np.empty_like(band)
        out[..., 0], out[..., 1], out[..., 2] = tidy(
            band[..., 0], band[..., 1], band[..., 2], self.floor[:, None], self.ceiling[:, None]
        )
        for level in self.reversed_levels:
            out[:, :, level] = out[:, :, level, ::-1].copy()
        return out

    def scores(self, band: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """For each side, ``[row, target, level]`` scores of a tidy band against ``y[row, target]``."""
        lo, hi, unit = self._edges(band)
        return [conformity(side, self._rescaled(y, _log1p)[:, :, None], lo, hi, unit) for side in self.sides]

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
        return self.limited(self._rescaled(lower, np.expm1)), self.limited(self._rescaled(upper, np.expm1))

    def limited(self, values: np.ndarray) -> np.ndarray:
        """Clip and round ``[row, target, level]`` values, in place."""
        np.clip(values, self.floor[:, None], self.ceiling[:, None], out=values)
        if self.integer.any():
            values[:, self.integer] = np.rint(values[:, self.integer]) + 0.0  # Adding 0 turns -0 into 0.
        return values

    def intervals(self, band: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`bounds`, with each level widened to contain the narrower ones."""
        return self.nested(band[:, :, 0, 1], *self.bounds(band, q))

    def nested(self, centre: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Widen bounds in place, to contain the narrower levels' and, at the `centred_levels`, the prediction."""
        prediction = self.prediction(centre, lower, upper) if len(self.centred_levels) else centre
        for level in self.centred_levels:
            np.minimum(lower[:, :, level], prediction, out=lower[:, :, level])
            np.maximum(upper[:, :, level], prediction, out=upper[:, :, level])
        for narrow, wide in pairwise(np.argsort(self.alphas)[::-1]):
            lower[:, :, wide] = np.minimum(lower[:, :, wide], lower[:, :, narrow])
            upper[:, :, wide] = np.maximum(upper[:, :, wide], upper[:, :, narrow])
        return lower, upper

    def prediction(self, centre: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """``[row, target]``: the centre, which is rounded if it was trained on whole numbers."""
        if self.centre == "format 1":
            narrowest = np.argmax(self.alphas)
            return np.clip(centre, lower[:, :, narrowest], upper[:, :, narrowest])
        rounded = self.centre in ("trained", "around") and self.integer.any()
        return self.limited(centre[:, :, None].copy())[:, :, 0] if rounded else centre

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
        band = self._rescaled(band, _log1p)
        return edges(self.score, band[..., 0], band[..., 1], band[..., 2], self.min_width[:, None])

    def _rescaled(self, values: np.ndarray, how: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a function to the `logged` targets of ``values[row, target, ...]``."""
        if self.logged is None:
            return values
        values = values.copy(order="K")
        values[:, self.logged] = how(values[:, self.logged])
        return values


def _log1p(values: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(values, 0))
