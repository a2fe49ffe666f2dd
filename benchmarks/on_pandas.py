"""Work on pandas frames, with no JVM: the README's example as a whole process, and then each method by size."""

import sys
import tempfile
from pathlib import Path

from benchmarks.peers import as_numbers, fit_mapie
from benchmarks.synthetic import table
from benchmarks.timing import seconds, show, watched
from cqr_spark import CQR

PEER = """
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.datasets import load_diabetes
x, y = load_diabetes(return_X_y=True)
model = ConformalizedQuantileRegressor(LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1))
model.fit(x[:260], y[:260])
model.conformalize(x[260:350], y[260:350]).predict_interval(x[350:])
"""


def whole_process(script):
    def once():
        with tempfile.TemporaryDirectory() as folder:
            return watched([sys.executable, "-c", script], cwd=folder)["seconds"]

    return min(once() for _ in range(3))  # The first may compile kernels.


def by_size(n):
    rows, models, cut = table(n), [], n * 3 // 4
    times = {"fit": seconds(lambda: models.append(CQR(target="y").fit(rows)))}
    peer = seconds(lambda: fit_mapie(*as_numbers(rows[:cut], rows[cut:])))
    for method in ("transform", "evaluate", "monitor", "recalibrate"):
        times[method] = seconds(lambda method=method: getattr(models[0], method)(rows))
    return {"rows": n, **times, "MAPIE's fit": peer, "fit / MAPIE's": times["fit"] / peer}


if __name__ == "__main__":
    example = (Path(__file__).parents[1] / "README.md").read_text().split("```python")[1].split("```")[0]
    ours, peer = whole_process(example), whole_process(PEER)
    show([{"README example (s)": ours, "MAPIE's fit and predict (s)": peer, "ratio": ours / peer}])
    by_size(500)  # Loads the libraries and the kernels.
    show(map(by_size, (1_000, 100_000, 1_000_000)))
