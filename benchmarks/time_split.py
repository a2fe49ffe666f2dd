"""Real tables split by time: fit on the earlier 80% of the rows, and test on the rest. Beside MAPIE, at 90%."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.public_tables import interval_score, load
from benchmarks.timing import data_and_seeds, show
from cqr_spark import CQR


def dated(folder, name):
    """The rows in order of time, with a `date`."""
    rows = load(folder, name)
    if name == "homes":
        date = pd.to_datetime(pd.read_parquet(Path(folder) / "tables" / "homes.parquet")["date"].str[:8])
    else:  # Its rows are the hours of the first 19 days of each month, in order.
        month = pd.to_datetime(
            pd.DataFrame({"year": 2011 + (rows["year"] > rows["year"].min()), "month": rows["month"], "day": 1})
        )
        day = (rows["day"].diff() != 0).groupby(month).cumsum()
        date = (
            month + pd.to_timedelta(day - day.groupby(month).transform("min"), "D") + pd.to_timedelta(rows["hour"], "h")
        )
    return rows.assign(date=date).sort_values("date", kind="stable", ignore_index=True)


def bounds(fit, test, seed):
    for name, settings in (("defaults", {}), ("time_col", {"time_col": "date"})):
        out = CQR(target="y", seed=seed, **settings).fit(fit).transform(test)
        yield name, out["lower"], out["upper"]
    fit, test = (rows.assign(date=rows["date"].astype("int64") / 1e9) for rows in (fit, test))
    cut = len(fit) * 3 // 4
    for name, rows in (("MAPIE, random split", fit.sample(frac=1, random_state=seed)), ("MAPIE, latest rows", fit)):
        yield name, *peers.mapie(rows[:cut], rows[cut:], test)


def measure(folder, name, seed):
    rows = dated(folder, name)
    earlier = rows["date"] < rows["date"].quantile(0.8)
    y = rows.loc[~earlier, "y"].to_numpy()
    for method, *found in bounds(rows[earlier], rows[~earlier], seed):
        lower, upper = map(np.asarray, found)
        figures = {"coverage": np.mean((lower <= y) & (y <= upper)), "score": interval_score(y, lower, upper).mean()}
        yield {"table": name, "method": method} | figures | {"width": np.mean(upper - lower)}


if __name__ == "__main__":
    args = data_and_seeds(__doc__)
    runs = [run for name in ("bike", "homes") for seed in range(args.seeds) for run in measure(args.data, name, seed)]
    show(pd.DataFrame(runs).groupby(["table", "method"], sort=False, as_index=False).mean())
