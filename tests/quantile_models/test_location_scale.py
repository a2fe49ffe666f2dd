import numpy as np
import pytest
from scipy.stats import norm

from cqr_spark import LocationScale
from cqr_spark.cli.toy import toy_noise, toy_table
from cqr_spark.quantile_models.choice import chosen
from cqr_spark.quantile_models.location_scale.training import make_folds
from cqr_spark.quantile_models.training import Training
from cqr_spark.runtime.blobs import pack
from tests.oracles import winkler


def fit(x, y, threads=2, **spec):
    rows = Training(["y"], np.atleast_2d(x), y[None], np.arange(len(y), dtype=float), [], [0.05, 0.95], 0)
    return LocationScale(**{"folds": 3} | spec).fit_band(rows, 0, threads)


def edges(model, x):
    return model.predict(np.atleast_2d(x), {})[:, 0, [0, 2]].T


@pytest.mark.parametrize("folds", [1, 3])
def test_the_band_follows_the_true_quantiles(folds):
    train, x = toy_table(6000), np.linspace(0.2, 9.8, 500)
    lo, hi = edges(fit(train["x"].to_numpy(), train["y"].to_numpy(), folds=folds), x)
    true_width = 2 * norm.ppf(0.95) * toy_noise(x)
    assert np.mean(hi - lo) == pytest.approx(true_width.mean(), rel=0.08)
    assert np.corrcoef(hi - lo, true_width)[0, 1] > 0.9


def test_one_absurd_target_changes_little():
    train, test = toy_table(2000), toy_table(4000, 1)
    spoilt = np.append(train["y"][1:], 123_456_789)[np.roll(np.arange(2000), 1)]
    scores = [
        winkler(test["y"], *edges(fit(train["x"], y), test["x"]), 0.1).mean() for y in (train["y"].to_numpy(), spoilt)
    ]
    assert scores[1] == pytest.approx(scores[0], rel=0.1)


def test_a_rare_group_that_is_truly_large_is_not_flattened():
    train, test = toy_table(4000), toy_table(2000, 1)
    marked = np.random.default_rng(5).random(4000) < 0.03
    model = fit([train["x"], marked], train["y"].to_numpy() * np.where(marked, 1000, 1), folds=None)
    assert (test["y"] * 1000).between(*edges(model, [test["x"], np.ones(2000)])).mean() >= 0.8


@pytest.mark.parametrize("kind", ["location_scale", "lightgbm"])
def test_a_small_spread_around_a_large_value_survives_float32(kind):
    x = np.linspace(0, 1, 600)
    y = 1e12 + 10 * x + np.random.default_rng(0).normal(0, 0.2, 600)
    lo, hi = edges(chosen(kind).fit_band(Training(["y"], x[None], y[None], x % 0.01, [], [0.05, 0.95], 0), 0, 1), x)
    assert np.mean(hi - lo) < 2 and np.mean((lo <= y) & (y <= hi)) > 0.75


@pytest.mark.parametrize("y", [np.zeros(60), np.full(60, 7.5), np.arange(60) // 59 * 3.0, np.arange(60.0) * 37 % 60])
@pytest.mark.parametrize("x", [np.ones(60), np.full(60, np.nan), np.full(60, np.inf)])
def test_a_feature_that_says_nothing_gives_about_the_targets_own_quantiles(x, y, monkeypatch):
    monkeypatch.setattr("cqr_spark.quantile_models.location_scale.warp.Warp.back", unclipped)
    band = fit(x, y, folds=None).predict(x[None], {})[:, 0]
    assert np.ptp(band, axis=0).tolist() == [0, 0, 0]
    assert band[0].tolist() == pytest.approx(np.quantile(y, [0.05, 0.5, 0.95]), abs=0.4 * y.std() + 1e-6)


def unclipped(warp, t):
    """`Warp.back` keeps any band within the targets' range, so with it a wild one would pass."""
    y = t * warp.spread + warp.mean
    return np.sinh(y) * warp.bend + warp.origin if warp.bend else y


@pytest.mark.parametrize("value", [0.0, 7.5])
def test_a_constant_target_gives_a_band_of_no_width(value, monkeypatch):
    monkeypatch.setattr("cqr_spark.quantile_models.location_scale.warp.Warp.back", unclipped)
    x = np.arange(60.0)
    np.testing.assert_allclose(fit(x, np.full(60, value), folds=None).predict(x[None], {}), value, atol=1e-6)


def test_many_features_are_screened_down_to_those_that_matter():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1200))
    model = fit(x, 3 * x[250] + rng.normal(size=1200) * np.exp(x[17]), num_iterations=30)
    assert {17, 250} <= set(model.used) and len(model.used) <= 128


def test_threads_and_batch_size_change_no_bit():
    train = toy_table(500)
    one, two = (fit(train["x"], train["y"].to_numpy(), threads) for threads in (1, 2))
    assert pack(one) == pack(two)
    np.testing.assert_array_equal(edges(one, train["x"])[:, :9].T, [edges(one, [x])[:, 0] for x in train["x"][:9]])


def test_folds_keep_a_unit_together():
    unit = np.random.default_rng(0).integers(13, size=500) / 13
    folds = make_folds(unit, 5)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(500))
    assert not any(set(unit[train]) & set(unit[held]) for train, held in folds)
