"""Logging to MLflow: a model as a pyfunc that scores pandas without a JVM, and an evaluation with its report."""

import tempfile
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from cqr_spark.base import Model
from cqr_spark.conformal.ranks import level_label
from cqr_spark.errors import CQRError
from cqr_spark.model import CQRModel
from cqr_spark.results import Evaluation

try:
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import schema
except ImportError:
    raise CQRError("Logging to MLflow needs the `mlflow` extra: install cqr-spark[mlflow].") from None

_METRICS = ["coverage", "miss_below", "miss_above", "mean_width", "median_width", "interval_score"]
_METRICS += ["crps", "mae", "rmse", "bias"]


def log_model(model: Model, name: str = "model") -> str:
    """Log a model and its settings to the active run, and return the model's URI.

    A table model becomes a pyfunc. A forecaster or a cell model needs Spark, and is logged as plain files.

    Parameters
    ----------
    model : Model
        Any fitted model.
    name : str, default "model"
        Its name within the run.

    Examples
    --------
    >>> with mlflow.start_run():  # doctest: +SKIP
    ...     uri = log_model(model)
    """
    mlflow.log_params({key: str(value)[:500] for key, value in model.settings.items()})
    mlflow.log_metrics({key: value for key, value in model.summary.items() if isinstance(value, int)})
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "cqr_model"))
        if not model.scores_without_spark:
            mlflow.log_artifacts(str(Path(folder, "cqr_model")), name)
            return mlflow.get_artifact_uri(name)
        # `loader_module` stores no pickle. MLflow 3 renamed the first argument.
        named = {"name" if int(mlflow.__version__.split(".")[0]) >= 3 else "artifact_path": name}
        what = {"loader_module": __name__, "data_path": str(Path(folder, "cqr_model"))}
        needs = [f"cqr-spark=={version('cqr-spark')}"]
        needs += [f"{one}=={version(one)}" for one in ("skops", "scikit-learn") if _holds_an_estimator(model)]
        return mlflow.pyfunc.log_model(**named, **what, signature=_signature(model), pip_requirements=needs).model_uri


def _holds_an_estimator(model: Model) -> bool:
    return any(hasattr(getattr(band, "source", None), "estimator") for band in model.state.scorer.quantiles.bands)


def _signature(model: Model) -> ModelSignature:
    """Inputs may have any type, and the model checks them: MLflow would refuse whole numbers for a `double`."""
    typed: dict = {
        "number": "double",
        "text": "string",
        "time": "datetime",
        "array": schema.Array(schema.DataType.double),
    }
    kinds = {column.name: column.kind for column in reversed(model.columns)}
    inputs: list = [
        schema.ColSpec(
            schema.AnyType() if hasattr(schema, "AnyType") else typed[kinds[name]], name
        )  # From MLflow 2.19.
        for name in dict.fromkeys(column.name for column in model.columns)
    ]
    outputs: list = [schema.ColSpec(kind, name) for name, kind in model.state.predict_task.fields.items()]
    return ModelSignature(schema.Schema(inputs), schema.Schema(outputs))


def log_evaluation(evaluation: Evaluation) -> None:
    """Log the overall metrics, `metrics.json` and `report.html` to the active run."""
    several = len(evaluation.overall) > 1
    for row in evaluation.overall.to_dict("records"):
        target = "".join(c if c.isalnum() or c in "_- " else "_" for c in row["target"])
        start = f"{target}_{level_label(row['alpha'])}_" if several else ""
        mlflow.log_metrics({start + name: row[name] for name in _METRICS if pd.notna(row[name])})
    with tempfile.TemporaryDirectory() as folder:
        evaluation.save(folder)
        mlflow.log_artifacts(folder)


def open_experiment(name: str) -> None:
    """Make an experiment the active one, creating it if need be. Jobs do so before they work, so as to fail early."""
    try:
        mlflow.set_experiment(name)
    except (mlflow.MlflowException, ImportError) as error:
        raise CQRError(
            f"MLflow cannot open the experiment {name!r} at {mlflow.get_tracking_uri()}: "
            f"{' '.join(str(error).split())} Check MLFLOW_TRACKING_URI. "
            "On Databricks, an experiment's name is a path, such as /Shared/intervals."
        ) from None


def log_run(experiment: str, model: Any = None, evaluation: Evaluation | None = None) -> None:
    open_experiment(experiment)
    with nullcontext() if mlflow.active_run() else mlflow.start_run():
        if model is not None:
            log_model(model)
        if evaluation is not None:
            log_evaluation(evaluation)


class _Pyfunc:
    def __init__(self, model: CQRModel) -> None:
        self._model = model

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return only the new columns, as MLflow expects."""
        scored = self._model.transform(rows, prefix="cqr_spark ").iloc[:, rows.shape[1] :]
        return scored.rename(columns=lambda name: name.removeprefix("cqr_spark "))


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by name."""
    return _Pyfunc(CQRModel.load(path))
