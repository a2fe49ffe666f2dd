import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from cqr_spark import CQRError
from cqr_spark.engines import open_table
from cqr_spark.engines.spark import order_statistics as module
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.fitting import samples


def ranks_of(table, n, ks, sample=None):
    wanted = pd.DataFrame({"of": range(len(ks)), "n": n, "k": ks})
    return table.order_statistics([table["v"]] * len(ks), wanted, sample=sample)


@pytest.mark.parametrize(
    ("n", "partitions", "digits"), [(1, 1, 9), (19, 7, 9), (1000, 3, 0), (80_000, 5, 9), (80_000, 2, 1)]
)
def test_each_rank_equals_a_sort(spark, n, partitions, digits):
    values = np.random.default_rng(n).standard_t(2, n).round(digits)
    ks = np.array([1, n, *np.ceil(n * np.array([0.5, 0.82, 0.9, 0.999]))], dtype=int)
    for frame in (rows := pd.DataFrame({"v": values}), as_spark(rows).repartition(partitions)):
        assert ranks_of(open_table(frame), n, ks).tolist() == np.sort(values)[ks - 1].tolist()


def test_a_sampled_sketch_and_a_misleading_one_are_exact_too(spark, monkeypatch):
    values = np.random.default_rng(0).normal(size=30_000)
    frame, expected = open_table(as_spark(pd.DataFrame({"v": values}))), np.sort(values)[26_999]
    monkeypatch.setattr(samples, "_SKETCH_ROWS", 2_000)
    with samples.sampled(frame, 30_000, F.rand(0)) as rows:
        assert rows.rate < 0.1 and ranks_of(rows.table, 30_000, [27_000], rows) == expected
    monkeypatch.setattr(module, "_column_brackets", lambda *_: np.array([[-1.0, 0.0]]))
    assert ranks_of(frame, 30_000, [27_000]) == expected


def test_large_and_small_groups_share_the_passes(engine):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(
        {"group": np.append(np.zeros(40_000, int), rng.integers(500, size=20_000)), "v": rng.normal(size=60_000)}
    )
    n = rows.groupby("group").size().to_numpy()
    k = rng.integers(1, n + 1)
    members = pd.DataFrame({"of": 0, "group": range(500), "cell": range(500)})
    table = open_table(engine(rows))
    found = table.order_statistics([table["v"]], pd.DataFrame({"of": 0, "n": n, "k": k}), members)
    assert found.tolist() == [np.sort(own["v"])[k[group] - 1] for group, own in rows.groupby("group")]


def test_passes_that_disagree_are_an_error(engine):
    with pytest.raises(CQRError, match="different rows on two passes"):
        ranks_of(open_table(engine(pd.DataFrame({"v": np.arange(100.0)}))), 101, [50])
