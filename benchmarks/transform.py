"""`transform` of a Spark frame on Spark's default settings, beside a pandas UDF that does nothing, for three models."""

import logging
import os
import sys
import tempfile

import numpy as np
from pyspark.sql import SparkSession

from benchmarks.spark_peers import do_nothing, drain
from benchmarks.synthetic import quantile_trio, table
from benchmarks.timing import seconds, show
from cqr_spark import CQR, Pretrained

ROWS, PAIRS = 1_000_000, 5


def mixed(rows, seed=0):
    rng, frame = np.random.default_rng(seed), table(rows, 8, seed)
    codes = {f"t{i}": rng.integers(size, size=rows) for i, size in enumerate((3, 12, 50, 200))}
    frame["y"] += sum(np.sin(own) for own in codes.values())
    return frame.assign(**{name: np.char.add("value ", own.astype(str)) for name, own in codes.items()})


def pretrained():
    return CQR(target="y", quantile_model=Pretrained(*quantile_trio(table(50_000)))).fit(table(10_000, seed=2))


SHAPES = {
    "900 pretrained trees, 20 numbers": (table, pretrained),
    "default from 200,000 rows, 20 numbers": (table, lambda: CQR(target="y").fit(table(200_000, seed=2))),
    "default from 15,000 rows, 8 numbers and 4 texts": (mixed, lambda: CQR(target="y").fit(mixed(15_000, seed=2))),
}


def measure(spark, name, make, fit):
    with tempfile.TemporaryDirectory() as folder:
        for part in range(4):
            make(ROWS // 4, seed=10 + part).to_parquet(f"{folder}/{part}.parquet")
        rows = spark.read.parquet(folder)
        frames = [do_nothing(rows), fit().transform(rows)]
        times = np.array([[seconds(lambda one=one: drain(one)) for one in frames] for _ in range(PAIRS + 1)])[1:]
    shares, speeds = times[:, 0] / times[:, 1], (ROWS / np.median(times, axis=0)).astype(int)
    found = {"nothing, rows/s": speeds[0], "rows/s": speeds[1], "median share": np.median(shares)}
    return {"model": name} | found | {"least": shares.min(), "most": shares.max()}


if __name__ == "__main__":
    os.environ["PYSPARK_PYTHON"] = sys.executable
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    private = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
    spark = SparkSession.builder.config(map=private | {"spark.ui.showConsoleProgress": "false"}).getOrCreate()
    show(measure(spark, name, *shape) for name, shape in SHAPES.items())
