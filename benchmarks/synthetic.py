"""The generated table and the boosters that the speed benchmarks share."""

import lightgbm
import numpy as np
import pandas as pd


def table(rows, features=20, seed=0, messy=False):
    """A smooth signal in every feature, with noise that grows with one. `messy` adds NaN and four categories."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    y = np.sin(x) @ np.linspace(2, 0.2, features) + x[:, 0] * x[:, 1] + rng.normal(size=rows) * (0.5 + np.abs(x[:, 2]))
    if messy:
        for column, levels in zip(range(features - 4, features), (4, 12, 50, 200)):
            x[:, column] = rng.integers(levels, size=rows)
            y += np.cos(7 * x[:, column])
        x[rng.random(x.shape) < 0.1] = np.nan
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(features)]).assign(y=y)


def quantile_trio(train, trees=300, categorical="auto", **params):
    """Lower, upper and median models for 90% intervals, in the order MAPIE wants them."""
    return [
        lightgbm.LGBMRegressor(objective="quantile", alpha=level, n_estimators=trees, verbose=-1, **params).fit(
            train.drop(columns="y"), train["y"], categorical_feature=categorical
        )
        for level in (0.05, 0.95, 0.5)
    ]
