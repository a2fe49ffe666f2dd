"""A target's band in a cell, in the target's own units, and wide where the cell is unlike the reference."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.quantile_models.bands import Band, BandDefaults
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.curves import has_curve
from cqr_spark.singlecell.rates import RateBand
from cqr_spark.singlecell.reference import DISTANCE, SIZE

_RAREST = 0.002
_NEAR = np.array([0.7, 0.3])[:, None, None]


@dataclass(frozen=True)
class CellBand(BandDefaults):
    inner: Band
    row: int
    """The row of the feature matrix that holds the distance. The one before it holds the size."""
    span: np.ndarray
    """The reference's least and greatest value, but for a few. A cell that is unlike it could have any of them."""
    logged: bool
    """Whether `inner` and `span` are of log(1 + y)."""
    grows: bool
    """Whether `inner` follows a cell's depth beyond the reference's, so that the `span` is no limit."""

    deepest: float | None = None
    """For a gene's count that does not grow so, the size of cell beyond which there is a caveat."""
    start: float = 0.0
    slope: float = 1.0
    """A straight line from the reference's units to those of the cells that it was recalibrated on."""

    @classmethod
    def around(cls, inner: Band, x: np.ndarray, row: int, y: np.ndarray, logged: bool, is_gene: bool) -> "CellBand":
        grows = isinstance(inner, RateBand)
        deepest = float(x[row - 1].max()) if is_gene and logged and not grows else None
        return cls(inner, row, np.nanquantile(y, [_RAREST, 1 - _RAREST]), logged, grows, deepest)

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        band, (down, up), (least, most) = self.inner.predict(x, inputs), self._doubt(x), self.span
        top = np.inf if self.grows else most
        lo, hi = band[..., 0].clip(max=top), band[..., 2].clip(min=least)
        lo, hi = lo - down * (lo - least).clip(0), hi + up * (most - hi).clip(0)
        band = self.start + self.slope * np.stack([lo, band[..., 1].clip(least, top), hi], axis=-1)
        return np.expm1(band) if self.logged else band

    def quantiles(self, x: np.ndarray, levels: list[float]) -> np.ndarray:
        assert has_curve(self.inner)
        flat = self.span[0] + np.ptp(self.span) * np.array(levels)
        found = self.inner.quantiles(x, levels)
        down, up = self._doubt(x)
        return np.asarray(self.start + self.slope * (found + np.where(flat < found, down, up) * (flat - found)))

    @property
    def grid(self) -> np.ndarray:
        return self.inner.grid if has_curve(self.inner) else np.empty(0)

    @property
    def used(self) -> np.ndarray:
        return np.union1d(self.inner.used, [self.row]).astype(np.int64)

    @property
    def columns(self) -> list[Column]:
        return list(self.ranges)

    @property
    def reads(self) -> list[Column]:
        return self.columns

    @property
    def ranges(self) -> dict[Column, np.ndarray]:
        limits = {DISTANCE: 1.0, SIZE: self.deepest}
        return {Column(name, "number"): np.array([-np.inf, most]) for name, most in limits.items() if most is not None}

    @property
    def trees(self) -> int:
        return self.inner.trees

    @property
    def description(self) -> str:
        return self.inner.description

    def gain(self, width: int) -> np.ndarray:
        return self.inner.gain(width)

    def _doubt(self, x: np.ndarray) -> np.ndarray:
        """Return how much of the way to the `span` each cell's lower and upper edge go: all of it, at a distance of 1.

        The upper one starts sooner. A cell of a subtype that the reference lacks seldom loses its type's markers, and
        often bears others too.
        """
        return np.clip((x[self.row, :, None] - _NEAR) / (1 - _NEAR), 0, 1)
