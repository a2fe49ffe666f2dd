"""`cross_folds` on tables of under 3,000 rows, beside the default split and MAPIE's CV+. All get the same 80%."""

import lightgbm
import numpy as np
import pandas as pd
from mapie.regression import CrossConformalRegressor

from benchmarks.peers import as_numbers
from benchmarks.public_tables import ELEVEN, interval_score, load, shares_of, split
from benchmarks.timing import data_and_seeds, show
from cqr_spark import CQR


def methods(rows, test):
    for name, folds in (("default", None), ("cross_folds", 5)):
        out = CQR(target="y", cross_folds=folds).fit(rows).transform(test)
        yield name, out["lower"], out["upper"]
    train, new = as_numbers(rows, test)
    peer = CrossConformalRegressor(lightgbm.LGBMRegressor(verbose=-1), 0.9, method="plus", cv=5, random_state=0)
    yield "CV+", *peer.fit_conformalize(*train).predict_interval(new[0])[1][:, :, 0].T


def measure(folder, name, seed):
    *parts, test = split(load(folder, name), seed)
    y = test["y"].to_numpy()
    for method, lower, upper in methods(pd.concat(parts), test):
        coverage, score = np.mean((lower <= y) & (y <= upper)), interval_score(y, lower, upper).mean()
        yield {"table": name, "method": method, "coverage": coverage, "score": score}


if __name__ == "__main__":
    args = data_and_seeds(__doc__)
    small = [name for name in ELEVEN if len(load(args.data, name)) < 3_000]
    runs = [run for name in small for seed in range(args.seeds) for run in measure(args.data, name, seed)]
    means = pd.DataFrame(runs).groupby(["table", "method"]).mean().unstack()
    print("interval score, as a share of CV+'s")
    show(shares_of(means["score"], "CV+"))
    print("\ncoverage")
    show(means["coverage"].reset_index())
