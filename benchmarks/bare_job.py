"""The floor of any job: start Spark, read a table, run one pandas UDF that does nothing, and write the rows."""

import os
import sys

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def nothing(*columns: pd.Series) -> pd.Series:
    return pd.Series(0.0, columns[0].index)


if __name__ == "__main__":
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.config("spark.driver.bindAddress", "127.0.0.1").config(
        "spark.driver.host", "127.0.0.1"
    )
    spark = builder.config("spark.ui.enabled", "false").config("spark.driver.memory", "2g").getOrCreate()
    source, output = sys.argv[1:]
    rows = (
        spark.read.csv(source, header=True, inferSchema=True) if source.endswith(".csv") else spark.read.parquet(source)
    )
    rows.withColumn("out", F.pandas_udf(nothing, "double")(*rows.columns)).write.parquet(output)
