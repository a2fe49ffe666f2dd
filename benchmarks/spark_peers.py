"""What the Spark benchmarks compare with: MAPIE in a pandas UDF, and a UDF that does nothing."""

import logging
import tempfile
from contextlib import contextmanager

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from benchmarks.synthetic import table

BOUNDS = "prediction double, lower double, upper double"


def drain(frame):
    """Compute every column of every row, and store nothing."""
    frame.write.format("noop").mode("overwrite").save()


def _with_udf(frame, function):
    columns = [name for name in frame.columns if name != "y"]
    return frame.select("*", F.pandas_udf(function, BOUNDS)(*columns).alias("out")).select("*", "out.*").drop("out")


def do_nothing(frame):
    def nothing(*columns: pd.Series) -> pd.DataFrame:
        return pd.DataFrame(dict.fromkeys(["prediction", "lower", "upper"], np.zeros(len(columns[0]))))

    return _with_udf(frame, nothing)


def mapie_in_udf(frame, model):
    shared = frame.sparkSession.sparkContext.broadcast(model)

    def score(*columns: pd.Series) -> pd.DataFrame:
        logging.disable(logging.INFO)
        prediction, bounds = shared.value.predict_interval(np.column_stack(columns))
        return pd.DataFrame({"prediction": prediction, "lower": bounds[:, 0, 0], "upper": bounds[:, 1, 0]})

    return _with_udf(frame, score)


@contextmanager
def parquet(rows, features=20, seed=1, files=8):
    """The folder of a generated table."""
    with tempfile.TemporaryDirectory() as folder:
        for part in range(files):
            table(rows // files, features, seed * 1000 + part).to_parquet(f"{folder}/part-{part}.parquet")
        yield folder
