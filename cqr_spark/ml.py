"""`CQR` as a `pyspark.ml` stage."""

import json
from typing import Any, Self
from urllib.parse import unquote

import pyspark
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param
from pyspark.ml.param.shared import HasFeaturesCol, HasLabelCol, HasPredictionCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsReader, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame

from cqr_spark.checks.signatures import declared, default_of, meaning_of, takes
from cqr_spark.checks.validation import refuse_unknown
from cqr_spark.engines import open_table
from cqr_spark.errors import CQRError
from cqr_spark.estimator import CQR
from cqr_spark.model import CQRModel
from cqr_spark.quantile_models.choice import QuantileModel
from cqr_spark.runtime.stages import stages_hidden
from cqr_spark.settings import Settings
from cqr_spark.storage.paths import is_ordinary

_SETTINGS = declared(Settings)
_WORKING = "cqr_spark "


def _as_json(value: Any) -> Any:
    """Spark saves a Param as JSON."""
    if isinstance(value, QuantileModel):
        if value.holds_models:
            raise CQRError("A stage cannot hold your fitted models. Fit with CQR, and wrap that in CQRRegressorModel.")
        return value.model_dump()
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value


class _CQRParams(HasFeaturesCol, HasLabelCol, HasPredictionCol, DefaultParamsReadable, DefaultParamsWritable):
    """A Param for each setting of `CQR`, under the same name."""

    def __init__(self) -> None:
        super().__init__()
        self.prefix: Param[str] = Param(self, "prefix", "Put before the name of each new column.")
        for name, field in _SETTINGS.items():
            setattr(self, name, Param(self, name, meaning_of(field), _as_json))
        self._setDefault(
            prefix="", **{name: default_of(field) for name, field in _SETTINGS.items() if name != "target"}
        )

    def setParams(self, **params: Any) -> Self:
        """Set Params by name."""
        refuse_unknown(params, [param.name for param in self.params])
        for name, value in params.items():
            self.set(self.getParam(name), value)
        return self

    def setFeaturesCol(self, value: str) -> Self:
        return self.setParams(featuresCol=value)

    def setLabelCol(self, value: str) -> Self:
        return self.setParams(labelCol=value)

    def setPredictionCol(self, value: str) -> Self:
        return self.setParams(predictionCol=value)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        return _Reader(cls)


@takes(Settings, without=["target", "features"])
class CQRRegressor(Estimator, _CQRParams):
    """A stage that learns prediction intervals. Each setting is a Param, so `ParamGridBuilder` can tune it.

    Parameters
    ----------
    featuresCol : str, default "features"
        The column of feature vectors.
    labelCol : str, default "label"
        The column to predict.
    predictionCol : str, optional
        The name of the point prediction. By default it is `prediction`, after the prefix.
    prefix : str, optional
        Put before the name of each new column.
    {settings}

    Examples
    --------
    >>> from pyspark.ml.tuning import ParamGridBuilder
    >>> stage = CQRRegressor(labelCol="price", alpha=0.2)
    >>> len(ParamGridBuilder().addGrid(stage.conformity_score, ["cqr", "cqr_scaled"]).build())
    2
    """

    def __init__(
        self,
        *,
        featuresCol: str = "features",
        labelCol: str = "label",
        predictionCol: str | None = None,
        prefix: str = "",
        **settings: Any,
    ) -> None:
        super().__init__()
        named = {} if predictionCol is None else {"predictionCol": predictionCol}
        Settings(**{"target": labelCol} | settings)
        self.setParams(featuresCol=featuresCol, labelCol=labelCol, prefix=prefix, **named, **settings)

    def _fit(self, dataset: DataFrame) -> "CQRRegressorModel":
        given = {name: self.getOrDefault(name) for name in _SETTINGS if self.isSet(name)}
        estimator = CQR(**{"target": self.getLabelCol(), "features": [self.getFeaturesCol()]} | given)
        with stages_hidden():
            return self._copyValues(CQRRegressorModel(estimator.fit(dataset)))


class CQRRegressorModel(Model, _CQRParams):
    """A fitted stage, which adds `prediction`, `lower` and `upper`.

    Parameters
    ----------
    model : CQRModel
        The fitted model. It stays at hand as `stage.model`, for `explain`, `evaluate` and all else.

    Examples
    --------
    >>> stage = CQRRegressorModel(model).setPredictionCol("estimate")
    """

    def __init__(self, model: CQRModel | None = None) -> None:
        super().__init__()
        self.model = model

    def _transform(self, dataset: DataFrame) -> DataFrame:
        assert self.model is not None
        prefix = self.getOrDefault(self.prefix)
        names = {name: prefix + name for name in self.model.state.predict_task.fields}
        if self.isSet(self.predictionCol):
            if "prediction" not in names:
                raise CQRError("predictionCol names one column, and this model has a list of targets. Use prefix.")
            names["prediction"] = self.getPredictionCol()
        open_table(dataset).header.refuse_taken(names.values())
        return self.model.transform(dataset, prefix=_WORKING).toDF(*dataset.columns, *names.values())

    def write(self) -> DefaultParamsWriter:
        return _Writer(self)


class _Writer(DefaultParamsWriter):
    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        self.instance.model.save(_beside_metadata(self.sparkSession, path))  # type: ignore[attr-defined]


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> Any:
        metadata = self.loadMetadata(path, self.sparkSession if pyspark.__version__ >= "4" else self.sc)
        # Format 1 held all the settings in one Param, as JSON.
        metadata["defaultParamMap"].pop("settings", None)
        metadata["paramMap"] |= json.loads(metadata["paramMap"].pop("settings", "{}"))
        stage: Any = self.cls()
        self.getAndSetParams(stage._resetUid(metadata["uid"]), metadata)
        if isinstance(stage, CQRRegressorModel):
            stage.model = CQRModel.load(_beside_metadata(self.sparkSession, path))
        return stage


def _beside_metadata(spark: Any, path: str) -> str:
    """Spark puts a path without a scheme on its default file system, which need not be the driver's."""
    if is_ordinary(path):
        path = unquote(spark.read.text(f"{path}/metadata").inputFiles()[0].rpartition("/metadata/")[0])
    return f"{path}/model"
