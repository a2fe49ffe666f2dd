"""Tables as people have them: each function spoils a clean one in one way.

Each takes shuffled rows to fit on and to test on, both with a `y`, and the name of the feature that matters most. It
returns them spoilt, with any settings for the fit.
"""

import numpy as np
import pandas as pd


def generated(rows, seed):
    rng = np.random.default_rng(seed)
    x, other = rng.uniform(0, 10, rows), rng.normal(size=rows)
    return pd.DataFrame({"x": x, "other": other, "idle": rng.random(rows), "y": 3 * x + other + rng.normal(size=rows)})


def loaded_twice(fit, test, main):
    return pd.concat([fit] * 2), test, {}


def loaded_thrice(fit, test, main):
    return pd.concat([fit] * 3), test, {}


def fanned_out(fit, test, main):
    """A join gives each row one to four partners, whose own column says nothing of the target."""
    rng = np.random.default_rng(0)
    joined = fit.iloc[np.repeat(np.arange(len(fit)), rng.integers(1, 5, len(fit)))]
    return *(rows.assign(partner=rng.random(len(rows))) for rows in (joined, test)), {}


def sorted_with_id(fit, test, main):
    ids = np.arange(len(fit) + len(test))
    return fit.sort_values("y").assign(id=ids[: len(fit)]), test.assign(id=ids[len(fit) :]), {}


def with_trend(fit, test, main):
    """Over 1,000 days the target rises by five of its standard deviations. The test rows are of the next 200."""

    def dated(rows, first, days):
        day = first + np.arange(len(rows)) * days // len(rows)
        return rows.assign(date=pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), y=rows["y"] + rate * day)

    rate = 5 * fit["y"].std() / 1000
    return dated(fit, 0, 1000), dated(test, 1000, 200), {}


def with_trend_and_time_col(fit, test, main):
    return *with_trend(fit, test, main)[:2], {"time_col": "date"}


def beyond_the_range(fit, test, main):
    """The sixth of the rows in which the main feature is largest are all kept for the test."""
    rows = pd.concat([fit, test])
    beyond = rows[main] > rows[main].quantile(5 / 6)
    return rows[~beyond], rows[beyond], {}


def null(fit, test, main):
    return fit, test.assign(**{main: np.nan}), {}


def times_1000(fit, test, main):
    return fit, test.assign(**{main: test[main] * 1000}), {}


def times_10(fit, test, main):
    return fit, test.assign(**{main: test[main] * 10}), {}


def respelt(fit, test, main):
    """The main feature is a category, of its eighths, and arrives under new names."""
    cuts = np.unique(fit[main].quantile(np.arange(1, 8) / 8))

    def named(rows, start):
        return rows.assign(**{main: [f"{start}{i}" for i in np.searchsorted(cuts, rows[main])]})

    return named(fit, "class "), named(test, "Klasse "), {}


def patients(count, seed, first=0):
    """Eight visits each. A patient's own level is three times the noise, and their age and weight give them away."""
    rng = np.random.default_rng(seed)
    own = pd.DataFrame({"patient": first + np.arange(count), "age": rng.integers(20, 90, count)})
    own = own.assign(weight=rng.normal(80, 12, count).round(1), level=rng.normal(0, 3, count))
    rows = own.loc[own.index.repeat(8)].assign(dose=rng.uniform(0, 5, 8 * count))
    return rows.assign(y=rows.pop("level") + 2 * rows["dose"] + 0.05 * rows["age"] + rng.normal(size=len(rows)))
