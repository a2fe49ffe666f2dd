"""The `forecast` command on many series of 200 steps, with a 2 GB driver, beside conformal AutoETS on a sample."""

import sys
import tempfile

import numpy as np
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS
from statsforecast.utils import ConformalIntervals

from benchmarks.timing import seconds, show, watched

STEPS, HORIZON, BLOCK, SAMPLE = 200, 14, 5_000, 100


def block(first, count):
    rng = np.random.default_rng(first)
    level = rng.lognormal(3, 1, (count, 1)) * np.exp(rng.normal(0, 0.02, (count, STEPS)).cumsum(axis=1))
    y = rng.poisson(level * rng.uniform(0.6, 1.4, (count, 7))[:, np.arange(STEPS) % 7])
    return pd.DataFrame(
        {
            "unique_id": np.repeat(first + np.arange(count), STEPS),
            "ds": np.tile(np.arange(STEPS), count),
            "y": y.ravel() * 1.0,
        }
    )


if __name__ == "__main__":
    peer, sample = StatsForecast([AutoETS(7)], 1), block(0, SAMPLE)
    conformal = {"level": [90], "prediction_intervals": ConformalIntervals(2, HORIZON)}
    peer.forecast(HORIZON, sample[:STEPS], **conformal)
    # On one core, and halved, so that starting its processes does not count against it.
    each = seconds(lambda: peer.forecast(HORIZON, sample, **conformal)) / SAMPLE / 2
    results = []
    for series in map(int, sys.argv[1:] or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as history, tempfile.TemporaryDirectory() as out:
            for first in range(0, series, BLOCK):
                block(first, BLOCK).to_parquet(f"{history}/{first}.parquet")
            line = f"forecast --input {history} --series-col unique_id --time-col ds --target y --horizon {HORIZON}"
            line += " --season 7"
            found = watched(
                [
                    sys.executable,
                    "-m",
                    "cqr_spark",
                    *line.split(),
                    "--output",
                    f"{out}/f",
                    "--spark-conf",
                    "spark.driver.memory=2g",
                ]
            )
            results.append({"series": series} | found | {"AutoETS, scaled up (s)": each * series})
    show(results)
