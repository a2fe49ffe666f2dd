"""Logging to MLflow: a model as a pyfunc that scores pandas without a JVM, and an evaluation with its report."""

import tempfile
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from cqr_spark.conformal.ranks import level_label
from cqr_spark.errors import CQRError
from cqr_spark.model import CQRModel
from cqr_spark.results import Evaluation

try:
    import mlflow
except ImportError:
    raise CQRError("Logging to MLflow needs the `mlflow` extra: install cqr-spark[mlflow].") from None

_METRICS = ["coverage", "miss_below", "miss_above", "mean_width", "median_width", "interval_score"]


def log_model(model: Any, name: str = "model") -> str:
    """Log the settings and the model to the active run, and return the model's URI.

    A forecaster or a single-cell model needs Spark to prepare its rows, so it is logged as plain files.
    """
    core = getattr(model, "model", model)
    mlflow.log_params({key: str(value)[:500] for key, value in getattr(model, "settings", core.settings).items()})
    mlflow.log_metrics({key: value for key, value in core.summary.items() if isinstance(value, int)})
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "cqr_model"))
        if not isinstance(model, CQRModel):
            mlflow.log_artifacts(str(Path(folder, "cqr_model")), name)
            return mlflow.get_artifact_uri(name)
        # `loader_module` stores no pickle. MLflow 3 renamed the first argument.
        named = {"name" if int(mlflow.__version__.split(".")[0]) >= 3 else "artifact_path": name}
        what = {"loader_module": __name__, "data_path": str(Path(folder, "cqr_model"))}
        return mlflow.pyfunc.log_model(
            **named, **what, pip_requirements=[f"cqr-spark=={version('cqr-spark')}"]
        ).model_uri


def log_evaluation(evaluation: Evaluation) -> None:
    """Log the overall metrics, `metrics.json` and `report.html` to the active run."""
    several = len(evaluation.overall) > 1
    for row in evaluation.overall.to_dict("records"):
        target = "".join(c if c.isalnum() or c in "_- " else "_" for c in row["target"])
        start = f"{target}_{level_label(row['alpha'])}_" if several else ""
        mlflow.log_metrics({start + name: row[name] for name in _METRICS})
    with tempfile.TemporaryDirectory() as folder:
        evaluation.save(folder)
        mlflow.log_artifacts(folder)


def log_run(experiment: str, model: Any = None, evaluation: Evaluation | None = None) -> None:
    mlflow.set_experiment(experiment)
    with nullcontext() if mlflow.active_run() else mlflow.start_run():
        if model is not None:
            log_model(model)
        if evaluation is not None:
            log_evaluation(evaluation)


class _Pyfunc:
    def __init__(self, model: CQRModel) -> None:
        self._model = model

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Only the new columns, as MLflow expects."""
        scored = self._model.transform(rows, prefix="cqr_spark ").iloc[:, rows.shape[1] :]
        return scored.rename(columns=lambda name: name.removeprefix("cqr_spark "))


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by name."""
    return _Pyfunc(CQRModel.load(path))
