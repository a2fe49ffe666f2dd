"""`weight_col`, and `cross_folds`."""

from fractions import Fraction

import numpy as np
import pytest

from cqr_spark import CQR, CQRError, LocationScale
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.runtime.blobs import pack
from cqr_spark.sklearn import CQRRegressor
from tests import oracles
from tests.tables_for_tests import GIVEN, QUICK, given_bands, houses


def weighted(n, seed=0):
    return given_bands(n, seed).assign(w=lambda f: f["x"] ** 2 * (f.index % 50 > 0), g=lambda f: f.index % 3 == 0)


def threshold(rows):
    """The least score whose cumulative weight reaches 90% of the total and of one typical weight more."""
    scores, weights = oracles.cqr_scores(rows), [Fraction(one) for one in rows["w"]]
    effective = int(sum(weights) ** 2 / sum(one**2 for one in weights))
    reached = (
        np.cumsum(np.array(weights)[np.argsort(scores)]) >= Fraction(9, 10) * sum(weights) * (effective + 1) / effective
    )
    return np.sort(scores)[reached][0]


@pytest.mark.parametrize(
    ("n", "groups"), [(300, []), *(pytest.param(22_000, g, marks=pytest.mark.slow) for g in ([], ["g"]))]
)
def test_thresholds_are_exact_by_cumulative_weight(engine, n, groups):
    rows = weighted(n)
    model = CQR(target="y", quantile_model=GIVEN, weight_col="w", calibrate_by=groups, n_clusters=2).fit(engine(rows))
    expected = [threshold(own) for _, own in rows.groupby("g")] if groups else [threshold(rows)]
    assert model.thresholds["q"].tolist()[: len(expected)] == expected
    assert model.summary["unlabelled_rows"] == {"y": n // 50}
    assert model.summary["effective_calibration_rows"] == int(rows["w"].sum() ** 2 / (rows["w"] ** 2).sum())


def test_evaluate_monitor_and_explain_are_weighted():
    model, new = (
        CQR(target="y", quantile_model=GIVEN, weight_col="w", n_clusters=3).fit(weighted(3000)),
        weighted(9000, 1),
    )
    out, found = model.transform(new), model.evaluate(new)
    inside = out["y"].between(out["lower"], out["upper"])
    assert found.coverage == pytest.approx(np.average(inside, weights=new["w"])) == pytest.approx(0.9, abs=0.025)
    assert found.interval_score == pytest.approx(
        np.average(oracles.winkler(out["y"], out["lower"], out["upper"], 0.1), weights=new["w"])
    )
    assert model.evaluate(new.drop(columns="w")).coverage == pytest.approx(inside.mean()) and inside.mean() > 0.93
    assert model.monitor(new).tests.query("check == 'coverage'")["observed"].item() == pytest.approx(found.coverage)
    assert model.explain(new)["local_lower"].notna().all() and "Coverage holds" in found.to_html()


@pytest.mark.parametrize("choice", [QUICK, LocationScale(folds=2)])
def test_training_follows_the_weights(choice):
    rows = houses(900).assign(w=np.resize([1.0, 1.0, 30.0], 900))
    rows["price"] += 20 * (rows["w"] > 1)
    x, y = rows[["area", "town"]], rows["price"]
    plain, heavy = (CQRRegressor(quantile_model=choice).fit(x, y, own).predict(x) for own in (None, rows["w"]))
    assert np.median(heavy - plain) > 10


def test_equal_weights_change_nothing():
    rows, settings = houses(400), {"target": "price", "quantile_model": QUICK}
    model = CQR(**settings, weight_col="w").fit(rows.assign(w=0.1))
    assert model.transform(rows).equals(CQR(**settings).fit(rows).transform(rows))


@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "negative in 1 labelled"), (np.nan, "missing or infinite in 1"), (1e9, "count as 1, .* cap the largest")],
)
def test_bad_weights_are_refused(engine, weight, message):
    rows = weighted(100)
    rows.loc[3, "w"] = weight
    with pytest.raises(CQRError, match=message):
        CQR(target="y", quantile_model=GIVEN, weight_col="w").fit(engine(rows))


def test_cross_folds_calibrate_on_every_row_without_seeing_it(spark):
    """Trees that learn their rows by heart would cover few new ones if a row, or its copy, were scored in fold."""
    eager = {"kind": "lightgbm", "n_estimators": 15, "learning_rate": 0.7, "min_data_in_leaf": 1, "num_leaves": 100}
    rows = houses(300).assign(w=lambda f: 1 + f.index % 2).loc[np.r_[:300, :300]]
    estimator = CQR(target="price", quantile_model=eager, cross_folds=3, weight_col="w", n_clusters=2)
    model = estimator.fit(rows)
    assert model.summary["training_rows"] == model.summary["calibration_rows"] == 600
    assert 0.87 < model.evaluate(houses(3000, 1)).coverage < 0.96
    assert pack(estimator.fit(as_spark(rows)).state) == pack(model.state)


def test_cross_folds_are_refused_where_they_make_no_sense():
    for settings in ({"time_col": "age"}, {"quantile_model": GIVEN}):
        with pytest.raises(CQRError, match="cross_folds"):
            CQR(target="price", cross_folds=5, **settings)
    with pytest.raises(CQRError, match="Give one table"):
        CQR(target="price", cross_folds=5).fit(houses(100), calibration=houses(100, 1))
