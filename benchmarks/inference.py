"""The tree evaluator beside `Booster.predict`, on one core: 3 × 300 trees of 31 leaves, 20 features."""

import numpy as np

from benchmarks.synthetic import quantile_trio, table
from benchmarks.timing import best, show
from cqr_spark.trees.forest import Forest

ROWS = 100_000


def measure(messy):
    models = quantile_trio(table(50_000, messy=messy), categorical=[16, 17, 18, 19] if messy else "auto")
    boosters = [model.booster_ for model in models]
    x = np.ascontiguousarray(table(ROWS, seed=1, messy=messy).drop(columns="y"))
    forest = Forest([booster.model_to_string().encode() for booster in boosters])

    def theirs():
        return [booster.predict(x, num_threads=1) for booster in boosters]

    identical = np.array_equal(forest.predict(x.T), theirs())
    ours, peer = best(lambda: forest.predict(x.T), 7), best(theirs, 2)
    return {
        "input": "NaN and categories" if messy else "numbers",
        "rows/s": round(ROWS / ours),
        "LightGBM rows/s": round(ROWS / peer),
        "ratio": peer / ours,
        "identical": identical,
    }


if __name__ == "__main__":
    show([measure(False), measure(True)])
