import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest

from cqr_spark import Around, CQRError, LightGBMQuantiles, Model
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.forecasting import FittedForecaster, Forecaster
from tests.forecasting.panels import KEYS, covered
from tests.tables_for_tests import sales

SETTINGS = KEYS | {"horizon": 3, "training_rows": 15_000}
CUT = pd.Timestamp("2024-03-20")


def until(rows, cut):
    return rows.assign(y=rows["y"].where(rows["ds"] <= cut))


@pytest.fixture(scope="module")
def fitted():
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


def test_a_series_that_only_the_future_has_is_new(fitted):
    rows = sales(3)
    future = rows[rows["ds"] > CUT].astype({"id": float})
    out = fitted.predict(rows[(rows["ds"] <= CUT) & (rows["id"] < 2)], future=future)
    assert out["status"][::3].tolist() == ["ok", "ok", "new"] and out["ds"].nunique() == 3


def test_monitor_alarms_at_a_jump_and_not_at_a_weekend(fitted):
    rows = until(sales(), pd.Timestamp("2024-03-23"))
    assert not fitted.monitor(rows).drifted
    assert fitted.monitor(rows.assign(y=rows["y"] * (1 + (rows["ds"] == "2024-03-23")))).drifted


def test_recalibrating_on_a_noisier_history_restores_coverage_without_training(fitted):
    rows = sales(days=110)
    noise = np.random.default_rng(1).lognormal(0, 0.3, len(rows))
    rows["y"] = np.rint(rows["y"] * np.where(rows["ds"] > "2024-04-02", noise, 1))
    history = until(rows, pd.Timestamp("2024-04-16"))
    fresh = fitted.recalibrate(history)
    outs = (model.predict(history).merge(rows) for model in (fitted, fresh))
    before, after = (out["y"].between(out["lower_90"], out["upper_90"]).mean() for out in outs)
    assert before < after - 0.02 and after == pytest.approx(0.9, abs=0.05)
    assert fresh.state.scorer.quantiles.bands is fitted.state.scorer.quantiles.bands
    assert set(fresh.thresholds["target"]) == {"y"} and isinstance(fresh, Model)


def test_periods_and_another_zones_days_come_back_as_they_were_given():
    rows = sales(20, 68).drop(columns=["promo", "shop"])  # New York's clocks change on the second day ahead.
    for convert in (lambda ds: ds.dt.tz_localize("America/New_York"), lambda ds: ds.dt.to_period("D")):
        history = rows.assign(ds=convert(rows["ds"]))
        out = Forecaster(**SETTINGS).fit(history).predict(history)
        assert out["ds"][:3].tolist() == convert(pd.Series(pd.date_range("2024-03-09", periods=3))).tolist()
    dates = polars.from_pandas(rows).with_columns(polars.col("ds").cast(polars.Date))
    assert Forecaster(**SETTINGS).fit(dates).predict(dates).schema["ds"] == polars.Date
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


def test_trees_can_take_the_place_of_the_network():
    rows, trees = sales(), LightGBMQuantiles(n_estimators=40, num_leaves=12, learning_rate=0.2)
    fitted = Forecaster(**SETTINGS, known="promo", quantile_model=trees, tails="asymmetric").fit(until(rows, CUT))
    assert covered(fitted.predict(until(rows, CUT)).merge(rows)).mean() == pytest.approx(0.9, abs=0.05)
    assert "LightGBM" in fitted.state.scorer.quantiles.bands[0].description


def test_pandas_needs_no_spark():
    code = """
import sys
sys.modules["pyspark"] = None
from tests.forecasting.panels import np, panel, quick
print(len(quick(horizon=2).backtest(panel(np.random.default_rng(0).normal(size=(3, 60))), windows=1).forecasts))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "6\n"


def assert_same(frame, expected, keys):
    found = collect(frame).sort_values(keys, ignore_index=True)
    expected = expected.sort_values(keys, ignore_index=True).astype(found.dtypes.to_dict())
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_both_engines_give_the_same_forecasts(spark):
    rows = until(sales(24), CUT).sample(frac=0.97, random_state=0)
    rows = rows.assign(ds=rows["ds"].dt.date, y=rows["y"] / 7)
    forecaster, frame = Forecaster(**SETTINGS, known="promo", static="shop", holidays="US"), as_spark(rows)
    here, there = forecaster.fit(rows), forecaster.fit(frame)
    pd.testing.assert_frame_equal(there.thresholds, here.thresholds, atol=1e-4)
    assert_same(there.predict(frame, quantiles=0.8), here.predict(rows, quantiles=0.8), ["id", "horizon"])
    with pytest.raises(CQRError, match="has 2 rows for the time"):
        there.predict(frame.union(frame))


@pytest.mark.slow
def test_both_engines_give_the_same_totals_explanations_and_backtest(spark):
    rows = sales(12, 50).assign(y=lambda f: f["y"] / 7)
    start = pd.Timestamp("2024-10-25 02:00", tz=spark.conf.get("spark.sql.session.timeZone"))
    rows["ds"] = start + pd.to_timedelta(rows.groupby("id").cumcount(), "h")
    history, future = rows[rows["ds"] < "2024-10-27 01:00"], rows[rows["ds"] >= "2024-10-27 01:00"]
    forecaster, frame = Forecaster(**SETTINGS, known="promo", totals="shop", season=7), as_spark(history)
    fitted, keys = forecaster.fit(history), ["level", "shop", "id", "ds"]
    assert_same(
        fitted.predict(frame, future=future, mean=True), fitted.predict(history, future=future, mean=True), keys
    )
    explained = (fitted.explain(own, future=future, trace=True) for own in (frame, history))
    assert_same(*explained, keys)
    there, here = (forecaster.backtest(own, windows=1) for own in (frame, history))
    assert_same(there.forecasts, here.forecasts, keys)
    for name, table in here.to_dict().items():
        pd.testing.assert_frame_equal(pd.DataFrame(there.to_dict()[name]), pd.DataFrame(table), rtol=1e-4)


@pytest.mark.slow
def test_a_teams_own_forecasts_through_the_command(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = sales(20, 60)[["id", "ds", "y"]]
    plans = rows[rows["ds"] >= "2024-02-06"].assign(
        yhat=lambda f: f.pop("y") * np.random.default_rng(0).lognormal(0, 0.1, len(f))
    )
    plans["cutoff"] = plans["ds"] - pd.to_timedelta(plans.groupby("id").cumcount() % 3 + 1, "D")
    history = rows[rows["ds"] < "2024-02-27"]
    history.to_csv("h.csv", index=False)
    plans.to_csv("plans.csv", index=False, sep=";", decimal=",")
    line = "forecast --input h.csv --series-col id --time-col ds --target y --horizon 3 --forecasts plans.csv"
    more = "--quantiles 0.95 --mean --output f.csv --backtest report --windows 1"
    main([*line.split(), *more.split(), "--quantile-model", "{kind: around, center: yhat}"])
    fitted = Forecaster(**KEYS, horizon=3, quantile_model=Around("yhat")).fit(history, forecasts=plans)
    out = pd.read_csv("f.csv", parse_dates=["ds"]).sort_values(["id", "ds"], ignore_index=True)
    assert out["prediction"].tolist() == pytest.approx(out.merge(plans)["yhat"].tolist())
    assert out["p95"].mean() == pytest.approx(
        fitted.predict(history, forecasts=plans, quantiles=0.95)["p95"].mean(), rel=0.03
    )
    judged = pd.read_parquet("report/backtest_forecasts.parquet")
    assert len(judged) == 60 and judged["yhat"].equals(judged["prediction"])
