import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit

from cqr_spark import CQRError, LightGBMQuantiles
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.ml import CQRRegressor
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


@pytest.mark.slow
def test_a_grid_search_tunes_the_settings(spark):
    rows = VectorAssembler(inputCols=["area", "age"], outputCol="features").transform(as_spark(houses(800)))
    stage = CQRRegressor(labelCol="price", predictionCol="estimate", n_clusters=2)
    choices = [LightGBMQuantiles(n_estimators=1), QUICK]
    grid = ParamGridBuilder().addGrid(stage.quantile_model, choices).baseOn({stage.alpha: 0.3}).build()
    judge = RegressionEvaluator(labelCol="price", predictionCol="estimate")
    best = TrainValidationSplit(estimator=stage, estimatorParamMaps=grid, evaluator=judge, seed=0).fit(rows).bestModel
    assert best.model.alphas == [0.3] and best.model.settings["quantile_model"]["params"] == QUICK.params
    assert best.transform(rows.withColumnRenamed("age", "prediction")).columns[-4:-1] == ["estimate", "lower", "upper"]
    with pytest.raises(CQRError, match="Did you mean 'alpha'"):
        stage.setParams(alhpa=0.1)
