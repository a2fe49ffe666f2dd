"""Intervals at 90% around a default HistGradientBoostingRegressor, beside MAPIE's and crepes' around the same model."""

import numpy as np
import pandas as pd
from crepes import ConformalRegressor
from crepes.extras import DifficultyEstimator, binning
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.peers import as_numbers
from benchmarks.public_tables import ELEVEN, interval_score, load, shares_of, split
from benchmarks.timing import data_and_seeds, show
from cqr_spark import CQR, Around


def ours(model, train, calibration, test):
    rows, new = (pd.DataFrame(x).add_prefix("x").assign(y=y) for x, y in (calibration, test))
    out = CQR(target="y", quantile_model=Around(model), features=list(rows)[:-1]).fit(rows).transform(new)
    assert np.array_equal(out["prediction"], model.predict(test[0]))
    yield "ours", out["lower"], out["upper"]


def mapie(model, train, calibration, test):
    for name, score in (("mapie", "absolute"), ("mapie normalised", ResidualNormalisedScore(random_state=0))):
        peer = SplitConformalRegressor(model, 0.9, conformity_score=score, prefit=True).conformalize(*calibration)
        yield name, *peer.predict_interval(test[0])[1][:, :, 0].T


def crepes(model, train, calibration, test):
    """Each of its measures of difficulty, as a scale and as Mondrian bins; and bins of the prediction."""
    x, y = train
    errors, centre = calibration[1] - model.predict(calibration[0]), model.predict(test[0])
    kinds = {"distance": {}, "spread": {"y": y}, "errors": {"residuals": y - model.predict(x)}}
    measures = {"prediction": model.predict}
    for name, given in kinds.items():
        measures[name] = measure = DifficultyEstimator().fit(X=x, scaler=True, **given).apply
        peer = ConformalRegressor().fit(errors, sigmas=measure(calibration[0]))
        yield f"crepes {name}", *peer.predict_int(centre, sigmas=measure(test[0]), confidence=0.9).T
    for name, measure in measures.items():
        bins, cuts = binning(measure(calibration[0]), bins=int(np.clip(len(errors) // 100, 2, 20)), seed=0)
        peer, new = ConformalRegressor().fit(errors, bins=bins), binning(measure(test[0]), bins=cuts, seed=0)
        yield f"crepes {name} bins", *peer.predict_int(centre, bins=new, confidence=0.9).T


def measure(folder, name, seed):
    parts = as_numbers(*split(load(folder, name), seed), fill=True)
    model, y = HistGradientBoostingRegressor(random_state=seed).fit(*parts[0]), parts[2][1]
    for method, lower, upper in (one for own in (ours, mapie, crepes) for one in own(model, *parts)):
        coverage, score = np.mean((lower <= y) & (y <= upper)), interval_score(y, lower, upper).mean()
        yield {"table": name, "method": method, "coverage": coverage, "score": score}


def report(runs):
    means = pd.DataFrame(runs).groupby(["table", "method"]).mean().unstack()
    scores = means["score"].drop(columns=means["score"].filter(like="crepes"))
    scores["crepes' best for each table"] = means["score"].filter(like="crepes").min(axis=1)
    print("interval score, as a share of MAPIE's split intervals'")
    show(shares_of(scores, "mapie").assign(coverage=[*means["coverage"]["ours"], means["coverage"]["ours"].mean()]))


if __name__ == "__main__":
    args = data_and_seeds(__doc__)
    report([run for name in ELEVEN for seed in range(args.seeds) for run in measure(args.data, name, seed)])
