"""Quantiles, probabilities and means, against the distributions that made the rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cqr_spark import CQR, CQRError, Precomputed, load
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.runtime.blobs import pack
from tests.tables_for_tests import GIVEN, QUICK, given_bands, houses

LEVELS = np.arange(1, 20) / 20
BAND = Precomputed("lo", "hi", "mid")


def drawn(kind, n, seed):
    """Rows with their true 5%, 50% and 95% quantiles as a band, and each one's distribution."""
    rng = np.random.default_rng(seed)
    size = np.exp(rng.normal(0, 0.6, n))
    law = {"lognormal": stats.lognorm(1, scale=size), "counts": stats.poisson(2 * size)}.get(kind)
    if law:
        return pd.DataFrame(dict(zip(["lo", "mid", "hi", "y"], map(law.ppf, [0.05, 0.5, 0.95, rng.random(n)])))), law
    chance = np.minimum(0.085 * size, 0.9)  # Claims, of which about 90% are 0.
    lo, mid, hi, y = (
        np.nan_to_num(stats.lognorm(1, scale=500).ppf(1 - (1 - p) / chance)) for p in (0.05, 0.5, 0.95, rng.random(n))
    )
    return pd.DataFrame({"lo": lo, "mid": mid, "hi": hi, "y": y}), None


def quantiles_of(out):
    return out.filter(regex=r"^p\d").to_numpy()


def off_level(out, weights=None):
    """A value that ties with its quantile may count on either side."""
    y, q = out[["y"]].to_numpy(), quantiles_of(out)
    below, up_to = (np.average(own, 0, weights) for own in (y < q, y <= q))
    return np.maximum(below - LEVELS, LEVELS - up_to).max()


@pytest.mark.parametrize(
    ("kind", "limit", "n"), [("lognormal", 2, 40_000), ("counts", 1, 20_000), ("claims", 0, 200_000)]
)
def test_quantiles_probabilities_and_means_are_reliable(kind, limit, n):
    model = CQR(target="y", quantile_model=BAND, n_clusters=1).fit(drawn(kind, n, 0)[0])
    out = model.transform(drawn(kind, 2 * n, 1)[0], quantiles=LEVELS, above=limit, mean=True)
    assert (np.diff(quantiles_of(out)) >= 0).all() and off_level(out) < 0.012
    chance = out[f"prob_above_{limit}"]
    by_decile = (chance - (out["y"] > limit)).groupby(chance.rank(method="first") * 10 // (len(out) + 1)).mean()
    assert by_decile.abs().max() < 0.03 and chance.quantile(0.9) > 2 * chance.quantile(0.1)
    assert out["mean"].sum() == pytest.approx(out["y"].sum(), rel=0.03)


@pytest.mark.parametrize("settings", [{}, {"alpha": [0.5, 0.1]}, {"tails": "upper"}, {"tails": "lower", "alpha": 0.2}])
def test_each_row_gets_its_true_quantiles_and_they_agree_with_its_bounds(settings):
    model, (new, law) = (
        CQR(target="y", quantile_model=BAND, conformity_score="cqr_scaled", **settings),
        drawn("lognormal", 2000, 1),
    )
    out = model.fit(drawn("lognormal", 15_000, 0)[0]).transform(
        new.assign(cut=law.ppf(0.7)), quantiles=LEVELS, above="cut"
    )
    assert np.median(np.abs(law.cdf(quantiles_of(out).T) - LEVELS[:, None])) < 0.02
    assert np.median(np.abs(out["prob_above_cut"] - 0.3)) < 0.025
    if settings.get("tails") == "upper":
        np.testing.assert_allclose(out["p90"], out["upper"], rtol=0.02)


@pytest.mark.parametrize(
    ("make", "limits"),
    [
        (lambda y, rng: y.clip(-1.5, 1.5), [-1.5, 1.499]),
        (lambda y, rng: np.round(2 * y) / 2, [0, 0.5]),
        (lambda y, rng: y * (rng.random(len(y)) < 0.4), [0, -0.001]),
    ],
    ids=["caps", "half steps", "a pile of zeros"],
)
def test_values_that_many_rows_share_get_their_probability(make, limits):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=24_000)})
    rows["y"] = make(rows["x"] + 0.6 * rng.normal(size=len(rows)), rng)
    model = CQR(target="y", quantile_model=QUICK).fit(rows[:2000], calibration=rows[2000:8000])
    out = model.transform(rows[8000:], quantiles=LEVELS, above=limits)
    assert (np.diff(quantiles_of(out)) >= 0).all() and off_level(out) < 0.02
    for limit, (_, chance) in zip(limits, out.filter(like="prob_").items()):
        assert (chance - (out["y"] > limit)).groupby(pd.qcut(out["x"], 10), observed=True).mean().abs().max() < 0.07


def test_groups_and_weights_get_their_own_distribution():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.choice(["left", "right"], 30_000), "w": rng.choice([1, 9], 30_000), "mid": 0.0})
    rows["y"] = (rng.exponential(size=len(rows)) + (rows["w"] > 1)) * np.where(rows["g"] == "left", -1, 1)
    rows = rows.assign(lo=-1.0, hi=1.0)
    model = CQR(target="y", quantile_model=BAND, calibrate_by="g", weight_col="w").fit(rows[:15_000])
    for _, out in model.transform(rows[15_000:], quantiles=LEVELS, mean=True).groupby("g"):
        assert off_level(out, out["w"]) < 0.03 and out["mean"].abs().iloc[0] == pytest.approx(1.9, abs=0.06)


def test_limits_whole_numbers_and_rows_without_a_band_are_respected():
    rows = given_bands(800).assign(y=lambda f: f["y"].round().clip(0, 9))
    model = CQR(target="y", quantile_model=GIVEN, floor=0, ceiling=9, integer=True).fit(rows)
    rows.loc[0, "lo"] = np.nan
    out = model.transform(rows, quantiles=[0.001, 0.5, 0.999], above=[-1, 9, 3, 3.5], mean=True)
    assert out.iloc[0, -8:].isna().all() and set(quantiles_of(out[1:]).ravel()) <= set(range(10))
    assert (out["prob_above_minus_1"][1:] == 1).all() and (out["prob_above_9"][1:] == 0).all()
    assert out["prob_above_3"].equals(out["prob_above_3_5"].rename("prob_above_3"))


@pytest.mark.slow
def test_a_sample_of_a_table_of_few_different_rows_keeps_their_shares(spark, monkeypatch):
    monkeypatch.setattr("cqr_spark.fitting.distributions._ROWS", 2000)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.uniform(1, 2, 21_000) * (rng.random(21_000) < 0.3), "lo": 0.0, "mid": 0.0, "hi": 2.0})
    model = (estimator := CQR(target="y", quantile_model=BAND, n_clusters=1)).fit(rows)
    assert model.transform(rows[:1], above=0)["prob_above_0"][0] == pytest.approx(0.3, abs=0.03)
    assert pack(estimator.fit(as_spark(rows)).state) == pack(model.state)


def test_names_and_values_are_the_same_on_spark(rich_model, spark):
    rows, asked = houses(200, 3), {"quantiles": [0.975, 0.5], "above": [2.5, "age"], "mean": True}
    out = rich_model.transform(rows, **asked)
    own = ["p97_5", "p50", "prob_above_2_5", "prob_above_age", "mean"]
    assert list(out)[-10:] == [f"{target}_{name}" for target in ("price", "rooms") for name in own]
    pd.testing.assert_frame_equal(collect(rich_model.transform(as_spark(rows), **asked)), out, check_exact=True)


def test_evaluate_gives_the_crps_and_the_errors_of_the_prediction(model):
    out = model.transform(houses(400, 3), quantiles=(np.arange(500) + 0.5) / 500)
    y, draws, found = out["price"].to_numpy(), quantiles_of(out), model.evaluate(houses(400, 3))
    energy = [np.abs(own - one).mean() - np.abs(own[:, None] - own).mean() / 2 for own, one in zip(draws, y)]
    error = out["prediction"] - y
    assert found.crps == pytest.approx(np.mean(energy), rel=0.003)
    assert [found.mae, found.rmse, found.bias] == pytest.approx(
        [error.abs().mean(), (error**2).mean() ** 0.5, error.mean()]
    )


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"quantiles": 95}, "between 0 and 1"),
        ({"quantiles": [0]}, "between 0 and 1"),
        ({"above": np.nan}, "finite"),
        ({"above": "town"}, "must hold numbers"),
        ({"above": "limit"}, "no column 'limit'"),
        ({"means": True}, "'mean'"),
    ],
)
def test_bad_requests_are_refused(model, engine, asked, message):
    with pytest.raises(CQRError, match=message):
        model.transform(engine(houses(5)), **asked)


def test_a_format_1_model_says_what_it_lacks_until_it_is_recalibrated():
    folder = Path(__file__).parents[1] / "format_1/pretrained"
    model, rows = load(folder / "model"), pd.read_parquet(folder / "input.parquet")
    for ask in (lambda one: one.transform(rows, mean=True), lambda one: one.attribute(rows)):
        with pytest.raises(CQRError, match=r"format 1.*Recalibrate"):
            ask(model)
        assert ask(model.recalibrate(houses(300))).iloc[:, -1].notna().all()
    assert np.isnan(model.evaluate(houses(300)).overall["crps"]).all()
