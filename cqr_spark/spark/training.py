"""Where training runs: one target on the driver, several as one Spark task each, by the same function."""

import os
from collections.abc import Iterable, Iterator

import pandas as pd
from pyspark.sql import SparkSession

from cqr_spark.blobs import pack, unpack
from cqr_spark.quantile_models.bands import Band
from cqr_spark.quantile_models.training import Training
from cqr_spark.spark.exchange import Parcel, collect, is_connect

_MOST_MEGABYTES_ON_CONNECT = 10
"""Databricks serverless gives a UDF 1 GB. Training on 24 MB of 120 features peaked at 0.9 GB, and on 88 MB at 1.2."""


def train_targets(spark: SparkSession, training: Training) -> list[Band]:
    count = len(training.targets)
    fits = not is_connect(spark) or training.megabytes <= _MOST_MEGABYTES_ON_CONNECT
    if count == 1 or not fits:
        return [training.fit(target, threads=os.cpu_count() or 1) for target in range(count)]
    parcel = Parcel(spark, training)

    def train(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        threads = int(os.environ.get("OMP_NUM_THREADS", "1"))  # Spark sets it to the task's cores.
        for target in (target for batch in batches for target in batch["id"]):
            yield pd.DataFrame({"target": [target], "band": [pack(parcel.open().fit(target, threads))]})

    trained = collect(spark.range(count, numPartitions=count).mapInPandas(train, "target long, band binary"))
    return [unpack(band) for band in trained.sort_values("target")["band"]]
