"""Calibrated forecast intervals for a long table of series, time and value."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqr_spark.forecasting.fitted import FittedForecaster
    from cqr_spark.forecasting.forecaster import Forecaster

__all__ = ["FittedForecaster", "Forecaster"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'forecaster' if name == 'Forecaster' else 'fitted'}"), name)


def __dir__() -> list[str]:
    return __all__
