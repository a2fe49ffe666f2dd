import datetime
import logging
import uuid
from decimal import Decimal

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from cqr_spark import CQR, CQRError, LightGBMQuantiles, LocationScale, Pretrained
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from tests.tables_for_tests import QUICK, houses

BOUNDS = ["prediction", "lower", "upper"]


@pytest.mark.slow
def test_repartitioning_changes_no_threshold_bound_or_explanation(spark):
    rows = pd.concat([houses(500), houses(500)[:50]])
    estimator = CQR(target="price", quantile_model=LocationScale(folds=2))
    one, other = estimator.fit(as_spark(rows).coalesce(1)), estimator.fit(as_spark(rows[::-1]).repartition(5))
    assert one.q_hat == other.q_hat
    pd.testing.assert_frame_equal(one.explain(rows), other.explain(rows), check_exact=True)


@pytest.mark.slow
def test_every_kind_of_column_is_a_feature_on_spark_and_on_pandas(spark, caplog):
    rng, rows = np.random.default_rng(0), []
    for i in range(900):
        a, hour, kind = rng.normal(size=5), int(rng.integers(24)), rng.choice(["x", "y", None])
        when = datetime.datetime(2024, 3, 1 + i % 30, hour)
        y = 2 * (a[:4].sum() + (a[4] > 0) + (kind is None) + (hour > 11) + (i % 7 == 0)) + rng.normal(0, 0.1)
        day = datetime.date(2024, 1, 1) + datetime.timedelta(i % 700)
        values = Decimal(f"{a[0]:.2f}"), float(a[1]), [float(a[2]), None], Vectors.sparse(2, {1: a[3]}), bool(a[4] > 0)
        rows.append((*values, kind, when, when, day, f"id{i}", 2**60 + i if i else None, {"k": 1}, float(y)))
    frame = spark.createDataFrame(rows).toDF(
        *["a.b", "`q`", 'x"y:[]', "vec", "${flag}", "ki nd", "when", "wall", "day", "name", "big", "map", "y"]
    )
    frame = frame.withColumn("wall", F.col("wall").cast("timestamp_ntz"))
    with caplog.at_level(logging.INFO, "cqr_spark"):
        model = CQR(target="y", exclude="big", quantile_model=LocationScale(folds=2)).fit(frame)
    assert model.features == frame.columns[:9]
    assert "Not a feature: 'name'" in caplog.text and "Features (dates): 'when', 'wall', 'day'" in caplog.text

    scored = model.transform(frame)
    assert scored.columns == [*frame.columns, *BOUNDS, "caveat"]
    back = scored.collect()
    assert [row["big"] for row in back] == [row[10] for row in rows]
    on_spark = np.array([row[-4:-1] for row in back])
    assert np.mean(on_spark[:, 2] - on_spark[:, 1]) < 5  # Without any one column, the noise would be wider than this.
    local = pd.DataFrame([row[:-4] for row in back], columns=frame.columns)
    local["when"] = collect(frame.select("when"))["when"]
    np.testing.assert_array_equal(model.transform(local)[BOUNDS], on_spark)


def test_wide_tables_travel_packed_and_give_the_same_bounds(spark):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 90))).add_prefix("x")
    rows["y"] = rows.sum(axis=1)
    rows.iloc[::7, 3] = np.nan
    model = CQR(target="y", quantile_model=LightGBMQuantiles(n_estimators=60, min_child_samples=3)).fit(rows)
    assert len(model.state.predict_task.columns) > 64
    np.testing.assert_array_equal(collect(model.transform(as_spark(rows)))[BOUNDS], model.transform(rows)[BOUNDS])


def test_categories_match_across_types_but_not_across_texts(spark):
    rows = houses(600).assign(town=lambda f: f["town"].map({"Aue": "007", "Bonn": "1.10", "Celle": "12"}))
    model = CQR(target="price", calibrate_by="town", quantile_model=QUICK).fit(rows)
    expected = model.transform(rows)[BOUNDS]
    numbers = rows.assign(town=rows["town"].astype(float))
    pd.testing.assert_frame_equal(model.transform(numbers)[BOUNDS], expected)
    pd.testing.assert_frame_equal(collect(model.transform(as_spark(numbers)))[BOUNDS], expected)
    assert model.transform(rows[:2].assign(town=["1.1", None]))["calibrated_on"].tolist() == ["widest", "widest"]


def test_pretrained_boosters_keep_their_categories_and_their_order():
    rows = houses(400)
    x = rows[["town", "area", "age"]].astype({"town": "category"})
    boosters = [
        lightgbm.LGBMRegressor(objective="quantile", alpha=a, verbose=-1).fit(x, rows["price"]) for a in (0.02, 0.98)
    ]
    model = CQR(target="price", quantile_model=Pretrained(*boosters)).fit(rows)
    lo, hi = np.sort([booster.predict(x) for booster in boosters], axis=0)
    assert model.q_hat == np.sort(np.maximum(lo - rows["price"], rows["price"] - hi))[360]
    with pytest.raises(CQRError, match="in the same order"):
        CQR(target="price", features=["town", "age", "area"], quantile_model=Pretrained(*boosters)).fit(rows)


def test_each_target_level_and_group_covers_what_its_rank_promises(rich_model):
    """The smallest group has 8,000 rows to calibrate and 20,000 to test, so three standard errors are 0.015."""
    out = rich_model.recalibrate(houses(40_000, seed=3)).transform(houses(100_000, seed=2))
    for level in (80, 95):
        covered = out["price"].between(out[f"price_lower_{level}"], out[f"price_upper_{level}"])
        assert covered.groupby(out["town"]).mean().tolist() == pytest.approx([level / 100] * 3, abs=0.015)
        covered = out["rooms"].between(out[f"rooms_lower_{level}"], out[f"rooms_upper_{level}"])
        assert covered.groupby(out["town"]).mean().min() > level / 100 - 0.015
    assert (out["price_lower_95"] <= out["price_lower_80"]).all()


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda rows: rows, {"target": "prize"}, "no target 'prize'. Did you mean 'price'"),
        (lambda rows: rows, {"target": "town"}, "must hold numbers, and it holds text"),
        (lambda rows: rows[:0], {"features": "area"}, "has no rows"),
        (lambda rows: rows.assign(price=np.nan), {}, "In every row"),
        (lambda rows: rows, {"alpha": 0.01}, "needs at least 99"),
        (lambda rows: rows, {"features": ["area", "price"]}, "cannot also be a feature"),
        (lambda rows: rows[["price"]], {}, "No column can serve"),
        (lambda rows: rows, {"quantile_model": LightGBMQuantiles(num_leafs=3)}, "Did you mean 'num_lea"),
        (lambda rows: rows.assign(v=[[1.0] * (1 + i % 2) for i in range(100)]), {}, "arrays of . numbers"),
    ],
)
def test_bad_tables_get_a_clear_error(engine, change, settings, words):
    with pytest.raises(CQRError, match=words):
        CQR(**{"target": "price"} | settings).fit(engine(change(houses(100))))


def test_too_many_groups_are_refused(spark):
    rows = spark.range(101_000).selectExpr("id AS g", "0.0 AS lo", "1.0 AS hi", "0.5 AS y")
    with pytest.raises(CQRError, match="limit is 100,000 groups"):
        CQR(target="y", calibrate_by="g", quantile_model={"kind": "precomputed", "lower": "lo", "upper": "hi"}).fit(
            rows
        )


def test_dates_held_as_text_are_dates_on_both_engines(spark):
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(900) % 200, "D"))
    rows = pd.DataFrame(
        {"day": days, "y": 10.0 * (days.dt.day_of_week > 4) + np.random.default_rng(0).normal(size=900)}
    )
    model = CQR(target="y", quantile_model=QUICK).fit(rows.assign(day=days.astype(str)))
    later = pd.DataFrame({"day": ["2025-03-07", "2025-03-08 00:00", "", None]})
    expected = model.transform(pd.DataFrame({"day": pd.to_datetime(["2025-03-07", "2025-03-08", None, None])}))
    assert expected["prediction"][:2].tolist() == pytest.approx([0, 10], abs=2)
    for score in (model.transform, lambda frame: collect(model.transform(as_spark(frame)))):
        assert score(later)["upper"].tolist() == expected["upper"].tolist()
    for bad in ("07/03/2025", "2025-13-01"):
        for use in (model.transform, model.evaluate):
            with pytest.raises(CQRError, match=f"'day' must hold dates.*{bad}"):
                use(pd.DataFrame({"day": [bad], "y": 1.0}))


def test_a_category_matches_in_another_letter_case(model):
    rows = houses(50)
    assert model.transform(rows.assign(town=rows["town"].str.upper()))["upper"].equals(model.transform(rows)["upper"])


@pytest.mark.parametrize("engine", [lambda rows: rows, lambda rows: rows.astype({"shop": int, "band": str}), as_spark])
def test_pretrained_boosters_read_every_frame_as_lightgbm_does(spark, engine):
    rows, rng = houses(600), np.random.default_rng(0)
    rows = rows.assign(rooms=rows["rooms"].astype(int), shop=pd.Categorical(rng.choice([10, 20, 30], 600)))
    rows = rows.assign(band=pd.cut(rows["area"], 4, labels=["xs", "s", "m", "l"]), town=pd.Categorical(rows["town"]))
    rows["price"] += 4 * (rows["shop"] == 20)
    x = rows[["rooms", "shop", "band", "town"]]
    boosters = [
        lightgbm.LGBMRegressor(objective="quantile", alpha=a, n_estimators=20, verbose=-1).fit(
            x, rows["price"], categorical_feature=["rooms", "shop", "town"]
        )
        for a in (0.05, 0.95)
    ]
    model = CQR(target="price", quantile_model=Pretrained(*boosters)).fit(engine(rows))
    lo, hi = np.sort([booster.predict(x) for booster in boosters], axis=0)
    np.testing.assert_allclose(model.transform(rows)["upper"], np.maximum(hi + model.q_hat, (lo + hi) / 2))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "GMT+08:00", "Z", "UTC-3", "PST"])
def test_zoned_and_far_times_score_alike_on_both_engines(spark, zone):
    days = pd.to_datetime(["2024-03-31 00:30:00.25", "2024-03-31 01:30:00.00", "2024-10-27 23:00:00.00"], utc=True)
    rows = houses(600).assign(day=days[np.arange(600) % 3].tz_convert("Asia/Tokyo"))
    rows["price"] += np.random.default_rng(0).normal(size=600) * 9 * (rows.index % 3)
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        model = CQR(target="price", calibrate_by="day", quantile_model=QUICK).fit(as_spark(rows))
    finally:
        spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    far = [datetime.datetime(year, 7, 1, 22, 30, tzinfo=datetime.UTC) for year in (2100, 9999)]
    for new in (rows, rows[:2].assign(day=pd.Series(far, dtype=object)), rows[:1].assign(day=[datetime.date.max])):
        expected = collect(model.transform(as_spark(new)).select(*BOUNDS, "calibrated_on"))
        pd.testing.assert_frame_equal(model.transform(new)[expected.columns], expected, check_dtype=False)
    assert set(model.transform(rows)["calibrated_on"]) == {"group"}


def test_columns_of_any_type_may_be_excluded_and_bins_are_categories():
    rows = houses(300).assign(at=datetime.time(9), key=[uuid.UUID(int=i) for i in range(300)], odd=[1, "a", 2j] * 100)
    rows = rows.assign(band=pd.cut(rows["area"], 6)).drop(columns="area")
    model = CQR(target="price", exclude=["at", "key", "odd"]).fit(rows)
    assert model.transform(rows)["prediction"].corr(houses(300)["area"]) > 0.9 and model.evaluate(rows).coverage > 0.8
    assert "band" not in CQR(target="price", exclude=["band", "odd"], quantile_model=QUICK).fit(rows).features
