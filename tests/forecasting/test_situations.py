"""Ordinary histories on which a forecaster is easily wrong."""

import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError
from tests.forecasting.panels import covered, forecast, hide_last, panel, quick

Z = 1.645


@pytest.mark.parametrize(("jumped", "factor", "ago"), [(6, 3, 10), (12, 0.4, 18)])
def test_a_few_series_that_jump_are_followed_and_do_not_widen_the_others(jumped, factor, ago):
    level = np.full((60, 150), 50.0)
    level[:jumped, -ago:] *= factor
    out = forecast(panel(level + np.random.default_rng(0).normal(0, 2, level.shape)), 10)
    moved, width = out["id"] < jumped, out["upper"] - out["lower"]
    assert width[~moved].mean() == pytest.approx(2 * Z * 2, rel=0.15)
    assert out.loc[moved, "prediction"].mean() == pytest.approx(50 * factor, abs=1.5)


@pytest.mark.parametrize("months", [5, 9])
def test_a_series_that_has_stopped_selling_stays_near_zero(months):
    y = 700 * (1 + 0.2 * np.sin(np.arange(60) * np.pi / 6)) + np.random.default_rng(1).normal(0, 40, (30, 60))
    y[0, -months:] = 0
    out = forecast(panel(y, pd.date_range("2019-01-01", periods=60, freq="MS")), 6).query("id == 0")
    assert (out["lower"] == 0).all() and out["prediction"].max() < 20


@pytest.mark.parametrize(
    ("zone", "end"), [("America/New_York", "2024-03-09 20:00"), ("Europe/London", "2024-10-28 23:00")]
)
def test_working_hours_stay_on_the_local_clock_when_the_clocks_change(zone, end):
    times = pd.date_range(end=end, periods=24 * 28, freq=pd.offsets.Hour(), tz=zone)
    y = 20 + 50 * ((times.hour >= 9) & (times.hour < 17)) + np.random.default_rng(2).normal(size=(5, len(times)))
    out = forecast(panel(y, times), 48)
    assert out["ds"][:48].tolist() == list(times[-1] + pd.to_timedelta(np.arange(1, 49), "h"))
    assert (out["prediction"] - 20 - 50 * out["ds"].dt.hour.between(9, 16)).abs().max() < 4


def test_each_series_is_forecast_at_its_own_next_open_times():
    hours = pd.date_range("2024-01-01", periods=24 * 49, freq=pd.offsets.Hour())
    rows = panel(np.random.default_rng(3).normal(30, 1, (6, len(hours))) + hours.hour.to_numpy(), hours)
    closed_day = np.where(rows["id"] < 3, 6, 0)
    rows = rows[rows["ds"].dt.hour.between(10, 18) & (rows["ds"].dt.day_of_week != closed_day)]
    past = rows["ds"] < "2024-02-10 14:30"
    out, following = forecast(rows[past], 20), rows[~past].groupby("id").head(20)
    assert out["ds"].tolist() == following["ds"].tolist()
    assert (out["prediction"] - 30 - out["ds"].dt.hour).abs().max() < 1.5


def test_days_that_are_missing_at_random_are_not_taken_for_closed():
    rng = np.random.default_rng(4)
    rows = panel(rng.normal(9, 1, (100, 70)))
    out = forecast(rows[rng.random(len(rows)) < 0.5], 7)
    assert (out.groupby("id")["ds"].agg(np.ptp) == pd.Timedelta(days=6)).all()


def test_one_step_ahead_of_a_smooth_epidemic_beats_the_last_value():
    rng, weeks = np.random.default_rng(5), np.arange(52 * 14)
    peaks = zip(52 * np.arange(15) + rng.normal(20, 5, 15), rng.uniform(2, 8, 15), rng.uniform(3, 6, 15))
    y = 1 + sum(height * np.exp(-(((weeks - at) / width) ** 2)) for at, height, width in peaks)
    rows = panel(y * rng.lognormal(0, 0.03, len(y)), pd.date_range("2005-01-02", periods=len(y), freq="W"))
    fitted, origins = quick(horizon=1).fit(rows[:-104]), range(len(y) - 104, len(y))
    histories = pd.concat([rows[:origin].assign(id=origin) for origin in origins])
    errors = fitted.predict(histories)["prediction"].to_numpy() - rows["y"][-104:]
    assert errors.abs().mean() < 0.9 * rows["y"].diff()[-104:].abs().mean()


def test_horizons_longer_than_the_history_cover_and_are_marked():
    y = np.random.default_rng(6).normal(size=(1_000, 50)).cumsum(axis=1)
    rows = panel(y, range(50))
    out = forecast(rows[rows["ds"] < 20], 30, season=1, training_rows=60_000).merge(rows)
    assert covered(out[out["horizon"] > 24]).mean() == pytest.approx(0.9, abs=0.035)
    assert set(out.loc[out["horizon"] > 19, "status"]) == {"uncalibrated"}
    assert set(out.loc[out["horizon"] < 12, "status"]) == {"ok"}


@pytest.mark.parametrize("calibrate_by", [[], "promo"])
def test_a_bound_holds_in_promotions_too(calibrate_by):
    rng, shape = np.random.default_rng(7), (400, 96)
    promo = rng.random(shape) < 0.15
    lift = np.where(promo, rng.uniform(1.3, 3, (400, 1)), 1) * rng.lognormal(0, np.where(promo, 0.3, 0.12))
    rows = panel(rng.lognormal(4, 1, (400, 1)) * lift, pd.date_range("2022-01-02", periods=96, freq="W"), promo=promo)
    history = hide_last(rows, 16)
    fitted = quick(horizon=16, known="promo", calibrate_by=calibrate_by, training_rows=60_000).fit(history)
    out = fitted.predict(history, quantiles=0.95).merge(rows)
    assert (out["y"] > out["p95"]).groupby(out["promo"]).mean().tolist() == pytest.approx([0.05, 0.05], abs=0.02)


def test_series_that_run_ahead_do_not_end_the_others():
    rows = panel(np.random.default_rng(8).normal(9, 1, (20, 90)))
    last = np.select([rows["id"] < 3, rows["id"] == 19], [90, 60], 84)
    out = forecast(rows[rows.groupby("id").cumcount() < last], 2)
    assert out["status"][::2].tolist() == ["ok"] * 19 + ["ended"]
    until_sunday = rows[(rows["ds"] <= "2023-03-26") & ((rows["id"] > 4) | (rows["ds"].dt.day_of_week < 5))]
    assert set(forecast(until_sunday, 2)["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("times", "stray"),
    [(range(200), 900_000_000), (pd.date_range("2024-01-01", periods=200), pd.Timestamp("1900-01-01"))],
)
def test_a_stray_time_is_named(times, stray):
    rows = panel(np.ones((3, 200)), times)
    rows.loc[405, "ds"] = stray
    with pytest.raises(CQRError, match=f"Series 2 has 200 values, and a gap .*{str(stray)[:9]}.* stray time"):
        quick(horizon=3).fit(rows)


def test_a_series_of_zeros_gets_no_width_from_nowhere():
    assert forecast(panel(np.zeros(30)), 7)["upper"].max() <= 1


@pytest.mark.parametrize(
    ("times", "message"), [([202451, 202452, 202501], "look like dates"), (["2024-01-01"], "No series has two")]
)
def test_times_that_give_no_step_are_refused(times, message):
    with pytest.raises(CQRError, match=message):
        quick(horizon=1).fit(panel(np.ones(len(times)), times))


def test_shocks_that_all_series_share_raise_no_more_alarms_than_stated():
    rng = np.random.default_rng(9)
    rows = panel(100 + rng.normal(0, 3, (80, 160)) + rng.normal(0, 3, 160), range(160))
    fitted = quick(horizon=2, season=1).fit(rows[rows["ds"] < 120])
    alarms = [fitted.monitor(rows[rows["ds"] <= t], false_alarm=0.05).drifted for t in range(120, 160)]
    assert sum(alarms) <= 4
    assert fitted.monitor(rows.assign(y=rows["y"] + 25 * (rows["ds"] == 159))).drifted
