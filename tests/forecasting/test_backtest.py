import json

import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.report import fan
from tests.forecasting.panels import quick
from tests.oracles import winkler
from tests.tables_for_tests import sales

ROWS = sales(20, 60)
CUTS = pd.to_datetime(["2024-02-23", "2024-02-26"])
THEIRS = pd.concat(
    ROWS[ROWS["ds"].between(cut, cut + pd.Timedelta(days=3), "right")].assign(cutoff=cut, plan=lambda f: 1.2 * f["y"])
    for cut in CUTS
)[["id", "ds", "cutoff", "y", "plan"]]


@pytest.fixture(scope="module")
def backtest():
    return quick(horizon=3, known="promo", static="shop").backtest(ROWS, windows=2, forecasts=THEIRS)


@pytest.mark.parametrize("refit", [False, True])
def test_each_window_is_a_forecast_from_what_came_before(refit):
    rows, forecaster = ROWS[["id", "ds", "y"]], quick(horizon=3)
    backtest, fitted, parts = forecaster.backtest(rows, windows=2, refit=refit), None, []
    for cut in CUTS:
        past = rows[rows["ds"] <= cut]
        fitted = forecaster.fit(past) if refit or fitted is None else fitted.recalibrate(past)
        out = fitted.predict(past).merge(rows)
        unit = out["id"].map(past.groupby("id")["y"].agg(lambda y: y.diff(7).abs().mean()))
        parts.append(out.assign(score=winkler(out["y"], out["lower"], out["upper"], 0.1) / unit))
    out = pd.concat(parts).sort_values(["id", "ds"], ignore_index=True).rename(columns={"y": "actual"})
    pd.testing.assert_frame_equal(backtest.forecasts[out.columns[:-1]], out.iloc[:, :-1])
    assert backtest.msis == pytest.approx(out.groupby("id")["score"].mean().mean())
    assert backtest.overall["median_msis"][0] == pytest.approx(out.groupby("id")["score"].mean().median())
    covered = out["actual"].between(out["lower"], out["upper"]).groupby(out["horizon"]).mean()
    assert backtest.by_horizon.query("method == 'cqr'")["coverage"].tolist() == pytest.approx(covered.tolist())


def test_the_model_is_judged_beside_simple_methods_and_the_users_own(backtest):
    out, values = backtest.forecasts.merge(ROWS), ROWS.set_index(["id", "ds"])["y"]
    origin = CUTS[out["window"] - 1]
    assert out["last_value"].tolist() == values[list(zip(out["id"], origin))].tolist()
    assert out["seasonal_naive"].tolist() == values[list(zip(out["id"], out["ds"] - pd.Timedelta(days=7)))].tolist()
    unit = [values[id][:cut].diff(7).abs().mean() for id, cut in zip(out["id"], origin)]
    for method, found in backtest.accuracy.set_index("method").iterrows():
        error = out[method.replace("cqr", "prediction")] - out["y"]
        expected = [120, error.abs().sum() / out["y"].sum(), (error.abs() / unit).mean(), error.sum() / out["y"].sum()]
        assert found.tolist() == pytest.approx(expected)
    assert backtest.accuracy["method"].tolist() == ["cqr", "seasonal_naive", "last_value", "plan"]

    def wape(by):
        return ((out["prediction"] - out["y"]).abs().groupby(by).sum() / out["y"].groupby(by).sum()).tolist()

    by_covariate = backtest.by_covariate.query("method == 'cqr'")
    assert by_covariate["value"].tolist() == ["s0", "s1", "s2", "false", "true"]
    assert by_covariate["wape"].tolist() == pytest.approx(wape(out["shop"]) + wape(out["promo"]))
    sizes = sum(ROWS[ROWS["ds"] <= cut].groupby("id")["y"].mean() for cut in CUTS)
    quarters = pd.qcut(sizes, 4, labels=False)
    assert backtest.by_size.query("method == 'cqr'")["wape"].tolist() == pytest.approx(wape(out["id"].map(quarters)))


def test_the_report_has_its_tables_and_labelled_charts(backtest, tmp_path):
    backtest.save(tmp_path)
    page, metrics = (tmp_path / "report.html").read_text(), json.loads((tmp_path / "metrics.json").read_text())
    assert page.count("<img") == 2 and "20.0% for plan" in page and "By size of series" in page
    assert len(metrics["by_series"]) == 20
    figure = fan(*backtest.charts)
    figure.draw_without_rendering()
    assert [one.get_text() for one in figure.legends[0].get_texts()] == ["actual", "forecast", "interval"]
    assert "Feb" in [one.get_text() for one in figure.axes[0].get_xticklabels()]


def test_sums_and_totals_are_judged_against_the_true_ones():
    backtest = quick(horizon=3, cumulative=True, totals="shop").backtest(ROWS, windows=1)
    whole = backtest.forecasts.query("level == 'total'")
    assert whole["actual"].tolist() == pytest.approx(np.cumsum(ROWS.groupby("ds")["y"].sum()[-3:]).tolist())
    assert backtest.by_level.query("method == 'cqr'")["n"].tolist() == [60, 9, 3]
    with pytest.raises(CQRError, match="Ask for fewer windows"):
        quick(horizon=3).backtest(ROWS, windows=20)


def test_hidden_values_reach_no_total_through_a_gap():
    rows = ROWS[(ROWS["id"] > 0) | ~ROWS["ds"].between("2024-02-22", "2024-02-27")]
    changed = rows.assign(y=rows["y"] * np.where(rows["ds"] > "2024-02-26", 50, 1))
    one, other = (quick(horizon=3, totals="shop").backtest(own, windows=1).forecasts for own in (rows, changed))
    pd.testing.assert_frame_equal(one.drop(columns="actual"), other.drop(columns="actual"))


def test_each_window_starts_at_a_cutoff_of_its_own():
    found = quick(horizon=1).backtest(ROWS, windows=2, forecasts=THEIRS).forecasts
    assert found["ds"][:2].tolist() == list(CUTS + pd.Timedelta(days=1))
