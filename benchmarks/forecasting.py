"""Coverage and MSIS on the last horizon of four public collections, beside mlforecast and statsforecast."""

import argparse
import warnings
from pathlib import Path

import lightgbm
import pandas as pd
from mlforecast import MLForecast
from mlforecast.target_transforms import Differences, LocalStandardScaler
from mlforecast.utils import PredictionIntervals
from statsforecast import StatsForecast
from statsforecast.models import MSTL, AutoETS, Naive, SeasonalNaive

from benchmarks.public_tables import interval_score
from benchmarks.timing import quick_session, show
from cqr_spark.forecasting import Forecaster

# Time column, target, horizon, season and level.
SETS = {
    "m4_hourly": ("t", "value", 48, 24, 95),
    "tourism": ("Quarter", "Trips", 8, 4, 90),
    "pbs": ("Month", "Scripts", 12, 12, 90),
    "carparts": ("month", "value", 6, 12, 90),
}


def load(folder, name):
    """The history and the test period, in Nixtla's column names and with time as a count. Ended series are left out."""
    time, target, horizon, *_ = SETS[name]
    rows = pd.read_parquet(Path(folder, "forecasting", f"{name}.parquet"))
    rows = pd.DataFrame(
        {"unique_id": rows["series_id"], "ds": rows[time].rank(method="dense").astype(int), "y": rows[target]}
    )
    rows = rows[rows.groupby("unique_id")["y"].transform(lambda y: y.notna().all())]
    test = rows.groupby("unique_id")["ds"].rank(ascending=False) <= horizon
    return rows[~test], rows[test]


def ours(history, horizon, season, level):
    settings = {"target": "y", "series_col": "unique_id", "time_col": "ds", "horizon": horizon, "season": season}
    return {"cqr_spark": Forecaster(**settings, alpha=(100 - level) / 100).fit(history).predict(history)}


def peers(history, horizon, season, level):
    def bounds(out, name):
        own = out.rename(columns={f"{name}-lo-{level}": "lower", f"{name}-hi-{level}": "upper"})
        return own.assign(lower=own["lower"].clip(0), upper=own["upper"].clip(0))  # Peers get the floor too.

    models = [SeasonalNaive(season), MSTL([24, 168]) if season == 24 else AutoETS(season)]
    out = StatsForecast(models, 1, n_jobs=2, fallback_model=Naive()).forecast(horizon, history, level=[level])
    found = {f"statsforecast {model.alias}": bounds(out, model.alias) for model in models}
    lags = sorted({1, 2, 3, *(season * k for k in range(1, 8 if season == 24 else 3))})
    transforms = [Differences([season])] * (season == 24) + [LocalStandardScaler()]
    model = MLForecast({"m": lightgbm.LGBMRegressor(verbose=-1)}, 1, lags=lags, target_transforms=transforms)
    windows = 3 if history.groupby("unique_id").size().min() <= 60 else 5
    model.fit(history, prediction_intervals=PredictionIntervals(windows, horizon), dropna=False)
    return found | {"mlforecast LightGBM": bounds(model.predict(horizon, level=[level]), "m")}


def judge(history, test, out, season, level):
    rows = test.merge(out[["unique_id", "ds", "lower", "upper"]])
    rows["covered"] = rows["y"].between(rows["lower"], rows["upper"])
    rows["score"] = interval_score(rows["y"], rows["lower"], rows["upper"], (100 - level) / 100)
    unit = history.groupby("unique_id")["y"].agg(lambda y: y.diff(season).abs().mean())
    msis = (rows.groupby("unique_id")["score"].mean() / unit)[unit > 0]
    by_horizon = rows.groupby(rows.groupby("unique_id").cumcount() + 1)["covered"].mean()
    found = {"coverage": rows["covered"].mean(), "mean MSIS": msis.mean(), "median MSIS": msis.median()}
    return found | {"worst horizon": f"{by_horizon.min():.3f} (h={by_horizon.idxmin()})"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--sets", nargs="+", default=list(SETS))
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    quick_session()
    for name in args.sets:
        (history, test), shape = load(args.data, name), SETS[name][2:]
        outputs = ours(history, *shape) | ({} if args.no_peers else peers(history, *shape))
        show({"set": name, "method": method} | judge(history, test, out, *shape[1:]) for method, out in outputs.items())
