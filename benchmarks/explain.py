"""Localisation's time for each row as calibration grows, beside a NumPy weighted quantile. No trees are involved."""

import numpy as np

from benchmarks.timing import best, show
from cqr_spark import CQR, Precomputed
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.session import get_session


def bands(spark, n):
    drawn = spark.range(n, numPartitions=4).selectExpr("randn(1) AS mid", "1 + rand(2) AS half", "randn(3) AS e")
    return drawn.selectExpr("mid - half AS lo", "mid + half AS hi", "mid + half * e AS y")


def numpy_seconds(rows=2_000, n=10_000):
    """For each row: weights from its cluster distances, then a weighted quantile of scores sorted beforehand."""
    rng = np.random.default_rng(0)
    scores, cluster, kept = np.sort(rng.normal(size=n)), rng.integers(32, size=n), rng.random((rows, 32)) < 0.2

    def one(weights):
        running = np.cumsum(weights[cluster])
        return scores[min(np.searchsorted(running, 0.9 * (running[-1] + 1)), n - 1)]

    presorted = best(lambda: [one(weights) for weights in kept.astype(float)]) / rows
    shuffled = rng.permutation(scores)
    library = best(
        lambda: [np.quantile(shuffled, 0.9, weights=w[cluster] + 0.0, method="inverted_cdf") for w in kept[:200] + 1e-9]
    )
    return library / 200, presorted


if __name__ == "__main__":
    spark, results = get_session(), []
    new = collect(bands(spark, 1_000_000))
    library, presorted = numpy_seconds()
    for n in (10_000, 100_000, 10_000_000):
        model = CQR(target="y", quantile_model=Precomputed("lo", "hi")).fit(bands(spark, n))
        each = best(lambda model=model: model.explain(new)) / len(new)
        results.append(
            {
                "calibration rows": n,
                "µs a row": 1e6 * each,
                "× np.quantile": library / each,
                "× presorted": presorted / each,
            }
        )
    show(results)
