"""Runs `storage_cases.py` on HDFS with Delta's jars: in a classic session, and through Spark Connect."""

import sys
from pathlib import Path

import pytest

from tests.deployment import jars
from tests.deployment.cluster import ENVIRONMENT, ROOT, connect_server, run
from tests.deployment.hdfs import hdfs

pytestmark = pytest.mark.deployment
CASES = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("storage_cases.py")]


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    with hdfs(tmp_path_factory.mktemp("hdfs")) as uri:
        yield uri


def with_delta(warehouse):
    return {
        "spark.driver.extraClassPath": ":".join(map(str, jars.delta())),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.warehouse.dir": warehouse,
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.hadoop.dfs.replication": "1",
    }


def test_jobs_on_hdfs_and_delta(storage):
    conf = " ".join(f"{key}={value}" for key, value in with_delta(f"{storage}/classic/warehouse").items())
    run(CASES, cwd=ROOT, env=ENVIRONMENT | {"STORAGE": f"{storage}/classic", "STORAGE_CONF": conf})


def test_jobs_on_hdfs_and_delta_through_connect(storage, tmp_path):
    with connect_server(tmp_path, with_delta(f"{storage}/connect/warehouse")) as url:
        run(CASES, cwd=ROOT, env=ENVIRONMENT | {"STORAGE": f"{storage}/connect", "SPARK_REMOTE": url})
