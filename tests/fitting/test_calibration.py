"""Every kind of interval, from a table to bounds, against a brute force or a peer."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from crepes import ConformalRegressor

from cqr_spark import CQR, CQRError, Precomputed, Pretrained
from tests import oracles
from tests.tables_for_tests import GIVEN, given_bands

NEW = given_bands(400, seed=9)


@pytest.mark.parametrize("tails", ["symmetric", "asymmetric", "upper", "lower"])
@pytest.mark.parametrize("score", ["cqr", "cqr_scaled", "absolute"])
def test_scores_tails_limits_and_levels_match_a_brute_force(score, tails):
    limits = {"floor": 0.0, "ceiling": 14.0} if tails in ("asymmetric", "upper") else {}
    rows = given_bands(649)
    rows["y"] = rows["y"].clip(*limits.values())
    # With features, bands go through the UDF; without, they stay in the JVM.
    features = {"features": ["x"]} if tails in ("symmetric", "upper") else {}
    settings = {"alpha": [0.18, 0.4], "conformity_score": score, "tails": tails, **limits, **features}
    out = CQR(target="y", quantile_model=GIVEN, **settings).fit(rows).transform(NEW)
    wide, narrow = (oracles.interval(rows, NEW, alpha, score, tails, **limits) for alpha in (0.18, 0.4))
    wide = np.column_stack([np.minimum(wide, narrow)[:, 0], np.maximum(wide, narrow)[:, 1]])
    np.testing.assert_allclose(out[["lower_60", "upper_60"]], narrow, atol=1e-9)
    np.testing.assert_allclose(out[["lower_82", "upper_82"]], wide, atol=1e-9)
    assert out["prediction"].equals(NEW["mid"].clip(*limits.values()))


def test_q_hat_is_the_sorted_rank_with_ties_and_unusable_rows(caplog):
    rows = given_bands(152).round(0)
    rows.loc[:2, "y"] = [np.nan, np.inf, -np.inf]
    model = CQR(target="y", alpha=0.18, quantile_model=GIVEN, integer=True).fit(rows)
    assert model.q_hat == np.sort(oracles.cqr_scores(rows[3:]))[122]
    assert model.thresholds[["n", "k"]].to_numpy().tolist() == [[149, 123]]
    assert model.summary["unlabelled_rows"] == {"y": 3} and "Left out 3 of 152" in caplog.text
    expected = np.rint(oracles.interval(rows[3:], NEW, 0.18))
    np.testing.assert_array_equal(model.transform(NEW)[["lower", "upper"]], expected)


@pytest.mark.parametrize("tails", ["symmetric", "asymmetric"])
def test_bounds_agree_with_mapie_on_the_same_boosters(tails):
    regression = pytest.importorskip("mapie.regression")
    train, rows = given_bands(2000, 1), given_bands(500, 2)
    models = [
        lightgbm.LGBMRegressor(objective="quantile", alpha=level, n_estimators=30, verbose=-1).fit(
            train[["x"]], train["y"]
        )
        for level in (0.05, 0.95, 0.5)
    ]
    peer = regression.ConformalizedQuantileRegressor(models, prefit=True).conformalize(rows[["x"]], rows["y"])
    expected = peer.predict_interval(NEW[["x"]], symmetric_correction=tails == "symmetric")[1][:, :, 0]
    out = CQR(target="y", tails=tails, quantile_model=Pretrained(*models)).fit(rows).transform(NEW)
    np.testing.assert_allclose(out[["lower", "upper"]], expected, atol=1e-10)


def test_thresholds_by_group_agree_with_crepes():
    rows = given_bands(903).assign(a=np.arange(903) % 3, b=np.where(np.arange(903) < 456, "u", None))
    model = CQR(target="y", calibrate_by=["a", "b"], quantile_model=GIVEN).fit(rows)
    bins = rows["a"] * 2 + rows["b"].isna()
    rows, bins = rows[bins.duplicated() | rows["b"].notna()], bins[bins.duplicated() | rows["b"].notna()]
    model = model.recalibrate(rows)  # Now no group has the 149 rows at which crepes takes the next rank.
    peer = ConformalRegressor().fit(oracles.cqr_scores(rows) + 100, bins=bins.to_numpy())
    expected = peer.predict_int(np.zeros(6), bins=np.arange(6), confidence=0.9)[:, 1] - 100
    found = model.thresholds.set_index("group")["q"]
    np.testing.assert_allclose(found[[f"{a} | {b}" for a in range(3) for b in ("u", "(null)")]], expected)


def test_rare_noisy_groups_are_calibrated_together_and_covered():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        rare = rng.random(rows) < 0.2
        group = np.where(rare, rng.integers(2, 3000, rows), rng.integers(2, size=rows))
        return pd.DataFrame(
            {"g": group, "lo": -1.0, "mid": 0.0, "hi": 1.0, "y": rng.normal(size=rows) * (1 + 9 * rare)}
        )

    rows = table(5000, 0)
    model = CQR(target="y", calibrate_by="g", quantile_model=GIVEN).fit(rows)
    assert model.thresholds["q"].iloc[-1] == oracles.threshold(oracles.cqr_scores(rows[rows["g"] > 1]), 0.1)
    out = model.transform(table(30_000, 1))
    coverage = out["y"].between(out["lower"], out["upper"]).groupby(out["calibrated_on"]).mean()
    assert coverage.to_dict() == pytest.approx({"group": 0.9, "small_groups": 0.9}, abs=0.03)
    with pytest.raises(CQRError, match="thresholds"):
        _ = model.q_hat

    model = model.recalibrate(pd.concat([rows[rows["g"] <= 1], rows[rows["g"] > 1][:3]]))
    out = model.transform(rows[:1].assign(g=77_777))
    widest = max(oracles.threshold(oracles.cqr_scores(rows[rows["g"] == g]), 0.1) for g in (0, 1))
    assert (out["calibrated_on"][0], out["upper"][0]) == ("widest", pytest.approx(1 + widest))


def test_each_target_counts_its_own_labels():
    rows = given_bands(300)
    rows = rows.assign(z=(2 * rows["y"]).where(rows.index % 3 > 0), lo2=2 * rows["lo"], hi2=2 * rows["hi"])
    model = CQR(target=["y", "z"], quantile_model=Precomputed(["lo", "lo2"], ["hi", "hi2"])).fit(rows)
    scores = oracles.cqr_scores(rows)
    assert model.thresholds["n"].tolist() == [300, 200]
    assert model.thresholds["q"].tolist() == [
        oracles.threshold(scores, 0.1),
        2 * oracles.threshold(scores[rows["z"].notna()], 0.1),
    ]
    out = model.transform(rows.assign(lo=np.nan))
    assert out["y_lower"].isna().all() and out["z_lower"].notna().all()


def test_a_target_beyond_the_floor_is_an_error():
    with pytest.raises(CQRError, match="below floor=0"):
        CQR(target="y", floor=0, quantile_model=GIVEN).fit(given_bands(100))
