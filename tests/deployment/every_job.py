"""Runs every job in one session: `every_job.py DATA OUT [connect URL | kill]`."""

import os
import signal
import sys
from pathlib import Path

import pandas as pd
import pyspark
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from sklearn.linear_model import LinearRegression

from cqr_spark import CQR, Around, CQRModel
from cqr_spark.cli.main import main
from cqr_spark.engines.spark import order_statistics
from cqr_spark.engines.spark.session import get_session
from cqr_spark.tables.parquet import pieces, scoring

SCRIPT = Path(__file__)


def write_data(folder):
    from tests.tables_for_tests import cells, houses, sales, written

    houses(700).to_csv(folder / "train.csv", index=False)
    houses(25_000, seed=1).to_parquet(folder / "new.parquet", row_group_size=5000)
    sales(30, 60).astype({"ds": "datetime64[ns]"}).to_parquet(folder / "sales.parquet")
    written(cells(20_500), folder / "cells.h5ad")
    return folder


def serverless(url):
    """Spark Connect, with what Databricks serverless refuses refused."""
    from pyspark.sql.connect.conf import RuntimeConf
    from pyspark.sql.connect.dataframe import DataFrame

    def refuse(*_, **__):
        raise RuntimeError("[NOT_SUPPORTED_WITH_SERVERLESS]")

    spark = SparkSession.builder.remote(url).getOrCreate()
    DataFrame.persist = DataFrame.cache = DataFrame.unpersist = RuntimeConf.set = refuse
    return spark


def lose_executors(spark, data, out):
    """One executor dies with half of the calibration scores in its memory, and another after it has written rows."""

    def own_executor(_=None):
        daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
        pid = int(daemon.rpartition(")")[2].split()[1])
        assert "CoarseGrainedExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_text()
        return pid

    def kill_then_pick(*arguments, pick=order_statistics._pick):
        os.kill(spark.range(1).select(F.udf(own_executor, "long")("id")).first()[0], signal.SIGKILL)
        return pick(*arguments)

    order_statistics._pick = kill_then_pick
    rows = spark.read.parquet(f"{data}/new.parquet").repartition(6)
    model = CQRModel.load(f"{out}/model").recalibrate(rows)
    model.save(f"{out}/after_loss")
    model.transform(rows).write.parquet(f"{out}/scored_after_loss")

    def run_and_lose(spark, work, task, tasks, run=scoring._run):
        def work_then_kill(task, own):
            answer = work(task, own)
            if own[0].start == 0 and not Path(out, "killed").exists():
                Path(out, "killed").touch()
                os.kill(own_executor(), signal.SIGKILL)
            return answer

        return run(spark, work_then_kill, task, tasks)

    scoring._run = run_and_lose
    main(["predict", f"--model={out}/after_loss", f"--input={data}/new.parquet", f"--output={out}/files_after_loss"])


def pipeline(spark, data, out):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.feature import VectorAssembler

    from cqr_spark.ml import CQRRegressor

    rows = spark.read.parquet(f"{data}/new.parquet")
    stages = [
        VectorAssembler(inputCols=["area", "age"], outputCol="features"),
        CQRRegressor(labelCol="price", quantile_model="lightgbm"),
    ]
    Pipeline(stages=stages).fit(rows).save(f"{out}/pipeline")
    PipelineModel.load(f"{out}/pipeline").transform(rows).drop("features").write.parquet(f"{out}/staged")


def around(spark, data, out):
    """A model of the user's own goes to the executors, with weights and folds."""
    rows = spark.read.parquet(f"{data}/new.parquet")
    mine = LinearRegression().fit(pd.DataFrame({"area": [0.0, 10.0]}), [2, 32])
    model = CQR(target="price", quantile_model=Around(mine), weight_col="age", cross_folds=2).fit(rows)
    model.save(f"{out}/around_model")
    CQRModel.load(f"{out}/around_model").transform(rows, mean=True).write.parquet(f"{out}/around")


if __name__ == "__main__":
    data, out, *mode = sys.argv[1:]
    spark = serverless(mode[1]) if mode[:1] == ["connect"] else get_session({"spark.sql.shuffle.partitions": "3"})
    pieces._LEAST_BYTES = 500_000  # So that the table is two tasks.
    uses, quick = f"--model {out}/model --input {data}/new.parquet --output {out}", "--quantile-model lightgbm"
    for line in [
        f"fit --input {data}/train.csv --target price rooms --calibrate-by town --model {out}/model",
        f"predict {uses}/predicted --quantiles 0.5 0.9 --above 20 age --mean",
        f"attribute {uses}/attributed",
        f"explain {uses}/explained --target price --trace",
        f"predict {uses}/predicted.csv",
        f"evaluate {uses}/evaluation",
        f"monitor {uses}/drift",
        f"recalibrate {uses}/recalibrated",
        f"forecast --input {data}/sales.parquet --series-col id --time-col ds --target y --horizon 3 "
        f"--output {out}/forecasts --holidays US --quantiles 0.9",
        f"fit --input {data}/cells.h5ad --target CD8a --model file://{out}/cell_model {quick}",
        f"predict --model file://{out}/cell_model --input {data}/cells.h5ad --output {out}/cells",
    ]:
        main([*line.split(), "--verbose"])
    around(spark, data, out)
    if mode[:1] != ["connect"] or pyspark.__version__ >= "4":
        pipeline(spark, data, out)
    if mode == ["kill"]:
        lose_executors(spark, data, out)
    spark.stop()
