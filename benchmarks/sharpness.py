"""Interval score, width and coverage at 90% on public tables, and the time taken, beside five peers."""

import argparse
import time

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.public_tables import ELEVEN, interval_score, load, shares_of, split
from benchmarks.timing import show
from cqr_spark import CQR


def ours(train, calibration, test):
    out = CQR(target="y").fit(train, calibration=calibration).transform(test)
    return out["lower"], out["upper"]


METHODS = {"ours": ours, "mapie": peers.mapie, "sklearn": peers.gradient_boosting, "crepes": peers.crepes_forest}
METHODS |= {"catboost": peers.catboost_uncertainty, "forest": peers.quantile_forest}


def measure(folder, name, seed, methods):
    parts = split(load(folder, name), seed)
    y = parts[2]["y"].to_numpy()
    for method in methods:
        start = time.perf_counter()
        lower, upper = map(np.asarray, METHODS[method](*parts))
        took = {"seconds": time.perf_counter() - start}
        scores = {"score": interval_score(y, lower, upper).mean(), "width": np.mean(upper - lower)}
        yield {"table": name, "method": method, "coverage": np.mean((lower <= y) & (y <= upper))} | scores | took


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    args = parser.parse_args()
    list(measure(args.data, "concrete", 0, args.methods))  # Loads the libraries and the kernels.
    runs = [
        run for name in ELEVEN for seed in range(args.seeds) for run in measure(args.data, name, seed, args.methods)
    ]
    means = pd.DataFrame(runs).groupby(["table", "method"]).mean().unstack()
    for measure_name in ("score", "width"):
        print(f"\n{measure_name}, as a share of MAPIE's with LightGBM")
        show(shares_of(means[measure_name], "mapie"))
    print("\nseconds to fit, calibrate and predict")
    show(pd.concat([means["seconds"], means["seconds"].sum().to_frame("all").T]).reset_index())
    print("\ncoverage")
    show(pd.concat([means["coverage"], means["coverage"].mean().to_frame("mean").T]).reset_index())
