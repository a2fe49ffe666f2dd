"""What looking for unlike rows costs `transform`: the same model, with and without its trends and doubts."""

import logging
import sys
from dataclasses import replace

from benchmarks.public_tables import load
from benchmarks.spark_peers import drain, parquet
from benchmarks.synthetic import quantile_trio, table
from benchmarks.timing import seconds, show
from cqr_spark import CQR, Pretrained
from cqr_spark.doubt.trends import Trends
from cqr_spark.engines.spark.session import get_session


def compared(name, model, score, rows):
    scorer = model.state.scorer
    plain = replace(scorer, quantiles=replace(scorer.quantiles, trends=Trends()), doubt=None, gives_caveats=False)
    both = [model, replace(model, state=replace(model.state, scorer=plain))]
    runs = [[seconds(lambda one=one: score(one.transform(rows))) for one in both] for _ in range(7)]
    with_them, without = map(min, zip(*runs))
    return {"rows": name, "seconds": with_them, "× without": with_them / without}


def cases(folder):
    new = table(500_000, seed=5)
    pretrained = CQR(target="y", quantile_model=Pretrained(*quantile_trio(table(50_000)))).fit(table(10_000, seed=2))
    small = CQR(target="y").fit(table(1_000))
    yield compared("900 pretrained trees, pandas", pretrained, len, new)
    yield compared("default model of 1,000 rows, pandas", small, len, new[:200_000])
    yield compared("the same, with the main feature null", small, len, new[:20_000].assign(x0=float("nan")))
    for name in ("homes", "california_housing"):
        rows = load(folder, name).sample(frac=1, random_state=0)
        new_rows = rows[8_000:].sample(200_000, replace=True, random_state=0)
        yield compared(f"default model of {name}, pandas", CQR(target="y").fit(rows[:8_000]), len, new_rows)
    spark = get_session()
    with parquet(2_000_000) as files:
        yield compared("900 pretrained trees, Spark", pretrained, drain, spark.read.parquet(files))


if __name__ == "__main__":
    logging.getLogger("cqr_spark").setLevel(logging.ERROR)
    show(cases(sys.argv[1]))
