"""Forecasts of ten public collections: their sharpness, intervals around AutoETS's forecasts, and their speed."""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, Naive
from statsforecast.utils import ConformalIntervals

from benchmarks.public_tables import interval_score
from benchmarks.timing import seconds, show
from cqr_spark import Around
from cqr_spark.forecasting import Forecaster

# Time column, target, horizon, season and level.
SETS = {
    "m3_monthly": ("t", "value", 18, 12, 90),
    "m3_quarterly": ("t", "value", 8, 4, 90),
    "m3_yearly": ("t", "value", 6, 1, 90),
    "tourism_2010_monthly": ("t", "value", 24, 12, 90),
    "tourism_2010_quarterly": ("t", "value", 8, 4, 90),
    "tourism_2010_yearly": ("t", "value", 4, 1, 90),
    "m4_hourly": ("t", "value", 48, 24, 95),
    "tourism": ("Quarter", "Trips", 8, 4, 90),
    "pbs": ("Month", "Scripts", 12, 12, 90),
    "carparts": ("month", "value", 6, 12, 90),
}
KEYS = {"target": "y", "series_col": "unique_id", "time_col": "ds"}


class Collection:
    """A history and its last horizon, in Nixtla's column names and with time as a count. Ended series are left out."""

    def __init__(self, folder, name):
        time, target, self.horizon, self.season, self.level = SETS[name]
        rows = pd.read_parquet(Path(folder, "forecasting", f"{name}.parquet"))
        ds = rows[time].rank(method="dense").astype(int)
        rows = pd.DataFrame({"unique_id": rows["series_id"], "ds": ds, "y": rows[target]})
        rows = rows[rows.groupby("unique_id")["y"].transform(lambda y: y.notna().all())].sort_values(
            ["unique_id", "ds"]
        )
        test = rows.groupby("unique_id")["ds"].rank(ascending=False) <= self.horizon
        self.name, self.history, self.test, self.alpha = name, rows[~test], rows[test], (100 - self.level) / 100

    def forecaster(self, **settings):
        return Forecaster(**KEYS, horizon=self.horizon, season=self.season, alpha=self.alpha, **settings)

    def ours(self):
        return self.forecaster().fit(self.history).predict(self.history)

    def ets(self):
        return StatsForecast([AutoETS(self.season)], 1, n_jobs=2, fallback_model=Naive())

    def by_ets(self, **settings):
        out = self.ets().forecast(self.horizon, self.history, level=[self.level], **settings)
        return out.rename(columns={f"AutoETS-lo-{self.level}": "lower", f"AutoETS-hi-{self.level}": "upper"})

    def judge(self, out):
        """Every method's bounds are clipped at 0."""
        rows = self.test.merge(out[["unique_id", "ds", "lower", "upper"]])
        assert len(rows) == len(self.test)
        lower, upper = rows["lower"].clip(0), rows["upper"].clip(0)
        score = pd.Series(interval_score(rows["y"], lower, upper, self.alpha))
        unit = self.history.groupby("unique_id")["y"].agg(lambda y: y.diff(self.season).abs().mean())
        msis = (score.groupby(rows["unique_id"]).mean() / unit)[unit > 0]
        return {"coverage": rows["y"].between(lower, upper).mean(), "mean": msis.mean(), "median": msis.median()}


def sharpness(collections):
    """It needs `chronos-forecasting`, and downloads that model."""
    from chronos import Chronos2Pipeline

    chronos, found = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu"), []
    for one in collections:
        series = [own.to_numpy(np.float32) for _, own in one.history.groupby("unique_id")["y"]]
        levels = [one.alpha / 2, 1 - one.alpha / 2]
        bounds = chronos.predict_quantiles(series, prediction_length=one.horizon, quantile_levels=levels, batch_size=64)
        lower, upper = np.concatenate([own[0].numpy() for own in bounds[0]]).T
        ours, theirs = one.judge(one.ours()), one.judge(one.test.assign(lower=lower, upper=upper))
        ratios = {f"{name} ratio": ours[name] / theirs[name] for name in ("mean", "median")}
        found.append({"set": one.name} | ours | {f"Chronos-2 {name}": own for name, own in theirs.items()} | ratios)
    show(found)
    print("Geometric means:", np.exp(np.log(pd.DataFrame(found).filter(like="ratio")).mean()).round(3).to_dict())


def around(collections):
    """Both conformal methods get three horizons of past forecasts. Series too short for that are left out."""
    for one in collections:
        windows, lengths = 3, one.history.groupby("unique_id").size()
        kept = lengths.index[lengths > windows * one.horizon + 2 * one.season + 6]
        one.history, one.test = (rows[rows["unique_id"].isin(kept)] for rows in (one.history, one.test))
        past = one.ets().cross_validation(one.horizon, one.history, n_windows=windows, step_size=one.horizon)
        own = one.by_ets()
        fitted = one.forecaster(quantile_model=Around("AutoETS")).fit(one.history, forecasts=past)
        outputs = {"Around": fitted.predict(one.history, forecasts=own), "AutoETS's own": own}
        outputs["AutoETS's conformal"] = one.by_ets(prediction_intervals=ConformalIntervals(windows, one.horizon))
        show({"set": one.name, "series": len(kept), "method": name} | one.judge(out) for name, out in outputs.items())


def speed(collections):
    """Each method has run once before it is timed."""
    collections[0].ours(), collections[0].by_ets()
    found = pd.DataFrame(
        {"set": one.name, "ours": seconds(one.ours), "AutoETS": seconds(one.by_ets)} for one in collections
    )
    show(found.assign(ratio=found["AutoETS"] / found["ours"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("part", choices=["sharpness", "around", "speed"])
    parser.add_argument("--sets", nargs="+", default=list(SETS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    globals()[args.part]([Collection(args.data, name) for name in args.sets])
