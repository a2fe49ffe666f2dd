from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

from cqr_spark import CQR, CQRError, Precomputed
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.localise.grid import plan_resolution
from cqr_spark.localise.paths import unusual
from cqr_spark.runtime.blobs import pack
from tests import oracles
from tests.tables_for_tests import GIVEN, given_bands, houses


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_clusters": 4, "min_neighbours": 1, "steps": 3, "conformity_score": "absolute"},
        {"tails": "asymmetric", "conformity_score": "cqr_scaled", "calibrate_by": "g", "n_clusters": 9, "steps": 2},
        {"tails": "upper", "alpha": 0.18, "calibrate_by": "g"},
    ],
)
def test_each_step_is_a_weighted_quantile_of_the_raw_scores(settings):
    rows, new = (given_bands(n, seed).round(1).assign(g=np.arange(n) % 2) for n, seed in ((1400, 0), (25, 1)))
    rows, new = (frame[frame["lo"] != frame["hi"]] for frame in (rows, new))
    model = CQR(target="y", features="x", quantile_model=GIVEN, **settings).fit(rows)
    score, tails, steps = (
        settings.get("conformity_score", "cqr"),
        settings.get("tails", "symmetric"),
        settings.get("steps", 1),
    )
    alpha = Fraction(str(settings.get("alpha", 0.1)))
    fewest = settings.get("min_neighbours")
    known = model.explain(rows)
    known["covered"] = known["y"].between(known["lower"], known["upper"])

    for i, row in model.explain(new, trace=True).iterrows():
        own = known[known["g"] == row["g"]] if "calibrate_by" in settings else known
        lo, hi, unit = oracles.edges(own, score)
        below, above = (lo - own["y"].to_numpy()) / unit, (own["y"].to_numpy() - hi) / unit
        (lo,), (hi,), (unit,) = oracles.edges(new.loc[[i]], score)

        def width(weights, below=below, above=above, lo=lo, hi=hi, unit=unit, centre=row["mid"]):
            if tails == "upper":
                return max(hi + unit * oracles.weighted_quantile(above, weights, alpha, steps) - centre, 0)
            sides = (
                [(np.maximum(below, above), alpha)] * 2
                if tails == "symmetric"
                else [(below, alpha / 2), (above, alpha / 2)]
            )
            return max(hi - lo + unit * sum(oracles.weighted_quantile(s, weights, a, steps) for s, a in sides), 0)

        weights = np.full(len(own), steps)
        expected = [width(weights)]
        for cluster in row["cluster_order"]:
            for left in reversed(range(steps)):
                weights[own["local_cluster"] == cluster] = left
                expected.append(width(weights))
        np.testing.assert_allclose(row["width_path"], expected, atol=1e-9)
        assert row["neighbours"] == np.sum(weights > 0) >= (fewest or max(10 / alpha, len(own) / 8))
        assert row["local_coverage"] == pytest.approx(own["covered"][weights > 0].mean())
        assert row["local_cluster"] not in row["cluster_order"]
        assert sum(row["cluster_contributions"]) == pytest.approx(expected[0] - expected[-1], abs=1e-9)
        assert row["reducible"] - row["understated"] == pytest.approx(expected[0] - expected[-1], abs=1e-9)
        settled = [np.allclose(expected[at:], expected[-1], rtol=0.01, atol=1e-12) for at in range(len(expected))]
        assert row["stable_at"] == settled.index(True)
    ends = ["local_lower", "local_upper", "reducible", "significant"]
    pd.testing.assert_frame_equal(model.explain(new)[ends], model.explain(new, trace=True)[ends])


def test_clusters_fade_from_the_farthest_and_ignore_labels():
    rows = given_bands(1500)
    estimator = CQR(
        target="y", features="x", quantile_model=GIVEN, lambda_mu=0, lambda_sigma=0, n_clusters=5, min_neighbours=1
    )
    out = estimator.fit(rows).explain(rows, trace=True)
    centres = out.groupby("local_cluster")["x"].mean().sort_values()
    assert out.loc[out["x"].idxmin(), "cluster_order"].tolist() == centres.index[:0:-1].tolist()
    assert (
        estimator.fit(rows.assign(y=rows["y"].to_numpy()[::-1]))
        .explain(rows)["local_cluster"]
        .equals(out["local_cluster"])
    )


@pytest.mark.parametrize("repeats", [False, True])
def test_on_a_large_table_steps_round_up_by_at_most_a_two_thousandth_of_the_ranks(repeats):
    rows = given_bands(240_000)
    if repeats:
        rows = rows.iloc[np.minimum(np.arange(240_000), 200_000 + np.arange(240_000) % 30)]
    estimator = CQR(target="y", quantile_model=GIVEN, n_clusters=8)
    model = estimator.fit(rows)
    assert len(model.state.localisations[0].counts[0][0].score) < 25_000
    scores, cluster = oracles.cqr_scores(rows), model.explain(rows)["local_cluster"].to_numpy()
    ordered = np.sort(scores)
    assert model.q_hat == oracles.threshold(scores, 0.1)
    for _, row in model.explain(given_bands(12, 1), trace=True).iterrows():
        for step, width in enumerate(row["width_path"]):
            true = oracles.threshold(scores[~np.isin(cluster, row["cluster_order"][:step])], 0.1)
            found = (width - abs(row["hi"] - row["lo"])) / 2
            assert 0 <= np.searchsorted(ordered, found + 1e-9) - np.searchsorted(ordered, true + 1e-9) <= 120
    assert pack(estimator.fit(rows[::-1]).state) == pack(model.state)


def test_very_many_groups_stay_within_the_budget():
    for sizes in (np.full(100_000, 1_000), np.full(40, 10**7), np.append(np.full(5_000, 300), 10**9)):
        plan = plan_resolution(sizes, np.full(len(sizes), 100), 32, 1_000_000)
        entries = np.where(plan.step > 0, sizes / np.maximum(plan.step, 1) * 32, sizes)[plan.clustered]
        assert 0 < entries.sum() <= 1_010_000 and (plan.step[plan.clustered] <= sizes.sum() / 2000).all()


def test_groups_without_counts_of_their_own_are_explained_honestly(monkeypatch):
    monkeypatch.setattr("cqr_spark.fitting.score_counts._ENTRIES", 12_000)
    monkeypatch.setattr("cqr_spark.fitting.score_counts._ENTRIES_EACH", 12_000)
    rows = given_bands(24_000).assign(g=np.append(np.arange(23_950) % 100, [100] * 50))
    out = CQR(target="y", calibrate_by="g", quantile_model=GIVEN).fit(rows).explain(rows)
    unknown = out["reducible"].isna().groupby(out["g"]).mean()
    assert set(unknown) == {0, 1} and unknown.sum() == 50 and out["upper"].notna().all()
    tiny = out[out["g"] == 100]
    assert (
        (tiny["reducible"] == 0).all()
        and (tiny["neighbours"] == 50).all()
        and (tiny["local_coverage"] == 46 / 50).all()
    )


def test_the_test_of_significance_matches_scipy():
    rng = np.random.default_rng(0)
    n = (10 ** rng.uniform(1.5, 5, 1500)).astype(int)
    marked, m = rng.binomial(n, 0.1), rng.integers(1, n + 1)
    x = np.clip(
        np.rint(m * marked / n + rng.normal(size=1500) * 0.7 * np.sqrt(m)),
        np.maximum(0, m - n + marked),
        np.minimum(m, marked),
    )
    p = 2 * np.minimum(hypergeom.cdf(x, n, marked, m), hypergeom.sf(x - 1, n, marked, m))
    assert 200 < np.sum(p < 0.01) < 1300
    np.testing.assert_array_equal(unusual(*(values.astype(float) for values in (x, m, marked, n))), p < 0.01)


def test_significant_is_rare_on_shuffled_scores_and_finds_a_planted_region():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(size=(4000, 2)), columns=["a", "b"]).assign(lo=-1.0, hi=1.0)
    names = [f"y{i}" for i in range(24)]
    corner = (rows["a"] > 0.65) & (rows["b"] > 0.65)
    rows[names] = rng.normal(size=(4000, 24))
    rows["y0"] *= 1 + corner
    model = CQR(target=names, features=["a", "b"], quantile_model=Precomputed(["lo"] * 24, ["hi"] * 24)).fit(rows)
    fired = [model.explain(rows, target=name)[f"{name}_significant"] for name in names]
    assert np.mean(fired[1:]) <= 0.015
    planted = model.explain(rows[corner], target="y0")
    assert planted["y0_significant"].mean() > 0.9 and planted["y0_understated"].mean() > 1


def test_spark_explains_as_pandas_does_with_the_bounds_of_transform(spark, rich_model):
    new, which = houses(200, seed=6), {"target": "price", "alpha": 0.05, "trace": True}
    out = rich_model.explain(new, **which)
    pd.testing.assert_frame_equal(collect(rich_model.explain(as_spark(new), **which)), out)
    shared = ["price_prediction", "price_lower_95", "price_upper_95", "price_calibrated_on_95"]
    pd.testing.assert_frame_equal(out[shared], rich_model.transform(new)[shared], check_exact=True)
    with pytest.raises(CQRError, match="Choose one with target"):
        rich_model.explain(new)


def test_each_cluster_has_a_true_profile():
    rows = given_bands(2000)
    model = CQR(target="y", features="x", quantile_model=GIVEN, n_clusters=4).fit(rows)
    profile, out = model.clusters(), model.explain(rows)
    for cluster, own in out.groupby("local_cluster"):
        assert profile["size"][cluster] == len(own)
        assert profile["threshold"][cluster] == oracles.threshold(oracles.cqr_scores(own), 0.1)
        assert profile["coverage"][cluster] == pytest.approx(own["y"].between(own["lower"], own["upper"]).mean())
    assert "x high" in profile["features"][out.groupby("local_cluster")["x"].mean().idxmax()]
