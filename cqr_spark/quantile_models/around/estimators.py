"""A user's fitted object: pickled while it travels within a job, and in skops' format when it is stored."""

import inspect
import pickle
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, ClassVar

from cqr_spark.errors import CQRError, listing

_WAY_OUT = "Put its predictions in a column, and fit with Around('that column')."
_LIBRARIES = ("sklearn.", "lightgbm.", "xgboost.", "catboost.", "scipy.sparse.", "scipy.interpolate.")
"""A saved model may make objects of these libraries' classes. Of their functions, it may name only a few."""
_HARMLESS = {
    *("builtins.object", "collections.OrderedDict", "collections.defaultdict", "functools.partial", "numpy.dtype"),
    *("sklearn.utils.validation.check_array", "numpy.number", "datetime.date"),
    *(f"sklearn.feature_selection._univariate_selection.{name}_regression" for name in "fr"),
}


@dataclass(frozen=True)
class SavedEstimator:
    skops: bytes

    @cached_property
    def model(self) -> Any:
        skops = _skops()
        try:
            named = skops.get_untrusted_types(data=self.skops)
            if unknown := [name for name in named if not _is_trusted(name)]:
                raise CQRError(f"Your model holds {listing(unknown)}, which could run any code when opened. {_WAY_OUT}")
            return skops.loads(self.skops, trusted=named)
        except CQRError:
            raise
        except Exception as error:
            raise CQRError(
                f"skops cannot open your model ({type(error).__name__}: {error}). Install the versions of the "
                f"libraries that it was saved with. Or else: {_WAY_OUT}"
            ) from error


@dataclass(frozen=True)
class LiveEstimator:
    """A copy, so that nothing done to the user's object changes a fitted model."""

    pickled: bytes
    stored_as: ClassVar[type] = SavedEstimator

    @classmethod
    def of(cls, model: Any) -> "LiveEstimator":
        import cloudpickle

        try:
            return cls(cloudpickle.dumps(model))
        except Exception as error:
            raise CQRError(f"Your {type(model).__name__} cannot be copied ({error}). {_WAY_OUT}") from error

    @cached_property
    def model(self) -> Any:
        return pickle.loads(self.pickled)

    @property
    def skops(self) -> bytes:
        """It is opened again at once, so that nothing is saved that could not be used."""
        skops = _skops()
        try:
            saved = SavedEstimator(skops.dumps(self.model))
            _ = saved.model
        except Exception as error:
            why = str(error).removesuffix(f" {_WAY_OUT}")
            raise CQRError(
                f"Your {type(self.model).__name__} cannot be saved without pickle. {why} {_WAY_OUT}"
            ) from None
        return saved.skops


def _is_trusted(name: str) -> bool:
    if name in _HARMLESS:
        return True
    if not name.startswith(_LIBRARIES):
        return False
    found = resolve_name(name)  # A library's module also holds the names that it imports from others.
    home = getattr(found, "__module__", None) or ""
    return home == "sklearn.metrics._regression" or (inspect.isclass(found) and home.startswith(_LIBRARIES))


def _skops() -> Any:
    try:
        import skops.io
    except ImportError:
        raise CQRError(
            f"Saving or opening a model around an estimator needs the `skops` extra. Install it. Or else: {_WAY_OUT}"
        ) from None
    return skops.io
