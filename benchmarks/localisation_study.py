"""What localisation finds on five public tables, and what its reducible width goes with."""

import sys

import numpy as np
import pandas as pd
from scipy.stats import pearsonr, spearmanr
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import NearestNeighbors

from benchmarks.peers import as_numbers
from benchmarks.public_tables import interval_score, load, split
from benchmarks.timing import show
from cqr_spark import CQR, Precomputed

TABLES = ["ccpp", "parkinsons", "airfoil", "abalone", "craigslist_cars"]
LAMBDAS = {
    "all 1": {},
    **{f"{name}={value}": {name: value} for name in ("lambda_x", "lambda_mu", "lambda_sigma") for value in (0, 3)},
}


def bands_and_proxies(train, calibration, test):
    """For each score, the calibration and test rows with a band; and the test rows' two proxies of model doubt."""
    numbers = as_numbers(train, calibration, test, fill=True)
    forest = RandomForestRegressor(n_jobs=-1, random_state=0).fit(*numbers[0])
    trees = [np.array([tree.predict(x) for tree in forest.estimators_]) for x, _ in numbers[1:]]
    on_forest = [
        rows.assign(
            mid=own.mean(0), lo=own.mean(0) - own.std(0), hi=own.mean(0) + own.std(0) + 1e-3 * own.std(0).mean()
        )
        for rows, own in zip((calibration, test), trees)
    ]
    default = CQR(target="y").fit(train, calibration=calibration)
    on_default = []
    for rows in (calibration, test):
        out = default.transform(rows)
        on_default.append(
            rows.assign(mid=out["prediction"], lo=out["lower"] + default.q_hat, hi=out["upper"] - default.q_hat)
        )
    unit = numbers[0][0].std(axis=0) + 1e-9
    distance = (
        NearestNeighbors(n_neighbors=5).fit(numbers[0][0] / unit).kneighbors(numbers[2][0] / unit)[0].mean(axis=1)
    )
    # A band of ± the spread with the scaled score ranks rows as residual / spread does, and gives the same interval.
    return {"absolute": on_forest, "cqr_scaled": on_forest, "cqr": on_default}, {
        "spread": trees[1].std(0),
        "distance": distance,
    }


def summary(out):
    local, whole = (
        interval_score(out["y"], out[f"{side}lower"], out[f"{side}upper"]).mean() for side in ("local_", "")
    )
    return {
        "reducible": out["reducible"].mean(),
        "share": out["reducible_share"].mean(),
        "local coverage": out["y"].between(out["local_lower"], out["local_upper"]).mean(),
        "local / global score": local / whole,
    }


def random_share(estimator, calibration, test):
    """The same clusters and sizes, with scores dealt out to them at random."""
    lo, mid, hi, y = (calibration[name].to_numpy() for name in ("lo", "mid", "hi", "y"))
    score, order = estimator.settings.conformity_score, np.random.default_rng(0).permutation(len(y))
    edge, unit = (mid, 1) if score == "absolute" else (hi, hi - lo if score == "cqr_scaled" else 1)
    scores = np.abs(y - mid) if score == "absolute" else np.maximum(lo - y, y - hi) / unit
    # A score below minus half the band cannot be had; it stays the least possible, far under any threshold.
    dealt = np.maximum(edge + scores[order] * unit, mid if score == "absolute" else (lo + hi) / 2)
    return estimator.fit(calibration.assign(y=dealt)).explain(test)["reducible_share"].mean()


if __name__ == "__main__":
    main, correlations, lambdas = [], [], []
    for name in TABLES:
        frame = load(sys.argv[1], name)
        parts = split(frame[frame["y"] < 1e8], 0)  # One absurd price would decide the forest and every mean.
        bands, proxies = bands_and_proxies(*parts)
        shared = {
            "target": "y",
            "features": list(frame.columns.drop("y")),
            "quantile_model": Precomputed("lo", "hi", "mid"),
        }
        for score, (calibration, test) in bands.items():
            estimator = CQR(conformity_score=score, **shared)
            out = estimator.fit(calibration).explain(test)
            key = {"table": name, "score": score}
            main.append(key | summary(out) | {"random share": random_share(estimator, calibration, test)})
            tests = {"Spearman": spearmanr, "Pearson": pearsonr}
            correlations.append(
                key
                | {
                    f"{how} {proxy}": f(out["reducible"], v)[0]
                    for proxy, v in proxies.items()
                    for how, f in tests.items()
                }
            )
            for label, settings in LAMBDAS.items() if score != "cqr_scaled" else []:
                own = (
                    CQR(conformity_score=score, **shared, **settings).fit(calibration).explain(test)
                    if settings
                    else out
                )
                lambdas.append({"score": score, "weights": label} | summary(own))
    show(main)
    show(correlations)
    show(pd.DataFrame(lambdas).drop(columns="reducible").groupby(["score", "weights"], sort=False).mean().reset_index())
