"""Calibrated forecast intervals for a long table of series, time and value."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqr_spark.forecasting.forecaster import FittedForecaster, Forecaster

__all__ = ["FittedForecaster", "Forecaster"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.forecaster"), name)
