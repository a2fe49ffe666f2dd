"""Conformalized quantile regression on Spark: exact, sharp and explainable prediction intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqr_spark.errors import CQRError
    from cqr_spark.estimator import CQR
    from cqr_spark.model import CQRModel
    from cqr_spark.quantile_models.specs import LightGBMQuantiles, LocationScale, Precomputed, Pretrained

__all__ = ["CQR", "CQRError", "CQRModel", "LightGBMQuantiles", "LocationScale", "Precomputed", "Pretrained"]

_HOMES = {"CQR": "estimator", "CQRModel": "model", "CQRError": "errors"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and Spark's workers import only what they need.
    if name not in __all__:
        raise AttributeError(f"module 'cqr_spark' has no attribute {name!r}")
    return getattr(import_module(f"cqr_spark.{_HOMES.get(name, 'quantile_models.specs')}"), name)
