"""A whole `fit` on precomputed bands with a 1 GB driver, clusters included, beside a bare `approxQuantile`."""

import sys
import tempfile

from pyspark.sql import functions as F

from benchmarks.timing import seconds, show
from cqr_spark import CQR, Precomputed
from cqr_spark.engines.spark.session import get_session


def measure(spark, n):
    with tempfile.TemporaryDirectory() as folder:
        bands = spark.range(n, numPartitions=8).selectExpr("randn(1) AS mid", "1 + rand(2) AS half", "randn(3) AS e")
        bands.selectExpr("mid - half AS lo", "mid + half AS hi", "mid + half * e AS y").write.parquet(f"{folder}/t")
        rows, models = spark.read.parquet(f"{folder}/t"), []
        scores = rows.select(F.greatest(rows.lo - rows.y, rows.y - rows.hi).alias("score"))
        bare = seconds(lambda: scores.approxQuantile("score", [0.9], 1e-4))
        ours = seconds(lambda: models.append(CQR(target="y", quantile_model=Precomputed("lo", "hi")).fit(rows)))
        k, q = models[0].thresholds.loc[0, ["k", "q"]]
        below, up_to = scores.agg(F.count_if(scores.score < q), F.count_if(scores.score <= q)).first()
    return {"rows": n, "fit (s)": ours, "approxQuantile (s)": bare, "ratio": ours / bare, "exact": below < k <= up_to}


if __name__ == "__main__":
    spark = get_session({"spark.driver.memory": "1g"})
    measure(spark, 1_000_000)  # Warms the JVM and the workers.
    show([measure(spark, int(n)) for n in sys.argv[1:] or (10_000_000, 100_000_000)])
