import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler

from cqr_spark.ml import CQRRegressor
from cqr_spark.spark.exchange import collect
from cqr_spark.spark.inputs import as_spark
from tests.tables_for_tests import QUICK, houses


def test_a_pipeline_fits_saves_loads_and_covers(spark, tmp_path):
    stage = CQRRegressor(labelCol="price", alpha=0.2, prefix="p_", quantile_model=QUICK)
    Pipeline(stages=[VectorAssembler(inputCols=["area", "age"], outputCol="features"), stage]).save(str(tmp_path / "p"))
    fitted = Pipeline.load(str(tmp_path / "p")).fit(as_spark(houses(3000)))
    for _ in range(2):
        fitted.write().overwrite().save(str(tmp_path / "a model"))
    new = as_spark(houses(2000, seed=1))
    out = collect(PipelineModel.load(str(tmp_path / "a model")).transform(new).drop("features"))
    pd.testing.assert_frame_equal(out, collect(fitted.transform(new).drop("features")))
    assert out["price"].between(out["p_lower"], out["p_upper"]).mean() == pytest.approx(0.8, abs=0.05)
