"""The predict job, Parquet to Parquet, beside MAPIE in a pandas UDF that reads and writes the same rows."""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

from mapie.regression import ConformalizedQuantileRegressor

from benchmarks.peers import as_numbers, fit_mapie
from benchmarks.spark_peers import mapie_in_udf, parquet
from benchmarks.synthetic import quantile_trio, table
from benchmarks.timing import seconds, show
from cqr_spark import CQR, Pretrained
from cqr_spark.cli import jobs, options
from cqr_spark.engines.spark.session import get_session


def same_boosters():
    trio, rows = [model.set_params(n_jobs=1) for model in quantile_trio(table(50_000))], table(10_000, seed=2)
    peer = ConformalizedQuantileRegressor(trio, prefit=True).conformalize(rows.drop(columns="y"), rows["y"])
    return CQR(target="y", quantile_model=Pretrained(*trio)).fit(rows), peer


def defaults():
    rows = table(1_000_000, seed=2)
    peer = fit_mapie(*as_numbers(rows[:750_000], rows[750_000:]))
    for model in peer._mapie_quantile_regressor.estimators_:
        model.set_params(n_jobs=1)  # Each task has one core.
    return CQR(target="y").fit(rows), peer


MODELS = {"same": same_boosters, "default": defaults}


def measure(spark, name, make, source, rows, peer_files):
    ours, peer = make()
    with tempfile.TemporaryDirectory() as folder:
        ours.save(f"{folder}/model")

        def timed(write):
            time = seconds(lambda: write(f"{folder}/out"))
            shutil.rmtree(f"{folder}/out")
            return time

        def job(out):
            jobs.predict(spark, options.Predict(model=f"{folder}/model", input=source, output=out))

        timed(
            lambda out: mapie_in_udf(spark.read.parquet(source).limit(20_000).repartition(2), peer).write.parquet(out)
        )
        first, before = timed(job), timed(job)
        files = sorted(map(str, Path(source).iterdir()))
        some = files[:peer_files]
        theirs = timed(lambda out: mapie_in_udf(spark.read.parquet(*some), peer).write.parquet(out))
        theirs *= len(files) / len(some)
        times = sorted([before, timed(job), timed(job)])
    found = {"rows/s": round(rows / times[1]), "MAPIE rows/s": round(rows / theirs), "median": theirs / times[1]}
    return (
        {"model": name} | found | {"slowest": theirs / times[2], "fastest": theirs / times[0], "first": theirs / first}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    parser.add_argument("--peer-files", type=int, help="time MAPIE on this many files alone, and scale up")
    args = parser.parse_args()
    rows = args.rows
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    with parquet(rows, files=max(rows // 1_000_000, 2)) as source:
        for name in args.models:
            show([measure(get_session(), name, MODELS[name], source, rows, args.peer_files)])
