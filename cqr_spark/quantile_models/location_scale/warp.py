"""The scale on which a target is learnt. It is monotone, so a quantile there is a quantile of the target."""

from dataclasses import dataclass, replace

import numpy as np

_SKEWED, _HEAVY_TAILED = 0.8, 10.0


@dataclass(frozen=True)
class Warp:
    """Clip to ``[least, greatest]``, take ``asinh((y - origin) / bend)`` unless `bend` is 0, and standardise."""

    least: float
    greatest: float
    origin: float = 0.0
    bend: float = 0.0
    mean: float = 0.0
    spread: float = 1.0

    def forward(self, y: np.ndarray) -> np.ndarray:
        y = np.clip(y, self.least, self.greatest)
        return ((np.arcsinh((y - self.origin) / self.bend) if self.bend else y) - self.mean) / self.spread

    def back(self, t: np.ndarray) -> np.ndarray:
        """Clipped, which keeps an upper edge on the bent scale from becoming absurd."""
        y = t * self.spread + self.mean
        if self.bend:
            y = np.sinh(np.clip(y, -700, 700)) * self.bend + self.origin
        return np.clip(y, self.least, self.greatest)


def learn_warp(y: np.ndarray) -> Warp:
    """A few stray values are clipped. A rare group that is truly large has more rows than that, and is only bent."""
    ordered = np.sort(y)
    strays = int(np.clip(0.003 * len(y), min(3, len(y) // 20), 10))
    lowest, quarter, median, three_quarters = np.quantile(ordered, [0.01, 0.25, 0.5, 0.75])
    reach = 3 * max(median - ordered[strays], ordered[-1 - strays] - median)
    warp = Warp(max(ordered[0], median - reach), min(ordered[-1], median + reach))

    clipped = warp.forward(ordered)
    z = (clipped - clipped.mean()) / (clipped.std() or 1.0)
    skew, kurtosis = np.mean(z**3), np.mean(z**4)
    # With mostly one value the quartiles meet, and the others give the size.
    off_median = np.abs(clipped - median)
    usual = three_quarters - quarter or (np.median(off_median[off_median > 0]) if off_median.any() else 0.0)
    if skew > _SKEWED and median - lowest < 3 * usual:
        warp = replace(warp, origin=lowest, bend=max(median - lowest, usual / 2))
    elif kurtosis > _HEAVY_TAILED:
        warp = replace(warp, origin=median, bend=2 * usual)
    bent = warp.forward(ordered)
    return replace(warp, mean=bent.mean(), spread=bent.std() or abs(bent[0]) * 1e-9 or 1.0)
