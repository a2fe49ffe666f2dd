"""Conformalized quantile regression on Spark and pandas: exact, sharp and explainable prediction intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqr_spark.base import Model, load
    from cqr_spark.errors import CQRError
    from cqr_spark.estimator import CQR
    from cqr_spark.model import CQRModel
    from cqr_spark.quantile_models.around import Around
    from cqr_spark.quantile_models.lightgbm import LightGBMQuantiles
    from cqr_spark.quantile_models.location_scale import LocationScale
    from cqr_spark.quantile_models.precomputed import Precomputed
    from cqr_spark.quantile_models.pretrained import Pretrained

__all__ = [
    "CQR",
    "Around",
    "CQRError",
    "CQRModel",
    "LightGBMQuantiles",
    "LocationScale",
    "Model",
    "Precomputed",
    "Pretrained",
    "load",
]

_HOMES = {
    **{"CQR": "estimator", "CQRError": "errors", "CQRModel": "model", "Model": "base", "load": "base"},
    **{"LightGBMQuantiles": "quantile_models.lightgbm", "LocationScale": "quantile_models.location_scale"},
    **{"Precomputed": "quantile_models.precomputed", "Pretrained": "quantile_models.pretrained"},
    "Around": "quantile_models.around",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and Spark's workers import only what they need.
    if name not in _HOMES:
        raise AttributeError(f"module 'cqr_spark' has no attribute {name!r}")
    return getattr(import_module(f"cqr_spark.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
