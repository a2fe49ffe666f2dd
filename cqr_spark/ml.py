"""`CQR` as a `pyspark.ml` stage."""

import json
from typing import Any
from urllib.parse import unquote

from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasFeaturesCol, HasLabelCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsReader, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame

from cqr_spark.errors import CQRError
from cqr_spark.estimator import CQR
from cqr_spark.model import CQRModel
from cqr_spark.quantile_models.specs import Pretrained
from cqr_spark.settings import Settings
from cqr_spark.storage.paths import is_ordinary


class _CQRParams(HasFeaturesCol, HasLabelCol, DefaultParamsReadable, DefaultParamsWritable):
    prefix: Param[str] = Param(Params._dummy(), "prefix", "put before the name of each new column")
    settings: Param[str] = Param(Params._dummy(), "settings", "the other settings of CQR, as JSON")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(prefix="", settings="{}")


class CQRRegressor(Estimator, _CQRParams):
    """Learns `labelCol` from `featuresCol`. Other keywords are the settings of `CQR`."""

    def __init__(
        self, *, featuresCol: str = "features", labelCol: str = "label", prefix: str = "", **settings: Any
    ) -> None:
        super().__init__()
        checked = Settings(**{"target": labelCol} | settings)
        if isinstance(checked.quantile_model, Pretrained):
            raise CQRError("A stage cannot hold pretrained boosters. Fit with CQR, and wrap that in CQRRegressorModel.")
        given = {name: value for name, value in checked.model_dump().items() if name in settings}
        self._set(featuresCol=featuresCol, labelCol=labelCol, prefix=prefix, settings=json.dumps(given))

    def _fit(self, dataset: DataFrame) -> "CQRRegressorModel":
        columns = {"target": self.getLabelCol(), "features": [self.getFeaturesCol()]}
        fitted = CQR(**columns | json.loads(self.getOrDefault(self.settings))).fit(dataset)
        return self._copyValues(CQRRegressorModel(fitted))


class CQRRegressorModel(Model, _CQRParams):
    """Adds `prediction`, `lower` and `upper`. `model` is the `CQRModel`, for all else."""

    def __init__(self, model: CQRModel | None = None) -> None:
        super().__init__()
        self.model = model

    def _transform(self, dataset: DataFrame) -> DataFrame:
        assert self.model is not None
        return self.model.transform(dataset, prefix=self.getOrDefault(self.prefix))

    def write(self) -> DefaultParamsWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        return _Reader(cls)


class _Writer(DefaultParamsWriter):
    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        self.instance.model.save(_beside_metadata(self.sparkSession, path))  # type: ignore[attr-defined]


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> Any:
        stage = super().load(path)
        stage.model = CQRModel.load(_beside_metadata(self.sparkSession, path))
        return stage


def _beside_metadata(spark: Any, path: str) -> str:
    """Spark puts a path without a scheme on its default file system, which need not be the driver's."""
    if is_ordinary(path):
        path = unquote(spark.read.text(f"{path}/metadata").inputFiles()[0].rpartition("/metadata/")[0])
    return f"{path}/model"
