import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.forecasting.features import FEATURES, build_features
from cqr_spark.forecasting.frequency import choose_frequency, find_season
from cqr_spark.forecasting.origins import Origins


@pytest.mark.parametrize("season", [1, 4, 24])
def test_values_after_an_origin_change_nothing_computed_for_it(season):
    rng = np.random.default_rng(season)
    y = np.where(rng.random(600) < 0.15, np.nan, rng.poisson(2, 600) * 1.5)
    horizons = np.arange(1, 200)
    for origin in np.flatnonzero(~np.isnan(y))[::7]:
        origins, changed = np.full(199, origin), np.append(y[: origin + 1], rng.normal(size=199) * 1e6)
        expected = build_features(y[: origin + 1], origins, horizons, season)
        np.testing.assert_array_equal(build_features(changed, origins, horizons, season), expected)
        assert np.isfinite(expected[:, -3:]).all() and (expected[:, -2] > 0).all()


def test_a_gap_is_a_gap_and_not_a_shifted_lag():
    y = np.arange(40.0) ** 2
    y[34] = np.nan
    (row,) = build_features(y, np.array([39]), np.array([3]), 4)
    lags = row[: FEATURES.index("lag_4")] * row[-2] + row[-3]
    np.testing.assert_allclose(lags, [38**2, np.nan, 30**2])


def test_hourly_values_that_repeat_each_week_are_anchored_on_earlier_weeks():
    y = np.tile(np.random.default_rng(0).normal(size=168), 7)
    horizons = np.arange(1, 200)
    anchors = build_features(y[:700], np.full(199, 699), horizons, 24)[:, -3]
    np.testing.assert_allclose(anchors, y[699 + horizons])


def test_training_targets_end_before_calibration_starts():
    origins, horizons, calibrates = Origins(6, 12, training_rate=0.5).draw(np.ones(100), series=-3)
    pairs = set(zip((origins + horizons)[calibrates], horizons[calibrates]))
    assert pairs == {(target, h) for target in range(88, 100) for h in range(1, 7)} and calibrates.sum() == 72
    assert (origins + horizons)[~calibrates].max() <= 82 and (~calibrates).sum() == pytest.approx(240, abs=45)


def sample(times):
    wall = times.tz_localize(None).to_numpy().astype("datetime64[us]").astype(np.int64)
    return pd.DataFrame({"series": 0, "wall": wall, "instant": times.values.astype("datetime64[us]").astype(np.int64)})


@pytest.mark.parametrize(
    ("step", "name", "season"),
    [
        (pd.offsets.Minute(15), "900 seconds", 96),
        (pd.offsets.Hour(), "hour", 24),
        (pd.DateOffset(days=1), "day", 7),
        (pd.offsets.BDay(), "business_day", 5),
        (pd.offsets.Week(weekday=2), "week", 52),
        (pd.offsets.MonthEnd(), "month", 12),
        (pd.offsets.QuarterBegin(), "quarter", 4),
        (pd.offsets.YearEnd(), "year", 1),
    ],
)
def test_frequency_is_inferred_across_gaps_and_daylight_saving(step, name, season):
    times = pd.date_range("1990-03-24", periods=40, freq=step, tz="Europe/Berlin").delete([5, 6, 20])
    found = choose_frequency(None, sample(times), True)
    assert (str(found), found.usual_season) == (name, season)


def test_irregular_times_and_unknown_names_are_refused():
    times = pd.DatetimeIndex(np.cumsum(np.random.default_rng(0).integers(1, 9999, 50)) * 10**9)
    with pytest.raises(CQRError, match="no plain frequency"):
        choose_frequency(None, sample(times), True)
    with pytest.raises(CQRError, match="'fortnight'"):
        choose_frequency("fortnight", sample(times), True)


def test_a_season_is_found_in_numbered_time_only_where_it_is_plain():
    noise, t = np.random.default_rng(0).normal(size=500), np.arange(500)
    frames = (pd.DataFrame({"series": 0, "instant": t, "y": y}) for y in (noise + 9 * (t % 12 < 3), noise.cumsum()))
    assert [find_season(frame, 1) for frame in frames] == [12, 1]
