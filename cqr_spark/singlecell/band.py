"""A target's band in a cell, in the target's own units, and wide where the cell is unlike the reference."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.quantile_models.bands import Band, BandDefaults
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.curves import has_curve
from cqr_spark.singlecell.reference import DISTANCE

_DISTANCE, _RAREST = Column(DISTANCE, "number"), 0.002
_NEAR = np.array([0.7, 0.3])[:, None, None]


@dataclass(frozen=True)
class CellBand(BandDefaults):
    inner: Band
    row: int
    """The row of the feature matrix that holds the distance. The one before it holds the excess of depth."""
    span: np.ndarray
    """The reference's least and greatest value, but for a few. A cell that is unlike it could have any of them."""
    logged: bool
    """Whether `inner` and `span` are of log(1 + y)."""
    grows: bool
    """Whether the target is a gene's count, which is greater in a cell that is deeper than any of the reference's."""

    @classmethod
    def around(cls, inner: Band, row: int, y: np.ndarray, logged: bool, grows: bool) -> "CellBand":
        return cls(inner, row, np.nanquantile(y, [_RAREST, 1 - _RAREST]), logged, grows)

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        band, (down, up), (least, most) = self.inner.predict(x, inputs), self._doubt(x), self.span
        lo, hi = band[..., 0].clip(max=most), band[..., 2].clip(min=least)
        lo, hi = lo - down * (lo - least).clip(0), hi + up * (most - hi).clip(0)
        band = np.stack([lo, band[..., 1].clip(least, most), hi], axis=-1)
        band = self._grown(band, x[self.row - 1, :, None, None], np.array([0.0, 0.0, 1.0]))
        return np.expm1(band) if self.logged else band

    def quantiles(self, x: np.ndarray, levels: list[float]) -> np.ndarray:
        assert has_curve(self.inner)
        flat = self.span[0] + np.ptp(self.span) * np.array(levels)
        found = self.inner.quantiles(x, levels)
        down, up = self._doubt(x)
        found += np.where(flat < found, down, up) * (flat - found)
        return self._grown(found, x[self.row - 1, :, None], np.clip(2 * np.array(levels) - 1, 0, 1))

    @property
    def grid(self) -> np.ndarray:
        return self.inner.grid if has_curve(self.inner) else np.empty(0)

    @property
    def used(self) -> np.ndarray:
        return np.union1d(self.inner.used, [self.row, self.row - self.grows]).astype(np.int64)

    @property
    def columns(self) -> list[Column]:
        return [_DISTANCE]

    @property
    def reads(self) -> list[Column]:
        return self.columns

    @property
    def ranges(self) -> dict[Column, np.ndarray]:
        return {_DISTANCE: np.array([-np.inf, 1.0])}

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

    def _grown(self, values: np.ndarray, excess: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Multiply counts. Where the reference had 0, there may have been up to `hidden`, too few to be seen."""
        if not self.grows:
            return values
        return np.log1p((np.expm1(values).clip(0) + hidden) * np.exp(excess) - hidden)
