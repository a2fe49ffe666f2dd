"""The space in which rows are alike: z = [λ_X·X/√d, λ_μ·μ, λ_σ·σ]. No label takes part."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.schema.encoding import Encoder

MOST_FEATURES = 50
MOST_CATEGORIES = 20
_CLIP = 3.0


@dataclass(frozen=True)
class Embedding:
    """Its dimensions are the numeric features, μ, σ, and then one for each common category."""

    numeric: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    one_hot: np.ndarray
    """[dimension, (feature, category)]."""
    weight: np.ndarray

    @property
    def features(self) -> np.ndarray:
        return np.union1d(self.numeric, self.one_hot[:, 0])

    def embed(self, x: np.ndarray, band: np.ndarray) -> np.ndarray:
        """``z[dimension, row]``, from the features and one target's ``band[row, (lo, centre, hi)]``."""
        z = _measures(x, band, self.numeric)
        z -= self.mean[:, None]
        z /= self.spread[:, None]
        np.clip(z, -_CLIP, _CLIP, out=z)
        z[np.isnan(z)] = 0.0
        if len(self.one_hot):
            z = np.concatenate([z, x[self.one_hot[:, 0]] == self.one_hot[:, 1:]])
        z *= self.weight[:, None]
        return z


def learn_embedding(
    encoder: Encoder, gain: np.ndarray, x: np.ndarray, band: np.ndarray, copies: np.ndarray, lambdas: list[float]
) -> Embedding:
    """Standardise on a sample of distinct rows, each of which stands for `copies` rows."""
    chosen = np.sort(np.argsort(-gain, kind="stable")[:MOST_FEATURES])
    chosen = chosen[chosen != encoder.time_row]  # Every new row is later, and would be far from every cluster.
    numeric = np.array([i for i in chosen if i not in encoder.categories], dtype=np.int64)
    known = [(i, len(encoder.categories[i].values)) for i in chosen if i in encoder.categories]
    one_hot = [(i, code) for i, size in known for code in range(min(size, MOST_CATEGORIES))]

    values = _measures(x, band, numeric)
    present = np.isfinite(values)
    weights = present * copies / np.maximum((present * copies).sum(axis=1, keepdims=True), 1)
    values[~present] = 0.0
    mean = (values * weights).sum(axis=1)
    spread = np.sqrt(((values - mean[:, None]) ** 2 * weights).sum(axis=1))
    # A column that varies only by rounding would otherwise be blown up into noise.
    spread[~(spread > 1e-12 * np.abs(mean))] = np.inf

    each = lambdas[0] / np.sqrt(max(len(chosen), 1))
    weight = np.array([each] * len(numeric) + lambdas[1:] + [each] * len(one_hot))
    return Embedding(numeric, mean, spread, np.array(one_hot, dtype=np.int64).reshape(-1, 2), weight)


def _measures(x: np.ndarray, band: np.ndarray, numeric: np.ndarray) -> np.ndarray:
    values = np.empty((len(numeric) + 2, len(band)))
    np.take(x, numeric, axis=0, out=values[:-2], mode="clip")
    values[-2], values[-1] = band[:, 1], (band[:, 2] - band[:, 0]) / 2
    return values
