import mlflow
import pandas as pd

from cqr_spark.tracking import log_run
from tests.tables_for_tests import houses


def test_a_run_holds_settings_metrics_the_report_and_a_pyfunc(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow.set_tracking_uri((tmp_path / "store").as_uri())
    new = houses(300, seed=8)
    evaluation = model.evaluate(new)
    log_run("intervals", model=model, evaluation=evaluation)
    run = mlflow.last_active_run()
    assert run.data.params["alpha"] == "0.1" and run.data.metrics["coverage"] == evaluation.coverage
    assert "report.html" in [file.path for file in mlflow.MlflowClient().list_artifacts(run.info.run_id)]
    scored = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(new)
    pd.testing.assert_frame_equal(scored, model.transform(new)[["prediction", "lower", "upper"]])
