"""`monitor` and the two remedies, on simulated streams."""

import numpy as np
import pandas as pd

from benchmarks.timing import show
from cqr_spark import CQR, Precomputed

FEATURES = [f"x{i}" for i in range(10)]
ESTIMATOR = {"target": "y", "features": FEATURES, "quantile_model": Precomputed("lo", "hi")}


def rows(n, rng, noise=1.0, shift=0.0):
    """A band of fixed width, around noise that grows with x0."""
    frame = pd.DataFrame(rng.normal(size=(n, 10)), columns=FEATURES)
    frame["x0"] += shift
    centre = frame["x0"] + frame["x1"]
    return frame.assign(lo=centre - 1, hi=centre + 1, y=centre + noise * rng.normal(size=n) * np.exp(frame["x0"] / 2))


def covered(model, frame):
    out = model.transform(frame)
    return out["y"].between(out["lower"], out["upper"])


def alarms(model, stream):
    """The alarms of `monitor` on windows of 1,000 rows."""
    return model.monitor(stream.assign(part=np.arange(len(stream)) // 1000), time_col="part", window=1).alarms


def detection(calibration_rows, models, rng):
    runs = []
    for _ in range(models):
        model = CQR(**ESTIMATOR).fit(rows(calibration_rows, rng))
        for _ in range(5):
            steady = rows(10_000, rng)
            noisy, moved = (
                alarms(model, pd.concat([steady[:9000], last]))
                for last in (rows(1000, rng, 2), rows(1000, rng, shift=1))
            )
            caught = {
                "doubled noise caught": noisy.query("check == 'coverage'"),
                "shift caught without labels": moved.query("check != 'coverage'"),
            }
            runs.append(
                {"false alarm": len(alarms(model, steady)) > 0}
                | {name: (one["window"] == "9").any() for name, one in caught.items()}
            )
    return {"calibration rows": calibration_rows, "runs": len(runs)} | pd.DataFrame(runs).mean().to_dict()


def adaptation(rng, windows=30):
    """The noise grows by a tenth in every window, so that even the latest window's threshold is too small."""
    first = CQR(**ESTIMATOR).fit(rows(1000, rng))
    models, seen = dict.fromkeys(["never", "on each window", "adaptive"], first), []
    for window in range(windows):
        new = rows(1000, rng, 1.1 ** (window + 1))
        seen.append({name: covered(model, new).mean() for name, model in models.items()})
        models |= {
            "on each window": first.recalibrate(new),
            "adaptive": models["adaptive"].recalibrate(new, adaptive=True),
        }
    return pd.DataFrame(seen).mean().to_dict()


def reweighting(rng):
    calibration, new = rows(20_000, rng), rows(50_000, rng, shift=1)
    model = CQR(**ESTIMATOR).fit(calibration)
    matched = model.recalibrate(calibration, match=new.drop(columns="y"))
    before, after = (covered(one, new).mean() for one in (model, matched))
    found = {"before": before, "matched": after, "gap closed": (after - before) / (0.9 - before)}
    return found | {"effective rows": matched.summary["effective_calibration_rows"]}


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    show([detection(n, 40, rng) for n in (300, 3_000)])
    show([{"long-run coverage when recalibrated": ""} | adaptation(rng)])
    show([{"coverage under a shift of x0": ""} | dict(pd.DataFrame([reweighting(rng) for _ in range(5)]).mean())])
