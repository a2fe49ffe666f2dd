import os

import pytest

from cqr_spark import CQR
from cqr_spark.spark.session import SMALL_JOB, get_session
from tests.tables_for_tests import QUICK, houses


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    os.environ.update(OMP_NUM_THREADS="1", SPARK_LOCAL_IP="127.0.0.1")
    session = get_session(
        SMALL_JOB
        | {
            "spark.master": "local[2]",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.session.timeZone": "Europe/Berlin",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
    )
    yield session
    session.stop()


@pytest.fixture(scope="session")
def model(spark):
    """One level, one target, no groups."""
    return CQR(target="price", quantile_model=QUICK).fit(houses(1500), calibration=houses(1200, seed=1))


@pytest.fixture(scope="session")
def rich_model(spark):
    """Several targets, levels and groups, with the default quantile model."""
    settings = {"alpha": [0.2, 0.05], "calibrate_by": "town", "tails": "asymmetric", "n_clusters": 6, "steps": 2}
    return CQR(target=["price", "rooms"], **settings).fit(houses(600), calibration=houses(1500, seed=1))
