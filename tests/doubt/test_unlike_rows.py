"""Rows with a feature that is lost, new or in other units."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQR, CQRError, Pretrained, load
from tests import oracles
from tests.tables_for_tests import GIVEN, QUICK, given_bands


def table(n, seed):
    """`twin` nearly repeats `main`, and `idle` has no effect."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"main": rng.uniform(20, 40, n), "other": rng.normal(size=n), "idle": rng.random(n)})
    rows = rows.assign(twin=rows["main"] + rng.normal(0, 0.5, n), kind=rng.choice(["a", "b", "c"], n))
    return rows.assign(y=rows["main"] + 4 * rows["other"] + 8 * (rows["kind"] == "b") + rng.normal(size=n))


ROWS, NEW = table(3000, 0), table(1500, 1)


@pytest.fixture(scope="module", params=["trained", "pretrained"])
def model(request):
    if request.param == "trained":
        return CQR(target="y", n_clusters=4).fit(ROWS)
    x = ROWS.drop(columns="y").astype({"kind": "category"})
    edges = [lightgbm.LGBMRegressor(objective="quantile", alpha=a, verbose=-1).fit(x, ROWS["y"]) for a in (0.05, 0.95)]
    return CQR(target="y", quantile_model=Pretrained(*edges), n_clusters=4).fit(table(1500, 2))


def judged(model, rows):
    out = model.transform(rows)
    return rows["y"].between(out["lower"], out["upper"]).mean(), (out["upper"] - out["lower"]).mean(), out["caveat"]


@pytest.mark.parametrize(
    ("spoilt", "lost_sd", "caveat"),
    [
        ({"other": np.nan}, 4, "missing: other"),
        ({"main": np.nan}, 0.5, "missing: main"),
        ({"main": np.nan, "twin": np.nan}, 20 / 12**0.5, "missing: main; missing: twin"),
        ({"idle": np.nan}, 0, "missing: idle"),
        ({"kind": "A!"}, 8 * (2 / 9) ** 0.5, "new category: kind"),
        ({"kind": None}, 8 * (2 / 9) ** 0.5, "missing: kind"),
        ({"other": -9999.0}, 4, "out of range: other"),
        ({"other": np.inf}, 4, "out of range: other"),
    ],
)
def test_a_lost_feature_widens_by_as_much_as_it_matters(model, spoilt, lost_sd, caveat):
    coverage, width, caveats = judged(model, NEW.assign(**spoilt))
    assert coverage > 0.87 and caveats.mode()[0] == caveat and caveats.notna().all()
    assert width < (1.4 if lost_sd else 1.05) * np.hypot(judged(model, NEW)[1], 3.29 * lost_sd)


def test_new_categories_that_mark_noisier_rows_are_covered():
    def cars(n, seed):
        rows, rng = table(n, seed), np.random.default_rng(seed + 50)
        is_rare = rng.random(n) < 0.06
        rows.loc[is_rare, "kind"] = [f"rare {seed} {i}" for i in range(is_rare.sum())]
        return rows.assign(y=rows["y"] + is_rare * rng.normal(0, 15, n))

    model = CQR(target="y", quantile_model=QUICK, n_clusters=4).fit(cars(3000, 0), calibration=cars(3000, 1))
    coverage, _, caveats = judged(model, cars(20_000, 2).query("kind > 'r'"))
    assert coverage > 0.87 and caveats.str.contains("new category: kind").all()


def test_amounts_with_units_are_not_taken_for_customers(caplog):
    rows = ROWS.assign(main=ROWS["main"].mul(5).round().astype(str) + " bhp").drop(columns="twin")
    model = CQR(target="y", quantile_model=QUICK, n_clusters=4).fit(rows)
    assert "convert them to numbers" in caplog.text and "consider_split_by" not in model.summary


def test_with_every_feature_lost_a_row_gets_the_targets_own_interval(model):
    out = model.transform(NEW[:5].assign(main=np.nan, other=np.nan, idle=np.nan, twin=np.nan, kind=None))
    assert out[["lower", "upper"]].to_numpy() == pytest.approx(np.tile(NEW["y"].quantile([0.05, 0.95]), (5, 1)), abs=1)


@pytest.mark.parametrize("factor", [3.28, 100, 0.01])
def test_features_in_other_units_are_still_covered(model, factor):
    coverage, _, caveats = judged(model, NEW.assign(main=NEW["main"] * factor, twin=NEW["twin"] * factor))
    assert coverage > 0.85 and caveats.str.contains("out of range: main").all()


def test_ordinary_rows_seldom_have_a_caveat_and_no_row_depends_on_its_batch(model, tmp_path):
    assert judged(model, NEW)[2].notna().mean() < 0.02
    rows = NEW[:60].assign(main=NEW["main"].where(NEW.index % 3 > 0) * (1 + NEW.index % 2), kind=["a", "b", "x"] * 20)
    model.save(tmp_path)
    singly = pd.concat(load(tmp_path).transform(rows[i : i + 7]) for i in range(0, 60, 7))
    pd.testing.assert_frame_equal(singly, model.transform(rows), check_exact=True)
    explained = model.explain(rows)
    pd.testing.assert_frame_equal(explained[singly.columns], singly)
    assert not explained.loc[explained["caveat"].notna(), "reducible"].any()


def test_evaluate_slices_by_caveat_and_monitor_names_what_moved(model):
    rows = NEW.assign(other=NEW["other"].where(NEW.index >= 500), main=NEW["main"].clip(lower=31))
    out, evaluation = model.transform(rows), model.evaluate(rows)
    expected = rows["y"].between(out["lower"], out["upper"]).groupby(out["caveat"].fillna("(none)")).mean()
    assert evaluation.by("caveat").set_index("value")["coverage"].to_dict() == pytest.approx(expected.to_dict())
    drift = model.monitor(rows.drop(columns="y"))
    assert drift.caveats["missing: other"] == evaluation.caveats["missing: other"] == 500
    assert set(drift.moved["feature"]) == {"main", "other"} and "'main' is higher than before" in repr(drift)
    assert "'other' is missing in 33% of rows, against 0% in calibration." in repr(drift)
    assert model.monitor(NEW).moved.empty
    with pytest.raises(CQRError, match="has no rows"):
        model.monitor(NEW[:0])


@pytest.mark.parametrize("spoil", [lambda values: values * np.nan, lambda values: values * 100 + 1000])
def test_a_few_spoilt_calibration_rows_do_not_make_such_rows_ordinary(model, spoil):
    rows = table(900, 3)
    fresh = model.recalibrate(rows.assign(other=rows["other"].where(rows.index > 55, spoil(rows["other"]))))
    coverage, _, caveats = judged(fresh, NEW.assign(other=spoil(NEW["other"])))
    assert coverage > 0.87 and caveats.notna().all()


def test_values_that_calibration_often_lacks_are_ordinary():
    rows, new = (one.assign(other=one["other"].where(one["idle"] > 0.2)) for one in (ROWS, NEW))
    assert judged(CQR(target="y", quantile_model=QUICK).fit(rows), new)[2].notna().mean() < 0.02


@pytest.mark.parametrize("tails", ["symmetric", "asymmetric", "upper", "lower"])
def test_each_target_level_and_tail_is_covered_within_its_limits(tails):
    rows, new = (one.assign(count=(one["other"] * 5).round().clip(lower=0)) for one in (ROWS, NEW))
    settings = {"floor": {"count": 0}, "integer": {"count": True}, "conformity_score": "absolute", "tails": tails}
    model = CQR(target=["y", "count"], alpha=[0.3, 0.05], quantile_model=QUICK, calibrate_by="kind", **settings).fit(
        rows
    )
    out = model.transform(new.assign(other=np.nan))
    for target in ("y", "count"):
        covered = [new[target].between(out[f"{target}_lower_{c}"], out[f"{target}_upper_{c}"]).mean() for c in (70, 95)]
        assert covered[0] > 0.65 and covered[1] > 0.925 and covered[0] <= covered[1]
    assert (out["count_lower_95"] >= 0).all() and not (out["count_lower_70"] % 1).any()


def test_an_unknown_group_and_a_missing_band_are_named():
    rows = given_bands(200).assign(shop=["a", "b"] * 100)
    model = CQR(target="y", quantile_model=GIVEN, calibrate_by="shop").fit(rows)
    out = model.transform(rows[:3].assign(shop=["a", "c", "b"], lo=[1, 1, None]))
    assert out["caveat"].tolist() == [None, "unknown group: shop", "missing: lo"]


@pytest.mark.parametrize("spelt", [int, "P{}".format])
def test_fit_asks_about_customers_and_a_new_one_gets_a_wider_interval(spelt, caplog):
    def visits(first, seed):
        rng = np.random.default_rng(seed)
        own = pd.DataFrame({"who": map(spelt, first + np.arange(150)), "income": rng.random(150)})
        rows = own.assign(y=rng.normal(0, 4, 150)).loc[own.index.repeat(10)].assign(x=rng.normal(size=1500))
        return rows.assign(y=rows["y"] + rows["x"] + rng.normal(size=1500))

    model = CQR(target="y").fit(visits(0, 0))
    assert "set split_by='who'" in caplog.text and model.summary["consider_split_by"] == ["who"]
    coverage, width, caveats = judged(model, visits(150, 1))
    assert coverage > 0.83 and caveats.str.contains("new category: who").all()
    assert width > 2 * judged(model, visits(0, 0))[1]
    assert "consider_split_by" not in CQR(target="y", quantile_model=QUICK, split_by="who").fit(visits(0, 0)).summary


@pytest.mark.parametrize("tails", ["upper", "lower", "symmetric"])
def test_the_prediction_is_the_same_at_any_levels_and_each_bound_has_its_own_edge(tails):
    def spread(n, seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"x": (x := rng.uniform(1, 10, n)), "y": x * rng.normal(size=n)})

    rows, new = spread(4000, 0), spread(4000, 1)
    one, two = (CQR(target="y", alpha=a, tails=tails, quantile_model=QUICK).fit(rows) for a in (0.1, [0.9, 0.1]))
    out = two.transform(new)
    assert out["prediction"].equals(one.transform(new)["prediction"])
    covered = new["y"].between(out["lower_10"], out["upper_10"])
    assert covered.groupby(new["x"] > 5).mean().tolist() == pytest.approx([0.1, 0.1], abs=0.04)


def test_the_threshold_is_the_exact_rank_of_the_unwidened_bands():
    x, calibration = ROWS[["main", "other"]], NEW.assign(main=NEW["main"].where(NEW.index > 9))
    edges = [lightgbm.LGBMRegressor(objective="quantile", alpha=a, verbose=-1).fit(x, ROWS["y"]) for a in (0.05, 0.95)]
    bands = calibration.assign(**{name: one.predict(calibration[list(x)]) for name, one in zip(["lo", "hi"], edges)})
    model = CQR(target="y", quantile_model=Pretrained(*edges)).fit(calibration)
    assert model.q_hat == oracles.threshold(oracles.cqr_scores(bands), 0.1)
