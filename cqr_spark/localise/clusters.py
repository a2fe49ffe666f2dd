"""k-means clusters of one target's calibration rows."""

from dataclasses import dataclass, replace

import numpy as np

from cqr_spark.localise.embedding import Embedding
from cqr_spark.runtime.jit import kernel

FAR_SHARE = 0.01
"""The share of calibration rows that lie beyond `Clusters.radius`."""


@dataclass(frozen=True)
class Clusters:
    embedding: Embedding
    centroids: np.ndarray
    """[dimension, cluster]."""
    radius: float
    """A squared distance to the nearest centroid that few calibration rows exceed."""
    sampled: int
    """Distinct rows that the centroids were learnt from."""

    def __len__(self) -> int:
        return self.centroids.shape[1]

    def distances(self, x: np.ndarray, band: np.ndarray) -> np.ndarray:
        """Squared distances, ``[cluster, row]``."""
        return _distances(self.embedding.embed(x, band), self.centroids)

    def nearest(self, x: np.ndarray, band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cluster, and whether it is far even from that one."""
        cluster, distance = _nearest(self.distances(x, band))
        return cluster, distance > self.radius

    def reaching(self, x: np.ndarray, band: np.ndarray) -> "Clusters":
        """Take the radius from other rows."""
        distance = _nearest(self.distances(x, band))[1]
        radius = np.quantile(distance, 1 - FAR_SHARE, method="higher")
        return replace(self, radius=float(radius) + 1e-12, sampled=len(distance))


def learn_clusters(embedding: Embedding, z: np.ndarray, copies: np.ndarray, count: int, seed: int) -> Clusters:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    points, which = np.unique(z.T, axis=0, return_inverse=True)
    weights = np.bincount(which.ravel(), copies)
    # Threads would add their partial sums in an order that varies from run to run.
    with threadpool_limits(1):
        means = KMeans(min(count, len(points)), n_init=1, max_iter=30, random_state=seed).fit(points, None, weights)
    centroids = np.ascontiguousarray(means.cluster_centers_.T)

    cluster, distance = _nearest(_distances(z, centroids))
    # A row pulls its own centroid towards it. New rows do not, so measure each as if it had been left out.
    size = np.bincount(cluster, copies)[cluster]
    distance *= (size / np.maximum(size - 1, 1)) ** 2
    order = np.argsort(distance)
    radius = distance[order][np.searchsorted(np.cumsum(copies[order]), (1 - FAR_SHARE) * copies.sum())]
    return Clusters(embedding, centroids, float(radius) + 1e-12, len(copies))


@kernel()
def _distances(z: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    # Not a matrix product, whose rounding depends on a row's place in its batch.
    out = np.zeros((centroids.shape[1], z.shape[1]))
    for start in range(0, z.shape[1], 512):
        for c in range(centroids.shape[1]):
            total = out[c, start : start + 512]
            for d in range(len(z)):
                values, middle = z[d, start : start + 512], centroids[d, c]
                for r in range(len(total)):
                    total[r] += (values[r] - middle) ** 2
    return out


@kernel()
def _nearest(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cluster, least = np.zeros(distances.shape[1], np.int64), distances[0].copy()
    for c in range(1, len(distances)):
        for r in range(len(least)):
            cluster[r] = c if distances[c, r] < least[r] else cluster[r]
            least[r] = min(distances[c, r], least[r])
    return cluster, least
