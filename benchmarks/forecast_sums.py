"""Sums over a lead time and totals of series, on generated panels, beside the ideal interval and summed bounds."""

import logging

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.timing import show
from cqr_spark.forecasting import Forecaster

REGIONS, EACH, STEPS, HORIZON, PANELS, FUTURES = 8, 15, 156, 8, 10, 1_000
SERIES = REGIONS * EACH


def simulate(kind, rng):
    """Return ``history[series, step]``, and many ``futures[future, series, step]`` that could follow it."""
    size = rng.lognormal(3, 0.8, (SERIES, 1))
    mean = size * (1 + 0.3 * np.sin(2 * np.pi * np.arange(STEPS + HORIZON) / 7))
    memory = {"autocorrelated": 0.6, "random walks": 1.0}.get(kind, 0.0)

    def draw(count, steps, state):
        shape = (count, SERIES, len(steps))
        if kind == "counts":
            return rng.poisson(mean[:, steps] / 4, shape), state
        shocks = rng.normal(size=shape)
        if kind == "shared shocks":
            shocks += np.repeat(rng.normal(0, 0.5, (count, REGIONS, len(steps))), EACH, axis=1)
            shocks += rng.normal(0, 0.3, (count, 1, len(steps)))
        for t in range(len(steps)):
            state = shocks[..., t] = memory * state + shocks[..., t]
        return mean[:, steps] + size * shocks * (0.015 if memory == 1 else 0.1), state

    history, state = draw(1, np.arange(STEPS), 0.0)
    return history[0], draw(FUTURES, np.arange(STEPS, STEPS + HORIZON), state)[0]


def judged(bounds, futures):
    """Coverage is over all the futures, and width is a share of the true 5% to 95%."""
    lower, upper = bounds
    low, high = np.quantile(futures, [0.05, 0.95], axis=0)
    return {
        "coverage": np.mean((lower <= futures) & (futures <= upper)),
        "width": stats.gmean((upper - lower + 1e-9) / (high - low), None),
    }


def one_panel(kind, seed):
    history, futures = simulate(kind, np.random.default_rng([seed, *kind.encode()]))
    ids = np.repeat(np.arange(SERIES), STEPS)
    times = np.tile(pd.date_range("2024-01-01", periods=STEPS), SERIES)
    rows = pd.DataFrame({"id": ids, "region": ids // EACH, "ds": times, "y": history.ravel()})

    def bounds(out, level="series"):
        own = out[out["level"] == level] if "level" in out else out
        return np.array([own[name].to_numpy().reshape(-1, HORIZON) for name in ("lower", "upper")])

    sums, totals = (
        Forecaster(target="y", series_col="id", time_col="ds", horizon=HORIZON, **settings).fit(rows).predict(rows)
        for settings in ({"cumulative": True}, {"totals": "region"})
    )
    single = bounds(totals)
    for name, own, add in (
        ("sums", bounds(sums), lambda values: values.cumsum(axis=-1)),
        ("regions", bounds(totals, "region"), lambda values: values.reshape(-1, REGIONS, EACH, HORIZON).sum(axis=2)),
        ("grand total", bounds(totals, "total"), lambda values: values.sum(axis=1, keepdims=True)),
    ):
        summed = {"width of summed bounds": judged(add(single), add(futures))["width"]}
        yield {"panel": kind, "of": name} | judged(own, add(futures)) | summed


if __name__ == "__main__":
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    kinds = ["noise", "counts", "autocorrelated", "random walks", "shared shocks"]
    found = pd.DataFrame([row for kind in kinds for seed in range(PANELS) for row in one_panel(kind, seed)])
    show(found.groupby(["panel", "of"], sort=False).mean().reset_index())
