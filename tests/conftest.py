import os
from pathlib import Path

import pytest

# Two processes run the tests, and LightGBM's threads would spin while they wait for a core. It reads this on import.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive", SPARK_LOCAL_IP="127.0.0.1")

from cqr_spark import CQR
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.session import SMALL_JOB, get_session
from tests.tables_for_tests import QUICK, houses


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = get_session(
        SMALL_JOB
        | {
            "spark.master": "local[2]",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.codegen.factoryMode": "NO_CODEGEN",  # Compiling takes longer than these few rows do.
            "spark.sql.execution.arrow.localRelationThreshold": "100k",  # Or a pandas frame is part of every plan.
            "spark.python.daemon.module": "tests.warm_workers",
            "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[1]),
            "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",  # These two are the default from Spark 4.
            "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
            "spark.sql.session.timeZone": "Europe/Berlin",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
    )
    yield session
    session.stop()


@pytest.fixture(params=["pandas", "spark"])
def engine(request):
    """Gives a pandas frame to each engine in turn."""
    if request.param == "pandas":
        return lambda rows: rows
    request.getfixturevalue("spark")
    return as_spark


@pytest.fixture(scope="session")
def model():
    """One level, one target, no groups."""
    return CQR(target="price", quantile_model=QUICK).fit(houses(1500), calibration=houses(1200, seed=1))


@pytest.fixture(scope="session")
def rich_model():
    """Several targets, levels and groups, with the default quantile model."""
    settings = {"alpha": [0.2, 0.05], "calibrate_by": "town", "tails": "asymmetric", "n_clusters": 6, "steps": 2}
    return CQR(target=["price", "rooms"], **settings).fit(houses(600), calibration=houses(1500, seed=1))
