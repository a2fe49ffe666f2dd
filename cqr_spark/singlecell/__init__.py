"""Intervals for each cell, from the files that single-cell analysts have. Needs the `singlecell` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqr_spark.singlecell.estimator import CellCQR, read_cells
    from cqr_spark.singlecell.model import CellModel

__all__ = ["CellCQR", "CellModel", "read_cells"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'model' if name == 'CellModel' else 'estimator'}"), name)


def __dir__() -> list[str]:
    return __all__
