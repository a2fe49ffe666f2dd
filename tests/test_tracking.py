import json

import mlflow
import pandas as pd
import pytest
from mlflow.utils.proto_json_utils import parse_tf_serving_input

from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.tracking import log_run
from tests.tables_for_tests import houses

BOUNDS = ["prediction", "lower", "upper"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    yield
    mlflow.set_tracking_uri(None)


@pytest.mark.slow
def test_a_run_holds_settings_metrics_the_report_and_a_pyfunc_that_can_be_served(spark, model, store):
    new = houses(300, seed=8)
    new = new.astype({"age": int}) if hasattr(mlflow.types.schema, "AnyType") else new
    evaluation, expected = model.evaluate(new), model.transform(new)[[*BOUNDS, "caveat"]]
    log_run("intervals", model=model, evaluation=evaluation)
    run = mlflow.last_active_run()
    assert run.data.params["alpha"] == "0.1" and run.data.metrics["coverage"] == evaluation.coverage
    assert "report.html" in [file.path for file in mlflow.MlflowClient().list_artifacts(run.info.run_id)]

    uri = f"runs:/{run.info.run_id}/model"
    pyfunc = mlflow.pyfunc.load_model(uri)
    pd.testing.assert_frame_equal(pyfunc.predict(new), expected)
    request = json.loads(json.dumps({"instances": new[model.features].to_dict("records")}))
    served = pyfunc.predict(parse_tf_serving_input(request, pyfunc.metadata.get_input_schema()))
    pd.testing.assert_frame_equal(served, expected)
    scored = as_spark(new).select(mlflow.pyfunc.spark_udf(spark, uri)(*model.features).alias("out"))
    pd.testing.assert_frame_equal(collect(scored.select("out.*")), expected)


def test_a_store_that_cannot_be_opened_stops_the_job_before_it_trains(spark, store, tmp_path):
    houses(100).to_parquet("t.parquet")
    mlflow.set_tracking_uri("nowhere://x")
    with pytest.raises(SystemExit, match="MLflow cannot open the experiment 'e'"):
        main(["fit", "--input", "t.parquet", "--target", "price", "--model", "m", "--mlflow-experiment", "e"])
    assert not (tmp_path / "m").exists()
