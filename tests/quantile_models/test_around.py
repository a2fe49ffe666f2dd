"""Intervals around a user's own predictions."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from cqr_spark import CQR, Around, CQRError, Precomputed, load
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.runtime.blobs import pack
from tests import oracles
from tests.tables_for_tests import houses

OLD, ROWS, NEW = houses(800, 5), houses(700, 6), houses(4000, 7)
X = ["area", "age", "town"]


def pipeline(last, rows=OLD):
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return make_pipeline(encoder, last).fit(rows[X], rows["price"])


def around(center, rows=ROWS, **settings):
    return CQR(target="price", quantile_model=Around(center), n_clusters=2, **settings).fit(rows)


def covered(out):
    return out["price"].between(out["lower"], out["upper"]).mean()


@pytest.fixture(scope="module")
def mine():
    return pipeline(HistGradientBoostingRegressor(max_iter=30))


@pytest.fixture(scope="module")
def fitted(mine):
    return around(mine, houses(2000, 6))


def test_a_pipeline_keeps_its_predictions_and_beats_one_width(mine, fitted):
    out = fitted.transform(NEW)
    np.testing.assert_array_equal(out["prediction"], mine.predict(NEW[X]))
    assert covered(out) == pytest.approx(0.9, abs=0.04) and out["prediction"].between(out["lower"], out["upper"]).all()
    half = oracles.threshold(np.abs(ROWS["price"] - mine.predict(ROWS[X])), 0.1)
    fixed = oracles.winkler(NEW["price"], out["prediction"] - half, out["prediction"] + half, 0.1).mean()
    assert oracles.winkler(NEW["price"], out["lower"], out["upper"], 0.1).mean() < 0.85 * fixed
    assert "predictions_look_trained" not in fitted.summary


def test_a_pipeline_is_saved_without_pickle_and_runs_on_executors(fitted, tmp_path, spark):
    fitted.save(tmp_path)
    expected = fitted.transform(NEW[:300], mean=True)
    pd.testing.assert_frame_equal(load(tmp_path).transform(NEW[:300], mean=True), expected)
    for model in (fitted, load(tmp_path)):
        pd.testing.assert_frame_equal(collect(model.transform(as_spark(NEW[:300]), mean=True)), expected)


def test_rows_that_mislead_the_model_are_still_covered(mine, fitted):
    beyond = NEW.assign(area=10 + NEW["area"] / 5, price=NEW["price"] + 30 - 2.4 * NEW["area"])
    for rows in (NEW.assign(area=np.nan), beyond):
        out = fitted.transform(rows)
        np.testing.assert_array_equal(out["prediction"], mine.predict(rows[X]))
        assert covered(out) > 0.86 and out["caveat"].notna().mean() > 0.8


@pytest.mark.slow
def test_a_column_needs_no_features_and_limits_leave_it_unchanged(spark):
    rows, new = (one.assign(yhat=3.5 * one["area"] - 1, price=one["price"].clip(0).round()) for one in (ROWS, NEW))
    rows.loc[:9, "yhat"], new.loc[0, "yhat"] = np.nan, np.nan
    model = around("yhat", rows[["yhat", "price"]], floor=0, integer=True)
    out = model.transform(new)
    assert out["prediction"].equals(new["yhat"].rename("prediction")) and out["caveat"][0] == "missing: yhat"
    assert covered(out) > 0.87 and (out["lower"][1:] >= 0).all() and (out["upper"][1:] % 1 == 0).all()
    assert model.summary["unlabelled_rows"] == {"price": 10}
    assert pack(around("yhat", as_spark(rows[["yhat", "price"]]), floor=0, integer=True).state) == pack(model.state)


def test_a_biased_model_gets_intervals_beside_its_predictions(mine):
    rows, new = (one.assign(yhat=mine.predict(one[X]) + 20) for one in (ROWS, NEW))
    out = around("yhat", rows).transform(new)
    assert covered(out) > 0.85 and (out["upper"] - out["lower"]).mean() < 10 and "yhat" not in out["caveat"].unique()


def test_lightgbm_runs_on_our_evaluator_from_an_object_or_a_file(tmp_path):
    old, new = (one[X].astype({"town": "category"}) for one in (OLD, NEW))
    mine = lightgbm.LGBMRegressor(n_estimators=20, objective="tweedie", verbose=-1).fit(old, OLD["price"].abs())
    mine.booster_.save_model(tmp_path / "mine.txt")
    for choice in (Around(mine), {"kind": "around", "file": str(tmp_path / "mine.txt")}):
        model = CQR(target="price", quantile_model=choice, n_clusters=2).fit(ROWS[:300])
        np.testing.assert_array_equal(model.transform(NEW)["prediction"], mine.predict(new))
        assert not hasattr(model.state.scorer.quantiles.bands[0].source, "estimator")


class Picky:
    """It needs each column in the type that the table has."""

    def predict(self, rows):
        days = (rows["day"] - pd.Timestamp("2024-01-01")).dt.days
        return 3 * rows["area"] + rows["town"].cat.codes + days % 2 + ~rows["flag"] + (rows["count"] & 1)


def test_a_model_gets_its_columns_in_the_types_that_it_knows(tmp_path):
    rows = ROWS[:300].astype({"town": pd.CategoricalDtype(["Celle", "Aue", "Bonn"])})
    rows = rows.assign(day=pd.date_range("2024-01-01", periods=300), flag=rows["age"] > 9, count=rows.index % 7)
    model = around(Picky(), rows)
    np.testing.assert_array_equal(model.transform(rows.astype({"town": str}))["prediction"], Picky().predict(rows))
    with pytest.raises(CQRError, match=r"Picky cannot be saved without pickle.* in a column"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("null", [None, np.nan])
def test_missing_text_is_what_the_encoder_learnt(null):
    old, rows = (one.assign(town=[null if town == "Bonn" else town for town in one["town"]]) for one in (OLD, ROWS))
    mine = pipeline(LinearRegression(), old)
    np.testing.assert_array_equal(around(mine, rows[:200]).transform(rows)["prediction"], mine.predict(rows[X]))


def test_a_pandas_frame_is_passed_on_as_it_is_and_what_spark_would_change_is_refused(spark):
    old, rows = (
        one.assign(band=pd.cut(one["area"], [0, 3, 6, 10]), key=one["rooms"].clip(0, 3).astype(int) + 2**60)
        for one in (OLD, ROWS[:200])
    )
    mine = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression()).fit(
        old[["key", "band"]], old["price"]
    )
    model = around(mine, rows, features="area")
    np.testing.assert_array_equal(model.transform(rows)["prediction"], mine.predict(rows[["key", "band"]]))
    with pytest.raises(Exception, match=r"'key' .* only be passed on from a pandas frame"):
        model.transform(as_spark(rows.astype({"band": str}))).collect()


def test_a_column_far_beyond_its_range_gets_a_caveat_and_is_covered(mine):
    rows, new = (one.assign(yhat=mine.predict(one[X])) for one in (ROWS, NEW))
    out = around("yhat", rows).transform(new.assign(yhat=1000 + new["yhat"]))
    assert (out["caveat"] == "out of range: yhat").mean() > 0.95 and covered(out) > 0.87


def test_a_saved_model_may_name_no_function(tmp_path):
    mine = make_pipeline(FunctionTransformer(np.nan_to_num), LinearRegression()).fit(OLD[["area"]], OLD["price"])
    with pytest.raises(CQRError, match="could run any code"):
        around(mine, ROWS[:200]).save(tmp_path)


@pytest.mark.parametrize("last", [RandomForestRegressor(20, random_state=0), HistGradientBoostingRegressor()])
def test_fit_asks_about_a_model_that_was_trained_on_the_same_rows(last):
    assert around(pipeline(last, ROWS)).summary["predictions_look_trained"] == ["price"]


class Gives:
    def __init__(self, make):
        self.predict = make


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (lambda: LinearRegression(), r"got LinearRegression.*Around\(model\)"),
        (lambda: Precomputed(center="area"), r"use Around\(center\)"),
        (lambda: Around(np.zeros(3)), "fitted model with `predict`"),
        (lambda: Around("price"), "new rows do not have it"),
        (lambda: Around("yhat"), "no column of predictions 'yhat'"),
        (lambda: Around(["area", "age"]), "for each of the 1 targets"),
        (lambda: Around(LinearRegression()), "predict failed.*NotFittedError"),
        (lambda: Around(LinearRegression().fit(np.eye(2), [0, 1])), "takes 2 features.*Set `features`"),
        (lambda: Around(LinearRegression().fit(OLD[["area", "price"]], OLD["age"])), "predict failed.*price"),
        (lambda: Around(Gives(lambda rows: rows["area"].where(rows["area"] > 1))), "gave NaN"),
        (lambda: Around(Gives(lambda rows: rows[["area", "age"]])), "not one number each"),
    ],
)
def test_bad_models_are_refused_with_the_way_out(choice, message):
    with pytest.raises(CQRError, match=message):
        CQR(target="price", quantile_model=choice()).fit(ROWS)
