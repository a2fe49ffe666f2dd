"""Default against default on 1,000,000 × 20 rows; then `explain` beside `transform` on 4,000,000."""

import sys

import pandas as pd

from benchmarks.peers import as_numbers, fit_mapie
from benchmarks.public_tables import interval_score
from benchmarks.spark_peers import drain, mapie_in_udf, parquet
from benchmarks.synthetic import table
from benchmarks.timing import best, seconds, show
from cqr_spark import CQR
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.session import get_session


def against_mapie(spark):
    """Returns our model."""
    models = {}
    CQR(target="y").fit(table(500)).explain(table(9), trace=True)  # Warms the JVM and the workers.
    with parquet(1_000_000) as folder:
        rows = spark.read.parquet(folder)

        def fit_peer():
            whole = collect(rows)
            models["peer"] = fit_mapie(*as_numbers(whole[:750_000], whole[750_000:]))

        fit = [seconds(lambda: models.update(ours=CQR(target="y").fit(rows))), seconds(fit_peer)]
        ours, peer = models["ours"], models["peer"]
        transform = [best(lambda: drain(ours.transform(rows)), 2), best(lambda: drain(mapie_in_udf(rows, peer)), 2)]
    new = table(50_000, seed=5)
    x, out = new.drop(columns="y").to_numpy(), ours.transform(new)
    scores = [
        interval_score(new["y"], *b).mean()
        for b in ((out["lower"], out["upper"]), peer.predict_interval(x)[1][:, :, 0].T)
    ]
    one_row = [
        1000 * best(lambda: ours.transform(new[:1]), 200),
        1000 * best(lambda: peer.predict_interval(x[:1]), 200),
    ]
    results = {"fit (s)": fit, "transform (s)": transform, "one pandas row (ms)": one_row, "interval score": scores}
    show({"what": name, "cqr_spark": a, "MAPIE": b, "ratio": a / b} for name, (a, b) in results.items())
    return ours


def explaining(spark, ours):
    with parquet(4_000_000) as folder:
        rows = spark.read.parquet(folder)
        work = {
            "transform": ours.transform(rows),
            "explain": ours.explain(rows),
            "with trace": ours.explain(rows, trace=True),
        }
        times = pd.Series({name: seconds(lambda frame=frame: drain(frame)) for name, frame in work.items()})
    show({"job": name, "seconds": time, "× transform": time / times["transform"]} for name, time in times.items())


if __name__ == "__main__":
    spark = get_session()
    if sys.argv[1:] == ["--explain-only"]:
        with parquet(1_000_000) as folder:
            model = CQR(target="y").fit(spark.read.parquet(folder))
        drain(model.explain(as_spark(table(9_000)), trace=True))
    else:
        model = against_mapie(spark)
    explaining(spark, model)
