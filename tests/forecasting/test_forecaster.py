import datetime

import numpy as np
import pandas as pd
import pytest
from cqr_spark.forecasting.clock import Clock
from pyspark.sql import functions as F

from cqr_spark import CQRError, LightGBMQuantiles, Model
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.forecasting import FittedForecaster, Forecaster
from cqr_spark.forecasting.frequency import choose_frequency
from tests.oracles import winkler
from tests.tables_for_tests import sales

QUICK = LightGBMQuantiles(n_estimators=40, num_leaves=12, learning_rate=0.2)
SETTINGS = {"target": "y", "series_col": "id", "time_col": "ds", "horizon": 3, "quantile_model": QUICK}
CUT = pd.Timestamp("2024-03-20")


def until(rows, cut):
    return rows.assign(y=rows["y"].where(rows["ds"] <= cut))


@pytest.fixture(scope="module")
def fitted(spark):
    return Forecaster(**SETTINGS, known="promo", static="shop", alpha=[0.1, 0.5]).fit(until(sales(), CUT))


def test_a_saved_forecaster_covers_from_a_newer_history(fitted, tmp_path):
    fitted.save(tmp_path / "f")
    rows, later = sales(), CUT + pd.Timedelta(days=5)
    out = FittedForecaster.load(tmp_path / "f").predict(rows[rows["ds"] <= later], future=rows[rows["ds"] > later])
    assert out.columns.tolist() == [
        "id",
        "ds",
        "horizon",
        "prediction",
        "lower_90",
        "upper_90",
        "lower_50",
        "upper_50",
        "status",
    ]
    assert out["ds"].tolist() == [later + pd.Timedelta(days=h) for h in (1, 2, 3)] * 150 and set(out["status"]) == {
        "ok"
    }
    out = out.merge(rows)
    assert out["y"].between(out["lower_90"], out["upper_90"]).mean() == pytest.approx(0.9, abs=0.05)
    assert (out["lower_90"] % 1 == 0).all() and (out["lower_90"] <= out["lower_50"]).all()
    assert (out["prediction"] / out["y"])[out["promo"]].median() == pytest.approx(1, abs=0.1)


def test_odd_series_get_an_answer_and_a_status(fitted):
    rows = until(sales(6), CUT)
    rows.loc[rows["id"] == 1, "y"] = np.nan
    rows.loc[(rows["id"] == 2) & (rows["ds"] < CUT), "y"] = np.nan
    rows.loc[(rows["id"] == 3) & (rows["ds"] <= CUT), "y"] = 0.0
    rows.loc[(rows["id"] == 4) & (rows["ds"] > "2024-02-20"), "y"] = np.nan
    rows = rows[(rows["id"] != 5) | (rows["ds"] <= CUT)]
    out = fitted.explain(rows, alpha=0.1, trace=True)
    assert out["status"][::3].tolist() == ["ok", "new", "short", "constant", "ended", "missing_covariate"]
    assert (out["lower_90"] >= 0).all() and out["prediction"].between(out["lower_90"], out["upper_90"]).all()
    assert out["upper_90"].equals(fitted.predict(rows)["upper_90"])
    assert out["width_path_90"][0][0] == pytest.approx(out["upper_90"][0] - out["lower_90"][0], abs=1)
    assert out["reducible_90"].isna().tolist() == (out["status"] == "new").tolist()


@pytest.mark.slow
def test_a_series_that_only_the_future_has_is_new(fitted):
    rows = sales(3)
    future = rows[rows["ds"] > CUT].astype({"id": float})
    out = fitted.predict(rows[(rows["ds"] <= CUT) & (rows["id"] < 2)], future=future)
    assert out["status"][::3].tolist() == ["ok", "ok", "new"] and out["ds"].nunique() == 3


@pytest.mark.slow
def test_monitor_alarms_at_a_jump_and_not_at_a_weekend(fitted):
    rows = until(sales(), pd.Timestamp("2024-03-23"))
    assert not fitted.monitor(rows).drifted
    assert fitted.monitor(rows.assign(y=rows["y"] * (1 + (rows["ds"] == "2024-03-23")))).drifted


@pytest.mark.slow
def test_recalibrating_on_a_noisier_history_restores_coverage_without_training(fitted):
    rows = sales(days=110)
    noise = np.random.default_rng(1).lognormal(0, 0.3, len(rows))
    rows["y"] = np.rint(rows["y"] * np.where(rows["ds"] > "2024-04-02", noise, 1))
    history = until(rows, pd.Timestamp("2024-04-16"))
    fresh = fitted.recalibrate(history)
    outs = (model.predict(history).merge(rows) for model in (fitted, fresh))
    before, after = (out["y"].between(out["lower_90"], out["upper_90"]).mean() for out in outs)
    assert before < 0.75 and after == pytest.approx(0.9, abs=0.05)
    assert fresh.state.scorer.quantiles.bands is fitted.state.scorer.quantiles.bands
    assert set(fresh.thresholds["target"]) == {"y"} and isinstance(fresh, Model)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.slow
def test_each_window_of_a_backtest_is_a_forecast_from_what_came_before(spark, refit):
    rows, forecaster = sales(20, 60).drop(columns=["promo", "shop"]), Forecaster(**SETTINGS)
    backtest, fitted, parts = forecaster.backtest(rows, windows=2, refit=refit), None, []
    for cut in ("2024-02-23", "2024-02-26"):
        past = rows[rows["ds"] <= cut]
        fitted = forecaster.fit(past) if refit or fitted is None else fitted.recalibrate(past)
        out = fitted.predict(past).merge(rows)
        unit = out["id"].map(past.groupby("id")["y"].agg(lambda y: y.diff(7).abs().mean()))
        parts.append(out.assign(score=winkler(out["y"], out["lower"], out["upper"], 0.1) / unit))
    out = pd.concat(parts)
    assert backtest.msis == pytest.approx(out.groupby("id")["score"].mean().mean())
    assert backtest.overall["median_msis"][0] == pytest.approx(out.groupby("id")["score"].mean().median())
    covered = out["y"].between(out["lower"], out["upper"]).groupby(out["horizon"]).mean()
    assert backtest.by_horizon.query("method == 'cqr'")["coverage"].tolist() == pytest.approx(covered.tolist())
    assert refit or backtest.to_html().count("<img") == 2


@pytest.mark.slow
def test_periods_and_another_zones_days_come_back_as_they_were_given(spark):
    rows = sales(20, 68).drop(columns=["promo", "shop"])  # New York's clocks change on the second day ahead.
    for convert in (lambda ds: ds.dt.tz_localize("America/New_York"), lambda ds: ds.dt.to_period("D")):
        history = rows.assign(ds=convert(rows["ds"]))
        out = Forecaster(**SETTINGS).fit(history).predict(history)
        assert out["ds"][:3].tolist() == convert(pd.Series(pd.date_range("2024-03-09", periods=3))).tolist()
    as_text = rows.astype({"ds": str})
    assert Forecaster(**SETTINGS).fit(as_text).predict(as_text)["ds"][0] == pd.Timestamp("2024-03-09")
    with pytest.raises(CQRError, match="look like dates, such as 20240101"):
        Forecaster(**SETTINGS).fit(rows.assign(ds=rows["ds"].dt.strftime("%Y%m%d").astype(int)))


def test_bad_histories_name_the_series(fitted):
    rows = until(sales(3), CUT)
    with pytest.raises(CQRError, match="Series 1 has 2 rows for the time 2024-01-11"):
        fitted.predict(pd.concat([rows, rows[100:101]]))
    with pytest.raises(CQRError, match="Series 0 has a row with no time"):
        fitted.predict(rows.assign(ds=rows["ds"].where(rows.index > 0)))
    with pytest.raises(CQRError, match="future values of"):
        fitted.predict(rows.dropna())


@pytest.mark.slow
def test_one_long_series_through_the_command_with_one_tail(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    t = np.arange(3000)
    pd.DataFrame({"t": 5 * t, "y": 9 * (t % 12 < 3) + np.random.default_rng(0).normal(size=3000)}).to_csv(
        "h.csv", index=False
    )
    line = "forecast --input h.csv --time-col t --target y --horizon 4 --tails upper --model m"
    main([*line.split(), "--output", "f.csv"])
    out = pd.read_csv("f.csv")
    assert out["t"].tolist() == [15000, 15005, 15010, 15015] and (out["lower"] == -np.inf).all()
    assert out["upper"].tolist() == pytest.approx([10.3, 10.3, 10.3, 1.3], abs=1.2)
    main(["predict", "--model", "m", "--input", "h.csv", "--output", "again.csv"])
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), out)
    main(["monitor", "--model", "m", "--input", "h.csv", "--output", "drift", "--fail-on-drift"])


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2023-09-30", periods=9, freq=pd.offsets.MonthEnd()).date,
        pd.date_range("2022-01-01", periods=9, freq=pd.offsets.QuarterBegin(startingMonth=1)),
        pd.bdate_range("2024-01-01", periods=22).date,
        pd.date_range("2024-03-24 09:00", periods=9, freq=pd.DateOffset(days=1), tz="Europe/Berlin"),
        pd.date_range("2024-10-26 20:00", periods=9, freq=pd.offsets.Hour(), tz="Europe/Berlin"),
        [datetime.datetime(2024, 3, 30, 20) + datetime.timedelta(hours=h) for h in range(9)],
    ],
)
def test_later_times_follow_the_calendar(spark, times):
    table = SparkTable(as_spark(pd.DataFrame({"ds": times})))
    clock = Clock(table, "ds")
    frequency = choose_frequency(None, clock.sample(F.lit(0), F.lit(0.0)), True)
    later = clock.later(frequency, clock.time, clock.position(frequency), F.lit(3))
    found = collect(table.frame.select("ds", later.alias("later")))
    assert found["later"][:-3].tolist() == found["ds"][3:].tolist()
