"""The tree evaluator beside `Booster.predict`, on one core, for boosters of several shapes."""

import numpy as np
import pandas as pd

from benchmarks.synthetic import quantile_trio, table
from benchmarks.timing import best, show
from cqr_spark.trees.forest import Forest

ROWS = 50_000


def skewed(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, size=(rows, 16))
    return pd.DataFrame(x).assign(y=x[:, :4].sum(axis=1) + x[:, 4] * x[:, 5] + rng.normal(size=rows) * x[:, 6])


SHAPES = {
    "900 trees of 31 leaves, 20 features": (table, {}),
    "the same, with NaN and categories": (
        lambda rows, seed=0: table(rows, seed=seed, messy=True),
        {"categorical": [16, 17, 18, 19]},
    ),
    "750 of 40 leaves, 16 skewed features": (skewed, {"trees": 250, "num_leaves": 40}),
    "1,500 of 8 leaves": (table, {"trees": 500, "num_leaves": 8}),
    "300 of 127 leaves": (table, {"trees": 100, "num_leaves": 127}),
    "150 of 500 leaves": (table, {"trees": 50, "num_leaves": 500}),
    "300 of 31 leaves, 200 features": (lambda rows, seed=0: table(rows, 200, seed), {"trees": 100}),
}


def prepared(make, options):
    boosters = [model.booster_ for model in quantile_trio(make(30_000), **options)]
    return boosters, np.ascontiguousarray(make(ROWS, seed=1).drop(columns="y"))


def measure(name, boosters, x):
    forest, found = Forest([booster.model_to_string().encode() for booster in boosters]), {}
    by_feature = np.ascontiguousarray(x.T)  # Each is given the layout that it reads.
    peer = best(lambda: found.update(theirs=[booster.predict(x, num_threads=1) for booster in boosters]), 2)
    ours = best(lambda: found.update(ours=forest.predict(by_feature)), 7)
    speeds = {"rows/s": round(ROWS / ours), "LightGBM rows/s": round(ROWS / peer), "ratio": peer / ours}
    return {"boosters": name} | speeds | {"identical": np.array_equal(found["ours"], found["theirs"])}


if __name__ == "__main__":
    show(measure(name, *prepared(*shape)) for name, shape in SHAPES.items())
