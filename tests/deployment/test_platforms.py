"""The same jobs on `local[2]`, on a standalone cluster whose Python lacks our package, and on Spark Connect."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from cqr_spark import CQRModel
from tests.deployment.cluster import BARE_PYTHON, ENVIRONMENT, connect_server, run, standalone, submit
from tests.deployment.every_job import SCRIPT, write_data

pytestmark = [pytest.mark.deployment, pytest.mark.filterwarnings("ignore:Variable names are not unique")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def local(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    submit("local[2]", "--driver-java-options", "-XX:TieredStopAtLevel=1", SCRIPT, data, out, cwd=out)
    return out


@pytest.fixture(scope="module")
def cluster(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("cluster")
    assert subprocess.run(
        [BARE_PYTHON, "-c", "import cqr_spark"], cwd=out, env=ENVIRONMENT, capture_output=True
    ).returncode
    with standalone(out) as master:
        submit(master, "--driver-java-options", "-XX:TieredStopAtLevel=1", SCRIPT, data, out, "kill", cwd=out)
    return out


@pytest.fixture(scope="module")
def connect(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("connect")
    with connect_server(out) as url:
        run([sys.executable, SCRIPT, data, out, "connect", url], cwd=out)
    return out


def table(path):
    rows = pd.read_parquet(path)
    return rows.sort_values(list(rows.columns[:2]), ignore_index=True)


@pytest.mark.parametrize("platform", ["cluster", "connect"])
def test_every_job_gives_the_same_results(local, platform, request):
    other = request.getfixturevalue(platform)
    for name in ("predicted", "attributed", "explained", "around", "forecasts", "cells", "staged"):
        pd.testing.assert_frame_equal(table(other / name), table(local / name), check_exact=True, obj=name)
    for name in ("model", "recalibrated"):
        assert CQRModel.load(other / name).thresholds.equals(CQRModel.load(local / name).thresholds)
    ours, theirs = (json.loads((out / "evaluation/metrics.json").read_text())["overall"] for out in (local, other))
    assert [row["coverage"] for row in ours] == [row["coverage"] for row in theirs]
    assert (other / "drift/metrics.json").read_text() == (local / "drift/metrics.json").read_text()


def test_lost_executors_change_no_threshold_and_no_row(data, local, cluster):
    assert (cluster / "killed").exists() and (cluster / "cluster.log").read_text().count("exitStatus 137") >= 2
    expected = CQRModel.load(local / "recalibrated")
    assert CQRModel.load(cluster / "after_loss").thresholds.equals(expected.thresholds)
    pd.testing.assert_frame_equal(table(cluster / "scored_after_loss"), expected.transform(table(data / "new.parquet")))
    pd.testing.assert_frame_equal(
        table(cluster / "files_after_loss"), table(cluster / "scored_after_loss"), check_exact=True
    )
