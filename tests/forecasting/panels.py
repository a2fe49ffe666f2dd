"""Generated panels, whose true distributions are known."""

import numpy as np
import pandas as pd

from cqr_spark.forecasting import Forecaster

KEYS = {"target": "y", "series_col": "id", "time_col": "ds"}


def panel(values, times=None, **columns):
    """A long table from ``values[series, step]``. Further columns are broadcast against the values."""
    values = np.atleast_2d(values)
    series, steps = values.shape
    times = pd.date_range("2023-01-02", periods=steps) if times is None else pd.Index(times)
    rows = {"id": np.repeat(np.arange(series), steps), "ds": times[np.tile(np.arange(steps), series)]}
    more = {name: np.broadcast_to(own, values.shape).ravel() for name, own in columns.items()}
    return pd.DataFrame(rows | {"y": values.ravel()} | more)


def quick(**settings):
    return Forecaster(**KEYS | {"training_rows": 15_000} | settings)


def forecast(history, horizon, **settings):
    return quick(horizon=horizon, **settings).fit(history).predict(history)


def hide_last(rows, steps):
    return rows.assign(y=rows["y"].where(rows.groupby("id").cumcount(ascending=False) >= steps))


def covered(out, column="y"):
    return out[column].between(out["lower"], out["upper"])
