"""pandas and Spark give the same model and the same figures, on seeded random tables and settings."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from cqr_spark import CQR, LightGBMQuantiles, LocationScale
from cqr_spark.engines import open_table
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.runtime.blobs import pack
from cqr_spark.schema.columns import Column
from tests.tables_for_tests import GIVEN, given_bands, houses

TINY = LightGBMQuantiles(n_estimators=6, num_leaves=6, learning_rate=0.4, min_data_in_leaf=5)


def random_table(rng, n):
    """A column of each type, with missing values, copies of rows, and rows that differ only in what is missing."""

    def some(values):
        return pd.Series(list(values), dtype=object).sample(n, replace=True, random_state=rng).reset_index(drop=True)

    start = pd.Timestamp("2024-03-29") + pd.to_timedelta(rng.integers(5 * 10**11, size=n), "us")
    rows = pd.DataFrame(
        {
            "a": rng.integers(3, size=n) * 1.0,
            "b.c": rng.integers(3, size=n) * -1.0,
            "single": rng.choice([0.1, 2.5e-5, 3e9], n).astype("float32"),
            "count": pd.array(rng.integers(-2, 3, n) * 2**60, dtype="Int64"),
            "flag": some([True, False]),
            "money": some([Decimal("1.5"), Decimal("20.25"), Decimal("-3")]),
            "word": some(["", "é", "Aue", "x" * 31, "long text " * 9, "12345678", "日本語"]),
            "kind": pd.Categorical(rng.choice(["u", "v", "w"], n)),
            "day": some([datetime.date(2024, 1, 1), datetime.date(1960, 5, 5), datetime.date.max]),
            "wall": start,
            "zoned": start.floor("D").tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "iso": start.strftime("%Y-%m-%d"),
            "vector": [np.where(rng.random(3) < 0.2, np.nan, rng.integers(2, size=3)) for _ in range(n)],
        }
    )
    rows = rows.apply(lambda column: column.mask(rng.random(n) < 0.1))
    signal = rows["a"].fillna(1) + (rows["kind"] == "u")
    rows["y"], rows["z"] = ((signal + rng.normal(size=n)).round(i).mask(rng.random(n) < 0.05) for i in (0, 9))
    rows = rows.assign(t=rng.integers(40, size=n), donor=rng.integers(9, size=n))
    return pd.concat([rows, rows[: n // 10]], ignore_index=True)


def shuffled(rows, rng):
    return as_spark(rows.sample(frac=1, random_state=rng)).repartition(int(rng.integers(1, 4)))


def assert_same_figures(model, rows, frame, by, **windows):
    found, expected = (model.evaluate(table, by=by).metrics for table in (frame, rows))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12)
    found, expected = (model.monitor(table, **windows).tests for table in (frame, rows))
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_each_type_is_read_and_hashed_as_spark_does(spark):
    rows = random_table(np.random.default_rng(0), 200).assign(
        real=np.resize([0.0, -0.0, 1e7, 1e-3, 123456.789, 1e-4, 1.5e300, np.inf, 1 / 3], 220), row=range(220)
    )
    found = []
    for table in map(open_table, (rows, as_spark(rows))):
        kinds = table.header.kinds
        columns = [Column(name, kind) for name in kinds for kind in {kinds[name], "text"} if kinds[name] != "array"]
        values = {str(column): table.read(column) for column in columns if column.kind == "text"}
        content = table.content([*columns, Column("vector", "array"), Column("iso", "time")])
        values["draw"] = table.ops.uniform(3, "test", *content, table.ops.digest(*content), 1)
        found.append(table.fetch([], **values)[1].astype(object).where(pd.notna, None))
    pd.testing.assert_frame_equal(*found, check_exact=True)


SPLITS = [{}, {"split_by": "donor"}, {"time_col": "t"}, {"max_training_mb": 0.01}, {}, {}]


@pytest.mark.parametrize(
    ("seed", "split"), [pytest.param(i, own, marks=[pytest.mark.slow] * (i > 1)) for i, own in enumerate(SPLITS)]
)
def test_random_tables_give_the_same_model_bounds_and_figures(spark, seed, split):
    rng = np.random.default_rng(seed)
    rows, new = random_table(rng, int(rng.integers(400, 900))), random_table(rng, 300)
    columns = list(rows.columns[:13])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    settings = {
        "target": ["y", "z"] if seed == 4 else pick("y", "z"),
        "features": list(rng.choice(columns, pick(3, 7, 13), replace=False)) if seed < 5 else ["a", "b.c", "vector"],
        "calibrate_by": list(rng.choice(["flag", "word", "zoned", "single", "money", "day"], seed % 3, replace=False)),
        "alpha": pick(0.2, [0.1, 0.3]),
        "tails": pick("symmetric", "asymmetric", "upper"),
        "conformity_score": pick("cqr", "cqr_scaled", "absolute"),
        "quantile_model": LocationScale(folds=2) if seed == 0 else TINY,
    }
    estimator = CQR(**settings, **split, n_clusters=4, seed=seed)
    model, on_spark = estimator.fit(rows), estimator.fit(shuffled(rows, rng))
    assert on_spark.summary == model.summary and pack(on_spark.state) == pack(model.state)
    expected = model.transform(new).iloc[:, new.shape[1] :]
    pd.testing.assert_frame_equal(collect(model.transform(as_spark(new)).select(*expected)), expected, check_exact=True)
    windows = pick({}, {"time_col": "wall", "window": pick("day", "week", "month")}, {"time_col": "t"})
    assert_same_figures(model, new, shuffled(new, rng), ["kind", "wall", "t"], **windows)


def test_nan_on_spark_is_what_missing_is_on_pandas_in_wide_tables_too(spark):
    rng = np.random.default_rng(0)
    for width in (3, 70):
        rows = pd.DataFrame(rng.normal(size=(200, width))).add_prefix("x").assign(word=rng.choice(["a", "b"], 200))
        rows = rows.assign(y=rows["x0"], x1=rows["x1"].mask(rng.random(200) < 0.3))
        frame, estimator = as_spark(rows), CQR(target="y", quantile_model=TINY, n_clusters=2)
        assert pack(estimator.fit(frame.withColumn("x1", F.coalesce("x1", F.lit(np.nan)))).state) == pack(
            estimator.fit(rows).state
        )


@pytest.mark.parametrize("settings", [{}, {"features": "x", "calibrate_by": "g", "alpha": [0.1, 0.3]}])
@pytest.mark.slow
def test_the_paths_for_large_tables_agree_too(spark, monkeypatch, settings):
    monkeypatch.setattr("cqr_spark.fitting.evaluation._ON_THE_DRIVER", 0)
    monkeypatch.setattr("cqr_spark.fitting.samples._SKETCH_ROWS", 20_000)
    rng = np.random.default_rng(0)
    rows, new = (given_bands(n, n).assign(g=np.arange(n) % 30 == 0) for n in (30_000, 900))
    rows.loc[::50, "lo"] = np.nan
    estimator = CQR(target="y", quantile_model=GIVEN, tails="asymmetric", n_clusters=3, **settings)
    model = estimator.fit(rows)
    assert pack(estimator.fit(shuffled(rows, rng)).state) == pack(model.state)
    assert_same_figures(model, new, shuffled(new, rng), ["x", "g"], time_col="x")
    ours, theirs = (
        model.recalibrate(own(new), adaptive=True, match=own(new[:200])) for own in (pd.DataFrame, as_spark)
    )
    assert pack(ours.state) == pack(theirs.state)


def test_forty_columns_with_copies_fit_where_nothing_may_be_cached(spark, monkeypatch):
    """As on Databricks serverless. Were Spark's optimiser to look into the draws, this would never end."""
    rows = pd.DataFrame(np.random.default_rng(0).integers(9, size=(200, 40))).add_prefix("x")
    rows, estimator = pd.concat([rows, rows[:5]]), CQR(target="x0", quantile_model="lightgbm", n_clusters=2)
    monkeypatch.setattr(type(frame := as_spark(rows).repartition(2)), "persist", None)
    assert estimator.fit(frame).q_hat == estimator.fit(rows).q_hat


def test_the_pandas_udf_of_older_sparks_gives_the_same_bits(spark, model, monkeypatch):
    monkeypatch.delattr("pyspark.sql.functions.arrow_udf", raising=False)
    rows = houses(50, seed=9).assign(area=lambda frame: frame["area"].where(frame.index > 3))
    found, expected = collect(model.explain(as_spark(rows), trace=True)), model.explain(rows, trace=True)
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_dtype=False)
