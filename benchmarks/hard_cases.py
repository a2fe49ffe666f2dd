"""The default model on a toy with known quantiles, on one absurd price, and on a rare group that is truly large."""

import sys

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.public_tables import interval_score, load, split
from benchmarks.sharpness import ours
from benchmarks.timing import show
from cqr_spark.cli.toy import toy_noise, toy_table

SEEDS = range(5)


def toy(seed):
    """Fresh rows stand in for the test part, whose 400 rows a decile would be too few to judge a decile by."""
    train, calibration, _ = split(toy_table(20_000, seed), seed)
    test = toy_table(100_000, 100 + seed)
    lower, upper = ours(train, calibration, test)
    by_decile = test["y"].between(lower, upper).groupby(test["x"] // 1).mean()
    true_width = 2 * norm.ppf(0.95) * toy_noise(test["x"]).mean()
    return {"toy width / true": (upper - lower).mean() / true_width, "toy worst decile": by_decile.min()}


def stray_price(folder, seed):
    cars = load(folder, "craigslist_cars")
    stray = cars["y"] == 123_456_789
    train, *rest = split(cars[~stray], seed)
    with_it, without = (ours(rows, *rest) for rows in (pd.concat([train, cars[stray]]), train))
    return {
        "score with / without stray": interval_score(rest[1]["y"], *with_it).mean()
        / interval_score(rest[1]["y"], *without).mean()
    }


def rare_group(seed):
    rng = np.random.default_rng(50 + seed)
    frame = toy_table(10_000, seed).assign(marked=rng.random(10_000) < 0.03)
    frame["y"] *= np.where(frame["marked"], 1000, 1)
    train, calibration, _ = split(frame, seed)
    large = toy_table(5_000, 100 + seed).assign(marked=True)
    large["y"] *= 1000
    return {"rare large rows covered": large["y"].between(*ours(train, calibration, large)).mean()}


if __name__ == "__main__":
    runs = pd.DataFrame([{"seed": str(s)} | toy(s) | stray_price(sys.argv[1], s) | rare_group(s) for s in SEEDS])
    show([*runs.to_dict("records"), {"seed": "mean"} | runs.mean(numeric_only=True).to_dict()])
