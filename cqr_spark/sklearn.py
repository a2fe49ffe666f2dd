"""`CQR` as a scikit-learn regressor."""

import inspect
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import validation

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import fold, refuse_unknown
from cqr_spark.engines.pandas.frames import as_pandas, is_frame
from cqr_spark.errors import CQRError, TooFewRows, listing
from cqr_spark.estimator import CQR, Unguarded
from cqr_spark.model import CQRModel
from cqr_spark.runtime.stages import stages_hidden
from cqr_spark.settings import Settings

_PREFIX, _WEIGHT = "cqr_spark ", "sample_weight"


@takes(Settings, without=["target"])
class CQRRegressor(RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that also gives prediction intervals. It needs no Spark.

    `X` may be an array, or a pandas, Polars or Arrow table with text, dates and missing values. Settings name an
    array's columns by their position.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    model_ : CQRModel
        The fitted model, for `explain`, `evaluate` and `save`. It takes tables, such as ``pandas.DataFrame(X)``, and
        the target's name is in its `targets`. It is None if there were too few rows for intervals.

    Examples
    --------
    >>> regressor = CQRRegressor(alpha=0.2).fit(houses[["area", "town"]], houses["price"])
    >>> regressor.predict_interval(new_houses[["area", "town"]]).shape
    (500, 2)
    """

    model_: CQRModel | None

    def __init__(self, **settings: Any) -> None:
        known = inspect.signature(CQRRegressor).parameters
        refuse_unknown(settings, known)
        for name, parameter in known.items():
            setattr(self, name, settings.get(name, parameter.default))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on part of the rows, and calibrate on the rest.

        With too few rows for `alpha`, it warns and learns the centre alone, since scikit-learn's tools expect a
        regressor to fit small folds. `predict_interval` then raises.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            The features.
        y : array of shape (n_samples,)
            The target.
        sample_weight : array of shape (n_samples,), optional
            Weights for training and for the threshold, as `weight_col` gives.
        """
        rows = self._rows(X, reset=True)
        if y is None:
            raise CQRError("CQRRegressor requires y to be passed, but the target y is None.")
        target = y.name if isinstance(getattr(y, "name", None), str) and y.name else "y"
        while fold(target) in map(fold, map(str, rows.columns)):
            target += "_"
        y = validation.column_or_1d(validation.check_array(y, ensure_2d=False, dtype=float, input_name="y"), warn=True)
        validation.check_consistent_length(rows, y)
        rows, settings = rows.assign(**{target: y}), self.get_params(deep=False) | {"target": target}
        if sample_weight is not None:
            weights = validation.check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
            if settings["weight_col"] or weights.shape != y.shape:
                raise CQRError(f"Give one sample_weight for each of the {len(y):,} rows, and no weight_col.")
            if not weights.any():
                raise CQRError("Every sample_weight is zero. Give some rows a weight.")
            rows, settings = rows.assign(**{_WEIGHT: weights}), settings | {"weight_col": _WEIGHT}
        with stages_hidden():
            try:
                self._scoring = self.model_ = CQR(**settings).fit(rows)
            except TooFewRows as error:
                self._scoring, self.model_, self._why_not = _centre_alone(rows, settings), None, str(error)
                warnings.warn(f"{error} Only `predict` will work.", stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the centre of each row's interval, which is near its median, as an array of shape (n_samples,)."""
        return self._scored(X)[f"{_PREFIX}prediction"].to_numpy(copy=True)

    def predict_interval(self, X: Any) -> np.ndarray:
        """Return each row's lower and upper bound, as an array of shape (n_samples, 2).

        If `alpha` is a list, a third axis has one place for each level.
        """
        scored = self._scored(X)
        if self.model_ is None:
            raise TooFewRows(self._why_not)
        scorer, levels = self.model_.state.scorer, range(len(self.model_.alphas))
        sides = [[_PREFIX + scorer.name(side, 0, level) for level in levels] for side in ("lower", "upper")]
        bounds = np.stack([scored[names].to_numpy() for names in sides], axis=1)
        return bounds if scorer.name_levels else bounds[:, :, 0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _more_tags(self) -> dict[str, bool]:
        """The same, before scikit-learn 1.6."""
        return {"allow_nan": True}

    def _scored(self, X: Any) -> pd.DataFrame:
        validation.check_is_fitted(self)
        return self._scoring.transform(self._rows(X, reset=False), prefix=_PREFIX)

    def _rows(self, X: Any, reset: bool) -> pd.DataFrame:
        """Check the columns as scikit-learn does, and give them the names that they had at fit."""
        finite = "ensure_all_finite" if hasattr(validation, "validate_data") else "force_all_finite"
        rows = as_pandas(X) if is_frame(X) else validation.check_array(X, estimator=self, **{finite: False})
        if hasattr(validation, "validate_data"):
            validation.validate_data(self, rows, reset=reset, skip_check_array=True)
        else:  # Before scikit-learn 1.6.
            self._check_feature_names(rows, reset=reset)
            self._check_n_features(rows, reset=reset)
        rows = pd.DataFrame(rows)
        if reset:
            self._labels = list(rows.columns)
        elif is_frame(X) and list(rows.columns) != self._labels and set(rows.columns) == set(self._labels):
            # scikit-learn checks this only for names that are text.
            raise CQRError(f"The columns are not in the order that they had at fit, {listing(self._labels)}.")
        return rows.set_axis(self._labels, axis=1)


def _centre_alone(rows: pd.DataFrame, settings: dict[str, Any]) -> Any:
    """Fit on all the rows, with an interval that is never shown."""
    plain = {"alpha": 0.5, "tails": "symmetric", "calibrate_by": None, "split_by": None, "time_col": None}
    plain |= {"cross_folds": None}
    try:
        return Unguarded(**settings | plain).fit(rows, calibration=rows)
    except TooFewRows:
        raise TooFewRows(f"n_samples={len(rows)} is too few to train on. Give 10 rows or more.") from None
