"""The models in `tests/format_1` were saved by release 0.1.0, beside what they gave. Never save them again."""

from pathlib import Path

import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel

from cqr_spark import CQRModel
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.forecasting import FittedForecaster
from cqr_spark.singlecell import CellModel
from tests.tables_for_tests import houses

KEPT = Path(__file__).parent / "format_1"
pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")


def assert_recorded(found, file):
    expected = pd.read_parquet(file)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "which"), [("several_targets", {"target": "rooms", "alpha": 0.1}), ("pretrained", {}), ("precomputed", {})]
)
def test_a_table_model_gives_its_recorded_output(name, which):
    model, rows = CQRModel.load(KEPT / name / "model"), pd.read_parquet(KEPT / name / "input.parquet")
    assert_recorded(model.transform(rows), KEPT / name / "predicted.parquet")
    assert_recorded(model.explain(rows, **which), KEPT / name / "explained.parquet")


def test_a_model_still_reads_its_csv_as_at_fit(spark, tmp_path):
    kept = KEPT / "from_csv"
    main(["predict", f"--model={kept}/model", f"--input={kept}/input.csv", f"--output={tmp_path}/out.csv"])
    expected = pd.read_csv(kept / "predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv")[expected.columns], expected)


def test_a_forecaster_gives_its_recorded_output():
    kept = KEPT / "forecaster"
    fitted, history = FittedForecaster.load(kept / "model"), pd.read_parquet(kept / "input.parquet")
    assert_recorded(fitted.predict(history), kept / "predicted.parquet")
    assert_recorded(fitted.explain(history, alpha=0.1), kept / "explained.parquet")
    for model in (fitted, fitted.recalibrate(history)):
        out = model.predict(history, quantiles=0.95, mean=True).query("status != 'new'")
        assert out["p95"].equals(out["upper_90"]) and out["mean"].between(out["lower_90"], out["upper_90"]).all()


def test_a_cell_model_gives_its_recorded_output(spark):
    kept = KEPT / "cells"
    model = CellModel.load(kept / "model")
    assert_recorded(collect(model.transform(kept / "input.h5ad")), kept / "predicted.parquet")
    assert_recorded(collect(model.explain(kept / "input.h5ad", target="CD4")), kept / "explained.parquet")


def test_a_pipeline_gives_its_recorded_output_and_an_unfitted_one_keeps_its_settings(spark):
    kept = KEPT / "pipeline"
    rows = as_spark(pd.read_parquet(kept / "input.parquet"))
    scored = PipelineModel.load(str(kept / "model")).transform(rows)
    assert_recorded(collect(scored.drop("features")), kept / "predicted.parquet")
    stage = Pipeline.load(str(kept / "unfitted")).fit(as_spark(houses(300))).stages[-1]
    assert (stage.model.alphas, stage.model.settings["quantile_model"]["params"]["num_leaves"]) == ([0.2], 6)
