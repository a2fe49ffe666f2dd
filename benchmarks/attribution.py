"""`attribute`: whether it finds a planted cause, how near it is to exact Shapley values, and its speed."""

import itertools
import math
from functools import partial

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.peers import as_numbers
from benchmarks.public_tables import load
from benchmarks.timing import best, data_and_seeds, show
from cqr_spark import CQR, Pretrained


def planted(n, features, rng):
    """A tenth of the rows, by `x1`, have four times the noise. `x2` changes it a little, and `flat` is constant."""
    rows = pd.DataFrame(rng.random((n, features))).add_prefix("x").assign(flat=1.0)
    noise = rng.normal(size=n) * (1 + 3 * (rows["x1"] > 0.9)) * (0.7 + 0.6 * rows["x2"])
    return rows.assign(y=9 * rows["x0"] + 3 * np.sin(6 * rows["x3"]) + noise)


def brute_force(model, rows, background, names):
    """``[row, feature]``, from every set of features, with real rows as the background."""

    def value(own):
        mixed = background.iloc[np.tile(np.arange(len(background)), len(rows))]
        mixed = mixed.assign(**{name: np.repeat(rows[name].to_numpy(), len(background)) for name in own})
        return model.transform(mixed).eval("upper - lower").to_numpy().reshape(len(rows), -1).mean(axis=1)

    d = len(names)
    values = {frozenset(own): value(own) for k in range(d + 1) for own in itertools.combinations(names, k)}
    gains = [
        sum((values[own | {name}] - values[own]) / d / math.comb(d - 1, len(own)) for own in values if name not in own)
        for name in names
    ]
    return np.transpose(gains)


def accuracy(features, seed):
    rng = np.random.default_rng(seed)
    rows, new = planted(10_000, features, rng), planted(3_000, features, rng)
    out = (model := CQR(target="y").fit(rows)).attribute(new)
    parts = out.filter(like="width_from_").rename(columns=lambda name: name.removeprefix("width_from_"))
    found = {
        "features": features,
        "cause found": (parts[new["x1"] > 0.9].idxmax(axis=1) == "x1").mean(),
        "unused feature": parts["flat"].abs().max(),
        "off the sum, 1e-12": 1e12 * (out["base_width"] + parts.sum(axis=1) - out.eval("upper - lower")).abs().max(),
    }
    if features <= 6:
        names = list(rows)[:features]
        exact = brute_force(model, new[:60], rows[:400], names)
        found["error / exact, rms"] = np.linalg.norm(parts[names][:60] - exact) / np.linalg.norm(exact)
    return found


def speed(name, frame):
    """Both use every core. The peer explains the two edges, whose difference is the width."""
    (x, y), half = as_numbers(frame)[0], len(frame) // 2
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y).sample(frac=1, random_state=0)
    features, new = rows.drop(columns="y"), rows.sample(10_000, replace=True, random_state=0).drop(columns="y")
    pair = [lightgbm.LGBMRegressor(objective="quantile", alpha=alpha, verbose=-1) for alpha in (0.05, 0.95)]
    pair = [one.fit(features[:half], rows["y"][:half]) for one in pair]
    peer = best(lambda: [one.predict(new, pred_contrib=True) for one in pair])
    models = {"the same pair": CQR(target="y", quantile_model=Pretrained(*pair)).fit(rows[half:])}
    models["the default model"] = CQR(target="y").fit(rows)
    found = {name: peer / best(partial(model.attribute, new)) for name, model in models.items()}
    return {"table": name, "features": x.shape[1], "pred_contrib, rows/s": len(new) / peer} | found


if __name__ == "__main__":
    args = data_and_seeds(__doc__, ["accuracy", "speed"])
    if args.part == "accuracy":
        runs = pd.DataFrame([accuracy(features, seed) for features in (4, 6, 20) for seed in range(args.seeds)])
        show(runs.groupby("features", as_index=False).mean())
    else:
        tables = {name: load(args.data, name) for name in ("abalone", "bike", "california_housing", "community")}
        tables["generated"] = planted(50_000, 20, np.random.default_rng(0))
        print("How many times as fast as pred_contrib")
        show(speed(name, frame) for name, frame in tables.items())
