"""How the calibration rows were spread over each feature's values, for `monitor` to compare new rows with."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.runtime.jit import kernel

CUTS = 9
BINS = CUTS + 2
"""One between each pair of cuts, one at each end, and a last for values that are missing or unknown."""
MOST_FEATURES = 200


@dataclass(frozen=True)
class FeatureBins:
    features: np.ndarray
    """Rows of the feature matrix."""
    cuts: np.ndarray
    """[feature, cut]: the greatest value of each bin. They are a number's deciles, or a category's commonest values."""
    counts: np.ndarray
    """[feature, bin]: the rows of a sample."""

    def only(self, kept: np.ndarray) -> "FeatureBins":
        return FeatureBins(self.features[kept], self.cuts[kept], self.counts[kept])

    def count(self, x: np.ndarray, window: np.ndarray, windows: int) -> np.ndarray:
        """Return ``[window, feature, bin]`` counts."""
        return _count(x, self.features, self.cuts, window, windows)


def learn_bins(x: np.ndarray, features: np.ndarray, categorical: np.ndarray) -> FeatureBins:
    cuts = np.tile(np.arange(CUTS, dtype=float), (len(features), 1))
    for i in np.flatnonzero(~categorical):
        if len(values := np.sort(x[features[i], np.isfinite(x[features[i]])])):
            cuts[i] = values[np.arange(1, CUTS + 1) * len(values) // (CUTS + 1)] + 0.0  # Adding 0 turns -0 into 0.
    return FeatureBins(features, cuts, _count(x, features, cuts, np.zeros(x.shape[1], np.int64), 1)[0])


@kernel()
def _count(x: np.ndarray, features: np.ndarray, cuts: np.ndarray, window: np.ndarray, windows: int) -> np.ndarray:
    counts = np.zeros((windows, len(features), BINS), np.int64)
    for i in range(len(features)):
        for r in range(x.shape[1]):
            value, place = x[features[i], r], 0
            for cut in range(CUTS):
                place += value > cuts[i, cut]
            counts[window[r], i, BINS - 1 if np.isnan(value) else place] += 1
    return counts
