"""The bundle, as far as it can be checked without a workspace."""

import re
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml
from databricks.bundles.jobs import Job
from databricks.bundles.volumes import Volume

from cqr_spark.engines.spark.frames import as_spark
from tests.tables_for_tests import houses

BUNDLE = Path(__file__).parents[1] / "conf/databricks"


def jobs(target, **given):
    """The jobs as deployed: the target's settings merged in by task, and variables filled."""
    bundle = yaml.safe_load((BUNDLE / "databricks.yml").read_text())
    values = {name: variable["default"] for name, variable in bundle["variables"].items()} | given
    found = {}
    for file in BUNDLE.glob(bundle["include"][0]):
        for name, job in yaml.safe_load(file.read_text())["resources"]["jobs"].items():
            more = bundle["targets"][target]["resources"]["jobs"][name]
            by_key = {task["task_key"]: task for task in more["tasks"]}
            found[name] = job | more | {"tasks": [task | by_key[task["task_key"]] for task in job["tasks"]]}
    text = yaml.safe_dump(found)
    while "${var." in text:
        text = re.sub(r"\$\{var\.(\w+)\}", lambda match: values[match[1]], text)
    return {name: Job.from_dict(job) for name, job in yaml.safe_load(text).items()}


@pytest.mark.parametrize("target", ["serverless", "classic"])
def test_each_target_is_a_valid_job_whose_tasks_get_the_wheel(target):
    found = jobs(target)
    assert [[other.task_key for other in task.depends_on] for task in found["train_and_predict"].tasks] == [
        [],
        ["fit"],
        ["evaluate"],
    ]
    assert found["monitor"].schedule is not None
    for job in found.values():
        assert all(
            (task.environment_key and job.environments) or (task.libraries and job.job_clusters) for task in job.tasks
        )


@pytest.mark.slow
def test_the_tasks_run_as_a_wheel_task_calls_them(spark, tmp_path, monkeypatch):
    def run(task):
        wheel = task.python_wheel_task
        (entry,) = distribution(wheel.package_name).entry_points.select(name=wheel.entry_point)
        monkeypatch.setattr(sys, "argv", [wheel.entry_point, *wheel.parameters])
        assert entry.load()() is None

    for seed, name in enumerate(["training", "test", "new_rows"]):
        as_spark(houses(800, seed)).write.saveAsTable(name)
    variables = {"catalog": "spark_catalog", "volume": str(tmp_path), "target_column": "price"}
    for name in ("train_and_predict", "monitor"):
        for task in jobs("serverless", **variables)[name].tasks:
            run(task)
    assert spark.table("intervals").where("lower < upper").count() == 800  # And the session is still running.
    served = sorted(tmp_path.glob("model/*/*"))
    fit, gate, _ = jobs("serverless", **variables, min_coverage="0.999")["train_and_predict"].tasks
    run(fit)
    with pytest.raises(SystemExit, match="below min_coverage"):
        run(gate)
    assert served and sorted(tmp_path.glob("model/*/*")) == served


def test_the_bundle_makes_its_volume_notifies_and_renews_its_wheel():
    bundle = yaml.safe_load((BUNDLE / "databricks.yml").read_text())
    (volume,) = map(Volume.from_dict, bundle["resources"]["volumes"].values())
    assert bundle["variables"]["volume"]["default"].endswith(f"/{volume.name}")
    assert bundle["artifacts"]["wheel"]["dynamic_version"] is True
    assert all(job.email_notifications.on_failure == ["x"] for job in jobs("classic", notify="x").values())
