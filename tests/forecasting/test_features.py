import numpy as np
import pytest

from cqr_spark.forecasting.effects import learn_effects
from cqr_spark.forecasting.features import FEATURES, as_features, describe
from cqr_spark.forecasting.network import LEVELS, QuantileNetwork, read_off, train


def features_at(y, origin, steps, season, long_season=0, first=None):
    steps = np.asarray(steps)
    asked = np.column_stack([0 * steps + origin, steps if first is None else 0 * steps + first, steps])
    return as_features(describe(y, asked, season, long_season))


@pytest.mark.parametrize("seasons", [(1, 0), (4, 0), (24, 168)])
def test_values_after_an_origin_change_nothing_computed_for_it(seasons):
    rng = np.random.default_rng(seasons[0])
    y = np.where(rng.random(600) < 0.15, np.nan, rng.poisson(2, 600) * 1.5)
    for origin in np.flatnonzero(~np.isnan(y))[::11]:
        changed = np.append(y[: origin + 1], rng.normal(size=199) * 1e6)
        expected = features_at(y[: origin + 1], origin, range(1, 200), *seasons)
        for found, own in zip(features_at(changed, origin, range(1, 200), *seasons), expected):
            np.testing.assert_array_equal(found, own)
        assert np.isfinite(expected[1]).all() and (expected[2] > 0).all()


def test_the_unit_of_a_series_changes_no_feature():
    y = np.random.default_rng(0).lognormal(size=90) + np.arange(90) % 4
    (x, anchor, scale), (other, *larger) = (features_at(y * unit, 89, range(1, 9), 4) for unit in (1, 3.7e6))
    np.testing.assert_allclose(other, x, atol=1e-4)
    np.testing.assert_allclose(larger, [anchor * 3.7e6, scale * 3.7e6])


def test_a_gap_is_a_gap_and_not_a_shifted_lag():
    y = np.arange(40.0) ** 2
    y[34] = np.nan
    x, anchor, scale = features_at(y, 39, [3], 4)
    lags = anchor + scale * np.sinh(x[[FEATURES.index(name) for name in ("lag_1", "lag_2", "lag_3")], 0])
    np.testing.assert_allclose(lags, [38**2, anchor[0], 30**2], rtol=1e-5)


def test_hourly_values_that_repeat_each_week_are_anchored_on_earlier_weeks():
    y = np.tile(np.random.default_rng(0).normal(size=168), 7)
    np.testing.assert_allclose(features_at(y, 699, range(1, 200), 24, 168)[1], y[700:899], atol=0.02)


def test_a_sum_is_anchored_on_the_mean_of_its_steps():
    y = np.tile([1.0, 5, 2, 9], 20)
    assert features_at(y, 79, [1, 2, 3, 4], 4, first=1)[1] == pytest.approx([1, 3, 8 / 3, 17 / 4], abs=0.02)


def test_a_network_learns_the_quantiles_of_a_known_distribution():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (50_000, 1)).astype(np.float32)
    y = x[:, 0] + np.exp(x[:, 0]) * rng.exponential(size=len(x))
    rows = x, y, np.full(len(y), -np.inf), np.ones(len(y))
    curves = train(QuantileNetwork.untrained([1, 16], 0), rows, 3_000, 0.01, 0).curves(np.array([[-0.5], [0.5]]))
    levels = [0.05, 0.4, 0.93]
    expected = [[at - np.exp(at) * np.log(1 - level) for level in levels] for at in (-0.5, 0.5)]
    np.testing.assert_allclose(read_off(curves, levels), expected, atol=0.15)
    assert (np.diff(curves) > 0).all() and curves.shape[1] == len(LEVELS)


def test_each_series_moves_from_the_shared_effect_to_its_own():
    rng = np.random.default_rng(0)
    truth, promo = rng.normal(0.7, 0.2, 40), (rng.random((40, 300, 2)) < 0.2) * 1.0
    y = 100 * np.exp(truth[:, None] * promo[..., 0] + rng.normal(0, 0.1, (40, 300)))
    effects = learn_effects(((own, x, 7) for own, x in zip(y, promo)), True, 0)
    first, last = np.stack([effects.slopes_at(own, x, np.array([0, 299]), 7) for own, x in zip(y, promo)], axis=1)
    assert first[:, 0] == pytest.approx(truth.mean(), abs=0.05) and last[:, 0] == pytest.approx(truth, abs=0.08)
    assert np.abs(last[:, 1]).max() < 0.03
