"""Whole distributions: CRPS beside crepes and a quantile forest, reliability, summed means, and what they cost."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from crepes import ConformalPredictiveSystem
from quantile_forest import RandomForestQuantileRegressor

from benchmarks.peers import as_numbers
from benchmarks.public_tables import ELEVEN, load, shares_of, split
from benchmarks.timing import best, data_and_seeds, show
from cqr_spark import CQR

LEVELS, NINETEEN = (np.arange(100) + 0.5) / 100, np.arange(1, 20) / 20


def crps(y, quantiles):
    off = np.asarray(y, float)[:, None] - quantiles
    return 2 * np.maximum(LEVELS * off, (LEVELS - 1) * off).mean()


def quantiles_of(model, rows, levels):
    return model.transform(rows[model.features], quantiles=levels).iloc[:, -len(levels) :].to_numpy()


def peers(frames):
    train, calibration, test = as_numbers(*frames, fill=True)
    booster = lightgbm.LGBMRegressor(verbose=-1).fit(*train)
    system = ConformalPredictiveSystem().fit(calibration[1] - booster.predict(calibration[0]))
    shifts = system.predict(np.zeros(1), higher_percentiles=list(np.minimum(100 * LEVELS, 99.5)))
    forest = RandomForestQuantileRegressor(max_samples_leaf=None, random_state=0, n_jobs=-1).fit(*train)
    return {"crepes": booster.predict(test[0])[:, None] + shifts, "forest": forest.predict(test[0], list(LEVELS))}


def measure(folder, name, seed):
    train, calibration, test = frames = split(load(folder, name), seed)
    model, y = CQR(target="y").fit(train, calibration=calibration), test["y"].to_numpy()
    found = {"ours": quantiles_of(model, test, LEVELS)} | peers(frames)
    assert (np.diff(found["ours"]) >= 0).all()
    q, limit = quantiles_of(model, test, NINETEEN), float(train["y"].median())
    chance = model.transform(test, above=limit).iloc[:, -1].to_numpy()
    return {"table": name, **{method: crps(y, own) for method, own in found.items()}} | {
        "shares": [(y[:, None] < q).mean(axis=0), (y[:, None] <= q).mean(axis=0)],
        "variance": 1 / len(y) + 1 / len(calibration),
        "chances": pd.DataFrame({"said": chance, "came": y > limit}),
    }


def reliability(runs):
    """Over a table's seeds. A value that ties with its quantile may count on either side."""
    below, up_to = np.mean(runs["shares"].tolist(), axis=0)
    off = np.maximum(below - NINETEEN, NINETEEN - up_to)
    error = np.sqrt(NINETEEN * (1 - NINETEEN) * runs["variance"].mean() / len(runs))
    chances = pd.concat(runs["chances"].tolist(), ignore_index=True)
    deciles = chances.groupby(chances["said"].rank(method="first") * 10 // (len(chances) + 1)).mean()
    worst = (deciles["said"] - deciles["came"]).abs().max()
    return {"worst level": off.max(), "in standard errors": (off / error).max(), "worst decile": worst}


def report(runs):
    tables = pd.DataFrame(runs).groupby("table")
    print("CRPS, as a share of crepes' predictive system on LightGBM")
    show(shares_of(tables[["ours", "forest", "crepes"]].mean(), "crepes"))
    show([{"table": name} | reliability(own) for name, own in tables])


def skewed(kind, n, rng):
    rows = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("x")
    size = np.exp(0.4 * rows["x1"] + rng.normal(size=n))
    happens = rng.random(n) < 1 / (1 + np.exp(2.45 - 0.8 * rows["x0"]))
    return rows.assign(y=size * happens if kind == "claims, 90% zero" else size)


def sums(seeds):
    for kind in ("lognormal", "claims, 90% zero"):
        shares = []
        for rng in map(np.random.default_rng, range(seeds)):
            model = CQR(target="y").fit(skewed(kind, 600_000, rng))
            out = model.transform(skewed(kind, 2_000_000, rng), mean=True)
            shares.append(out[["mean", "prediction"]].sum() / out["y"].sum())
        found = pd.DataFrame(shares)
        yield {"target": kind, "least": found["mean"].min(), "greatest": found["mean"].max()} | dict(found.mean())


def costs(folder):
    tables = {name: load(folder, name) for name in ("concrete", "california_housing")}
    for name, rows in (tables | {"generated": skewed("lognormal", 200_000, np.random.default_rng(0))}).items():
        new = rows.sample(300_000, replace=True, random_state=0)
        for choice in ("location_scale", "lightgbm"):
            model = CQR(target="y", quantile_model=choice).fit(rows)
            plain = best(partial(model.transform, new), 5)
            more = best(partial(model.transform, new, quantiles=NINETEEN, mean=True), 5)
            yield {"table": name, "model": choice, "transform, s": plain, "with 19 quantiles and a mean": more / plain}


if __name__ == "__main__":
    args = data_and_seeds(__doc__, ["crps", "sums", "cost"])
    if args.part == "crps":
        report([measure(args.data, name, seed) for name in ELEVEN for seed in range(args.seeds)])
    else:
        show(sums(args.seeds) if args.part == "sums" else costs(args.data))
