"""Other libraries' intervals. Each takes training, calibration and test frames with a `y`, and gives two bounds."""

import logging
import math
import warnings

import lightgbm
import numpy as np
import pandas as pd
from crepes import WrapRegressor
from crepes.extras import DifficultyEstimator
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

logging.disable(logging.INFO)  # MAPIE logs every crossed band.
warnings.filterwarnings("ignore", message="X does not have valid feature names")


def as_numbers(*frames, fill=False):
    """``(x, y)`` arrays, with text as one-hot columns of its 50 commonest values."""
    joined = pd.concat(frames, keys=range(len(frames)))
    x = joined.drop(columns="y")
    for name in x.select_dtypes(object):
        x[name] = x[name].where(x[name].isin(frames[0][name].value_counts().index[:50]))
    x = pd.get_dummies(x).astype(float)
    x = x.fillna(x.loc[0].median()) if fill else x
    return [(x.loc[i].to_numpy(), frame["y"].to_numpy(float)) for i, frame in enumerate(frames)]


def fit_mapie(train, calibration, estimator=None):
    if estimator is None:
        estimator = lightgbm.LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1)
    return ConformalizedQuantileRegressor(estimator, confidence_level=0.9).fit(*train).conformalize(*calibration)


def mapie(*frames, estimator=None):
    train, calibration, test = as_numbers(*frames, fill=estimator is not None)
    bounds = fit_mapie(train, calibration, estimator).predict_interval(test[0])[1][:, :, 0]
    return bounds.min(axis=1), bounds.max(axis=1)


def gradient_boosting(*frames):
    return mapie(*frames, estimator=GradientBoostingRegressor(loss="quantile", random_state=0))


def _conformalised(band, calibration, test):
    """CQR on a function that gives each row's two edges."""
    (lower, upper), y = band(calibration[0]), calibration[1]
    q = np.sort(np.maximum(lower - y, y - upper))[math.ceil((len(y) + 1) * 0.9) - 1]
    lower, upper = band(test[0])
    return lower - q, upper + q


def catboost_uncertainty(*frames):
    """CatBoost's mean and variance, with the errors calibrated in units of the standard deviation."""
    from catboost import CatBoostRegressor

    train, (x, y), test = as_numbers(*frames)
    model = CatBoostRegressor(loss_function="RMSEWithUncertainty", verbose=False, allow_writing_files=False)
    fitted = int(0.85 * len(train[1]))  # Left to run, it overfits the variance.
    model.fit(
        train[0][:fitted], train[1][:fitted], eval_set=(train[0][fitted:], train[1][fitted:]), early_stopping_rounds=50
    )
    mean, variance = model.predict(x).T
    q = np.sort(np.abs(y - mean) / np.sqrt(variance))[math.ceil((len(y) + 1) * 0.9) - 1]
    mean, variance = model.predict(test[0]).T
    return mean - q * np.sqrt(variance), mean + q * np.sqrt(variance)


def quantile_forest(*frames):
    from quantile_forest import RandomForestQuantileRegressor

    train, calibration, test = as_numbers(*frames, fill=True)
    model = RandomForestQuantileRegressor(max_samples_leaf=None, n_jobs=-1, random_state=0).fit(*train)
    return _conformalised(lambda x: model.predict(x, quantiles=[0.05, 0.95]).T, calibration, test)


def crepes_forest(*frames):
    """Residuals divided by the spread of a forest's trees."""
    train, calibration, test = as_numbers(*frames, fill=True)
    model = WrapRegressor(RandomForestRegressor(n_jobs=-1, random_state=0, oob_score=True))
    model.fit(*train)
    difficulty = DifficultyEstimator().fit(X=train[0], learner=model.learner, scaler=True)
    model.calibrate(*calibration, de=difficulty)
    return model.predict_int(test[0], confidence=0.9).T
