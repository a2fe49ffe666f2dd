"""Coverage and sharpness at 90%, with default settings, on generated and public tables that are spoilt in turn."""

import argparse
import logging
from functools import cache

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from benchmarks import spoilt_tables as spoil
from benchmarks.public_tables import interval_score, load
from benchmarks.timing import show
from cqr_spark import CQR, CQRError

MAIN = {"generated": "x", "diabetes": "bmi", "abalone": "Shell weight", "airfoil": "frequency", "ccpp": "AT"}
MAIN |= {"concrete": "Cement (component 1)(kg in a m^3 mixture)", "homes": "sqft_living"}
MOST_ROWS = 3_000
LOSSES = [spoil.null, spoil.respelt]
CASES = [spoil.loaded_twice, spoil.loaded_thrice, spoil.fanned_out, spoil.sorted_with_id, spoil.with_trend]
CASES += [spoil.with_trend_and_time_col, spoil.beyond_the_range, *LOSSES, spoil.times_1000, spoil.times_10]


def clean_table(folder, name, seed):
    if name == "generated":
        return spoil.generated(MOST_ROWS, seed)
    rows = (
        load_diabetes(as_frame=True).frame.rename(columns={"target": "y"}) if name == "diabetes" else load(folder, name)
    )
    return rows.sample(min(len(rows), MOST_ROWS), random_state=seed)


def judged(model, test):
    out = model.transform(test)
    return {
        "coverage": test["y"].between(out["lower"], out["upper"]).mean(),
        "score": interval_score(test["y"], out["lower"], out["upper"]).mean(),
        "width": (out["upper"] - out["lower"]).mean(),
        "caveats": out["caveat"].notna().mean(),
    }


def spoilt_cases(folder, name, seed, cases):
    """Each score is also given as a share of a yardstick's: the clean table's, or that of a fit without the feature."""
    rows, main = clean_table(folder, name, seed), MAIN[name]
    fit, test = rows[: len(rows) * 3 // 4], rows[len(rows) * 3 // 4 :]
    model = CQR(target="y", seed=seed).fit(fit)
    clean = judged(model, test)
    without = cache(lambda: judged(CQR(target="y", seed=seed, exclude=main).fit(fit), test))
    own = interval_score(test["y"], *fit["y"].quantile([0.05, 0.95])).mean()
    yield {"case": "clean"} | clean
    for case in cases:
        spoilt_fit, spoilt_test, settings = case(fit, test, main)
        found = judged(
            model if spoilt_fit is fit else CQR(target="y", seed=seed, **settings).fit(spoilt_fit), spoilt_test
        )
        found |= {"score / yardstick": found["score"] / (without() if case in LOSSES else clean)["score"]}
        found |= {"width / clean": found["width"] / clean["width"]}
        yield (
            {"case": case.__name__}
            | found
            | ({"score / own quantiles": found["score"] / own} if case in LOSSES else {})
        )
    try:
        CQR(target="y", seed=seed).fit(fit, calibration=fit)
    except CQRError:
        yield {"case": "calibrated on the training rows", "refused": 1.0}
    yield {"case": "recalibrated on the whole table"} | judged(model.recalibrate(fit), test)


def known_truth(seed):
    """Trends whose true interval is 3.29 wide, and new patients."""
    rng = np.random.default_rng(seed)
    day, x = np.arange(1200), rng.normal(size=1200)
    days = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), "x": x})
    days["y"] = 100 + 0.05 * day + x + rng.normal(size=1200)
    line = pd.DataFrame({"x": np.r_[rng.uniform(0, 10, 2000), rng.uniform(10, 12, 500)]})
    line["y"] = 3 * line["x"] + rng.normal(size=2500)
    for case, fit, test, settings in (
        ("the next 200 days", days[:1000], days[1000:], {}),
        ("the next 200 days, with time_col", days[:1000], days[1000:], {"time_col": "date"}),
        ("x from 10 to 12", line[:2000], line[2000:], {}),
        ("new patients", spoil.patients(200, seed), spoil.patients(200, seed + 100, first=200), {}),
    ):
        found = judged(CQR(target="y", seed=seed, **settings).fit(fit), test)
        yield {"case": case} | found | ({} if "patients" in case else {"width / true": found["width"] / 3.29})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tables", nargs="*", default=list(MAIN))
    parser.add_argument("--cases", nargs="*", default=[case.__name__ for case in CASES])
    args = parser.parse_args()
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    seeds, cases = range(args.seeds), [getattr(spoil, name) for name in args.cases]
    show(
        pd.DataFrame(run for seed in seeds for run in known_truth(seed))
        .groupby("case", sort=False, as_index=False)
        .mean()
    )
    runs = pd.DataFrame(
        run | {"table": name}
        for name in args.tables
        for seed in seeds
        for run in spoilt_cases(args.data, name, seed, cases)
    )
    for name in runs.columns.drop(["case", "table", "score", "width"]):
        print(f"\n{name}")
        show(runs.pivot_table(name, "case", "table", sort=False).reset_index())
