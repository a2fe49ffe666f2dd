"""Runs every job through Databricks' own clients: `databricks_clients SPARK_HOME PYTHON…`.

The server is a local Spark 4.0, the oldest that can be bound to loopback. Each PYTHON has a client and its runtime's
libraries, and also runs the server's UDFs.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from cqr_spark import CQRModel
from tests.deployment.cluster import connect_server, run
from tests.deployment.every_job import SCRIPT, write_data

if __name__ == "__main__":
    for python in (Path(name).absolute() for name in sys.argv[2:]):
        with tempfile.TemporaryDirectory() as name:
            data = write_data(out := Path(name))
            with connect_server(out, spark=Path(sys.argv[1]).absolute(), python=python) as url:
                run([python, SCRIPT, data, out, "connect", url], cwd=out)
            found = pd.read_parquet(out / "predicted")
            expected = CQRModel.load(out / "model").transform(found.iloc[:, :5])
            pd.testing.assert_frame_equal(found, expected, check_dtype=False)
            assert (
                len(found) == 25_000
                and found["price"].between(found["price_lower"], found["price_upper"]).mean() > 0.85
            )
            assert [len(pd.read_parquet(out / table)) for table in ("explained", "forecasts", "cells")] == [
                25_000,
                90,
                20_500,
            ]
        print(f"Every job ran with {python}.")
