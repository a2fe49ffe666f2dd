"""`attribute`, against planted causes and brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQR, Around, CQRError, LightGBMQuantiles
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from tests.tables_for_tests import GIVEN, QUICK, given_bands, houses


def planted(n, features, seed):
    """`x0` moves the centre, `x1` above 0.9 makes five times the noise, `x2` adds a little, and `flat` does nothing."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.random((n, features))).add_prefix("x").assign(flat=1.0)
    return rows.assign(y=9 * rows["x0"] + rng.normal(size=n) * (1 + 4 * (rows["x1"] > 0.9)) * (0.7 + rows["x2"]))


def parts_of(out):
    return out.filter(regex="width_from_").rename(columns=lambda name: name.removeprefix("width_from_"))


def assert_adds_up(out):
    np.testing.assert_allclose(out["base_width"] + parts_of(out).sum(axis=1), out["upper"] - out["lower"], atol=1e-10)


@pytest.mark.parametrize(("features", "choice"), [(6, None), (40, QUICK), (4, Around("yhat"))])
def test_a_planted_cause_is_found_and_an_unused_feature_gets_nothing(features, choice):
    rows, new = (one.assign(yhat=9 * one["x0"]) for one in (planted(2500, features, 0), planted(600, features, 1)))
    model = CQR(target="y", quantile_model=choice, exclude=[] if isinstance(choice, Around) else "yhat").fit(rows)
    out = model.attribute(new)
    assert_adds_up(out)
    pd.testing.assert_frame_equal(out.iloc[:, : new.shape[1] + 4], model.transform(new))
    assert (parts_of(out)[new["x1"] > 0.92].idxmax(axis=1) == "x1").mean() > 0.95 and out["base_width"].nunique() == 1
    assert parts_of(out).shape[1] <= 33 and np.all(parts_of(out).get("flat", 0) == 0)


@pytest.mark.parametrize("features", [3, 5])
def test_parts_agree_with_brute_force_shapley_values(features):
    rows, new = (planted(n, features, n).drop(columns="flat") for n in (3000, 12))
    model = CQR(target="y", quantile_model=LightGBMQuantiles(n_estimators=40, num_leaves=5)).fit(rows)
    names, background = list(rows)[:-1], rows[:1000]
    new.loc[:3, "x1"] = 0.97

    def value(own):
        mixed = background.iloc[np.tile(np.arange(1000), len(new))].assign(
            **{n: np.repeat(new[n], 1000).values for n in own}
        )
        return model.transform(mixed).eval("upper - lower").to_numpy().reshape(len(new), -1).mean(axis=1)

    values = {frozenset(own): value(own) for k in range(features + 1) for own in itertools.combinations(names, k)}
    orders = list(itertools.permutations(names))
    gains = [
        [values[frozenset(o[: o.index(n) + 1])] - values[frozenset(o[: o.index(n)])] for n in names] for o in orders
    ]
    expected, found = np.mean(gains, axis=0).T, parts_of(model.attribute(new))[names].to_numpy()
    assert np.abs(found - expected).max() < 0.08 * np.abs(expected).max()


def test_groups_and_caveats_are_charged_to_their_columns():
    model = CQR(target="price", features=["area", "age"], calibrate_by="town", quantile_model=QUICK).fit(houses(3000))
    rows = houses(200, 1).assign(area=lambda f: f["area"].mask(f.index < 20))
    out = model.attribute(rows)
    assert_adds_up(out)
    assert (parts_of(out)[:20].idxmax(axis=1) == "area").all() and (out["width_from_others"].abs() < 1e-9).all()
    by_town = out.groupby("town")["width_from_town"].mean()
    assert by_town["Celle"] > 0 > by_town["Aue"]


@pytest.mark.filterwarnings("ignore:alpha=0.8")
def test_a_group_column_that_changes_nothing_gets_little_and_one_tail_may_be_negative():
    rows = houses(6000).assign(others=lambda f: f.index % 2)
    settings = {
        "features": "area",
        "quantile_model": QUICK,
        "conformity_score": "absolute",
        "tails": "upper",
        "alpha": 0.8,
    }
    out = CQR(target="price", calibrate_by=["town", "others"], **settings).fit(rows).attribute(rows[:300])
    np.testing.assert_allclose(out.filter(like="width").sum(axis=1), out["upper"] - out["prediction"], atol=1e-10)
    assert out["width_from_others_"].abs().mean() < 0.2 * out["width_from_town"].abs().mean()


def test_a_band_of_columns_is_attributed_to_its_features():
    rows = given_bands(1500).assign(z=np.random.default_rng(1).random(1500))
    rows["hi"] += 20 * (rows["z"] > 0.8)
    out = CQR(target="y", features=["x", "z"], quantile_model=GIVEN).fit(rows).attribute(rows)
    assert_adds_up(out)
    assert (parts_of(out)[rows["z"] > 0.82].idxmax(axis=1) == "z").all()
    with pytest.raises(CQRError, match="no features"):
        CQR(target="y", quantile_model=GIVEN).fit(rows).attribute(rows)


def test_each_target_and_level_adds_up_alike_on_spark_and_in_any_batch(rich_model, spark):
    rows = houses(60, 3)
    out = rich_model.attribute(rows)
    for target, level in itertools.product(["price", "rooms"], ["80", "95"]):
        parts = out.filter(regex=f"^{target}_(base_)?width.*_{level}$").sum(axis=1)
        np.testing.assert_allclose(parts, out[f"{target}_upper_{level}"] - out[f"{target}_lower_{level}"], atol=1e-10)
    one = rich_model.attribute(rows[7:9], target="rooms", alpha=0.05)
    pd.testing.assert_frame_equal(one, out.loc[7:8, list(one)], check_exact=True)
    pd.testing.assert_frame_equal(collect(rich_model.attribute(as_spark(rows))), out, check_exact=True)
    assert list(rich_model.attribute(rows[:0])) == list(out)
